#include <charconv>
#include <cmath>

#include "runtime/text/jinja/builtins.h"
#include "runtime/text/jinja/operators.h"
#include "runtime/text/jinja/print.h"
#include "runtime/text/jinja/strings.h"

namespace lathe::jinja {
namespace {

// ---- Strings

Text Indentation(const Value& width) {
  return Str(width.Is<Text>() ? width : Operate("*", " ", width));
}

Value Indent(Self self, Args arguments) {
  const auto [width, first, blank] = arguments.Bind("width", "first", "blank");
  const Text indentation = Indentation(width.Or(4));
  const List lines = SplitLines(Operate("+", self, "\n").AsText(), /*keep_ends=*/false);
  Text result;
  for (const Value& line : lines) {
    const bool is_first = &line == lines.data();
    if (!is_first) result.Append("\n");
    if (is_first ? first.IsTrue() : blank.IsTrue() || line.IsTrue()) result.Append(indentation);
    result.Append(line.AsText());
  }
  return result;
}

Value Title(Self self, Args) {
  return RecaseWords(Str(self), Case::kUpper, [](char32_t code) {
    return !IsSpace(code) && std::u32string_view(U"-({[<").find(code) == Text::npos;
  });
}

Value ReplaceFilter(Self self, Args arguments) {
  const auto [from, to, limit] = arguments.Bind("old", "new", "count");
  return Replace(Str(self), Str(from), Str(to), limit);
}

Value ToJsonFilter(Self self, Args arguments) {
  const auto [ensure_ascii, indent, separators, sort_keys] =
      arguments.Bind("ensure_ascii", "indent", "separators", "sort_keys");
  JsonStyle style = {.ensure_ascii = ensure_ascii.IsTrue(),
                     .sort_keys = sort_keys.IsTrue(),
                     .comma = Text(indent.IsMissing() ? ", " : ","),
                     .colon = Text(": ")};
  if (!indent.IsMissing()) style.indent = Indentation(indent);
  if (!separators.IsMissing()) {
    style.comma = Str(GetItem(separators, 0).AsText());
    style.colon = Str(GetItem(separators, 1).AsText());
  }
  return ToJson(self, style);
}

// ---- Numbers

template <typename T>
std::optional<T> ParseNumber(const Text& text) {
  const Text trimmed = Strip(text, None{}, Side::kBoth);
  const std::string_view digits = trimmed.view().substr(trimmed.view().starts_with('+') ? 1 : 0);
  T number{};
  const auto [end, error] = std::from_chars(digits.begin(), digits.end(), number);
  return error == std::errc() && end == digits.end() ? std::optional(number) : std::nullopt;
}

std::optional<double> ToFloat(Self self) {
  if (self.Is<Text>()) return ParseNumber<double>(self.AsText());
  if (self.Is<None>() || self.Is<List>() || self.Is<Dict>()) return std::nullopt;
  return self.AsNumber();
}

Value Float(Self self, Args arguments) {
  const std::optional<double> number = ToFloat(self);
  return number ? *number : arguments.Bind("default")[0].Or(0.0);
}

Value Int(Self self, Args arguments) {
  const auto [fallback] = arguments.Bind("default");
  if (self.IsInteger()) return self.AsInteger();
  if (self.Is<Text>()) {
    if (const auto integer = ParseNumber<int64_t>(self.AsText())) return *integer;
  }
  const std::optional<double> number = ToFloat(self);
  if (!number || std::isnan(*number)) return fallback.Or(0);
  if (std::abs(*number) >= 0x1p63) Fail("an integer exceeds 64 bits");
  return static_cast<int64_t>(*number);
}

Value Round(Self self, Args arguments) {
  const auto [precision, method] = arguments.Bind("precision", "method");
  const int64_t digits = precision.Or(0).AsInteger();
  if (digits < 0) Fail("a negative precision is not supported");
  if (!method.IsText("ceil") && !method.IsText("floor")) {
    if (self.IsInteger()) return self;
    return ParseNumber<double>(Text(Fixed(self.AsNumber(), digits))).value_or(self.AsNumber());
  }
  const double scale = std::pow(10.0, digits), scaled = self.AsNumber() * scale;
  return (method.IsText("ceil") ? std::ceil(scaled) : std::floor(scaled)) / scale;
}

// ---- Collections

Value Generator(List items) { return {std::move(items), ListType::kGenerator}; }

// Follows a path such as "function.name" or "calls.0".
Value Follow(Value item, const Value& path) {
  if (path.IsMissing()) return item;
  if (!path.Is<Text>()) return GetItem(item, path);
  for (const Value& part : Split(path.AsText(), ".", {})) {
    const std::optional<int64_t> index = ParseNumber<int64_t>(part.AsText());
    item = GetItem(item, index ? *index : part);
  }
  return item;
}

List FollowEach(Self self, const Value& path) {
  List items = self.Items();
  for (Value& item : items) item = Follow(item, path);
  return items;
}

// Each item, after the key by which it is compared.
Dict Keyed(Self self, const Value& case_sensitive, const Value& path) {
  Dict keyed;
  for (const Value& item : self.Items()) {
    const Value key = Follow(item, path);
    const bool is_folded = key.Is<Text>() && !case_sensitive.IsTrue();
    keyed.emplace_back(is_folded ? Recase(key.AsText(), Case::kLower) : key, item);
  }
  return keyed;
}

Value Sorted(const Dict& keyed, bool reverse) {
  List items;
  for (const auto& [key, item] : SortByKey(keyed, reverse)) items.push_back(item);
  return items;
}

Value Sort(Self self, Args arguments) {
  const auto [reverse, case_sensitive, path] =
      arguments.Bind("reverse", "case_sensitive", "attribute");
  return Sorted(Keyed(self, case_sensitive, path), reverse.IsTrue());
}

List Pairs(Self self) {
  List pairs;
  for (const auto& [key, value] : self.AsDict()) {
    pairs.emplace_back(List{key, value}, ListType::kTuple);
  }
  return pairs;
}

Value DictSort(Self self, Args arguments) {
  const auto [case_sensitive, by, reverse] = arguments.Bind("case_sensitive", "by", "reverse");
  return Sorted(Keyed(Pairs(self), case_sensitive, by.IsText("value") ? 1 : 0), reverse.IsTrue());
}

template <bool largest>
Value Extreme(Self self, Args arguments) {
  const auto [case_sensitive, path] = arguments.Bind("case_sensitive", "attribute");
  return GetItem(Sorted(Keyed(self, case_sensitive, path), largest), 0);
}

Value Unique(Self self, Args arguments) {
  const auto [case_sensitive, path] = arguments.Bind("case_sensitive", "attribute");
  Dict seen;
  List items;
  for (const auto& [key, item] : Keyed(self, case_sensitive, path)) {
    if (Find(seen, key)) continue;
    seen.emplace_back(key, None{});
    items.push_back(item);
  }
  return Generator(std::move(items));
}

template <bool wanted, bool has_path>
Value Select(Self self, Args arguments) {
  List kept;
  if (!self.IsTrue()) return Generator(kept);
  const List& given = arguments.positional;
  const size_t name_at = has_path ? 1 : 0;
  if (given.size() < name_at) Fail("the attribute's name is missing");
  const Arguments rest = arguments.Without(name_at + 1);
  for (const Value& item : self.Items()) {
    const Value tested = has_path ? Follow(item, given[0]) : item;
    const bool passes = given.size() > name_at
                            ? ApplyTest(given[name_at].AsText().view(), tested, rest)
                            : tested.IsTrue();
    if (passes == wanted) kept.push_back(item);
  }
  return Generator(std::move(kept));
}

Value Map(Self self, Args arguments) {
  if (!self.IsTrue()) return Generator({});
  List items = self.Items();
  if (arguments.positional.empty()) {
    const auto [path, fallback] = arguments.Bind("attribute", "default");
    const Value if_undefined = fallback.IsMissing() ? Value() : fallback;
    for (Value& item : items) item = Follow(item, path).Or(if_undefined);
  } else {
    const std::string_view filter = arguments.positional[0].AsText().view();
    CheckDepth(arguments.positional.size());  // The filter may be `map` again.
    const Arguments rest = arguments.Without(1);
    for (Value& item : items) item = ApplyFilter(filter, item, rest);
  }
  return Generator(std::move(items));
}

Value JoinFilter(Self self, Args arguments) {
  const auto [separator, path] = arguments.Bind("d", "attribute");
  return Join(FollowEach(self, path), Str(separator));
}

Value Sum(Self self, Args arguments) {
  const auto [path, start] = arguments.Bind("attribute", "start");
  Value sum = start.Or(0);
  for (const Value& item : FollowEach(self, path)) sum = Operate("+", sum, item);
  return sum;
}

Value Sequence(Self self) { return self.Is<Text>() || self.Is<List>() ? self : self.Items(); }

Value Reverse(Self self, Args) {
  const Value reversed = Slice(Sequence(self), None{}, None{}, -1);
  return self.Is<Text>() ? reversed : Generator(reversed.Items());
}

// ---- Any value

Value Default(Self self, Args arguments) {
  const auto [fallback, if_false] = arguments.Bind("default_value", "boolean");
  return (if_false.IsTrue() ? self.IsTrue() : self.IsDefined()) ? self : fallback.Or("");
}

Value Length(Self self, Args) { return self.Length(); }
Value Escape(Self self, Args) { return {EscapeHtml(self), /*is_markup=*/true}; }

const Builtins kFilters = {
    {"abs", [](Self self, Args) { return Less(self, 0) ? Operate("-", 0, self) : self; }},
    {"capitalize", [](Self self, Args) -> Value { return Capitalize(Str(self)); }},
    {"count", Length},
    {"d", Default},
    {"default", Default},
    {"dictsort", DictSort},
    {"e", Escape},
    {"escape", Escape},
    {"first", [](Self self, Args) { return GetItem(Sequence(self), 0); }},
    {"float", Float},
    {"format",
     [](Self self, Args arguments) -> Value {
       return FormatPercent(Str(self), arguments.positional);
     }},
    {"indent", Indent},
    {"int", Int},
    {"items", [](Self self, Args) { return Generator(self.IsDefined() ? Pairs(self) : List()); }},
    {"join", JoinFilter},
    {"last", [](Self self, Args) { return GetItem(Sequence(self), -1); }},
    {"length", Length},
    {"list", [](Self self, Args) -> Value { return self.Items(); }},
    {"lower", [](Self self, Args) -> Value { return Recase(Str(self), Case::kLower); }},
    {"map", Map},
    {"max", Extreme<true>},
    {"min", Extreme<false>},
    {"reject", Select<false, false>},
    {"rejectattr", Select<false, true>},
    {"replace", ReplaceFilter},
    {"reverse", Reverse},
    {"round", Round},
    {"safe", [](Self self, Args) { return Value(Str(self), /*is_markup=*/true); }},
    {"select", Select<true, false>},
    {"selectattr", Select<true, true>},
    {"sort", Sort},
    {"string", [](Self self, Args) { return self.Is<Text>() ? self : Str(self); }},
    {"sum", Sum},
    {"title", Title},
    {"tojson", ToJsonFilter},
    {"trim",
     [](Self self, Args arguments) {
       return Value(Strip(Str(self), arguments.Bind("chars")[0], Side::kBoth), self.is_markup());
     }},
    {"unique", Unique},
    {"upper", [](Self self, Args) -> Value { return Recase(Str(self), Case::kUpper); }},
};

}  // namespace

Value ApplyFilter(std::string_view name, Self self, Args arguments) {
  Spend(1 + arguments.positional.size() + arguments.named.size());
  const auto filter = kFilters.find(name);
  if (filter == kFilters.end()) Fail("there is no filter named '", name, "'");
  return filter->second(self, arguments);
}

}  // namespace lathe::jinja
