// Makes the rules that write the values of a schema.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/grammar/shape.h"
#include "runtime/grammar/speller.h"

namespace lathe::grammar {

class JsonRules {
 public:
  // `quote`, and the arguments of BareOf, are as in Grammar.
  JsonRules(Network& network, Speller& speller, Budget& budget, std::string quote);

  absl::StatusOr<Rule> Of(const Schema& schema);
  absl::StatusOr<Rule> BareOf(const Schema& schema, const std::string& until, bool only_strings);

 private:
  struct Strings {
    Automaton texts;
    int32_t longest = kUnlimited;
  };
  // All that some schemas allow.
  struct Values {
    std::vector<Shape> shapes;
    std::vector<const Json*> listed;
  };
  struct Member {
    std::string_view key;
    Rule rule;
    bool required;
  };

  Values ValuesOf(const Schemas& schemas);
  Strings StringsOf(const Shape& shape);
  Strings StringsOf(const std::vector<const Json*>& listed);
  std::vector<Strings> StringsOf(const Values& values);

  // Makes the rule at once, and leaves its edges to Finish, so that it may recur.
  Rule ValueRule(const Schemas& schemas);
  absl::StatusOr<Rule> Finish(Rule rule);

  // What starts with Add makes one more way through `rule`.
  void AddCall(Rule rule, Rule callee);
  void AddValues(Rule rule, const Values& values, Types types);
  Rule ShapeRule(const Shape& shape, Types type);
  Rule ListRule(const std::vector<const Json*>& listed);
  Rule NumberRule(const Shape& shape);
  Rule StringRule(const Strings& strings);
  Rule KeyRule(const Strings& keys);
  Rule ArrayRule(const Shape& shape);
  Rule ObjectRule(const Shape& shape);
  Rule MemberRule(Rule key, Rule value);
  std::optional<Rule> OtherMembersRule(const Shape& shape, std::vector<std::string_view> listed);
  void AddMembers(Rule rule, const std::vector<Member>& members, std::optional<Rule> others,
                  int32_t least);
  // After `before` items or members.
  Node Next(Node from, size_t before, Rule entry);
  void AddClose(Rule rule, Node from, size_t before, std::string_view bracket);
  Rule ConstantRule(const Json& value);
  const Automaton& Own(const std::string& pattern);

  Network& network_;
  Speller& speller_;
  Budget& budget_;
  std::string quote_;
  Automaton without_quote_;
  absl::Status status_;  // The first error.
  std::map<Schemas, Rule> value_rules_;
  std::vector<std::pair<Schemas, Rule>> unfinished_;
  std::map<std::pair<Schemas, Types>, Rule> shape_rules_;
  std::map<std::vector<const Json*>, Rule> list_rules_;
  std::map<std::string, Automaton> own_patterns_;
};

}  // namespace lathe::grammar
