// Adds texts to a network, byte by byte.
#pragma once

#include <map>
#include <optional>
#include <string_view>
#include <utility>

#include "runtime/grammar/automaton.h"
#include "runtime/grammar/network.h"

namespace lathe::grammar {

// What returns a Node goes on from `from`, and gives the new node at which it ends.
class Speller {
 public:
  enum class Escapes : bool { kNone, kJson };

  Speller(Network& network, Budget& budget) : network_(network), budget_(budget) {}

  void Skip(Node from, Node to);
  Node Call(Node from, Rule rule, bool counts = false);
  Node Bytes(Node from, std::string_view text);
  // Bytes that a control token may spell too.
  Node Marker(Node from, std::string_view text);
  // Nothing, a space, or one or two line breaks and an indentation.
  Node Space(Node from);

  // The texts of at most `longest` characters.
  Rule Texts(const Automaton& texts, Escapes escapes = Escapes::kNone,
             int32_t longest = kUnlimited);

 private:
  void AddBytes(Node from, Node to, Range bytes, bool counts = false);
  Node Literal(Node from, std::string_view text, bool marker);
  void AddCharacter(Node from, Node to, const Characters& set, Escapes escapes);
  Rule CharacterRule(const Characters& set, Escapes escapes);
  void AddEscapes(Node from, Node to, const Characters& set);
  // Four hexadecimal digits.
  Node CodeUnit(Node from, Range units);

  Network& network_;
  Budget& budget_;
  std::map<std::pair<Characters, Escapes>, Rule> characters_;
  std::optional<Rule> space_;
};

}  // namespace lathe::grammar
