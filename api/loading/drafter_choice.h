// Which drafter a model gets, where it runs, and why. See docs/speculation.md.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "api/loading/drafter_request.h"
#include "api/loading/model_source.h"
#include "runtime/engine.h"
#include "runtime/generation/drafter.h"

namespace lathe {

// Whatever goes wrong with a drafter that the user has named is an error. `auto` takes lookup
// instead.
class DrafterChoice {
 public:
  // Opens the drafter's files, and compiles nothing. `target` must outlive the choice.
  static absl::StatusOr<DrafterChoice> Create(const ModelSource& target);

  // Each route takes these steps, in this order. The first gives the target's program.
  absl::StatusOr<CompiledModel> Compile(const Route& route);
  // Adds what drafting takes to `budget`, which then points into this.
  absl::StatusOr<Footprint> Plan(const Program& target, Budget& budget);
  // Null if there is to be no drafting.
  absl::StatusOr<std::unique_ptr<Drafter>> Start(Engine& target);
  // `started` is what Start gave, if that was called.
  std::vector<Decision> Explain(const Drafter* started) const;

 private:
  absl::Status Place(const CompiledModel& target, const Route& route);
  absl::StatusOr<std::unique_ptr<Drafter>> StartProgram(Engine& target);
  // After a failure, gives up the drafter's program for lookup, or else returns the error.
  absl::Status Reject(const absl::Status& failure);

  const ModelSource* target_ = nullptr;
  bool named_ = false;
  DrafterSource found_;

  // For the present route.
  DraftKind kind_ = DraftKind::kOff;
  std::string why_;
  std::optional<CompiledModel> compiled_;
  std::vector<Decision> details_;
};

}  // namespace lathe
