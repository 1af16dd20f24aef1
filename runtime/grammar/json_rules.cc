#include "runtime/grammar/json_rules.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <set>

#include "absl/strings/ascii.h"
#include "runtime/grammar/pattern.h"
#include "runtime/grammar/validator.h"
#include "support/status.h"

namespace lathe::grammar {
namespace {

using Escapes = Speller::Escapes;

// The limits on digits stop a model that would go on for ever, and keep every number finite. A
// reader rounds what has a point to a double, which must not change its whole part.
constexpr std::string_view kWhole = R"(0|[1-9]\d{0,19})";
constexpr std::string_view kOrWithPoint = R"(|(0|[1-9]\d{0,14})\.\d{1,20})";
constexpr std::string_view kExponent = R"(([eE][+-]?\d\d?)?)";
constexpr std::string_view kNoNegativeZero = R"((?!-0(\.0+)?$))";

constexpr std::string_view kBareKey = R"(^[^\x00-\x20{}\[\],:"<]+$)";

// The bare texts that a parser would take for a value of one of the types.
std::string LookalikesOf(Types types) {
  constexpr std::pair<Types, std::string_view> kLooks[] = {
      {kNull, "null|None"},
      {kBoolean, "[tT]rue|[fF]alse"},
      {kNumber, R"(-?\d+(\.\d+)?([eE][+-]?\d+)?)"},
      {kArray, R"(\[[^]*\])"},
      {kObject, R"(\{[^]*\})"}};
  std::string looks = "[]";
  for (const auto& [type, look] : kLooks) {
    if (types & type) looks += Cat("|", look);
  }
  return Cat(R"(^\s*()", looks, R"()\s*$)");
}

// Keys that the same patterns match.
struct KeyGroup {
  Automaton keys;
  Schemas schemas;
  bool matched = false;       // By any part's pattern.
  bool matched_here = false;  // By one of the part in hand.
};

std::vector<KeyGroup> GroupKeys(const Shape& shape, Automaton keys, Budget& budget) {
  std::vector<KeyGroup> groups = {{std::move(keys)}};
  for (const Schema* part : shape.parts) {
    for (const auto& [pattern, schema] : part->pattern_properties) {
      const Automaton opposite = pattern->Not(budget);
      for (KeyGroup& group : std::exchange(groups, {})) {
        KeyGroup inside = {group.keys.And(*pattern, budget), group.schemas, true, true};
        inside.schemas.push_back(schema);
        budget.Spend(inside.schemas.size());
        group.keys = group.keys.And(opposite, budget);
        if (!inside.keys.IsEmpty()) groups.push_back(std::move(inside));
        if (!group.keys.IsEmpty()) groups.push_back(std::move(group));
      }
    }
    for (KeyGroup& group : groups) {
      if (!std::exchange(group.matched_here, false) && part->other_properties) {
        group.schemas.push_back(part->other_properties);
      }
    }
  }
  if (!shape.WantsOtherKeys()) std::erase_if(groups, [](auto& group) { return !group.matched; });
  return groups;
}

}  // namespace

JsonRules::JsonRules(Network& network, Speller& speller, Budget& budget, std::string quote)
    : network_(network), speller_(speller), budget_(budget), quote_(std::move(quote)) {
  if (!quote_.empty()) without_quote_ = Excluding({&quote_, 1}, budget_);
}

absl::StatusOr<Rule> JsonRules::Of(const Schema& schema) { return Finish(ValueRule({&schema})); }

absl::StatusOr<Rule> JsonRules::BareOf(const Schema& schema, const std::string& until,
                                       bool only_strings) {
  const Rule rule = network_.AddRule();
  const Values values = ValuesOf({&schema});
  Automaton bare = Excluding({&until, 1}, budget_);
  if (!only_strings) {
    AddValues(rule, values, kAnyType & ~kString);
    Types types = 0;
    for (const Shape& shape : values.shapes) types |= shape.types;
    for (const Json* value : values.listed) types |= TypeOf(*value);
    bare = bare.And(Own(LookalikesOf(types)).Not(budget_), budget_);
  }
  for (const auto& [texts, longest] : StringsOf(values)) {
    AddCall(rule, speller_.Texts(texts.And(bare, budget_), Escapes::kNone, longest));
  }
  return Finish(rule);
}

