#include "runtime/text/jinja/value.h"

#include <algorithm>
#include <map>

#include "runtime/text/jinja/unicode.h"

namespace lathe::jinja {
namespace {

bool AreListsOfOneType(const Value& a, const Value& b) {
  return a.Is<List>() && b.Is<List>() && a.list_type() == b.list_type();
}

bool EqualText(std::string_view a, std::string_view b) {
  SpendBytes(a.size() == b.size() ? 8 + a.size() : 8);
  return a == b;
}

}  // namespace

Value::Value(Text text, bool is_markup)
    : data_(std::make_shared<const Text>(std::move(text))), is_markup_(is_markup) {
  Spend(2);
}

Value::Value(List list, ListType type) : list_type_(type) {
  CheckItems(list.size());
  Spend(1 + list.size());
  for (const Value& item : list) Contain(item.depth_);
  list.shrink_to_fit();
  data_ = std::make_shared<const List>(std::move(list));
}

Value::Value(Dict dict) {
  Spend(1 + 2 * dict.size());
  for (const auto& [key, item] : dict) Contain(std::max(key.depth_, item.depth_));
  data_ = std::make_shared<const Dict>(std::move(dict));
}

Value::Value(Object object) {
  Spend(3);
  Contain(object.depth);
  data_ = std::make_shared<const Object>(std::move(object));
}

void Value::Contain(int inner_depth) {
  depth_ = std::max(depth_, inner_depth + 1);
  CheckDepth(depth_);
}

bool Value::IsTrue() const {
  if (IsNumber()) return AsNumber() != 0;
  if (const auto* text = If<Text>()) return !text->empty();
  if (const auto* list = If<List>()) return !list->empty() || list_type_ == ListType::kGenerator;
  if (const auto* dict = If<Dict>()) return !dict->empty();
  return !IsMissing();
}

int64_t Value::AsInteger() const {
  if (!IsInteger()) FailExpected("an integer");
  return Is<bool>() ? *If<bool>() : *If<int64_t>();
}

double Value::AsNumber() const {
  if (!IsNumber()) FailExpected("a number");
  return Is<double>() ? *If<double>() : static_cast<double>(AsInteger());
}

const Text& Value::AsText() const {
  if (!Is<Text>()) FailExpected("a string");
  return *If<Text>();
}

const Dict& Value::AsDict() const {
  if (!Is<Dict>()) FailExpected("a mapping");
  return *If<Dict>();
}

List Value::Items() const {
  const size_t length = Length();
  CheckItems(length);
  Spend(length);
  if (const auto* list = If<List>()) return *list;
  List items;
  if (const auto* dict = If<Dict>()) {
    for (const auto& [key, item] : *dict) items.push_back(key);
  } else if (const auto* text = If<Text>()) {
    for (size_t at = 0; at < text->size(); at += items.back().AsText().size()) {
      items.emplace_back(text->Substr(at, at + CharacterAt(text->view(), at).size));
    }
  }
  return items;
}

size_t Value::Length() const {
  if (const auto* list = If<List>()) return list->size();
  if (const auto* dict = If<Dict>()) return dict->size();
  if (const auto* text = If<Text>()) return CountCharacters(text->view());
  if (IsDefined()) FailExpected("a string, a list or a mapping");
  return 0;
}

std::string_view Value::TypeName() const {
  static constexpr std::array kNames = {
      "an undefined value", "none",   "a boolean", "an integer",  "a float",   "a huge integer",
      "a string",           "a list", "a mapping", "a namespace", "a function"};
  static_assert(kNames.size() == std::variant_size_v<decltype(data_)>);
  return list_type_ == ListType::kTuple ? "a tuple" : kNames[data_.index()];
}

void Value::FailExpected(std::string_view expected) const {
  const auto* undefined = If<Undefined>();
  if (undefined && !undefined->name.empty()) Fail("'", undefined->name, "' is undefined");
  Fail("expected ", expected, " but found ", TypeName());
}

bool Equal(const Value& a, const Value& b) {
  if (a.Is<Text>() && b.Is<Text>()) return EqualText(a.AsText().view(), b.AsText().view());
  Spend();
  if (a.IsInteger() && b.IsInteger()) return a.AsInteger() == b.AsInteger();
  if (a.IsNumber() && b.IsNumber()) return a.AsNumber() == b.AsNumber();
  if (AreListsOfOneType(a, b)) return std::ranges::equal(*a.If<List>(), *b.If<List>(), Equal);
  if (a.TypeName() != b.TypeName()) return false;
  if (const auto* dict = a.If<Dict>()) {
    return dict->size() == b.Length() && std::ranges::all_of(*dict, [&b](const auto& entry) {
             const Value* other = Find(b.AsDict(), entry.first);
             return other && Equal(entry.second, *other);
           });
  }
  if (const auto* huge = a.If<HugeInteger>()) {
    return EqualText(*huge->digits, *b.If<HugeInteger>()->digits);
  }
  if (a.Is<Namespace*>()) return *a.If<Namespace*>() == *b.If<Namespace*>();
  return a.IsMissing() || (a.Is<Object>() && a.If<Object>() == b.If<Object>());
}

bool Less(const Value& a, const Value& b) {
  Spend();
  if (a.IsInteger() && b.IsInteger()) return a.AsInteger() < b.AsInteger();
  if (a.Is<Text>()) {
    SpendBytes(std::min(a.AsText().size(), b.AsText().size()));
    return a.AsText().view() < b.AsText().view();
  }
  if (!AreListsOfOneType(a, b)) return a.AsNumber() < b.AsNumber();
  const List &left = *a.If<List>(), &right = *b.If<List>();
  const auto [x, y] = std::ranges::mismatch(left, right, Equal);
  return y != right.end() && (x == left.end() || Less(*x, *y));
}

const Value* Find(const Dict& dict, const Value& key) {
  const auto entry = std::ranges::find_if(dict, [&](const auto& e) { return Equal(e.first, key); });
  return entry == dict.end() ? nullptr : &entry->second;
}

const Value* FindName(const Dict& dict, std::string_view name) {
  SpendBytes(dict.size() * (4 + name.size() / 8));
  const auto entry =
      std::ranges::find_if(dict, [&](const auto& e) { return e.first.IsText(name); });
  return entry == dict.end() ? nullptr : &entry->second;
}

void Set(Dict& dict, const Value& key, Value value) {
  if (const Value* old = Find(dict, key)) {
    *const_cast<Value*>(old) = std::move(value);
  } else {
    dict.emplace_back(key, std::move(value));
  }
}

Dict SortByKey(const Dict& entries, bool reverse) {
  const auto before = [reverse](const Value& a, const Value& b) {
    return reverse ? Less(b, a) : Less(a, b);
  };
  const std::multimap sorted(entries.begin(), entries.end(), before);
  return {sorted.begin(), sorted.end()};
}

void Arguments::BindTo(std::span<const std::string_view> names, std::span<Value> values) const {
  if (positional.size() > names.size()) {
    Fail("expected at most ", names.size(), " arguments but found ", positional.size());
  }
  std::ranges::copy(positional, values.begin());
  for (const auto& [key, value] : named) {
    Spend();
    const std::string_view name = key.AsText().view();
    const size_t index = std::ranges::find(names, name) - names.begin();
    if (index == names.size() || index < positional.size())
      Fail("unexpected argument '", name, "'");
    values[index] = value;
  }
}

Arguments Arguments::Without(size_t leading) const {
  return {List(positional.begin() + std::min(leading, positional.size()), positional.end()), named};
}

}  // namespace lathe::jinja
