#include "runtime/grammar/validator.h"

#include <algorithm>
#include <functional>
#include <nlohmann/json.hpp>

#include "runtime/text/tokenizer/unicode.h"

namespace lathe::grammar {
namespace {

// Json's own comparison minds the order of keys.
bool Equal(const Json& a, const Json& b, Budget& budget) {
  if (!(a.is_string() ? budget.SpendOn(a.get_ref<const std::string&>()) : budget.Spend()))
    return false;
  if (!a.is_structured() || a.type() != b.type()) return a == b;
  if (a.size() != b.size()) return false;
  if (a.is_array()) {
    return std::equal(a.begin(), a.end(), b.begin(),
                      [&](const Json& x, const Json& y) { return Equal(x, y, budget); });
  }
  return std::ranges::all_of(a.get_ref<const Json::object_t&>(), [&](const auto& member) {
    const auto other = b.find(member.first);
    return budget.SpendOn(member.first) && budget.Spend(b.size() / 16) && other != b.end() &&
           Equal(member.second, *other, budget);
  });
}

bool IsIn(const Json& value, std::span<const Json> list, Budget& budget) {
  const std::less<const Json*> before;
  if (!before(&value, list.data()) && before(&value, list.data() + list.size())) return true;
  return !budget.exhausted() &&
         std::ranges::any_of(list, [&](const Json& other) { return Equal(value, other, budget); });
}

bool IsIn(int64_t count, Counts counts) { return counts.least <= count && count <= counts.most; }

bool AllAccept(const std::vector<const Automaton*>& automata, std::string_view text,
               Budget& budget) {
  return budget.Spend(text.size() / 4) &&
         std::ranges::all_of(automata, [&](const Automaton* one) { return one->Accepts(text); });
}

bool MeetsArray(const Json& array, const Schema& schema, Budget& budget) {
  for (size_t i = 0; i < array.size(); ++i) {
    Schemas own;
    schema.AddForItem(i, own);
    if (!Meets(array[i], own, budget)) return false;
  }
  return IsIn(array.size(), schema.items);
}

bool MeetsObject(const Json& object, const Schema& schema, Budget& budget) {
  for (const auto& [key, value] : object.get_ref<const Json::object_t&>()) {
    Schemas own;
    schema.AddForMember(key, own, budget);
    if (!Meets(value, own, budget)) return false;
    if (schema.property_names && !Meets(key, {schema.property_names}, budget)) return false;
  }
  const auto has = [&](std::string_view key) {
    return budget.SpendOn(key) && budget.Spend(object.size() / 16) &&
           object.contains(std::string(key));
  };
  return IsIn(object.size(), schema.members) && std::ranges::all_of(schema.required, has);
}

bool MeetsOne(const Json& value, const Schema& schema, Budget& budget) {
  const auto meets = [&](const Schema* branch) { return MeetsOne(value, *branch, budget); };
  return budget.Spend() && (TypeOf(value) & schema.types) && MeetsDetails(value, schema, budget) &&
         std::ranges::all_of(schema.all_of, meets) &&
         (schema.any_of.empty() || std::ranges::any_of(schema.any_of, meets)) &&
         (schema.one_of.empty() || std::ranges::count_if(schema.one_of, meets) == 1);
}

}  // namespace

bool Meets(const Json& value, const Schemas& schemas, Budget& budget) {
  return budget.Spend() && std::ranges::all_of(schemas, [&](const Schema* schema) {
           return MeetsOne(value, *schema, budget);
         });
}

bool MeetsDetails(const Json& value, const Schema& schema, Budget& budget) {
  if (!budget.Spend()) return false;
  for (const std::span<const Json> list : schema.lists) {
    if (!IsIn(value, list, budget)) return false;
  }
  if (value.is_array()) return MeetsArray(value, schema, budget);
  if (value.is_object()) return MeetsObject(value, schema, budget);
  if (value.is_number()) return AllAccept(schema.numbers, DecimalOf(value), budget);
  if (!value.is_string()) return true;
  const std::string& text = value.get_ref<const std::string&>();
  return AllAccept(schema.strings, text, budget) &&
         IsIn(text.size() - std::ranges::count_if(text, unicode::IsContinuation), schema.length);
}

}  // namespace lathe::grammar
