// Random steps, batches, forks, truncations and rollbacks. None may change a bit of any logit.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/engine.h"
#include "tests/random/dice.h"
#include "tests/random/guard.h"

namespace lathe {

// What a sequence may come to hold. Prompts and generated tokens take turns in it.
struct Text {
  // The end of the prompt or the reply that has this position.
  int64_t TurnEnd(int64_t position) const;
  int64_t size() const { return std::ssize(tokens); }

  std::vector<int32_t> tokens;
  std::vector<bool> generated;
  std::vector<std::vector<float>> logits;  // Of each token, once it has been computed.
};

// Two texts. The first has `length` tokens, and the second parts from it somewhere.
std::vector<Text> RandomTexts(Dice& dice, int64_t length, int64_t vocabulary);

// Gives the text its logits in the plainest way: alone, and with a step for each turn.
absl::Status ComputeLogits(Engine& engine, Text& text);

// Moves sequences to and fro along the texts, until about so many rows have been computed. Some of
// the steps are guarded. Each action is printed before it is done.
absl::Status RunSchedule(Dice& dice, Engine& engine, Guard& guard, const std::vector<Text>& texts,
                         int64_t rows);

}  // namespace lathe
