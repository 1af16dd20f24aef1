// Runs a network as a deterministic automaton over bytes, which it builds as far as it is used.
#pragma once

#include <compare>
#include <cstdint>
#include <utility>
#include <vector>

#include "runtime/grammar/interner.h"
#include "runtime/grammar/network.h"

namespace lathe::grammar {

class Recognizer {
 public:
  // All the ways to read the text so far. The text of any but kDead can be completed.
  using State = int32_t;
  static constexpr State kDead = 0;

  // The network's first rule is that of the whole text. While the budget is exhausted, a step that
  // is not yet known gives kDead, and stays unknown.
  Recognizer(Network network, Budget& budget);

  State Start();
  State Step(State state, uint8_t byte) {
    const State next = steps_[static_cast<size_t>(state) * 256 + byte];
    return next == kUnknown ? Learn(state, byte) : next;
  }
  // For a byte of a control token.
  State StepInMarker(State state, uint8_t byte);
  bool IsComplete(State state) const;

  int32_t size() const { return states_.size(); }
  // How many ways to read a text it holds, in all.
  int64_t items() const { return states_.elements() + frames_.elements(); }
  // Frees all that this state does not need, and gives its new number.
  State KeepOnly(State state);

 private:
  static constexpr State kUnknown = -1;

  // One way to read the text.
  struct Item {
    auto operator<=>(const Item&) const = default;
    template <typename Hash>
    friend Hash AbslHashValue(Hash hash, const Item& item) {
      return Hash::combine(std::move(hash), item.node, item.count, item.frame);
    }

    Node node;
    int32_t count;
    int32_t frame;
  };
  class Closure;

  State Add(const std::vector<Item>& items);
  State Learn(State state, uint8_t byte);
  State Advance(State state, uint8_t byte, bool in_marker);

  Network network_;
  Budget& budget_;
  // A frame is the items that go on when a rule ends. All who call a rule at one place in the text
  // share a frame, so that alternatives which look alike do not multiply as they nest.
  Interner<Item> frames_;
  Interner<Item> states_;
  std::vector<State> steps_;  // 256 for each state.
};

}  // namespace lathe::grammar
