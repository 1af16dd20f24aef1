#include "runtime/grammar/shape.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "runtime/grammar/pattern.h"
#include "runtime/grammar/validator.h"
#include "support/status.h"

namespace lathe::grammar {
namespace {

// How far inside a value two branches may first differ.
constexpr int kDeepestDifference = 3;

std::vector<Shape> Narrowed(std::vector<Shape> shapes, const Schema& schema, Budget& budget) {
  for (Shape& shape : shapes) {
    budget.Spend(4 + (shape.parts.size() + shape.choices.size()) / 2);
    shape.types &= schema.types;
    if (schema.has_details && std::ranges::count(shape.parts, &schema) == 0) {
      shape.parts.push_back(&schema);
    }
  }
  std::erase_if(shapes, [](const Shape& shape) { return shape.types == 0; });
  if (shapes.empty() || budget.exhausted()) return {};
  for (const Schema* part : schema.all_of) shapes = Narrowed(std::move(shapes), *part, budget);
  for (const Schemas* branches : {&schema.any_of, &schema.one_of}) {
    if (branches->empty()) continue;
    std::vector<Shape> all;
    for (size_t i = 0; i < branches->size() && budget.Spend(); ++i) {
      for (Shape& shape : Narrowed(shapes, *(*branches)[i], budget)) {
        if (branches == &schema.one_of) shape.choices.emplace_back(&schema, i);
        all.push_back(std::move(shape));
      }
    }
    shapes = std::move(all);
  }
  return shapes;
}

Types PossibleTypes(const Shape& shape, int depth, Budget& budget);

bool IsImpossible(const Schemas& schemas, int depth, Budget& budget) {
  return depth <= kDeepestDifference &&
         std::ranges::all_of(Shape().Narrow(schemas, budget), [&](const Shape& shape) {
           return PossibleTypes(shape, depth, budget) == 0;
         });
}

// One automaton alone is taken to accept something, which saves the work.
bool Conflict(const Shape& shape, std::vector<const Automaton*> Schema::* which,
              std::string_view pattern, Budget& budget) {
  const auto has_some = [&](const Schema* part) { return !(part->*which).empty(); };
  return std::ranges::count_if(shape.parts, has_some) > 1 &&
         shape.Filter(MatchingOwn(pattern, budget), which, budget).IsEmpty();
}

bool Conflict(const Shape& shape, Counts Schema::* which) {
  const Counts counts = shape.CountsOf(which);
  return counts.least > counts.most;
}

// Leaves out a type only if it is sure that no value of it fits.
Types PossibleTypes(const Shape& shape, int depth, Budget& budget) {
  Types types = 0;
  if (const std::optional<std::span<const Json>> values = shape.Listed()) {
    for (const Json& value : *values) {
      const auto meets = [&](const Schema* part) { return MeetsDetails(value, *part, budget); };
      if (!budget.Spend()) break;
      if (std::ranges::all_of(shape.parts, meets)) types |= TypeOf(value);
    }
    return types & shape.types;
  }
  types = shape.types;
  if ((types & kNumber) &&
      Conflict(shape, &Schema::numbers, R"(^(?!-0(\.0+)?$)-?(0|[1-9]\d*)(\.\d+)?$)", budget)) {
    types &= ~kNumber;
  }
  if ((types & kString) &&
      (Conflict(shape, &Schema::length) || Conflict(shape, &Schema::strings, "", budget))) {
    types &= ~kString;
  }
  if (Conflict(shape, &Schema::items)) types &= ~kArray;
  const size_t items =
      std::min<size_t>(shape.CountsOf(&Schema::items).least, shape.FirstItems() + 1);
  for (size_t i = 0; (types & kArray) && i < items; ++i) {
    budget.Spend(shape.parts.size() / 16);
    if (IsImpossible(shape.ForItem(i), depth + 1, budget)) types &= ~kArray;
  }
  if (!(types & kObject)) return types;
  for (const std::string_view key : shape.Required(budget)) {
    if (IsImpossible(shape.ForMember(key, budget), depth + 1, budget)) return types & ~kObject;
  }
  return types;
}

// Whether `joint` requires a key that is never written for `own`.
bool NeedsUnwrittenKey(const Shape& joint, const Shape& own, Budget& budget) {
  if (own.WritesUnlistedKeys()) return false;
  std::set<std::string_view> needed = joint.Required(budget);
  for (const std::string_view key : own.Keys(budget)) needed.erase(key);
  return !needed.empty();
}

}  // namespace

std::vector<Shape> Shape::Narrow(const Schemas& schemas, Budget& budget) const {
  std::vector<Shape> shapes = {*this};
  for (const Schema* schema : schemas) shapes = Narrowed(std::move(shapes), *schema, budget);
  return shapes;
}

absl::Status Shape::CheckExclusive(Budget& budget) const {
  for (const auto& [owner, taken] : choices) {
    for (size_t other = 0; other < owner->one_of.size() && !budget.exhausted(); ++other) {
      if (other == taken) continue;
      for (Shape& joint : Narrow({owner->one_of[other]}, budget)) {
        if (NeedsUnwrittenKey(joint, *this, budget)) joint.types &= ~kObject;
        if (PossibleTypes(joint, 0, budget) == 0) continue;
        return owner->Refuse(
            "oneOf",
            Cat("cannot be enforced, as a value may meet both its branches ", taken, " and ", other,
                "; use \"anyOf\", or require a \"const\" that tells them apart"));
      }
    }
  }
  return absl::OkStatus();
}

std::optional<std::span<const Json>> Shape::Listed() const {
  for (const Schema* part : parts) {
    if (!part->lists.empty()) return part->lists.front();
  }
  return std::nullopt;
}

Counts Shape::CountsOf(Counts Schema::* which) const {
  Counts counts;
  for (const Schema* part : parts) {
    counts = {std::max(counts.least, (part->*which).least),
              std::min(counts.most, (part->*which).most)};
  }
  return counts;
}

Automaton Shape::Filter(Automaton texts, std::vector<const Automaton*> Schema::* which,
                        Budget& budget) const {
  for (const Schema* part : parts) {
    for (const Automaton* other : part->*which) texts = texts.And(*other, budget);
  }
  return texts;
}

size_t Shape::FirstItems() const {
  size_t count = 0;
  for (const Schema* part : parts) count = std::max(count, part->first_items.size());
  return count;
}

Schemas Shape::ForItem(size_t index) const {
  Schemas schemas;
  for (const Schema* part : parts) part->AddForItem(index, schemas);
  return schemas;
}

std::vector<std::string_view> Shape::Keys(Budget& budget) const {
  std::vector<std::string_view> keys;
  std::set<std::string_view> seen;
  for (const auto which : {&Schema::keys, &Schema::required}) {
    for (const Schema* part : parts) {
      for (const std::string_view key : part->*which) {
        if (!budget.SpendOn(key)) return {};
        if (seen.insert(key).second) keys.push_back(key);
      }
    }
  }
  return keys;
}

std::set<std::string_view> Shape::Required(Budget& budget) const {
  std::set<std::string_view> keys;
  for (const Schema* part : parts) {
    for (const std::string_view key : part->required) {
      if (!budget.SpendOn(key)) return {};
      keys.insert(key);
    }
  }
  return keys;
}

Schemas Shape::ForMember(std::string_view key, Budget& budget) const {
  Schemas schemas;
  if (budget.exhausted()) return schemas;
  for (const Schema* part : parts) part->AddForMember(key, schemas, budget);
  return schemas;
}

Schemas Shape::ForKeys() const {
  Schemas schemas;
  for (const Schema* part : parts) {
    if (part->property_names) schemas.push_back(part->property_names);
  }
  return schemas;
}

bool Shape::WantsOtherKeys() const {
  bool lists = false, asks = false;
  for (const Schema* part : parts) {
    if (part->other_properties && part->other_properties->types == 0) return false;
    lists |= !part->keys.empty() || !part->pattern_properties.empty();
    asks |= part->other_properties != nullptr;
  }
  return asks || !lists;
}

bool Shape::WritesUnlistedKeys() const {
  const auto has_patterns = [](const Schema* part) { return !part->pattern_properties.empty(); };
  return WantsOtherKeys() || std::ranges::any_of(parts, has_patterns);
}

}  // namespace lathe::grammar
