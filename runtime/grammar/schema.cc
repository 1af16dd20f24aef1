#include "runtime/grammar/schema.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <nlohmann/json.hpp>
#include <optional>

#include "runtime/grammar/json_pointer.h"
#include "runtime/grammar/numbers.h"
#include "runtime/grammar/pattern.h"
#include "runtime/grammar/string_formats.h"
#include "support/status.h"

namespace lathe::grammar {
namespace {

constexpr int64_t kStepsOfASchema = 40;
constexpr int32_t kHighestMinimum = 10'000;  // Each count below a minimum is a state.

constexpr const char* kUnenforced[] = {
    "$dynamicRef",  "$recursiveRef",     "contains",
    "dependencies", "dependentRequired", "dependentSchemas",
    "if",           "unevaluatedItems",  "unevaluatedProperties"};

constexpr std::pair<std::string_view, Types> kTypeNames[] = {
    {"null", kNull},     {"boolean", kBoolean}, {"integer", kInteger}, {"number", kNumber},
    {"string", kString}, {"array", kArray},     {"object", kObject}};

const std::string& TextOf(const Json& string) { return string.get_ref<const std::string&>(); }

const Json* Find(const Json& object, const std::string& key) {
  const auto found = object.find(key);
  return found == object.end() ? nullptr : &*found;
}

bool IsDeeperThan(const Json& value, int depth) {
  const auto deeper = [&](const Json& part) { return IsDeeperThan(part, depth - 1); };
  return value.is_structured() && (depth == 0 || std::any_of(value.begin(), value.end(), deeper));
}

bool HasReference(const Json& value, Budget& budget) {
  const auto has = [&](const Json& part) { return HasReference(part, budget); };
  return budget.Spend() && value.is_structured() &&
         (value.contains("$ref") || std::any_of(value.begin(), value.end(), has));
}

}  // namespace

Types TypeOf(const Json& value) {
  if (value.is_number()) {
    const double number = value.get<double>();
    if (!std::isfinite(number)) return 0;
    return number == std::floor(number) ? kInteger : kFraction;
  }
  return std::ranges::find(kTypeNames, value.type_name(), [](auto& name) { return name.first; })
      ->second;
}

std::string DecimalOf(const Json& number) {
  return number.is_number_float() ? DecimalOf(number.get<double>()) : number.dump();
}

absl::Status Schema::Refuse(std::string_view keyword, std::string_view why) const {
  return Invalid("\"", keyword, "\" at #", PathTo(*source, *root).value_or(""), " ", why);
}

void Schema::AddForItem(size_t index, Schemas& schemas) const {
  const Schema* item = index < first_items.size() ? first_items[index] : other_items;
  if (item) schemas.push_back(item);
}

void Schema::AddForMember(std::string_view key, Schemas& schemas, Budget& budget) const {
  if (!budget.SpendOn(key)) return;
  const size_t before = schemas.size();
  if (const auto listed = properties.find(key); listed != properties.end()) {
    schemas.push_back(listed->second);
  }
  for (const auto& [pattern, schema] : pattern_properties) {
    if (budget.Spend(1 + key.size()) && pattern->Accepts(key)) schemas.push_back(schema);
  }
  if (schemas.size() == before && other_properties) schemas.push_back(other_properties);
}

// Fills one schema, and keeps the first error.
class SchemaReader::Keywords {
 public:
  Keywords(SchemaReader& reader, Schema& schema)
      : reader_(reader), budget_(reader.budget_), schema_(schema), source_(*schema.source) {}

  absl::Status Read() {
    if (source_.is_boolean()) {
      if (source_ == false) schema_.types = 0;
      return absl::OkStatus();
    }
    ReadUnenforced();
    ReadType();
    ReadBranches();
    // Finding a keyword from here on sets it again.
    schema_.has_details = false;
    ReadLists();
    if (schema_.types & kNumber) ReadNumber();
    if (schema_.types & kString) ReadString();
    if (schema_.types & kArray) ReadArray();
    if (schema_.types & kObject) ReadObject();
    return status_;
  }

