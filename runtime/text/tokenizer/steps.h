// Runs a list of steps, which rewrite a text and break it into pieces.
#pragma once

#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "runtime/text/tokenizer/pattern.h"
#include "runtime/text/tokenizer/spec.h"

namespace lathe {

class Steps {
 public:
  // Where a text stands. Prefixes go only before a text that is whole, not the rest of another.
  enum class Place { kStartOfInput, kLater, kContinuation };
  using Visitor = absl::FunctionRef<void(std::string_view piece)>;

  static absl::StatusOr<Steps> Compile(std::span<const TokenizerSpec::Step> steps);

  // Visits the pieces of a valid UTF-8 text in order. None is empty.
  absl::Status Run(std::string_view text, Place place, EncodingBudget& budget,
                   Visitor visit) const {
    return RunFrom(0, text, place, budget, visit);
  }

 private:
  struct Step : TokenizerSpec::Step {
    std::optional<Pattern> pattern;
  };

  absl::Status RunFrom(size_t index, std::string_view text, Place place, EncodingBudget& budget,
                       Visitor visit) const;

  std::vector<Step> steps_;
};

}  // namespace lathe