JsonRules::Values JsonRules::ValuesOf(const Schemas& schemas) {
  Values values;
  for (Shape& shape : Shape().Narrow(schemas, budget_)) {
    if (!status_.ok() || budget_.exhausted()) break;
    if (const std::optional<std::span<const Json>> listed = shape.Listed()) {
      for (const Json& value : *listed) {
        if (Meets(value, schemas, budget_)) values.listed.push_back(&value);
      }
    } else {
      status_.Update(shape.CheckExclusive(budget_));
      values.shapes.push_back(std::move(shape));
    }
  }
  return values;
}

JsonRules::Strings JsonRules::StringsOf(const Shape& shape) {
  const Counts length = shape.CountsOf(&Schema::length);
  return {shape.Filter(Automaton::AtLeast(length.least, budget_), &Schema::strings, budget_),
          length.most};
}

JsonRules::Strings JsonRules::StringsOf(const std::vector<const Json*>& listed) {
  std::vector<std::string_view> texts;
  for (const Json* value : listed) {
    if (value->is_string()) texts.push_back(value->get_ref<const std::string&>());
  }
  return {Automaton::OneOf(std::move(texts), budget_)};
}

std::vector<JsonRules::Strings> JsonRules::StringsOf(const Values& values) {
  std::vector<Strings> all = {StringsOf(values.listed)};
  for (const Shape& shape : values.shapes) {
    if (shape.types & kString) all.push_back(StringsOf(shape));
  }
  return all;
}

Rule JsonRules::ValueRule(const Schemas& schemas) {
  // Without repeats, or schemas that recur together would make ever longer lists.
  Schemas distinct;
  std::set<const Schema*> seen;
  budget_.Spend(schemas.size());
  std::ranges::copy_if(schemas, std::back_inserter(distinct),
                       [&](const Schema* schema) { return seen.insert(schema).second; });
  const auto [entry, added] = value_rules_.try_emplace(std::move(distinct));
  if (added) {
    entry->second = network_.AddRule();
    unfinished_.emplace_back(*entry);
  }
  return entry->second;
}

absl::StatusOr<Rule> JsonRules::Finish(Rule rule) {
  while (!unfinished_.empty() && status_.ok() && !budget_.exhausted()) {
    const auto [schemas, own] = std::move(unfinished_.back());
    unfinished_.pop_back();
    AddValues(own, ValuesOf(schemas), kAnyType);
  }
  RETURN_IF_ERROR(status_);
  return rule;
}

void JsonRules::AddCall(Rule rule, Rule callee) {
  speller_.Skip(speller_.Call(rule, callee), Network::EndOf(rule));
}

void JsonRules::AddValues(Rule rule, const Values& values, Types types) {
  std::vector<const Json*> listed = values.listed;
  std::erase_if(listed, [&](const Json* value) { return !(TypeOf(*value) & types); });
  if (!listed.empty()) AddCall(rule, ListRule(listed));
  for (const Shape& shape : values.shapes) {
    for (const Types type : {kNull, kBoolean, kNumber, kString, kArray, kObject}) {
      const Types own = shape.types & types & type;
      if (own != 0 && !budget_.exhausted()) AddCall(rule, ShapeRule(shape, own));
    }
  }
}

Rule JsonRules::ShapeRule(const Shape& shape, Types type) {
  const auto [entry, added] = shape_rules_.try_emplace({shape.parts, type});
  if (!added) return entry->second;
  switch (type) {
    case kNull:
      return entry->second = speller_.Texts(Own("^null$"));
    case kBoolean:
      return entry->second = speller_.Texts(Own("^(true|false)$"));
    case kString:
      return entry->second = StringRule(StringsOf(shape));
    case kArray:
      return entry->second = ArrayRule(shape);
    case kObject:
      return entry->second = ObjectRule(shape);
    default:
      return entry->second = NumberRule(shape);
  }
}

