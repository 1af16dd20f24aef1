#include "runtime/text/jinja/operators.h"

#include <algorithm>
#include <cmath>

#include "runtime/text/jinja/builtins.h"
#include "runtime/text/jinja/print.h"
#include "runtime/text/jinja/unicode.h"

namespace lathe::jinja {
namespace {

int64_t Narrow(__int128 result) {
  if (result != static_cast<int64_t>(result)) Fail("an integer exceeds 64 bits");
  return static_cast<int64_t>(result);
}

int64_t Power(int64_t base, int64_t exponent) {
  if (exponent == 0) return 1;
  const __int128 root = Power(base, exponent / 2);
  return Narrow(static_cast<__int128>(Narrow(root * root)) * (exponent % 2 ? base : 1));
}

// Python's division rounds down, so a remainder has the sign of the divisor.
template <typename T>
T Arithmetic(std::string_view op, T a, T b) {
  if (op == "+") return a + b;
  if (op == "-") return a - b;
  if (op == "*") return a * b;
  if (b == 0) Fail("division by zero");
  if (op == "/") return a / b;
  T remainder;
  if constexpr (std::same_as<T, double>) {
    Spend(32);  // It may take a round for each bit between the exponents.
    remainder = std::fmod(a, b);
  } else {
    remainder = a % b;
  }
  if (remainder != 0 && (remainder < 0) != (b < 0)) remainder += b;
  return op == "%" ? remainder : (a - remainder) / b;
}

Value OperateOnNumbers(std::string_view op, const Value& a, const Value& b) {
  const bool are_integers = a.IsInteger() && b.IsInteger();
  if (op == "**") {
    if (are_integers && b.AsInteger() >= 0) return Power(a.AsInteger(), b.AsInteger());
    return std::pow(a.AsNumber(), b.AsNumber());
  }
  if (are_integers && op != "/") {
    return Narrow(Arithmetic<__int128>(op, a.AsInteger(), b.AsInteger()));
  }
  const double result = Arithmetic(op, a.AsNumber(), b.AsNumber());
  return op == "//" ? std::round(result) : result;
}

Value Concatenate(Text a, const Text& b, bool is_markup = false) {
  a.Append(b);
  return {std::move(a), is_markup};
}

Value Add(const Value& a, const Value& b) {
  if (a.Is<List>()) {
    if (a.TypeName() != b.TypeName()) b.FailExpected(a.TypeName());
    List items = a.Items();
    items.insert(items.end(), b.If<List>()->begin(), b.If<List>()->end());
    return {std::move(items), a.list_type()};
  }
  if (!a.Is<Text>()) return OperateOnNumbers("+", a, b);
  const Text& right = b.AsText();
  if (a.is_markup() || b.is_markup()) return Concatenate(EscapeHtml(a), EscapeHtml(b), true);
  return Concatenate(Str(a), right);
}

Value Repeat(const Value& value, int64_t count) {
  if (!value.IsTrue()) return value;
  if (const auto* text = value.If<Text>()) {
    Text result;
    for (int64_t i = 0; i < count; ++i) result.Append(*text);
    return result;
  }
  List result;
  for (int64_t i = 0; i < count; ++i) {
    CheckItems(result.size() + value.Length());
    std::ranges::move(value.Items(), std::back_inserter(result));
  }
  return {std::move(result), value.list_type()};
}

bool IsSequence(const Value& value) { return value.Is<Text>() || value.Is<List>(); }

bool Contains(const Value& whole, const Value& part) {
  if (const auto* text = whole.If<Text>()) return text->Find(part.AsText().view()) != Text::npos;
  if (const auto* dict = whole.If<Dict>()) return Find(*dict, part) != nullptr;
  return std::ranges::any_of(whole.Items(), [&](const Value& item) { return Equal(item, part); });
}

// What Python's getattr finds, which leaves out a mapping's items.
std::optional<Value> OwnAttribute(const Value& value, std::string_view name) {
  if (const auto* space = value.If<Namespace*>()) {
    if (const Value* found = FindName((*space)->attributes, name)) return *found;
  }
  const auto* object = value.If<Object>();
  if (object && object->attribute) return object->attribute(name);
  return BindMethod(value, name);
}

void RequireDefined(const Value& value) {
  if (!value.IsDefined()) value.FailExpected("a value");
}

}  // namespace

Value Operate(std::string_view op, const Value& a, const Value& b) {
  if (op == "+") return Add(a, b);
  if (op == "~") return Concatenate(Str(a), Str(b));
  if (op == "==" || op == "!=") return Equal(a, b) == (op == "==");
  if (op == "in" || op == "not in") return Contains(b, a) == (op == "in");
  if (op == "<" || op == "<=") return Less(a, b) || (op == "<=" && Equal(a, b));
  if (op == ">" || op == ">=") return Less(b, a) || (op == ">=" && Equal(a, b));
  if (op == "*" && IsSequence(a)) return Repeat(a, b.AsInteger());
  if (op == "*" && IsSequence(b)) return Repeat(b, a.AsInteger());
  if (op == "%" && a.Is<Text>()) {
    return FormatPercent(a.AsText(), b.list_type() == ListType::kTuple ? b.Items() : List{b});
  }
  return OperateOnNumbers(op, a, b);
}

Value GetAttribute(const Value& value, std::string_view name) {
  RequireDefined(value);
  if (std::optional<Value> own = OwnAttribute(value, name)) return *std::move(own);
  const Value* item = value.Is<Dict>() ? FindName(value.AsDict(), name) : nullptr;
  return item ? *item : Undefined(name);
}

Value GetItem(const Value& value, const Value& key) {
  RequireDefined(value);
  if (const auto* dict = value.If<Dict>()) {
    if (const Value* item = Find(*dict, key)) return *item;
  }
  if (const auto* name = key.If<Text>()) {
    return OwnAttribute(value, name->view()).value_or(Undefined(name->view()));
  }
  if (!IsSequence(value) || !key.IsInteger()) return {};
  const auto length = static_cast<int64_t>(value.Length());
  const int64_t index = key.AsInteger() < 0 ? key.AsInteger() + length : key.AsInteger();
  if (index < 0 || index >= length) return Undefined(Cat("[", key.AsInteger(), "]"));
  return value.Is<List>() ? (*value.If<List>())[index] : Slice(value, index, index + 1, None{});
}

Value Slice(const Value& value, const Value& start, const Value& stop, const Value& step) {
  if (!IsSequence(value)) value.FailExpected("a string or a list");
  const auto length = static_cast<int64_t>(value.Length());
  const int64_t stride =
      step.Is<None>() ? 1 : std::clamp(step.AsInteger(), -length - 1, length + 1);
  if (stride == 0) Fail("a slice's step is zero");
  const int64_t low = stride > 0 ? 0 : -1, high = low + length;
  const auto resolve = [&](const Value& bound, int64_t fallback) {
    if (bound.Is<None>()) return fallback;
    const int64_t index = bound.AsInteger();
    return std::clamp(index < 0 ? index + length : index, low, high);
  };
  const int64_t first = resolve(start, stride > 0 ? low : high);
  const int64_t last = resolve(stop, stride > 0 ? high : low);
  const auto for_each_index = [&](const auto& visit) {
    for (int64_t i = first; stride > 0 ? i < last : i > last; i += stride) visit(i);
  };

  if (const auto* list = value.If<List>()) {
    List items;
    for_each_index([&](int64_t i) { items.push_back((*list)[i]); });
    return {std::move(items), value.list_type()};
  }
  const Text& text = value.AsText();
  Text result;
  int64_t index = 0;
  size_t at = 0;
  for_each_index([&](int64_t i) {
    for (; index < i; ++index) at += CharacterAt(text.view(), at).size;
    for (; index > i; --index) at -= CharacterBefore(text.view(), at).size;
    result.Append(text, at, at + CharacterAt(text.view(), at).size);
  });
  return result;
}

Value Call(const Value& function, const Arguments& arguments) {
  const auto* object = function.If<Object>();
  if (!object || !object->call) function.FailExpected("a function");
  return object->call(arguments);
}

}  // namespace lathe::jinja