 private:
  const Schema* Child(const char* keyword, const Json& source) {
    if (!Expect(source.is_object() || source.is_boolean(), keyword,
                "made of schemas, which are objects, true or false")) {
      return nullptr;
    }
    if (!budget_.Spend(kStepsOfASchema)) {
      Fail(keyword, "cannot be enforced, as the whole is too large; use fewer subschemas");
      return nullptr;
    }
    return reader_.Enqueue(*schema_.root, source);
  }

  void Fail(const char* keyword, std::string_view why) {
    if (status_.ok()) status_ = schema_.Refuse(keyword, why);
  }

  bool Expect(bool holds, const char* keyword, std::string_view what) {
    if (!holds) Fail(keyword, Cat("must be ", what));
    return holds;
  }

  const Json* Get(const char* keyword) {
    const Json* value = status_.ok() ? Find(source_, keyword) : nullptr;
    schema_.has_details |= value != nullptr;
    return value;
  }

  const Json* Get(const char* keyword, Types types, std::string_view what) {
    const Json* value = Get(keyword);
    return value && Expect(TypeOf(*value) & types, keyword, what) ? value : nullptr;
  }

  const Schema* Child(const char* keyword) {
    const Json* value = Get(keyword);
    return value ? Child(keyword, *value) : nullptr;
  }

  Schemas Children(const char* keyword) {
    Schemas children;
    if (const Json* list = Get(keyword, kArray, "a list of schemas")) {
      for (const Json& source : *list) children.push_back(Child(keyword, source));
    }
    return children;
  }

  Counts CountsOf(const char* least, const char* most) {
    const auto read = [&](const char* keyword, int32_t otherwise) -> int32_t {
      constexpr std::string_view kWhat = "a whole number that is not negative";
      const Json* count = Get(keyword, kInteger, kWhat);
      if (!count || !Expect(count->get<double>() >= 0, keyword, kWhat)) return otherwise;
      return std::min<double>(count->get<double>(), kUnlimited);
    };
    const Counts counts = {read(least, 0), read(most, kUnlimited)};
    if (counts.least > kHighestMinimum) {
      Fail(least, Cat("cannot be enforced above ", kHighestMinimum, "; lower it"));
    }
    return counts;
  }

  const Automaton* Remember(const char* keyword, const std::string& value,
                            const std::function<absl::StatusOr<Automaton>()>& make) {
    const auto [entry, added] = reader_.automata_.try_emplace(keyword + (":" + value));
    if (added && status_.ok()) {
      absl::StatusOr<Automaton> made = make();
      if (made.ok()) {
        entry->second = *std::move(made);
      } else {
        Fail(keyword,
             Cat("cannot be enforced, as ", made.status().message(), "; change or remove it"));
      }
    }
    return &entry->second;
  }

  const Automaton* Pattern(const char* keyword, const std::string& pattern) {
    return Remember(keyword, pattern, [&] { return Matching(pattern, budget_); });
  }

  void ReadUnenforced() {
    for (const char* keyword : kUnenforced) {
      if (Get(keyword)) Fail(keyword, "cannot be enforced; remove it");
    }
    // Zod writes "never" as the opposite of everything.
    if (const Json* opposite = Get("not")) {
      if (*opposite != Json::object()) Fail("not", "cannot be enforced; remove it");
      schema_.types = 0;
    }
    const Json* id = &source_ == schema_.root ? nullptr : Get("$id", kString, "a string");
    if (id && !TextOf(*id).starts_with('#') && HasReference(source_, budget_)) {
      Fail("$id", "cannot be enforced, as it changes what a \"$ref\" in it means; remove it");
    }
  }

