#include "runtime/generation/lookup_drafter.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <limits>

namespace lathe {
namespace {

// Bit i is set if two places have the same token, i + 1 tokens before them. Unlike an exact n-gram,
// this keeps its place in a text that is being copied with changes.
using Likeness = uint32_t;
constexpr int64_t kCompared = std::numeric_limits<Likeness>::digits;

// Further back than this, a place must match two tokens to be worth comparing.
constexpr int64_t kNearby = 8192;
// How far back an edit is remembered.
constexpr int64_t kEditMemory = 256;

// Counts the tokens that agree, each 0.9 times as much as the one after it.
float Score(Likeness likeness) {
  static constexpr auto kWeights = [] {
    std::array<float, kCompared> weights = {1};
    for (int64_t i = 1; i < kCompared; ++i) weights[i] = 0.9F * weights[i - 1];
    return weights;
  }();
  float score = 0;
  for (; likeness != 0; likeness &= likeness - 1) score += kWeights[std::countr_zero(likeness)];
  return score;
}

// A first estimate, which the controller corrects: 0.3 after two equal tokens, 0.8 after eight, and
// about a half if the last token alone differs.
float Confidence(Likeness likeness) {
  const float score = Score(likeness);
  return likeness & 1 ? 1 - std::exp(-0.14F * std::pow(score, 1.43F)) : 0.06F * score;
}

struct Match {
  int64_t distance = 0;  // From the end of the text.
  Likeness likeness = 0;
};

// The latest of the places that are most like the end of the text.
Match BestMatch(std::span<const int32_t> text) {
  const int64_t end = std::ssize(text);
  Match best;
  float best_score = 0;
  for (int64_t place = end - 1; place > 0 && ~best.likeness != 0; --place) {
    const auto agrees = [&](int64_t i) {
      return i < place && text[place - 1 - i] == text[end - 1 - i];
    };
    if (agrees(0) ? end - place > kNearby && !agrees(1) : !agrees(1) || !agrees(2)) continue;
    Likeness likeness = 0;
    for (int64_t i = 0; i < kCompared; ++i) likeness |= Likeness{agrees(i)} << i;
    if (const float score = Score(likeness); score > best_score) {
      best = {end - place, likeness};
      best_score = score;
    }
  }
  return best;
}

// The token at that distance from the end, or what the copy put in its place the last time that it
// came after the same token. So a name that has been changed once is changed again.
int32_t NextToken(std::span<const int32_t> text, int64_t distance) {
  const int64_t source = std::ssize(text) - distance;
  for (int64_t at = source - 2; at > std::max<int64_t>(0, source - kEditMemory); --at) {
    if (text[at] != text[source] || text[at - 1] != text[source - 1]) continue;
    const int64_t copy = at + distance;
    if (text[copy - 1] == text[at - 1] && text[copy + 1] == text[at + 1]) return text[copy];
  }
  return text[source];
}

class LookupDrafter final : public Drafter {
 public:
  std::string name() const override { return "ngram"; }
  int64_t reach() const override { return std::numeric_limits<int64_t>::max(); }
  bool costless() const override { return true; }

  absl::Status Propose(std::span<Draft> batch) override {
    for (Draft& draft : batch) {
      auto [distance, likeness] = BestMatch(*draft.text);
      for (; distance > 0 && !draft.full(); likeness = likeness << 1 | 1) {
        draft.Add(NextToken(*draft.text, distance));
        draft.confidence.push_back(Confidence(likeness));
      }
    }
    return absl::OkStatus();
  }
};

}  // namespace

std::unique_ptr<Drafter> MakeLookupDrafter() { return std::make_unique<LookupDrafter>(); }

}  // namespace lathe
