// A set of texts, as a deterministic automaton over characters.
#pragma once

#include <cstdint>
#include <functional>
#include <string_view>
#include <vector>

#include "runtime/grammar/budget.h"
#include "runtime/grammar/characters.h"

namespace lathe::grammar {

// It starts in state 0, and every edge can lead on to a state that accepts.
struct Automaton {
  struct Edge {
    Range characters;
    int64_t to = 0;
  };
  struct State {
    bool accepts = false;
    std::vector<Edge> edges;  // In order.
  };

  // All the states that can be reached. `describe` names states by any numbers that it likes.
  static Automaton Explore(int64_t start, const std::function<State(int64_t)>& describe,
                           Budget& budget);
  static Automaton AtLeast(int64_t length, Budget& budget);
  // This and Accepts take valid UTF-8.
  static Automaton OneOf(std::vector<std::string_view> texts, Budget& budget);

  Automaton And(const Automaton& other, Budget& budget) const;
  Automaton Not(Budget& budget) const;

  bool Accepts(std::string_view text) const;
  bool IsEmpty() const { return !states[0].accepts && states[0].edges.empty(); }

  std::vector<State> states = {State()};
};

}  // namespace lathe::grammar
