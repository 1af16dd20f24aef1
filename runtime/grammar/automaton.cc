#include "runtime/grammar/automaton.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "runtime/text/tokenizer/unicode.h"

namespace lathe::grammar {
namespace {

using State = Automaton::State;

constexpr Range kAll = {0, kLastCharacter};

// Drops the states that cannot lead to one that accepts.
Automaton Trim(std::vector<State> states) {
  std::vector<std::vector<int64_t>> sources(states.size());
  std::vector<int64_t> pending;
  for (size_t from = 0; from < states.size(); ++from) {
    for (const Automaton::Edge& edge : states[from].edges) sources[edge.to].push_back(from);
    if (states[from].accepts) pending.push_back(from);
  }
  std::vector<bool> live(states.size());
  while (!pending.empty()) {
    const int64_t state = pending.back();
    pending.pop_back();
    if (live[state]) continue;
    live[state] = true;
    pending.insert(pending.end(), sources[state].begin(), sources[state].end());
  }
  if (!live[0]) return {};

  std::vector<int64_t> numbers(states.size());
  std::vector<State> kept;
  for (size_t state = 0; state < states.size(); ++state) {
    numbers[state] = kept.size();
    if (live[state]) kept.push_back(std::move(states[state]));
  }
  for (State& state : kept) {
    std::erase_if(state.edges, [&](const Automaton::Edge& edge) { return !live[edge.to]; });
    for (Automaton::Edge& edge : state.edges) edge.to = numbers[edge.to];
  }
  return {std::move(kept)};
}

}  // namespace

Automaton Automaton::Explore(int64_t start, const std::function<State(int64_t)>& describe,
                             Budget& budget) {
  constexpr int64_t kStepsOfAState = 4;
  std::vector<int64_t> names = {start};
  absl::flat_hash_map<int64_t, int64_t> numbers = {{start, 0}};
  std::vector<State> states;
  while (states.size() < names.size()) {
    const State named = describe(names[states.size()]);
    if (!budget.Spend(kStepsOfAState + named.edges.size())) return {};
    std::vector<Edge>& edges = states.emplace_back(State{named.accepts}).edges;
    for (const auto& [characters, name] : named.edges) {
      const auto [entry, added] = numbers.try_emplace(name, names.size());
      if (added) names.push_back(name);
      if (edges.empty() || edges.back().to != entry->second ||
          edges.back().characters.high + 1 != characters.low) {
        edges.push_back({characters, entry->second});
      }
      edges.back().characters.high = characters.high;
    }
  }
  return Trim(std::move(states));
}

Automaton Automaton::AtLeast(int64_t length, Budget& budget) {
  const auto describe = [&](int64_t seen) {
    return State{seen == length, {{kAll, std::min(seen + 1, length)}}};
  };
  return Explore(0, describe, budget);
}

Automaton Automaton::OneOf(std::vector<std::string_view> texts, Budget& budget) {
  std::ranges::sort(texts);  // So a text can share only a state's last edge.
  Automaton trie;
  for (std::string_view text : texts) {
    if (!budget.Spend(1 + text.size())) return {};
    int64_t state = 0;
    while (!text.empty()) {
      const auto [code, size] = unicode::First(text);
      text.remove_prefix(size);
      std::vector<Edge>& edges = trie.states[state].edges;
      if (!edges.empty() && edges.back().characters.low == code) {
        state = edges.back().to;
      } else {
        state = trie.states.size();
        edges.push_back({{code, code}, state});
        trie.states.emplace_back();
      }
    }
    trie.states[state].accepts = true;
  }
  return trie;
}

Automaton Automaton::And(const Automaton& other, Budget& budget) const {
  const int64_t width = other.states.size();
  const auto describe = [&](int64_t pair) {
    const State &left = states[pair / width], &right = other.states[pair % width];
    State both = {left.accepts && right.accepts};
    budget.Spend((left.edges.size() + right.edges.size()) / 8);
    for (auto a = left.edges.begin(), b = right.edges.begin();
         a != left.edges.end() && b != right.edges.end();) {
      const Range shared = {std::max(a->characters.low, b->characters.low),
                            std::min(a->characters.high, b->characters.high)};
      if (shared.low <= shared.high) both.edges.push_back({shared, a->to * width + b->to});
      ++(a->characters.high == shared.high ? a : b);
    }
    return both;
  };
  return Explore(0, describe, budget);
}

Automaton Automaton::Not(Budget& budget) const {
  constexpr int64_t kOutside = -1;
  const auto describe = [&](int64_t name) {
    if (name == kOutside) return State{true, {{kAll, kOutside}}};
    State state = {!states[name].accepts};
    int32_t next = 0;
    for (const Edge& edge : states[name].edges) {
      if (next < edge.characters.low) {
        state.edges.push_back({{next, edge.characters.low - 1}, kOutside});
      }
      state.edges.push_back(edge);
      next = edge.characters.high + 1;
    }
    if (next <= kLastCharacter) state.edges.push_back({{next, kLastCharacter}, kOutside});
    return state;
  };
  return Explore(0, describe, budget);
}

bool Automaton::Accepts(std::string_view text) const {
  const State* state = states.data();
  while (!text.empty()) {
    const auto [code, size] = unicode::First(text);
    text.remove_prefix(size);
    const auto edge = std::ranges::lower_bound(state->edges, code, {},
                                               [](const Edge& e) { return e.characters.high; });
    if (edge == state->edges.end() || code < edge->characters.low) return false;
    state = &states[edge->to];
  }
  return state->accepts;
}

}  // namespace lathe::grammar
