#include "runtime/text/jinja/evaluator.h"

#include <algorithm>

#include "runtime/text/jinja/builtins.h"
#include "runtime/text/jinja/operators.h"
#include "runtime/text/jinja/print.h"

namespace lathe::jinja {
namespace {

// The template, each iteration of a loop and each call of a macro have their own variables. A
// scope lives no longer than its block, and so than its parent; macros refer to theirs weakly.
struct Scope : std::enable_shared_from_this<Scope> {
  explicit Scope(const Scope* parent) : parent(parent) {}

  Value Get(std::string_view name) const {
    for (const Scope* scope = this; scope; scope = scope->parent) {
      SpendBytes(8 + name.size());
      const auto found = scope->variables.find(name);
      if (found != scope->variables.end()) return found->second;
    }
    return Undefined(name);
  }

  void Define(const Dict& dict) {
    for (const auto& [name, value] : dict) variables[name.AsText().view()] = value;
  }

  std::shared_ptr<Scope> Child() const { return std::make_shared<Scope>(this); }

  const Scope* parent;
  std::map<std::string_view, Value> variables;
};

Value LoopAttribute(const List& items, size_t index, std::string_view name) {
  const size_t after = items.size() - 1 - index;
  if (name == "index0") return index;
  if (name == "index") return index + 1;
  if (name == "revindex0") return after;
  if (name == "revindex") return after + 1;
  if (name == "first") return index == 0;
  if (name == "last") return after == 0;
  if (name == "length") return items.size();
  if (name == "depth0") return 0;
  if (name == "depth") return 1;
  if (name == "previtem" && index > 0) return items[index - 1];
  if (name == "nextitem" && after > 0) return items[index + 1];
  if (name != "cycle") return Undefined(name);
  return Object{[index](Args arguments) {
    if (arguments.positional.empty()) Fail("there is nothing to cycle through");
    return arguments.positional[index % arguments.positional.size()];
  }};
}

Value LoopVariable(const Value& items, size_t index) {
  return Object{.attribute =
                    [items, index](std::string_view name) {
                      return LoopAttribute(*items.If<List>(), index, name);
                    },
                .depth = items.depth()};
}

class Evaluator {
 public:
  Text Run(const Node& root, const Dict& variables) {
    const Dict globals = Globals(namespaces_);
    const auto scope = std::make_shared<Scope>(nullptr);
    scope->Define(globals);
    scope->Define(variables);
    return Capture(root, *scope);
  }

 private:
  enum class Flow { kNext, kBreak, kContinue };

  // Charges for a node, and gives its position to any error that has none yet.
  template <typename Action>
  auto Visit(const Node& node, const Action& action) try {
    const Nested nested(depth_, kMaxRecursion);
    Spend();
    SpendBytes(node.name.size());
    return action();
  } catch (Error& error) {
    if (error.position.line == 0) error.position = node.position;
    throw;
  }

  Text Capture(const Node& body, Scope& scope) {
    Text out;
    Execute(body, scope, out);
    return out;
  }

  Flow Execute(const Node& node, Scope& scope, Text& out) {
    return Visit(node, [&] {
      const std::vector<Node>& children = node.children;
      switch (node.kind) {
        case Node::kBody:
          for (const Node& child : children) {
            if (const Flow flow = Execute(child, scope, out); flow != Flow::kNext) return flow;
          }
          return Flow::kNext;
        case Node::kIf:
          for (size_t i = 0; i < children.size(); i += 2) {
            if (Eval(children[i], scope).IsTrue()) return Execute(children[i + 1], scope, out);
          }
          return Flow::kNext;
        case Node::kFor:
          return Loop(node, scope, out);
        case Node::kSet:
          Assign(children[0], Eval(children[1], scope), scope);
          return Flow::kNext;
        case Node::kBreak:
          return Flow::kBreak;
        case Node::kContinue:
          return Flow::kContinue;
        default:
          out.Append(Str(Eval(node, scope)));
          return Flow::kNext;
      }
    });
  }

  Flow Loop(const Node& node, Scope& scope, Text& out) {
    const Node &target = node.children[0], &condition = node.children[2];
    const auto scope_with = [&](const Value& item) {
      auto inner = scope.Child();
      Assign(target, item, *inner);
      return inner;
    };
    List kept = Eval(node.children[1], scope).Items();
    if (!condition.literal.IsTrue()) {
      std::erase_if(kept,
                    [&](const Value& x) { return !Eval(condition, *scope_with(x)).IsTrue(); });
    }
    if (kept.empty()) return Execute(node.children[4], *scope.Child(), out);
    const Value items = std::move(kept);
    for (size_t i = 0; i < items.Length(); ++i) {
      const auto inner = scope_with((*items.If<List>())[i]);
      inner->variables["loop"] = LoopVariable(items, i);
      if (Execute(node.children[3], *inner, out) == Flow::kBreak) break;
    }
    return Flow::kNext;
  }

