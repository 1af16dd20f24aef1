#include "runtime/text/jinja/builtins.h"
#include "runtime/text/jinja/operators.h"
#include "runtime/text/jinja/print.h"
#include "runtime/text/jinja/strings.h"

namespace lathe::jinja {
namespace {

template <typename... Types>
bool IsOneOf(Self self) {
  return (self.Is<Types>() || ...);
}

bool HasRemainder(Self self, const Value& divisor, int remainder) {
  return Equal(Operate("%", self, divisor), remainder);
}

// An undefined value passes for an empty sequence, and for a function, as in Jinja.
const std::map<std::string_view, bool (*)(Self)> kPredicates = {
    {"defined", [](Self self) { return self.IsDefined(); }},
    {"undefined", IsOneOf<Undefined>},
    {"none", IsOneOf<None>},
    {"boolean", IsOneOf<bool>},
    {"integer", IsOneOf<int64_t, HugeInteger>},
    {"float", IsOneOf<double>},
    {"number", IsOneOf<bool, int64_t, HugeInteger, double>},
    {"string", IsOneOf<Text>},
    {"mapping", IsOneOf<Dict>},
    {"callable", IsOneOf<Undefined, Object>},
    {"iterable", IsOneOf<Undefined, Text, List, Dict>},
    {"sequence",
     [](Self self) {
       return IsOneOf<Undefined, Text, List, Dict>(self) && self.list_type() <= ListType::kTuple;
     }},
    {"true", [](Self self) { return self.Is<bool>() && self.IsTrue(); }},
    {"false", [](Self self) { return self.Is<bool>() && !self.IsTrue(); }},
    {"even", [](Self self) { return HasRemainder(self, 2, 0); }},
    {"odd", [](Self self) { return HasRemainder(self, 2, 1); }},
    {"lower", [](Self self) { return HasOnlyCase(Str(self), Case::kLower); }},
    {"upper", [](Self self) { return HasOnlyCase(Str(self), Case::kUpper); }},
    {"escaped", [](Self self) { return self.is_markup(); }},
};

const std::map<std::string_view, std::string_view> kComparisons = {
    {"==", "=="},         {"eq", "=="}, {"equalto", "=="}, {"!=", "!="},
    {"ne", "!="},         {"<", "<"},   {"lt", "<"},       {"lessthan", "<"},
    {"<=", "<="},         {"le", "<="}, {">", ">"},        {"gt", ">"},
    {"greaterthan", ">"}, {">=", ">="}, {"ge", ">="},      {"in", "in"},
};

}  // namespace

bool ApplyTest(std::string_view name, Self self, Args arguments) {
  Spend();
  if (const auto predicate = kPredicates.find(name); predicate != kPredicates.end()) {
    arguments.Bind();
    return predicate->second(self);
  }
  const auto [other] = arguments.Bind("other");
  if (name == "divisibleby") return HasRemainder(self, other, 0);
  if (name == "sameas") return self.TypeName() == other.TypeName() && Equal(self, other);
  const auto comparison = kComparisons.find(name);
  if (comparison == kComparisons.end()) Fail("there is no test named '", name, "'");
  return Operate(comparison->second, self, other).IsTrue();
}

}  // namespace lathe::jinja