Rule JsonRules::ListRule(const std::vector<const Json*>& listed) {
  const auto [entry, added] = list_rules_.try_emplace(listed);
  if (!added) return entry->second;
  const Rule rule = entry->second = network_.AddRule();
  AddCall(rule, StringRule(StringsOf(listed)));
  for (const Json* value : listed) {
    if (!value->is_string()) AddCall(rule, ConstantRule(*value));
  }
  return rule;
}

Rule JsonRules::NumberRule(const Shape& shape) {
  const bool free =
      std::ranges::all_of(shape.parts, [](const Schema* part) { return part->numbers.empty(); });
  const bool fractions = shape.types & kFraction;
  const std::string pattern =
      Cat("^", free && fractions ? "" : kNoNegativeZero, "-?(", kWhole,
          fractions ? kOrWithPoint : "", ")", free && fractions ? kExponent : "", "$");
  return speller_.Texts(shape.Filter(Own(pattern), &Schema::numbers, budget_));
}

Rule JsonRules::StringRule(const Strings& strings) {
  const Rule rule = network_.AddRule();
  Node end = 0;
  if (quote_.empty()) {
    const Rule inside = speller_.Texts(strings.texts, Escapes::kJson, strings.longest);
    end = speller_.Bytes(speller_.Call(speller_.Bytes(rule, "\""), inside), "\"");
  } else {
    const Rule inside =
        speller_.Texts(strings.texts.And(without_quote_, budget_), Escapes::kNone, strings.longest);
    end = speller_.Marker(speller_.Call(speller_.Marker(rule, quote_), inside), quote_);
  }
  speller_.Skip(end, Network::EndOf(rule));
  return rule;
}

Rule JsonRules::KeyRule(const Strings& keys) {
  const Rule rule = StringRule(keys);
  if (!quote_.empty()) {
    const Automaton bare = keys.texts.And(Own(std::string(kBareKey)), budget_);
    AddCall(rule, speller_.Texts(bare, Escapes::kNone, keys.longest));
  }
  return rule;
}

Rule JsonRules::ArrayRule(const Shape& shape) {
  const Counts items = shape.CountsOf(&Schema::items);
  const Rule rule = network_.AddRule(items.most);
  // From here on, the items are alike and any may be the last.
  const size_t alike = std::max<size_t>({shape.FirstItems(), static_cast<size_t>(items.least), 1});
  Node node = speller_.Space(speller_.Bytes(rule, "["));
  for (size_t i = 0; i <= alike && !budget_.exhausted(); ++i) {
    budget_.Spend(shape.parts.size() / 16);
    if (std::cmp_greater_equal(i, items.least)) AddClose(rule, node, i, "]");
    const Node next = Next(node, i, ValueRule(shape.ForItem(i)));
    if (i == alike) speller_.Skip(next, node);
    node = next;
  }
  return rule;
}

Rule JsonRules::ObjectRule(const Shape& shape) {
  const Counts counts = shape.CountsOf(&Schema::members);
  const Rule rule = network_.AddRule(counts.most);
  const std::vector<std::string_view> keys = shape.Keys(budget_);
  const std::set<std::string_view> required = shape.Required(budget_);
  const Schemas key_schemas = shape.ForKeys();
  std::vector<Member> members;
  for (const std::string_view key : keys) {
    if (budget_.exhausted()) return rule;
    const bool allowed = Meets(std::string(key), key_schemas, budget_);
    const Rule name = KeyRule({allowed ? Automaton::OneOf({key}, budget_) : Automaton()});
    members.push_back(
        {key, MemberRule(name, ValueRule(shape.ForMember(key, budget_))), required.contains(key)});
  }
  const std::optional<Rule> others = OtherMembersRule(shape, keys);
  for (const Schema* part : shape.parts) {
    // Nothing keeps an unlisted key from coming twice, so only one of them is sure to count.
    if (others && status_.ok() && std::cmp_greater(part->members.least, required.size() + 1)) {
      status_ =
          part->Refuse("minProperties",
                       "cannot be enforced over keys that are not listed; require them by name");
    }
  }
  AddMembers(rule, members, others, counts.least);
  if (!quote_.empty()) {
    std::ranges::sort(members, {}, [](const Member& member) {
      return std::pair(absl::AsciiStrToLower(std::string(member.key)), member.key);
    });
    AddMembers(rule, members, others, counts.least);
  }
  return rule;
}