  void ReadType() {
    const Json* names = Get("type", kString | kArray, "a type's name, or a list of them");
    if (!names) return;
    Types types = 0;
    for (const Json& name : *names) {  // A string iterates as itself.
      const auto known = std::ranges::find_if(
          kTypeNames, [&](auto& type) { return name.is_string() && TextOf(name) == type.first; });
      if (Expect(known != std::end(kTypeNames), "type",
                 "null, boolean, integer, number, string, array or object")) {
        types |= known->second;
      }
    }
    schema_.types &= types;
  }

  void ReadBranches() {
    for (const auto& [keyword, branches] : {std::pair("allOf", &schema_.all_of),
                                            {"anyOf", &schema_.any_of},
                                            {"oneOf", &schema_.one_of}}) {
      *branches = Children(keyword);
      Expect(!branches->empty() || !Get(keyword), keyword, "a list of at least one schema");
    }
    const Json* reference = Get("$ref", kString, "a string");
    if (!reference) return;
    if (const Json* referent = Referent(TextOf(*reference), *schema_.root, budget_)) {
      schema_.all_of.push_back(Child("$ref", *referent));
    } else {
      Fail("$ref",
           "leads to nothing in this schema; write it as \"#/$defs/NAME\", and define that");
    }
  }

  void ReadLists() {
    const auto add = [&](const char* keyword, std::span<const Json> values) {
      const auto too_deep = [](const Json& value) { return IsDeeperThan(value, kDeepest); };
      Expect(std::ranges::none_of(values, too_deep), keyword, Cat("at most ", kDeepest, " deep"));
      schema_.lists.push_back(values);
    };
    if (const Json* value = Get("const")) add("const", {value, 1});
    if (const Json* list = Get("enum", kArray, "a list of values")) {
      add("enum", list->get_ref<const Json::array_t&>());
    }
  }

  void ReadBound(const char* closed, const char* open, bool upward) {
    const auto add = [&](const Json& bound, bool exclusive) {
      std::string text = DecimalOf(bound);
      if (exclusive) {
        // A text that is only a little beyond the bound would be read back as the bound itself.
        const double limit = std::numeric_limits<double>::max();
        text = DecimalOf(std::nextafter(bound.get<double>(), upward ? limit : -limit));
      }
      schema_.numbers.push_back(
          Remember(closed, text, [&] { return NumbersFrom(text, upward, budget_); }));
    };
    // Draft 4 has a flag where later drafts have a second bound.
    const Json* exclusive = Get(open, kNumber | kBoolean, "a number");
    if (exclusive && exclusive->is_number()) add(*exclusive, true);
    if (const Json* bound = Get(closed, kNumber, "a number")) {
      add(*bound, exclusive && *exclusive == true);
    }
  }

  void ReadNumber() {
    ReadBound("minimum", "exclusiveMinimum", true);
    ReadBound("maximum", "exclusiveMaximum", false);
    const Json* divisor = Get("multipleOf", kNumber, "a number");
    if (!divisor || !Expect(divisor->get<double>() > 0, "multipleOf", "above 0")) return;
    const std::string text = DecimalOf(*divisor);
    schema_.numbers.push_back(Remember("multipleOf", text, [&]() -> absl::StatusOr<Automaton> {
      if (std::optional<Automaton> multiples = MultiplesOf(text, budget_)) return *multiples;
      return Invalid("its digits make a number above ", kLargestDivisor);
    }));
  }

  void ReadString() {
    schema_.length = CountsOf("minLength", "maxLength");
    const Json* pattern = Get("pattern", kString, "a string");
    if (pattern) schema_.strings.push_back(Pattern("pattern", TextOf(*pattern)));
    const Json* format = Get("format", kString, "a string");
    if (!format) return;
    if (const std::optional<std::string> own = PatternOfFormat(TextOf(*format))) {
      schema_.strings.push_back(Pattern("format", *own));
    } else if (!pattern) {  // Zod names formats of its own, and spells each out as a pattern.
      Fail("format", Cat("cannot be enforced, as ",
                         format->dump(-1, ' ', /*ensure_ascii=*/true).substr(0, 40),
                         " is not known; remove it, or add a \"pattern\" that says the same"));
    }
  }

