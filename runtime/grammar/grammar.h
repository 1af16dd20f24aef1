// Describes the texts that a reply may be. A Matcher compiles it, and reports what is wrong with
// it.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "support/json.h"

namespace lathe {

// The default one allows only the empty text.
struct Grammar {
  enum class Kind : uint8_t { kSequence, kChoice, kRepeat, kLiteral, kText, kSpace, kSchema };

  static Grammar Sequence(std::vector<Grammar> parts);
  static Grammar Choice(std::vector<Grammar> parts);
  static Grammar Optional(Grammar part);
  // Any number of times, or not at all.
  static Grammar Repeat(Grammar part);
  // A marker. Control tokens may spell these and `quote`, and nothing else.
  static Grammar Literal(std::string text);
  // Any text that contains none of the `excluded`.
  static Grammar Text(std::vector<std::string> excluded = {});
  // Any text up to the marker, and the marker.
  static Grammar Through(std::string marker);
  // A little white space, or none.
  static Grammar Space();
  // A value that meets a JSON schema. Errors start with `name`.
  static Grammar Schema(const Json& schema, std::string name = "the schema");
  // The same for a `schema` that lies within `root`, to which its references lead.
  static Grammar Schema(std::shared_ptr<const Json> root, const Json& schema, std::string name);

  Kind kind = Kind::kSequence;
  std::vector<Grammar> parts;
  std::string text;  // Of a literal, or a schema's name.
  std::vector<std::string> excluded;
  std::shared_ptr<const Json> root;
  const Json* schema = nullptr;
  // If set, strings stand unescaped between two of these, and keys are bare and may also be sorted.
  std::string quote;
  // If set, a value that is a string stands bare, and does not contain this.
  std::string bare_until;
  // Otherwise a bare string may not look like a value of another type that the schema allows.
  bool only_strings = false;
};

}  // namespace lathe
