// Guesses the tokens that a model, the target, will choose next. A guess can change only the speed.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/generation/sampler.h"

namespace lathe {

// One sequence's guesses in one round.
struct Draft {
  int64_t size() const { return std::ssize(*text) - known; }
  bool full() const { return size() >= wanted; }

  // Guesses the next token.
  void Add(int32_t token) const { text->push_back(token); }
  // The same from a drafter's logits, with the target's settings and its noise for that position.
  // A token that is out of the question may have -infinity. NaN is an error.
  absl::Status Draw(std::span<const float> logits) const;

  int64_t sequence = 0;
  // The `known` committed tokens, and then the guesses. The target has run all the committed ones
  // but the last.
  std::vector<int32_t>* text = nullptr;
  int64_t known = 0;
  int64_t wanted = 0;  // At least 1. The drafter may give fewer.
  Sampler* sampler = nullptr;
  // Optional, for each guess: a rough chance that it is right if those before it are.
  std::vector<float> confidence;
};

// Rows that the target has just committed.
struct Progress {
  int64_t sequence = 0;
  std::span<const int32_t> tokens;  // All that the target has run, from position 0.
  int64_t first = 0;                // The position of the first new row.
  std::span<const float> taps;      // For each new row, what the target's program taps.
};

// A sequence's id is never reused, and one that the drafter has not seen is empty. After an error
// the drafter is switched off: it then hears only Fork, Truncate and Drop.
class Drafter {
 public:
  virtual ~Drafter() = default;

  // As --draft spells its kind, such as "mtp".
  virtual std::string name() const = 0;
  // The most guesses that it can make for a sequence in one round.
  virtual int64_t reach() const = 0;
  // Whether guessing takes no time beside a step. If so it is asked in every round.
  virtual bool costless() const { return false; }

  // Called after each step of generation, a prompt's too, if the target has taps. That includes
  // rounds with no drafts, so it should put off its work until Propose, or until many rows wait.
  // `first` may lie past the rows that it has heard of, as Model::Step tells it nothing.
  virtual absl::Status Follow(std::span<const Progress> /*batch*/) { return absl::OkStatus(); }
  // Comes before Propose, for a drafter that must run the text itself. It reads what it is behind
  // by, but at most `rows`, and takes those off. If it is then still behind, the result is false,
  // and the draft waits for another round.
  virtual absl::StatusOr<bool> CatchUp(const Draft& /*draft*/, int64_t& /*rows*/) { return true; }
  // Adds guesses to each draft. It is not told their fate: the next call's text shows it.
  virtual absl::Status Propose(std::span<Draft> batch) = 0;

  // What happens to the target's sequences.
  virtual void Fork(int64_t /*sequence*/, int64_t /*copy*/) {}
  virtual void Truncate(int64_t /*sequence*/, int64_t /*length*/) {}
  virtual void Drop(int64_t /*sequence*/) {}
};

}  // namespace lathe
