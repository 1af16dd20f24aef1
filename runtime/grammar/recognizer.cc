#include "runtime/grammar/recognizer.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"

namespace lathe::grammar {
namespace {

using Edge = Network::Edge;

constexpr Rule kWholeText = 0;
constexpr int32_t kOutermost = 0;       // The frame with no callers.
constexpr int64_t kStepsOfAState = 64;  // For its table.

}  // namespace

// Finds all that items lead to without a byte.
class Recognizer::Closure {
 public:
  explicit Closure(Recognizer& owner)
      : network_(owner.network_), frames_(owner.frames_), budget_(owner.budget_) {}

  void Add(Item item) {
    if (budget_.Spend() && item.count <= network_.RoomAt(item.node) && seen_.insert(item).second) {
      pending_.push_back(item);
    }
  }

  // The items that can take a byte, or that end the text.
  std::vector<Item> Finish() {
    std::vector<Item> waiting;
    while (!pending_.empty() && !budget_.exhausted()) {
      const Item item = pending_.back();
      pending_.pop_back();
      bool waits = item.node == Network::EndOf(kWholeText);
      if (network_.IsEnd(item.node)) Return(item.frame);
      for (const Edge& edge : network_.EdgesFrom(item.node)) {
        const Item next = {edge.to, item.count + edge.counts, item.frame};
        if (edge.kind == Edge::Kind::kSkip) Add(next);
        if (edge.kind == Edge::Kind::kCall) Call(edge.callee, next);
        waits |= edge.kind == Edge::Kind::kByte;
      }
      if (waits) waiting.push_back(item);
    }
    Settle(waiting);
    return waiting;
  }

 private:
  // Until all of a rule's callers are known, its items have ~rule for their frame.
  struct OpenFrame {
    std::vector<Item> callers;
    bool returned = false;
    int32_t settled = -1;
  };

  void Call(Rule rule, Item caller) {
    if (caller.count > network_.RoomAt(caller.node)) return;
    OpenFrame& frame = open_[~rule];
    frame.callers.push_back(caller);
    if (frame.returned) Add(caller);
    Add({rule, 0, ~rule});
  }

  void Return(int32_t frame) {
    if (frame < 0) open_[frame].returned = true;
    for (const Item caller : frame < 0 ? open_[frame].callers : frames_[frame]) Add(caller);
  }

  void Settle(std::vector<Item>& items) {
    for (Item& item : items) {
      if (item.frame >= 0) continue;
      OpenFrame& frame = open_.at(item.frame);
      if (frame.settled < 0) {
        Settle(frame.callers);
        frame.settled = frames_.Add(frame.callers);
      }
      item.frame = frame.settled;
    }
    std::ranges::sort(items);
    items.erase(std::unique(items.begin(), items.end()), items.end());
  }

  const Network& network_;
  Interner<Item>& frames_;
  Budget& budget_;
  absl::flat_hash_set<Item> seen_;
  std::vector<Item> pending_;
  absl::flat_hash_map<int32_t, OpenFrame> open_;
};

Recognizer::Recognizer(Network network, Budget& budget)
    : network_(std::move(network)), budget_(budget) {
  frames_.Add({});
  Add({});
}

Recognizer::State Recognizer::Start() {
  Closure closure(*this);
  closure.Add({kWholeText, 0, kOutermost});
  return Add(closure.Finish());
}

Recognizer::State Recognizer::StepInMarker(State state, uint8_t byte) {
  return Advance(state, byte, /*in_marker=*/true);
}

bool Recognizer::IsComplete(State state) const {
  return std::ranges::binary_search(states_[state],
                                    Item{Network::EndOf(kWholeText), 0, kOutermost});
}

Recognizer::State Recognizer::KeepOnly(State state) {
  const Interner<Item> states = std::exchange(states_, {}), frames = std::exchange(frames_, {});
  // A frame comes after those of its callers.
  std::vector<bool> needed(frames.size());
  needed[kOutermost] = true;
  for (const Item& item : states[state]) needed[item.frame] = true;
  for (int32_t frame = frames.size(); frame-- > 0;) {
    if (!needed[frame]) continue;
    for (const Item& caller : frames[frame]) needed[caller.frame] = true;
  }
  // The new numbers keep the order, so the lists stay sorted.
  std::vector<int32_t> numbers(frames.size());
  const auto renumbered = [&](std::vector<Item> items) {
    for (Item& item : items) item.frame = numbers[item.frame];
    return items;
  };
  for (int32_t frame = 0; frame < frames.size(); ++frame) {
    if (needed[frame]) numbers[frame] = frames_.Add(renumbered(frames[frame]));
  }
  steps_.clear();
  Add({});
  return Add(renumbered(states[state]));
}

Recognizer::State Recognizer::Add(const std::vector<Item>& items) {
  const int32_t known = size();
  const State state = states_.Add(items);
  if (state == known) budget_.Spend(kStepsOfAState);
  steps_.resize(static_cast<size_t>(size()) * 256, kUnknown);
  return state;
}

// Also for the bytes around it that no edge tells from it.
Recognizer::State Recognizer::Learn(State state, uint8_t byte) {
  if (budget_.exhausted()) return kDead;
  int low = 0, high = 255;
  for (const Item& item : states_[state]) {
    for (const Edge& edge : network_.EdgesFrom(item.node)) {
      if (edge.kind != Edge::Kind::kByte) continue;
      for (const int cut : {+edge.low, edge.high + 1}) {
        if (cut <= byte) low = std::max(low, cut);
        if (cut > byte) high = std::min(high, cut - 1);
      }
    }
  }
  const State next = Advance(state, byte, /*in_marker=*/false);
  if (budget_.exhausted()) return kDead;
  std::fill_n(&steps_[static_cast<size_t>(state) * 256 + low], high - low + 1, next);
  return next;
}

Recognizer::State Recognizer::Advance(State state, uint8_t byte, bool in_marker) {
  Closure closure(*this);
  for (const Item& item : states_[state]) {
    if (!budget_.Spend(1 + std::ssize(network_.EdgesFrom(item.node)) / 8)) return kDead;
    for (const Edge& edge : network_.EdgesFrom(item.node)) {
      if (edge.kind == Edge::Kind::kByte && edge.low <= byte && byte <= edge.high &&
          (edge.marker || !in_marker)) {
        closure.Add({edge.to, item.count + edge.counts, item.frame});
      }
    }
  }
  return Add(closure.Finish());
}

}  // namespace lathe::grammar
