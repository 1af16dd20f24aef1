// A pattern first becomes a graph of places. A state of the automaton is then a formula over those
// places, which the rest of the text must meet. Lookaheads are its ANDs and NOTs.
#include "runtime/grammar/pattern.h"

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/strings/ascii.h"
#include "runtime/grammar/interner.h"
#include "runtime/grammar/regex.h"
#include "support/status.h"

namespace lathe::grammar {
namespace {

using Kind = Regex::Kind;

// The place after a whole match is the only kSequence.
struct Place {
  Kind kind = Kind::kSequence;
  int32_t next = 0;
  int32_t other = 0;  // A choice's second way, a lookahead's body, or the number of a set.
};

class Graph {
 public:
  static constexpr int32_t kMatched = 0;

  Graph(const Regex& regex, Budget& budget) : budget_(budget) {
    const Regex any = {Kind::kCharacter, {}, Invert({})};
    start = Loop(any, Build(regex, kMatched));
  }

  std::vector<Place> places = {Place()};
  std::map<Characters, int32_t> sets;
  int32_t start;

 private:
  int32_t Add(Place place) {
    places.push_back(place);
    return places.size() - 1;
  }

  int32_t Loop(const Regex& body, int32_t next) {
    const int32_t fork = Add({Kind::kChoice, next});
    const int32_t entry = Build(body, fork);
    places[fork].other = entry;
    return fork;
  }

  // The place from which `regex` leads to `next`.
  int32_t Build(const Regex& regex, int32_t next) {
    if (!budget_.Spend(1 + regex.characters.size() / 8)) return next;
    int32_t entry = next;
    switch (regex.kind) {
      case Kind::kSequence:
        for (size_t i = regex.parts.size(); i-- > 0;) entry = Build(regex.parts[i], entry);
        return entry;
      case Kind::kChoice:
        entry = Build(regex.parts[0], next);
        for (size_t i = 1; i < regex.parts.size(); ++i) {
          entry = Add({Kind::kChoice, entry, Build(regex.parts[i], next)});
        }
        return entry;
      case Kind::kCharacter:
        return Add(
            {regex.kind, next, sets.try_emplace(regex.characters, sets.size()).first->second});
      case Kind::kRepeat:
        if (!regex.most) entry = Loop(regex.parts[0], next);
        for (int32_t i = regex.most.value_or(regex.least); i > 0 && !budget_.exhausted(); --i) {
          entry = Build(regex.parts[0], entry);
          if (i > regex.least) entry = Add({Kind::kChoice, next, entry});
        }
        return entry;
      default:
        return Add({regex.kind, next, regex.parts.empty() ? 0 : Build(regex.parts[0], kMatched)});
    }
  }

  Budget& budget_;
};

// Divides the characters into classes that no set of the pattern tells apart.
struct Alphabet {
  Alphabet(const std::map<Characters, int32_t>& sets, Budget& budget) {
    std::vector<int32_t> cuts = {0, kLastCharacter + 1};
    for (const auto& [set, number] : sets) {
      for (const Range range : set) cuts.insert(cuts.end(), {range.low, range.high + 1});
    }
    std::ranges::sort(cuts);
    cuts.erase(std::unique(cuts.begin(), cuts.end()), cuts.end());
    for (size_t i = 0; i + 1 < cuts.size() && budget.Spend(sets.size()); ++i) {
      std::vector<uint8_t> in_set(sets.size());
      for (const auto& [set, number] : sets) in_set[number] = Contains(set, cuts[i]);
      runs.push_back({{cuts[i], cuts[i + 1] - 1}, classes.Add(in_set)});
    }
  }

  Interner<uint8_t> classes;          // Whether each set has it.
  std::vector<Automaton::Edge> runs;  // Each leads to its class.
};

class Determinizer {
 public:
  Determinizer(const Regex& regex, Budget& budget)
      : budget_(budget), graph_(regex, budget), entered_(graph_.places.size(), kUnknown) {
    Make(kOr, {});
    Make(kAnd, {});
  }

  absl::StatusOr<Automaton> Run() {
    const Alphabet alphabet(graph_.sets, budget_);
    const auto describe = [&](int64_t formula) {
      std::vector<int32_t> after(alphabet.classes.size());
      for (size_t i = 0; i < after.size(); ++i) after[i] = After(formula, alphabet.classes[i]);
      Automaton::State state = {facts_[formula].accepts};
      for (const auto& [characters, number] : alphabet.runs) {
        if (after[number] != kFalse) state.edges.push_back({characters, after[number]});
      }
      budget_.Spend(alphabet.runs.size() / 8);
      return state;
    };
    Automaton automaton = Automaton::Explore(Enter(graph_.start, true, 0), describe, budget_);
    if (too_deep_) return Invalid("it repeats or nests its lookaheads or its $ too much");
    if (budget_.exhausted()) return Invalid("it needs too many states");
    return automaton;
  }

