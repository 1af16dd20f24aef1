#include <algorithm>

#include "runtime/text/jinja/builtins.h"
#include "runtime/text/jinja/operators.h"
#include "runtime/text/jinja/print.h"
#include "runtime/text/jinja/strings.h"

namespace lathe::jinja {
namespace {

template <Side side>
Value StripMethod(Self self, Args arguments) {
  return Strip(self.AsText(), arguments.Bind("chars")[0], side);
}

template <auto split>
Value SplitMethod(Self self, Args arguments) {
  const auto [separator, limit] = arguments.Bind("sep", "maxsplit");
  return split(self.AsText(), separator, limit);
}

bool HasAffix(const Text& text, const Text& affix, Side side) {
  SpendBytes(affix.size());
  return side == Side::kLeft ? text.view().starts_with(affix.view())
                             : text.view().ends_with(affix.view());
}

template <Side side>
Value HasAffixMethod(Self self, Args arguments) {
  const auto [affixes] = arguments.Bind("affix");
  return std::ranges::any_of(
      affixes.Is<List>() ? affixes.Items() : List{affixes},
      [&](const Value& affix) { return HasAffix(self.AsText(), affix.AsText(), side); });
}

template <Side side>
Value RemoveAffix(Self self, Args arguments) {
  const auto [argument] = arguments.Bind("affix");
  const Text &text = self.AsText(), &affix = argument.AsText();
  if (!HasAffix(text, affix, side)) return self;
  return side == Side::kLeft ? text.Substr(affix.size())
                             : text.Substr(0, text.size() - affix.size());
}

template <auto split>
Value FindMethod(Self self, Args arguments) {
  const auto [needle, start, end] = arguments.Bind("sub", "start", "end");
  const Value window = Slice(self, start.Or(0), end.Or(None{}), None{});
  const List parts = split(window.AsText(), needle.AsText(), 1);
  if (parts.size() == 1) return -1;
  return Slice(self, 0, start.IsMissing() ? 0 : start, None{}).Length() + parts[0].Length();
}

template <auto split>
Value Partition(Self self, Args arguments) {
  const auto [separator] = arguments.Bind("sep");
  const List parts = split(self.AsText(), separator.AsText(), 1);
  if (parts.size() == 2) return {List{parts[0], separator, parts[1]}, ListType::kTuple};
  return {split == Split ? List{self, "", ""} : List{"", "", self}, ListType::kTuple};
}

template <bool (*... kinds)(char32_t)>
Value IsAll(Self self, Args) {
  return self.IsTrue() &&
         !AnyCharacter(self.AsText(), [](char32_t code) { return !(kinds(code) || ...); });
}

const Builtins kStringMethods = {
    {"strip", StripMethod<Side::kBoth>},
    {"lstrip", StripMethod<Side::kLeft>},
    {"rstrip", StripMethod<Side::kRight>},
    {"split", SplitMethod<Split>},
    {"rsplit", SplitMethod<SplitFromRight>},
    {"partition", Partition<Split>},
    {"rpartition", Partition<SplitFromRight>},
    {"find", FindMethod<Split>},
    {"rfind", FindMethod<SplitFromRight>},
    {"startswith", HasAffixMethod<Side::kLeft>},
    {"endswith", HasAffixMethod<Side::kRight>},
    {"removeprefix", RemoveAffix<Side::kLeft>},
    {"removesuffix", RemoveAffix<Side::kRight>},
    {"isspace", IsAll<IsSpace>},
    {"isdigit", IsAll<IsDigit>},
    {"isalpha", IsAll<IsLetter>},
    {"isalnum", IsAll<IsLetter, IsDigit>},
    {"islower",
     [](Self self, Args arguments) -> Value { return HasOnlyCase(self.AsText(), Case::kLower); }},
    {"isupper",
     [](Self self, Args arguments) -> Value { return HasOnlyCase(self.AsText(), Case::kUpper); }},
    {"lower",
     [](Self self, Args arguments) -> Value { return Recase(self.AsText(), Case::kLower); }},
    {"upper",
     [](Self self, Args arguments) -> Value { return Recase(self.AsText(), Case::kUpper); }},
    {"title",
     [](Self self, Args arguments) -> Value {
       return RecaseWords(self.AsText(), Case::kTitle, IsCased);
     }},
    {"capitalize", [](Self self, Args arguments) -> Value { return Capitalize(self.AsText()); }},
    {"format",
     [](Self self, Args arguments) -> Value { return FormatBraces(self.AsText(), arguments); }},
    {"join",
     [](Self self, Args arguments) -> Value {
       return Join(arguments.Bind("iterable")[0].Items(), self.AsText());
     }},
    {"splitlines",
     [](Self self, Args arguments) -> Value {
       return SplitLines(self.AsText(), arguments.Bind("keepends")[0].IsTrue());
     }},
    {"count",
     [](Self self, Args arguments) -> Value {
       return Split(self.AsText(), arguments.Bind("sub")[0].AsText(), {}).size() - 1;
     }},
    {"replace",
     [](Self self, Args arguments) -> Value {
       const auto [from, to, limit] = arguments.Bind("old", "new", "count");
       return Replace(self.AsText(), from.AsText(), to.AsText(), limit);
     }},
};

const Builtins kListMethods = {
    {"copy", [](Self self, Args arguments) -> Value { return self; }},
    {"count",
     [](Self self, Args arguments) -> Value {
       const auto [wanted] = arguments.Bind("value");
       return std::ranges::count_if(*self.If<List>(), std::bind_front(Equal, wanted));
     }},
    {"index",
     [](Self self, Args arguments) -> Value {
       const List& items = *self.If<List>();
       const auto found =
           std::ranges::find_if(items, std::bind_front(Equal, arguments.Bind("value")[0]));
       if (found == items.end()) Fail("the value is not in the list");
       return found - items.begin();
     }},
};

const Builtins kDictMethods = {
    {"copy", [](Self self, Args arguments) -> Value { return self; }},
    {"keys", [](Self self, Args arguments) -> Value { return {self.Items(), ListType::kKeys}; }},
    {"items",
     [](Self self, Args arguments) -> Value {
       return {ApplyFilter("items", self, arguments).Items(), ListType::kItems};
     }},
    {"values",
     [](Self self, Args arguments) -> Value {
       List values;
       for (const auto& [key, value] : self.AsDict()) values.push_back(value);
       return {std::move(values), ListType::kValues};
     }},
    {"get",
     [](Self self, Args arguments) -> Value {
       const auto [key, fallback] = arguments.Bind("key", "default");
       const Value* found = Find(self.AsDict(), key);
       return found ? *found : arguments.positional.size() > 1 ? fallback : None{};
     }},
};

}  // namespace

std::optional<Value> BindMethod(Self self, std::string_view name) {
  if (!self.Is<Text>() && !self.Is<List>() && !self.Is<Dict>()) return std::nullopt;
  const Builtins& methods = self.Is<Text>()   ? kStringMethods
                            : self.Is<List>() ? kListMethods
                                              : kDictMethods;
  const auto found = methods.find(name);
  if (found == methods.end()) return std::nullopt;
  return Object{.call = std::bind_front(found->second, self), .depth = self.depth()};
}

}  // namespace lathe::jinja
