// Reads JSON schemas, and refuses the keywords that no grammar here enforces.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/grammar/automaton.h"
#include "runtime/grammar/network.h"
#include "support/json.h"

namespace lathe::grammar {

// A set of these. A number is an integer or a fraction.
using Types = uint8_t;
inline constexpr Types kNull = 1, kBoolean = 2, kInteger = 4, kFraction = 8, kString = 16,
                       kArray = 32, kObject = 64, kNumber = kInteger | kFraction, kAnyType = 127;

// None for a number that is not finite.
Types TypeOf(const Json& value);
// Of a finite number, for the automata of numbers.h.
std::string DecimalOf(const Json& number);

struct Counts {
  int32_t least = 0;
  int32_t most = kUnlimited;
};

struct Schema;
// A value must meet them all.
using Schemas = std::vector<const Schema*>;

// It points into the JSON that it was read from.
struct Schema {
  // An error that names the keyword and its place.
  absl::Status Refuse(std::string_view keyword, std::string_view why) const;

  // Adds what this says of one item or member.
  void AddForItem(size_t index, Schemas& schemas) const;
  void AddForMember(std::string_view key, Schemas& schemas, Budget& budget) const;

  const Json* root = nullptr;
  const Json* source = nullptr;

  Types types = kAnyType;
  Schemas all_of;  // With "$ref".
  Schemas any_of;
  Schemas one_of;

  bool has_details = false;                  // Any of what follows is set.
  std::vector<std::span<const Json>> lists;  // "enum" and "const".
  std::vector<const Automaton*> numbers;
  std::vector<const Automaton*> strings;
  Counts length;

  Schemas first_items;
  const Schema* other_items = nullptr;
  Counts items;

  std::vector<std::string_view> keys;  // Of the properties, in order.
  std::map<std::string_view, const Schema*> properties;
  std::vector<std::pair<const Automaton*, const Schema*>> pattern_properties;
  const Schema* other_properties = nullptr;
  const Schema* property_names = nullptr;
  std::vector<std::string_view> required;
  Counts members;
};

// Owns what it reads.
class SchemaReader {
 public:
  // Of "$ref", "allOf", "anyOf" and "oneOf" around one value, and of a listed value. So code may
  // recurse over those.
  static constexpr int kDeepest = 32;

  explicit SchemaReader(Budget& budget) : budget_(budget) {}

  // With all that it refers to in `root`.
  absl::StatusOr<const Schema*> Read(const Json& root, const Json& source);

 private:
  class Keywords;

  const Schema* Enqueue(const Json& root, const Json& source);
  absl::StatusOr<int> HeightOf(const Schema& schema, int depth);

  Budget& budget_;
  std::map<const Json*, Schema> schemas_;
  std::vector<Schema*> unread_;
  std::map<std::string, Automaton> automata_;  // By their keyword and its value.
  std::map<const Schema*, int> heights_;
};

}  // namespace lathe::grammar