Rule JsonRules::MemberRule(Rule key, Rule value) {
  const Rule rule = network_.AddRule();
  const Node colon = speller_.Bytes(speller_.Call(rule, key), ":");
  const Node space = speller_.Bytes(colon, " ");
  speller_.Skip(colon, space);
  speller_.Skip(speller_.Call(space, value), Network::EndOf(rule));
  return rule;
}

std::optional<Rule> JsonRules::OtherMembersRule(const Shape& shape,
                                                std::vector<std::string_view> listed) {
  if (!shape.WritesUnlistedKeys()) return std::nullopt;
  const Rule rule = network_.AddRule();
  const std::vector<Strings> names = StringsOf(ValuesOf(shape.ForKeys()));
  for (const KeyGroup& group :
       GroupKeys(shape, Automaton::OneOf(std::move(listed), budget_).Not(budget_), budget_)) {
    for (size_t i = 0; i < names.size() && !budget_.exhausted(); ++i) {
      const Rule key = KeyRule({names[i].texts.And(group.keys, budget_), names[i].longest});
      AddCall(rule, MemberRule(key, ValueRule(group.schemas)));
    }
  }
  return rule;
}

void JsonRules::AddMembers(Rule rule, const std::vector<Member>& members,
                           std::optional<Rule> others, int32_t least) {
  // A row has a node for each number of members so far, up to the one that is enough.
  const size_t enough = std::max(least, 1);
  const auto new_row = [&] {
    budget_.Spend(enough);
    std::vector<Node> row(enough + 1);
    for (Node& node : row) node = network_.AddNode(rule);
    return row;
  };
  const auto add = [&](const std::vector<Node>& row, Rule member, const std::vector<Node>& next) {
    for (size_t count = 0; count <= enough; ++count) {
      speller_.Skip(Next(row[count], count, member), next[std::min(count + 1, enough)]);
    }
  };
  std::vector<Node> row = new_row();
  speller_.Skip(speller_.Space(speller_.Bytes(rule, "{")), row[0]);
  for (const Member& member : members) {
    if (budget_.exhausted()) return;
    std::vector<Node> next = new_row();
    add(row, member.rule, next);
    for (size_t count = 0; !member.required && count <= enough; ++count) {
      speller_.Skip(row[count], next[count]);
    }
    row = std::move(next);
  }
  if (others) add(row, *others, row);
  for (size_t count = least; count <= enough; ++count) AddClose(rule, row[count], count, "}");
}

Node JsonRules::Next(Node from, size_t before, Rule entry) {
  if (before > 0) from = speller_.Space(speller_.Bytes(from, ","));
  return speller_.Call(from, entry, /*counts=*/true);
}

void JsonRules::AddClose(Rule rule, Node from, size_t before, std::string_view bracket) {
  if (before > 0) from = speller_.Space(from);
  speller_.Skip(speller_.Bytes(from, bracket), Network::EndOf(rule));
}

Rule JsonRules::ConstantRule(const Json& value) {
  if (value.is_string()) return StringRule(StringsOf(std::vector{&value}));
  const Rule rule = network_.AddRule();
  if (TypeOf(value) == 0) return rule;  // No JSON text spells it.
  if (!value.is_structured()) {
    speller_.Skip(speller_.Bytes(rule, value.dump()), Network::EndOf(rule));
    return rule;
  }
  Node node = speller_.Space(speller_.Bytes(rule, value.is_array() ? "[" : "{"));
  size_t count = 0;
  for (auto part = value.begin(); part != value.end() && !budget_.exhausted(); ++part) {
    Rule entry = ConstantRule(*part);
    if (value.is_object()) {
      entry = MemberRule(KeyRule({Automaton::OneOf({part.key()}, budget_)}), entry);
    }
    node = Next(node, count++, entry);
  }
  AddClose(rule, node, count, value.is_array() ? "]" : "}");
  return rule;
}

const Automaton& JsonRules::Own(const std::string& pattern) {
  const auto [entry, added] = own_patterns_.try_emplace(pattern);
  if (added) entry->second = MatchingOwn(pattern, budget_);
  return entry->second;
}

}  // namespace lathe::grammar