  void ReadArray() {
    schema_.items = CountsOf("minItems", "maxItems");
    // Before draft 2020-12, a list under "items" gave the first ones.
    const Json* items = Get("items");
    const bool older = items && items->is_array();
    if (older && Get("prefixItems")) Fail("items", "must be one schema beside \"prefixItems\"");
    schema_.first_items = Children(older ? "items" : "prefixItems");
    schema_.other_items = Child(older ? "additionalItems" : "items");
    const Json* unique = Get("uniqueItems", kBoolean, "true or false");
    if (unique && *unique == true && schema_.items.most > 1) {
      Fail("uniqueItems", "cannot be enforced; remove it, as by asking for a list and not a set");
    }
  }

  void ReadObject() {
    schema_.members = CountsOf("minProperties", "maxProperties");
    if (const Json* properties = Get("properties", kObject, "an object")) {
      for (const auto& [key, source] : properties->get_ref<const Json::object_t&>()) {
        schema_.keys.push_back(key);
        schema_.properties[key] = Child("properties", source);
      }
    }
    if (const Json* patterns = Get("patternProperties", kObject, "an object")) {
      for (const auto& [pattern, source] : patterns->get_ref<const Json::object_t&>()) {
        schema_.pattern_properties.emplace_back(Pattern("patternProperties", pattern),
                                                Child("patternProperties", source));
      }
    }
    schema_.other_properties = Child("additionalProperties");
    schema_.property_names = Child("propertyNames");
    if (const Json* required = Get("required", kArray, "a list of names")) {
      for (const Json& key : *required) {
        if (!Expect(key.is_string(), "required", "a list of names")) return;
        schema_.required.push_back(TextOf(key));
      }
    }
    // Pydantic does not list a tag that has a default, but cannot read a value without it.
    const Json* discriminator = schema_.one_of.empty() ? nullptr : Get("discriminator");
    const Json* tag = discriminator ? Find(*discriminator, "propertyName") : nullptr;
    if (tag && tag->is_string()) schema_.required.push_back(TextOf(*tag));
  }

  SchemaReader& reader_;
  Budget& budget_;
  Schema& schema_;
  const Json& source_;
  absl::Status status_;
};

absl::StatusOr<const Schema*> SchemaReader::Read(const Json& root, const Json& source) {
  if (!source.is_object() && !source.is_boolean()) {
    return Invalid("a schema must be an object, true or false");
  }
  const Schema* first = Enqueue(root, source);
  // Reading one adds more.
  for (size_t i = 0; i < unread_.size(); ++i) RETURN_IF_ERROR(Keywords(*this, *unread_[i]).Read());
  for (const Schema* schema : std::exchange(unread_, {})) {
    RETURN_IF_ERROR(HeightOf(*schema, 0).status());
  }
  return first;
}

const Schema* SchemaReader::Enqueue(const Json& root, const Json& source) {
  const auto [entry, added] = schemas_.try_emplace(&source, Schema{&root, &source});
  if (added) unread_.push_back(&entry->second);
  return &entry->second;
}

absl::StatusOr<int> SchemaReader::HeightOf(const Schema& schema, int depth) {
  if (const auto known = heights_.find(&schema); known != heights_.end()) return known->second;
  int height = 0;
  for (const auto& [keyword, branches] :
       {std::pair(schema.source->contains("$ref") ? "$ref" : "allOf", &schema.all_of),
        {"anyOf", &schema.any_of},
        {"oneOf", &schema.one_of}}) {
    for (const Schema* branch : *branches) {
      if (depth < kDeepest) {
        ASSIGN_OR_RETURN(const int below, HeightOf(*branch, depth + 1));
        height = std::max(height, below + 1);
      }
      if (depth == kDeepest || height > kDeepest) {
        return schema.Refuse(
            keyword, Cat("leads back to itself, or through more than ", kDeepest,
                         " schemas for one value; recur only inside an object or an array"));
      }
    }
  }
  return heights_[&schema] = height;
}

}  // namespace lathe::grammar
