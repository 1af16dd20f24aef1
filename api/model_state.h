// What lies behind a Model. lathe's own tools use it where they need the program or the engine.
#pragma once

#include <memory>

#include "absl/status/statusor.h"
#include "api/model_source.h"
#include "api/model_text.h"
#include "lathe/model.h"
#include "runtime/engine.h"

namespace lathe {

struct ModelState {
  // Everything but the text, so a tokenizer that is absent or unsupported is no obstacle.
  static absl::StatusOr<ModelState> LoadWeights(const ModelSource& source);
  // Reads the text while it compiles and loads the weights.
  static absl::StatusOr<Model> Load(const ModelSource& source);

  // Fails, with both counts, if `what` has more tokens than the context holds.
  absl::Status CheckFits(std::string_view what, int64_t tokens) const;

  std::unique_ptr<Engine> engine;
  ModelText text;
  ModelInfo info;
};

}  // namespace lathe