  void Assign(const Node& target, const Value& value, Scope& scope) {
    Visit(target, [&] {
      if (target.kind == Node::kVariable) {
        scope.variables[target.name] = value;
      } else if (target.kind == Node::kAttribute) {
        const Value owner = Eval(target.children[0], scope);
        if (!owner.Is<Namespace*>()) owner.FailExpected("a namespace");
        Set((*owner.If<Namespace*>())->attributes, Text(target.name), value);
      } else {
        const List items = value.Items();
        if (items.size() != target.children.size()) {
          Fail("expected ", target.children.size(), " values to unpack but found ", items.size());
        }
        for (size_t i = 0; i < items.size(); ++i) Assign(target.children[i], items[i], scope);
      }
    });
  }

  Value Eval(const Node& node, Scope& scope) {
    return Visit(node, [&]() -> Value {
      switch (node.kind) {
        case Node::kLiteral:
          return node.literal;
        case Node::kVariable:
          return scope.Get(node.name);
        case Node::kList:
          return EvalChildren(node, scope);
        case Node::kTuple:
          return {EvalChildren(node, scope), ListType::kTuple};
        case Node::kDict:
          return PairUp(EvalChildren(node, scope));
        case Node::kCapture:
          return Capture(node.children[0], *scope.Child());
        case Node::kMacro:
          return Object{
              std::bind_front(&Evaluator::CallMacro, this, &node, scope.weak_from_this())};
        default:
          return EvalOn(Eval(node.children[0], scope), node, scope);
      }
    });
  }

  // The expressions that start with the value of their first child.
  Value EvalOn(const Value& first, const Node& node, Scope& scope) {
    const auto child = [&](size_t i) { return Eval(node.children[i], scope); };
    switch (node.kind) {
      case Node::kAttribute:
        return GetAttribute(first, node.name);
      case Node::kItem:
        return GetItem(first, child(1));
      case Node::kSlice:
        return Slice(first, child(1), child(2), child(3));
      case Node::kCall:
        return Call(first, EvalArguments(node, scope));
      case Node::kFilter:
        return ApplyFilter(node.name, first, EvalArguments(node, scope));
      case Node::kTest:
        return ApplyTest(node.name, first, EvalArguments(node, scope));
      case Node::kNot:
        return !first.IsTrue();
      case Node::kAnd:
        return first.IsTrue() ? child(1) : first;
      case Node::kOr:
        return first.IsTrue() ? first : child(1);
      case Node::kOperator:
        return Operate(node.name, first, child(1));
      case Node::kComparison:
        return Compare(first, node, scope);
      case Node::kConditional:
        return child(first.IsTrue() ? 1 : 2);
      default:  // kNamed
        return first;
    }
  }

  bool Compare(Value left, const Node& chain, Scope& scope) {
    for (const Node& link : std::span(chain.children).subspan(1)) {
      Value right = Eval(link.children[0], scope);
      if (!Operate(link.name, left, right).IsTrue()) return false;
      left = std::move(right);
    }
    return true;
  }

  List EvalChildren(const Node& node, Scope& scope) {
    List values;
    for (const Node& child : node.children) values.push_back(Eval(child, scope));
    return values;
  }

  static Dict PairUp(const List& values) {
    Dict dict;
    for (size_t i = 0; i < values.size(); i += 2) Set(dict, values[i], values[i + 1]);
    return dict;
  }

  Arguments EvalArguments(const Node& call, Scope& scope) {
    Arguments arguments;
    for (const Node& argument : std::span(call.children).subspan(1)) {
      if (argument.kind == Node::kNamed) {
        arguments.named.emplace_back(Text(argument.name), Eval(argument, scope));
      } else {
        arguments.positional.push_back(Eval(argument, scope));
      }
    }
    return arguments;
  }

  Value CallMacro(const Node* macro, const std::weak_ptr<Scope>& home, Args arguments) {
    const auto outer = home.lock();
    if (!outer) Fail("the macro is called after the end of the block that defined it");
    const auto parameters = std::span(macro->children).first(macro->children.size() - 1);
    const size_t given = arguments.positional.size();
    const auto scope = outer->Child();
    Dict unused = arguments.named;
    for (size_t i = 0; i < parameters.size(); ++i) {
      const std::string& name = parameters[i].name;
      const Value* value = i < given ? &arguments.positional[i] : FindName(arguments.named, name);
      scope->variables[name] = value ? *value : Eval(parameters[i], *scope);
      Spend((1 + unused.size()) * (1 + name.size() / kBytesPerStep));
      std::erase_if(unused, [&](const auto& entry) { return entry.first.IsText(name); });
    }
    if (const Value* caller = FindName(unused, "caller")) scope->variables["caller"] = *caller;
    scope->variables["varargs"] = {arguments.Without(parameters.size()).positional,
                                   ListType::kTuple};
    scope->variables["kwargs"] = std::move(unused);
    return Capture(macro->children.back(), *scope);
  }

  std::deque<Namespace> namespaces_;
  int depth_ = 0;
};

}  // namespace

Text Evaluate(const Node& root, const Dict& variables) { return Evaluator().Run(root, variables); }

}  // namespace lathe::jinja
