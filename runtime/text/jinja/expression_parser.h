// Reads expressions, with Jinja's precedence. The parser of statements builds on it.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/text/jinja/lexer.h"
#include "runtime/text/jinja/syntax.h"

namespace lathe::jinja {

class ExpressionParser {
 public:
  explicit ExpressionParser(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  const Token& Peek(size_t ahead = 0) const;

 protected:
  using Words = std::initializer_list<std::string_view>;
  using Rule = Node (ExpressionParser::*)();

  // A word is a name or a symbol.
  bool At(Words words, size_t ahead = 0) const;
  bool Accept(std::string_view word);
  void Expect(std::string_view word);
  std::string ExpectName();
  const Token& Next();
  [[noreturn]] void FailExpected(std::string_view expected) const;

  Node Expression();
  Node Or();       // Leaves an `if` for the statement.
  Node Postfix();  // An operand with its dots, brackets and calls.
  Node TupleOf(Rule item);
  Node Filter(Node subject);

  // Calls `item` for each entry of a list that ends with `close`.
  void ForEachUntil(std::string_view close, const std::function<void()>& item);

  static void Adopt(Node& parent, Node child);
  static Node Literal(Position position, Value value);
  template <typename... Children>
  static Node Make(Node::Kind kind, Position position, std::string name, Children... children) {
    Node node = {kind, position, std::move(name)};
    (Adopt(node, std::move(children)), ...);
    return node;
  }

  int depth_ = 0;

 private:
  Node LeftToRight(Node::Kind kind, Words operators, Rule operand);
  Node And();
  Node Not();
  Node Comparison();
  Node Sum();
  Node Concatenation();
  Node Product();
  Node Power();
  Node Filtered();
  Node Signed();
  Node Primary();
  Node Number();
  Node Subscript(Position position, Node object);
  Node Test(Node subject);
  Node WithArguments(Node call);

  std::vector<Token> tokens_;
  size_t at_ = 0;
};

}  // namespace lathe::jinja
