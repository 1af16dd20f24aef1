#include "runtime/grammar/matcher.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "runtime/grammar/compile.h"
#include "runtime/grammar/recognizer.h"
#include "support/status.h"

namespace lathe::grammar {
namespace {

// What one generation keeps: 1 KiB for a state, 12 bytes for an item, and a bit of each token for a
// mask.
constexpr int32_t kMostStates = 8192;
constexpr int64_t kMostItems = 4'000'000;
constexpr size_t kMostMasks = 256;

constexpr int64_t kStepsOfAToken = 20'000'000;

constexpr Recognizer::State kDead = Recognizer::kDead;

absl::Status TooAmbiguous() {
  return Invalid("the reply can go on in too many ways under its schema; use fewer alternatives ",
                 "that start alike");
}

void Forbid(std::span<float> logits, const TokenMask& allowed) {
  constexpr float kForbidden = -std::numeric_limits<float>::infinity();
  for (size_t word = 0; word * 64 < logits.size(); ++word) {
    const std::span<float> own =
        logits.subspan(word * 64, std::min<size_t>(64, logits.size() - word * 64));
    if (word >= allowed.size() || allowed[word] == 0) {
      std::ranges::fill(own, kForbidden);
      continue;
    }
    for (uint64_t bits = ~allowed[word]; bits != 0; bits &= bits - 1) {
      if (const size_t bit = std::countr_zero(bits); bit < own.size()) own[bit] = kForbidden;
    }
  }
}

}  // namespace

class Matcher::State {
 public:
  State(Network network, std::shared_ptr<const Vocabulary> vocabulary, std::vector<int32_t> spelled)
      : vocabulary_(std::move(vocabulary)),
        spelled_(std::move(spelled)),
        recognizer_(std::move(network), budget_),
        now_(recognizer_.Start()) {
    std::ranges::sort(spelled_);
  }

  absl::Status Apply(std::span<float> logits) {
    if (!masks_.contains(now_)) {
      budget_ = Budget(kStepsOfAToken);
      TokenMask mask = FindAllowed();
      if (budget_.exhausted()) return TooAmbiguous();
      if (masks_.size() == kMostMasks) masks_.clear();
      masks_[now_] = std::move(mask);
    }
    Forbid(logits, masks_[now_]);
    return absl::OkStatus();
  }

  absl::Status Accept(int32_t token) {
    budget_ = Budget(kStepsOfAToken);
    if (recognizer_.size() > kMostStates || recognizer_.items() > kMostItems) {
      now_ = recognizer_.KeepOnly(now_);
      masks_.clear();
      if (recognizer_.items() > kMostItems / 2) return TooAmbiguous();
    }
    const Recognizer::State next = After(token);
    if (budget_.exhausted()) return TooAmbiguous();
    if (next == kDead) return Invalid("the grammar does not allow the token ", token, " here");
    now_ = next;
    return absl::OkStatus();
  }

 private:
  Recognizer::State After(int32_t token) {
    if (vocabulary_->IsEnd(token)) return recognizer_.IsComplete(now_) ? now_ : kDead;
    const bool control = vocabulary_->tokenizer().IsControl(token);
    if (!vocabulary_->tokenizer().HasToken(token)) return kDead;
    if (control && !std::ranges::binary_search(spelled_, token)) return kDead;
    const std::string bytes = vocabulary_->BytesOf(token);
    Recognizer::State state = bytes.empty() ? kDead : now_;
    for (const uint8_t byte : bytes) {
      state = control ? recognizer_.StepInMarker(state, byte) : recognizer_.Step(state, byte);
    }
    return state;
  }

  TokenMask FindAllowed() {
    const std::optional<int> room = RoomForPlain();
    TokenMask mask = vocabulary_->PlainUpTo(room.value_or(0));
    if (!room) Walk(vocabulary_->plain_trie(), mask);
    Walk(vocabulary_->other_trie(), mask);
    for (const std::span<const int32_t> tokens : {vocabulary_->end_tokens(), {spelled_}}) {
      for (const int32_t token : tokens) {
        if (After(token) != kDead) Allow(mask, token);
      }
    }
    return mask;
  }

  void Walk(std::span<const Vocabulary::Node> trie, TokenMask& mask) {
    std::vector<Recognizer::State> path(vocabulary_->longest_token() + 1, now_);
    for (size_t at = 0; at < trie.size();) {
      const Vocabulary::Node& node = trie[at];
      const Recognizer::State next = recognizer_.Step(path[node.depth], node.byte);
      if (next == kDead) {
        at = node.skip;
        continue;
      }
      path[node.depth + 1] = next;
      if (node.token >= 0) Allow(mask, node.token);
      ++at;
    }
  }

  // How many plain characters may follow, if it makes no difference which they are.
  std::optional<int> RoomForPlain() {
    Recognizer::State state = now_;
    for (int room = 0; room < Vocabulary::kLongestPlain; ++room) {
      const std::optional<Recognizer::State> next = AfterAnyPlain(state);
      if (!next) return std::nullopt;
      if (*next == kDead) return room;
      if (*next == state) break;
      state = *next;
    }
    return Vocabulary::kLongestPlain;
  }

  std::optional<Recognizer::State> AfterAnyPlain(Recognizer::State start) {
    static const std::vector<DigitRanges> spellings = Utf8Of(Vocabulary::PlainCharacters());
    std::optional<Recognizer::State> end;
    for (const DigitRanges& bytes : spellings) {
      Recognizer::State state = start;
      for (const auto [low, high] : bytes) {
        const Recognizer::State next = recognizer_.Step(state, low);
        for (int byte = low + 1; byte <= high; ++byte) {
          if (recognizer_.Step(state, byte) != next) return std::nullopt;
        }
        state = next;
      }
      if (end.value_or(state) != state) return std::nullopt;
      end = state;
    }
    return end;
  }

  std::shared_ptr<const Vocabulary> vocabulary_;
  std::vector<int32_t> spelled_;
  Budget budget_{kStepsOfAToken};
  Recognizer recognizer_;
  Recognizer::State now_;
  absl::flat_hash_map<Recognizer::State, TokenMask> masks_;
};

absl::StatusOr<Matcher> Matcher::Create(const Grammar& grammar,
                                        std::shared_ptr<const Vocabulary> vocabulary,
                                        std::vector<int32_t> spelled, Budget budget) {
  if (vocabulary->end_tokens().empty()) {
    return Invalid("the model has no end token, so a reply that is held to a schema or to calls ",
                   "could not stop; leave those out");
  }
  ASSIGN_OR_RETURN(Network network, Compile(grammar, budget));
  return Matcher(
      std::make_unique<State>(std::move(network), std::move(vocabulary), std::move(spelled)));
}

Matcher::Matcher(std::unique_ptr<State> state) : state_(std::move(state)) {}
Matcher::Matcher(Matcher&&) noexcept = default;
Matcher& Matcher::operator=(Matcher&&) noexcept = default;
Matcher::~Matcher() = default;

absl::Status Matcher::Apply(std::span<float> logits) { return state_->Apply(logits); }

absl::Status Matcher::Accept(int32_t token) { return state_->Accept(token); }

}  // namespace lathe::grammar
