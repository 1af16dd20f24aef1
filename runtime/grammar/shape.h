// Multiplies out a schema's branches, into alternatives that have none.
#pragma once

#include <optional>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "runtime/grammar/schema.h"

namespace lathe::grammar {

// The values of some types that meet the details of all its parts.
struct Shape {
  // Those that also meet the `schemas`. It takes "oneOf" for "anyOf": see CheckExclusive.
  std::vector<Shape> Narrow(const Schemas& schemas, Budget& budget) const;

  // Refuses a "oneOf" unless no value that is written for this shape can meet a second branch.
  absl::Status CheckExclusive(Budget& budget) const;

  // If a part lists its values. They have yet to be judged.
  std::optional<std::span<const Json>> Listed() const;

  Counts CountsOf(Counts Schema::* which) const;
  // Those of the `texts` that the parts' numbers, or strings, accept.
  Automaton Filter(Automaton texts, std::vector<const Automaton*> Schema::* which,
                   Budget& budget) const;

  // How many items have schemas of their own.
  size_t FirstItems() const;
  Schemas ForItem(size_t index) const;

  // Those under "properties", and then those that are only required.
  std::vector<std::string_view> Keys(Budget& budget) const;
  std::set<std::string_view> Required(Budget& budget) const;
  Schemas ForMember(std::string_view key, Budget& budget) const;
  Schemas ForKeys() const;
  // Whether members are written whose keys are neither listed nor matched by a pattern. Where a
  // schema lists its properties, it must ask for more.
  bool WantsOtherKeys() const;
  // Those, or the ones that a pattern matches.
  bool WritesUnlistedKeys() const;

  Types types = kAnyType;
  Schemas parts;
  std::vector<std::pair<const Schema*, size_t>> choices;  // Each "oneOf", and the branch taken.
};

}  // namespace lathe::grammar