 private:
  // A formula is its operands, and then one of these. That of kAt is a place that takes a
  // character.
  enum Operator : int32_t { kOr, kAnd, kNot, kAt, kEnded };
  struct Facts {
    bool accepts;  // The empty text meets it.
    int depth;
  };
  static constexpr int32_t kUnknown = -1, kFalse = 0, kTrue = 1;
  static constexpr int kDeepest = 64;

  bool GoesOn(int depth) {
    too_deep_ |= depth > kDeepest;
    return budget_.Spend() && !too_deep_;
  }

  int32_t Make(Operator op, std::vector<int32_t> operands) {
    Facts facts = {op == kAnd || op == kEnded, 0};
    for (size_t i = 0; op != kAt && i < operands.size(); ++i) {
      const auto [accepts, depth] = facts_[operands[i]];
      facts.depth = std::max(facts.depth, depth + 1);
      if (accepts == (op == kOr)) facts.accepts = op != kAnd;
    }
    operands.push_back(op);
    const int32_t formula = formulas_.Add(operands);
    facts_.resize(formulas_.size(), facts);
    return formula;
  }

  // Flat and sorted, so that a loop comes back to the same formula.
  int32_t Join(Operator op, const std::vector<int32_t>& operands) {
    const int32_t decisive = op == kOr ? kTrue : kFalse;
    std::vector<int32_t> flat;
    for (const int32_t operand : operands) {
      if (operand == decisive) return decisive;
      const std::vector<int32_t>& inner = formulas_[operand];
      if (inner.back() != op) {
        flat.push_back(operand);
      } else if (budget_.Spend(inner.size() / 4)) {
        flat.insert(flat.end(), inner.begin(), inner.end() - 1);
      }
    }
    std::ranges::sort(flat);
    flat.erase(std::unique(flat.begin(), flat.end()), flat.end());
    return flat.size() == 1 ? flat[0] : Make(op, std::move(flat));
  }

  int32_t Negate(int32_t formula) {
    if (formula == kFalse) return kTrue;
    return formula == kTrue ? kFalse : Make(kNot, {formula});
  }

  int32_t Enter(int32_t first, bool at_start, int depth) {
    if (!at_start && entered_[first] != kUnknown) return entered_[first];
    std::vector<int32_t> ways, pending = {first};
    absl::flat_hash_set<int32_t> seen;
    while (!pending.empty() && GoesOn(depth)) {
      const int32_t number = pending.back();
      pending.pop_back();
      if (!seen.insert(number).second) continue;
      const auto [kind, next, other] = graph_.places[number];
      if (kind == Kind::kSequence) {
        ways.push_back(kTrue);
      } else if (kind == Kind::kChoice) {
        pending.insert(pending.end(), {next, other});
      } else if (kind == Kind::kCharacter) {
        ways.push_back(Make(kAt, {number}));
      } else if (kind == Kind::kStart) {
        if (at_start) pending.push_back(next);
      } else {
        int32_t test = kind == Kind::kEnd ? Make(kEnded, {}) : Enter(other, at_start, depth + 1);
        if (kind == Kind::kNotAhead) test = Negate(test);
        ways.push_back(Join(kAnd, {test, Enter(next, at_start, depth + 1)}));
      }
    }
    const int32_t formula = Join(kOr, ways);
    if (!at_start) entered_[first] = formula;
    return formula;
  }

  // What is left to meet after a character.
  int32_t After(int32_t formula, const std::vector<uint8_t>& in_set) {
    const std::vector<int32_t>& parts = formulas_[formula];
    const auto op = static_cast<Operator>(parts.back());
    if (!GoesOn(facts_[formula].depth) || op == kEnded) return kFalse;
    if (op == kNot) return Negate(After(parts[0], in_set));
    if (op == kAt) {
      const Place& place = graph_.places[parts[0]];
      return in_set[place.other] ? Enter(place.next, false, 0) : kFalse;
    }
    std::vector<int32_t> operands(parts.begin(), parts.end() - 1);
    for (int32_t& operand : operands) operand = After(operand, in_set);
    return Join(op, operands);
  }

  Budget& budget_;
  Graph graph_;
  std::vector<int32_t> entered_;  // The formula of each place.
  Interner<int32_t> formulas_;
  std::vector<Facts> facts_;
  bool too_deep_ = false;
};

}  // namespace

absl::StatusOr<Automaton> Matching(std::string_view pattern, Budget& budget) {
  ASSIGN_OR_RETURN(const Regex regex, Regex::Parse(pattern, budget));
  return Determinizer(regex, budget).Run();
}

Automaton MatchingOwn(std::string_view pattern, Budget& budget) {
  absl::StatusOr<Automaton> automaton = Matching(pattern, budget);
  return budget.exhausted() ? Automaton() : std::move(automaton).value();
}

Automaton Excluding(std::span<const std::string> parts, Budget& budget) {
  std::string pattern = "[]";
  for (const std::string& part : parts) {
    pattern += '|';
    for (const char byte : part) {
      if (absl::ascii_ispunct(byte)) pattern += '\\';
      pattern += byte;
    }
  }
  return MatchingOwn(pattern, budget).Not(budget);
}

}  // namespace lathe::grammar
