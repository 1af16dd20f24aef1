#include "runtime/grammar/speller.h"

#include <algorithm>
#include <vector>

#include "runtime/grammar/pattern.h"

namespace lathe::grammar {
namespace {

using Kind = Network::Edge::Kind;

Characters Unescaped(const Characters& set, Speller::Escapes escapes) {
  if (escapes == Speller::Escapes::kNone) return set;
  return Without(set, {{0, 0x1F}, {'"', '"'}, {'\\', '\\'}});
}

}  // namespace

void Speller::Skip(Node from, Node to) { network_.AddEdge({from, to}, budget_); }

Node Speller::Call(Node from, Rule rule, bool counts) {
  const Node to = network_.AddNode(from);
  network_.AddEdge({.from = from, .to = to, .kind = Kind::kCall, .counts = counts, .callee = rule},
                   budget_);
  return to;
}

Node Speller::Bytes(Node from, std::string_view text) { return Literal(from, text, false); }
Node Speller::Marker(Node from, std::string_view text) { return Literal(from, text, true); }

Node Speller::Space(Node from) {
  if (!space_) space_ = Texts(MatchingOwn(R"(^( |\n\n?[ \t]{0,40})?$)", budget_));
  return Call(from, *space_);
}

Rule Speller::Texts(const Automaton& texts, Escapes escapes, int32_t longest) {
  const Rule rule = network_.AddRule(longest);
  if (budget_.exhausted()) return rule;
  std::vector<Node> nodes = {rule};
  while (nodes.size() < texts.states.size()) nodes.push_back(network_.AddNode(rule));
  for (size_t i = 0; i < nodes.size() && !budget_.exhausted(); ++i) {
    if (texts.states[i].accepts) Skip(nodes[i], Network::EndOf(rule));
    std::map<int64_t, Characters> sets;
    for (const auto& [characters, to] : texts.states[i].edges) sets[to].push_back(characters);
    for (const auto& [to, set] : sets) AddCharacter(nodes[i], nodes[to], set, escapes);
  }
  return rule;
}

void Speller::AddBytes(Node from, Node to, Range bytes, bool counts) {
  network_.AddEdge({from, to, Kind::kByte, counts, false, static_cast<uint8_t>(bytes.low),
                    static_cast<uint8_t>(bytes.high)},
                   budget_);
}

Node Speller::Literal(Node from, std::string_view text, bool marker) {
  for (const uint8_t byte : text) {
    if (budget_.exhausted()) break;
    const Node to = network_.AddNode(from);
    network_.AddEdge({from, to, Kind::kByte, false, marker, byte, byte}, budget_);
    from = to;
  }
  return from;
}

void Speller::AddCharacter(Node from, Node to, const Characters& set, Escapes escapes) {
  if (set.back().high < 0x80 && Unescaped(set, escapes) == set) {
    for (const Range range : set) AddBytes(from, to, range, /*counts=*/true);
  } else {
    budget_.Spend(set.size());
    Skip(Call(from, CharacterRule(set, escapes), /*counts=*/true), to);
  }
}

Rule Speller::CharacterRule(const Characters& set, Escapes escapes) {
  const auto [entry, added] = characters_.try_emplace({set, escapes});
  if (!added) return entry->second;
  const Rule rule = entry->second = network_.AddRule();
  for (const DigitRanges& bytes : Utf8Of(Unescaped(set, escapes))) {
    Node from = rule;
    for (const Range& byte : bytes) {
      const Node to = &byte == &bytes.back() ? Network::EndOf(rule) : network_.AddNode(rule);
      AddBytes(std::exchange(from, to), to, byte);
    }
  }
  if (escapes == Escapes::kJson) AddEscapes(Bytes(rule, "\\"), Network::EndOf(rule), set);
  return rule;
}

void Speller::AddEscapes(Node from, Node to, const Characters& set) {
  constexpr std::string_view kMeant = "\"\\\b\f\n\r\t", kWritten = "\"\\bfnrt";
  for (size_t i = 0; i < kMeant.size(); ++i) {
    if (Contains(set, kMeant[i])) AddBytes(from, to, {kWritten[i], kWritten[i]});
  }
  const Node digits = Bytes(from, "u");
  for (const Range units :
       Without(set, {{' ', '~'}, {0xD800, 0xDFFF}, {0x10000, kLastCharacter}})) {
    Skip(CodeUnit(digits, units), to);
  }
  for (const auto [low, high] : Within(set, {0x10000, kLastCharacter})) {
    for (const DigitRanges& pair : SplitIntoDigits({low - 0x10000, high - 0x10000}, 2, 10)) {
      const Node half = CodeUnit(digits, {0xD800 + pair[0].low, 0xD800 + pair[0].high});
      Skip(CodeUnit(Bytes(half, "\\u"), {0xDC00 + pair[1].low, 0xDC00 + pair[1].high}), to);
    }
  }
}

Node Speller::CodeUnit(Node from, Range units) {
  const Node end = network_.AddNode(from);
  for (const DigitRanges& digits : SplitIntoDigits(units, 4, 4)) {
    Node node = from;
    for (const auto [low, high] : digits) {
      const Node to = network_.AddNode(from);
      if (low < 10) AddBytes(node, to, {'0' + low, '0' + std::min(high, 9)});
      for (const char ten : {'a', 'A'}) {
        if (high >= 10) AddBytes(node, to, {ten + std::max(low - 10, 0), ten + high - 10});
      }
      node = to;
    }
    Skip(node, end);
  }
  return end;
}

}  // namespace lathe::grammar
