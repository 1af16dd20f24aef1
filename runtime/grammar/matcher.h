// Holds one generation to a grammar, by forbidding the tokens that would leave it.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "lathe/model.h"
#include "runtime/grammar/budget.h"
#include "runtime/grammar/grammar.h"
#include "runtime/grammar/vocabulary.h"

namespace lathe::grammar {

// Whatever it allows can be completed, and it allows an end token only once the text is complete.
class Matcher final : public TokenFilter {
 public:
  // `spelled` is the generation's GenerateOptions::spelled_tokens. Other control tokens, but for
  // the end tokens, are forbidden. A schema that cannot be enforced is an InvalidArgument error.
  static absl::StatusOr<Matcher> Create(const Grammar& grammar,
                                        std::shared_ptr<const Vocabulary> vocabulary,
                                        std::vector<int32_t> spelled = {},
                                        Budget budget = Budget());
  Matcher(Matcher&&) noexcept;
  Matcher& operator=(Matcher&&) noexcept;
  ~Matcher() override;

  absl::Status Apply(std::span<float> logits) override;
  // A token that is not allowed is an error, and changes nothing.
  absl::Status Accept(int32_t token) override;

 private:
  class State;
  explicit Matcher(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
};

}  // namespace lathe::grammar
