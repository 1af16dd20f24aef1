#include "runtime/text/jinja/parser.h"

#include <algorithm>

#include "runtime/text/jinja/expression_parser.h"

namespace lathe::jinja {
namespace {

class Parser : public ExpressionParser {
 public:
  using ExpressionParser::ExpressionParser;

  // Statements up to the end of the template, or up to the keyword of a tag that is one of `ends`.
  Node Statements(Words ends) {
    const Nested nested(depth_, kMaxNesting);
    Node body = Make(Node::kBody, Peek().position, "");
    while (Peek().kind != Token::kEnd) {
      const Token& token = Next();
      if (token.kind == Token::kData) {
        Adopt(body, Literal(token.position, Text(token.text)));
      } else if (token.text == "{{") {
        Adopt(body, Tuple());
        Expect("}}");
      } else if (At(ends)) {
        return body;
      } else {
        Adopt(body, Statement());
        Expect("%}");
      }
    }
    if (ends.size() > 0) FailExpected(Cat("'", *std::rbegin(ends), "'"));
    return body;
  }

 private:
  Node Tuple() { return TupleOf(&Parser::Expression); }

  // Each of these parses from after its keyword to before the "%}" of its last tag.
  Node Statement() {
    const Position position = Peek().position;
    const std::string keyword = ExpectName();
    if (keyword == "if") return If(position);
    if (keyword == "for") return For(position);
    if (keyword == "set") return Set(position);
    if (keyword == "macro") return Macro(position);
    if (keyword == "call") return CallBlock(position);
    if (keyword == "filter") return Capture(position, "endfilter", /*has_filter=*/true);
    if (keyword == "generation") return Capture(position, "endgeneration", /*has_filter=*/false);
    if (keyword != "break" && keyword != "continue") {
      FailAt(position, "the tag '", keyword, "' is out of place or not supported");
    }
    if (!in_loop_) FailAt(position, "'", keyword, "' is outside a loop");
    return Make(keyword == "break" ? Node::kBreak : Node::kContinue, position, "");
  }

  Node Body(Words ends, bool in_loop) {
    Expect("%}");
    const bool was_in_loop = std::exchange(in_loop_, in_loop);
    Node body = Statements(ends);
    in_loop_ = was_in_loop;
    return body;
  }

  Node LastBody(std::string_view end, bool in_loop) {
    Node body = Body({end}, in_loop);
    Expect(end);
    return body;
  }

  Node If(Position position) {
    Node node = Make(Node::kIf, position, "");
    do {
      Adopt(node, Tuple());
      Adopt(node, Body({"elif", "else", "endif"}, in_loop_));
    } while (Accept("elif"));
    if (Accept("else")) {
      Adopt(node, Literal(position, true));
      Adopt(node, Body({"endif"}, in_loop_));
    }
    Expect("endif");
    return node;
  }

  Node For(Position position) {
    Node node = Make(Node::kFor, position, "", Target());
    Expect("in");
    Adopt(node, TupleOf(&Parser::Or));
    Adopt(node, Accept("if") ? Expression() : Literal(position, true));
    Adopt(node, Body({"else", "endfor"}, /*in_loop=*/true));
    Adopt(node, Accept("else") ? Body({"endfor"}, in_loop_) : Make(Node::kBody, position, ""));
    Expect("endfor");
    return node;
  }

  Node Set(Position position) {
    Node node = Make(Node::kSet, position, "", Target());
    Adopt(node, Accept("=") ? Tuple() : Capture(position, "endset", Accept("|")));
    return node;
  }

  Node Target() {
    Node target = TupleOf(&Parser::Postfix);
    CheckTarget(target);
    return target;
  }

  static void CheckTarget(const Node& target) {
    if (target.kind == Node::kTuple) {
      std::ranges::for_each(target.children, CheckTarget);
    } else if (target.kind != Node::kVariable && target.kind != Node::kAttribute) {
      FailAt(target.position, "only a name or a namespace's attribute can be assigned");
    }
  }

  // The filters are written before the body that they apply to.
  Node Capture(Position position, std::string_view end, bool has_filter) {
    Node node = Make(Node::kCapture, position, "");
    for (; has_filter; has_filter = Accept("|")) node = Filter(std::move(node));
    Node body = LastBody(end, /*in_loop=*/false);
    const int added_height = body.height + 1;
    Node* inner = &node;
    for (; inner->kind == Node::kFilter; inner = &inner->children.front()) {
      inner->height += added_height;
    }
    Adopt(*inner, std::move(body));
    return node;
  }

  Node Macro(Position position) {
    const std::string name = ExpectName();
    Node macro = Signature(position);
    Adopt(macro, LastBody("endmacro", /*in_loop=*/false));
    return Make(Node::kSet, position, "", Make(Node::kVariable, position, name), std::move(macro));
  }

  // The block becomes a macro, which the call receives as `caller`.
  Node CallBlock(Position position) {
    Node caller = Signature(position);
    Node call = Expression();
    if (call.kind != Node::kCall) FailAt(position, "'call' needs a call of a macro");
    Adopt(caller, LastBody("endcall", /*in_loop=*/false));
    Adopt(call, Make(Node::kNamed, position, "caller", std::move(caller)));
    return call;
  }

  Node Signature(Position position) {
    Node macro = Make(Node::kMacro, position, "");
    if (!Accept("(")) return macro;
    ForEachUntil(")", [&] {
      Node parameter = Make(Node::kNamed, position, ExpectName());
      Adopt(parameter, Accept("=") ? Expression() : Literal(position, Undefined(parameter.name)));
      Adopt(macro, std::move(parameter));
    });
    return macro;
  }

  bool in_loop_ = false;
};

}  // namespace

Node Parse(std::string_view source) {
  Parser parser(Lex(source));
  try {
    return parser.Statements({});
  } catch (Error& error) {
    if (error.position.line == 0) error.position = parser.Peek().position;
    throw;
  }
}

}  // namespace lathe::jinja
