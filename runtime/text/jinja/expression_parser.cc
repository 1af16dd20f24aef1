#include "runtime/text/jinja/expression_parser.h"

#include <algorithm>
#include <charconv>

namespace lathe::jinja {

const Token& ExpressionParser::Peek(size_t ahead) const {
  return tokens_[std::min(at_ + ahead, tokens_.size() - 1)];
}

bool ExpressionParser::At(Words words, size_t ahead) const {
  const Token& token = Peek(ahead);
  return (token.kind == Token::kName || token.kind == Token::kSymbol) &&
         std::ranges::find(words, token.text) != words.end();
}

bool ExpressionParser::Accept(std::string_view word) {
  if (!At({word})) return false;
  Next();
  return true;
}

void ExpressionParser::Expect(std::string_view word) {
  if (!Accept(word)) FailExpected(Cat("'", word, "'"));
}

std::string ExpressionParser::ExpectName() {
  if (Peek().kind != Token::kName) FailExpected("a name");
  return Next().text;
}

const Token& ExpressionParser::Next() {
  const Token& token = Peek();
  ++at_;
  return token;
}

void ExpressionParser::FailExpected(std::string_view expected) const {
  Fail("expected ", expected, " but found ",
       Peek().kind == Token::kEnd ? "the end of the template" : Cat("'", Peek().text, "'"));
}

void ExpressionParser::ForEachUntil(std::string_view close, const std::function<void()>& item) {
  while (!Accept(close)) {
    item();
    if (!At({close}) && !Accept(",")) FailExpected(Cat("',' or '", close, "'"));
  }
}

void ExpressionParser::Adopt(Node& parent, Node child) {
  parent.height = std::max(parent.height, child.height + 1);
  CheckDepth(parent.height);
  parent.children.push_back(std::move(child));
}

Node ExpressionParser::Literal(Position position, Value value) {
  return {.kind = Node::kLiteral, .position = position, .literal = std::move(value)};
}

Node ExpressionParser::TupleOf(Rule item) {
  Node first = (this->*item)();
  if (!At({","})) return first;
  const Position position = first.position;
  Node tuple = Make(Node::kTuple, position, "", std::move(first));
  while (Accept(",") && !At({")", "}}", "%}", "in", "="})) Adopt(tuple, (this->*item)());
  return tuple;
}

Node ExpressionParser::Expression() {
  const Nested nested(depth_, kMaxNesting);
  Node node = Or();
  while (At({"if"})) {
    const Position position = Next().position;
    Node condition = Or();
    Node otherwise = Accept("else") ? Expression() : Literal(position, {});
    node = Make(Node::kConditional, position, "", std::move(condition), std::move(node),
                std::move(otherwise));
  }
  return node;
}

Node ExpressionParser::LeftToRight(Node::Kind kind, Words operators, Rule operand) {
  Node node = (this->*operand)();
  while (At(operators)) {
    const Token& op = Next();
    node = Make(kind, op.position, op.text, std::move(node), (this->*operand)());
  }
  return node;
}

Node ExpressionParser::Or() { return LeftToRight(Node::kOr, {"or"}, &ExpressionParser::And); }
Node ExpressionParser::And() { return LeftToRight(Node::kAnd, {"and"}, &ExpressionParser::Not); }

Node ExpressionParser::Not() {
  if (!At({"not"})) return Comparison();
  const Nested nested(depth_, kMaxNesting);
  const Position position = Next().position;
  return Make(Node::kNot, position, "", Not());
}

Node ExpressionParser::Comparison() {
  const auto at_operator = [this] {
    return At({"==", "!=", "<", "<=", ">", ">=", "in"}) || (At({"not"}) && At({"in"}, 1));
  };
  Node first = Sum();
  if (!at_operator()) return first;
  Node chain = Make(Node::kComparison, Peek().position, "", std::move(first));
  while (at_operator()) {
    const Token& op = Next();
    const bool is_negated = op.text == "not" && Accept("in");
    Adopt(chain, Make(Node::kNamed, op.position, is_negated ? "not in" : op.text, Sum()));
  }
  return chain;
}

Node ExpressionParser::Sum() {
  return LeftToRight(Node::kOperator, {"+", "-"}, &ExpressionParser::Concatenation);
}

Node ExpressionParser::Concatenation() {
  return LeftToRight(Node::kOperator, {"~"}, &ExpressionParser::Product);
}

Node ExpressionParser::Product() {
  return LeftToRight(Node::kOperator, {"*", "/", "//", "%"}, &ExpressionParser::Power);
}

Node ExpressionParser::Power() {
  return LeftToRight(Node::kOperator, {"**"}, &ExpressionParser::Filtered);
}

Node ExpressionParser::Filtered() {
  Node node = Signed();
  while (At({"|", "is"})) {
    node = Next().text == "|" ? Filter(std::move(node)) : Test(std::move(node));
  }
  return node;
}

Node ExpressionParser::Filter(Node subject) {
  const Position position = Peek().position;
  return WithArguments(Make(Node::kFilter, position, ExpectName(), std::move(subject)));
}

Node ExpressionParser::Test(Node subject) {
  const Position position = Peek().position;
  const bool is_negated = Accept("not");
  Node test = Make(Node::kTest, position, ExpectName(), std::move(subject));
  // One argument needs no parentheses: `x is divisibleby 3`.
  if (At({"[", "{"}) || (Peek().kind != Token::kSymbol && !At({"else", "or", "and", "if"}))) {
    Adopt(test, Postfix());
  } else {
    test = WithArguments(std::move(test));
  }
  return is_negated ? Make(Node::kNot, position, "", std::move(test)) : std::move(test);
}

Node ExpressionParser::WithArguments(Node call) {
  if (!Accept("(")) return call;
  ForEachUntil(")", [&] {
    if (Peek().kind != Token::kName || !At({"="}, 1)) return Adopt(call, Expression());
    const Token& name = Next();
    Next();
    Adopt(call, Make(Node::kNamed, name.position, name.text, Expression()));
  });
  return call;
}

Node ExpressionParser::Signed() {
  if (!At({"-", "+"})) return Postfix();
  const Nested nested(depth_, kMaxNesting);
  const Token& sign = Next();
  return Make(Node::kOperator, sign.position, sign.text, Literal(sign.position, 0), Signed());
}

Node ExpressionParser::Postfix() {
  for (Node node = Primary();;) {
    const Position position = Peek().position;
    if (At({"("})) {
      const Position start = node.position;
      node = WithArguments(Make(Node::kCall, start, "", std::move(node)));
    } else if (Accept("[")) {
      node = Subscript(position, std::move(node));
    } else if (!Accept(".")) {
      return node;
    } else if (Peek().kind == Token::kNumber) {
      node = Make(Node::kItem, position, "", std::move(node), Number());
    } else {
      node = Make(Node::kAttribute, position, ExpectName(), std::move(node));
    }
  }
}

Node ExpressionParser::Subscript(Position position, Node object) {
  const auto bound = [&] { return At({":", "]"}) ? Literal(position, None{}) : Expression(); };
  Node node = Make(Node::kItem, position, "", std::move(object), bound());
  if (Accept(":")) {
    node.kind = Node::kSlice;
    Adopt(node, bound());
    Adopt(node, Accept(":") ? bound() : Literal(position, None{}));
  }
  Expect("]");
  return node;
}

Node ExpressionParser::Primary() {
  const Position position = Peek().position;
  if (Accept("true") || Accept("True")) return Literal(position, true);
  if (Accept("false") || Accept("False")) return Literal(position, false);
  if (Accept("none") || Accept("None")) return Literal(position, None{});
  if (Peek().kind == Token::kName) return Make(Node::kVariable, position, Next().text);
  if (Peek().kind == Token::kNumber) return Number();
  if (Peek().kind == Token::kString) {
    Text text;
    while (Peek().kind == Token::kString) text.Append(Next().text);
    return Literal(position, std::move(text));
  }
  if (Accept("(")) {
    Node inner =
        At({")"}) ? Make(Node::kTuple, position, "") : TupleOf(&ExpressionParser::Expression);
    Expect(")");
    return inner;
  }
  if (Accept("[")) {
    Node list = Make(Node::kList, position, "");
    ForEachUntil("]", [&] { Adopt(list, Expression()); });
    return list;
  }
  if (!Accept("{")) FailExpected("an expression");
  Node dict = Make(Node::kDict, position, "");
  ForEachUntil("}", [&] {
    Adopt(dict, Expression());
    Expect(":");
    Adopt(dict, Expression());
  });
  return dict;
}

Node ExpressionParser::Number() {
  std::string digits = Peek().text;
  std::erase(digits, '_');
  const auto parse = [&](auto number) {
    if (std::from_chars(digits.data(), digits.data() + digits.size(), number).ec != std::errc()) {
      Fail("the number ", digits, " does not fit 64 bits");
    }
    return Literal(Next().position, number);
  };
  return digits.find_first_of(".eE") == std::string::npos ? parse(int64_t{}) : parse(double{});
}

}  // namespace lathe::jinja
