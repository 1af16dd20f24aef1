#include "runtime/grammar/compile.h"

#include <map>
#include <string>
#include <utility>
#include <vector>

#include "runtime/grammar/json_rules.h"
#include "runtime/grammar/pattern.h"
#include "runtime/grammar/schema.h"
#include "runtime/grammar/speller.h"
#include "support/status.h"

namespace lathe::grammar {
namespace {

absl::Status TooLarge() {
  return Invalid("it is too large to enforce: it takes more than ", Budget::kSteps,
                 " steps to compile; use fewer alternatives, lower minimums or simpler patterns");
}

class Compiler {
 public:
  explicit Compiler(Budget budget) : budget_(budget) {}

  absl::StatusOr<Network> Run(const Grammar& grammar) {
    const Rule whole = network_.AddRule();
    ASSIGN_OR_RETURN(const Node end, Add(whole, grammar));
    speller_.Skip(end, Network::EndOf(whole));
    if (budget_.exhausted()) return WithContext(TooLarge(), "the reply's grammar");
    network_.Finish();
    for (const auto& [rule, name] : values_) {
      if (network_.RoomAt(rule) >= 0) continue;
      return Invalid(name, ": no value can meet it; look for keywords that contradict each other, ",
                     "or a \"$ref\" that recurs without end");
    }
    if (network_.RoomAt(whole) < 0) return Invalid("the reply's grammar allows no text");
    return std::move(network_);
  }

 private:
  // No edge leads back to `from`, so alternatives can share it.
  absl::StatusOr<Node> Add(Node from, const Grammar& grammar) {
    switch (grammar.kind) {
      case Grammar::Kind::kSequence:
        for (const Grammar& part : grammar.parts) {
          ASSIGN_OR_RETURN(from, Add(from, part));
        }
        return from;
      case Grammar::Kind::kChoice:
      case Grammar::Kind::kRepeat:
        return AddWays(from, grammar);
      case Grammar::Kind::kLiteral:
        return speller_.Marker(from, grammar.text);
      case Grammar::Kind::kText:
        return speller_.Call(from, speller_.Texts(Excluding(grammar.excluded, budget_)));
      case Grammar::Kind::kSpace:
        return speller_.Space(from);
      case Grammar::Kind::kSchema:
        break;
    }
    const absl::StatusOr<Rule> rule = ValueRule(grammar);
    RETURN_IF_ERROR(WithContext(rule.status(), grammar.text));
    return speller_.Call(from, *rule);
  }

  absl::StatusOr<Node> AddWays(Node from, const Grammar& grammar) {
    const Node join = network_.AddNode(from);
    if (grammar.kind == Grammar::Kind::kRepeat) speller_.Skip(std::exchange(from, join), join);
    for (const Grammar& part : grammar.parts) {
      ASSIGN_OR_RETURN(const Node end, Add(from, part));
      speller_.Skip(end, join);
    }
    return join;
  }

  absl::StatusOr<Rule> ValueRule(const Grammar& grammar) {
    ASSIGN_OR_RETURN(const Schema* schema, reader_.Read(*grammar.root, *grammar.schema));
    JsonRules& rules =
        notations_.try_emplace(grammar.quote, network_, speller_, budget_, grammar.quote)
            .first->second;
    absl::StatusOr<Rule> rule = rules.Of(*schema);
    if (rule.ok()) values_.emplace_back(*rule, grammar.text);
    if (rule.ok() && !grammar.bare_until.empty()) {
      rule = rules.BareOf(*schema, grammar.bare_until, grammar.only_strings);
    }
    if (budget_.exhausted()) return TooLarge();
    return rule;
  }

  Budget budget_;
  Network network_;
  Speller speller_{network_, budget_};
  SchemaReader reader_{budget_};
  std::map<std::string, JsonRules> notations_;        // By their quote.
  std::vector<std::pair<Rule, std::string>> values_;  // With their schemas' names.
};

}  // namespace

absl::StatusOr<Network> Compile(const Grammar& grammar, Budget budget) {
  return Compiler(budget).Run(grammar);
}

}  // namespace lathe::grammar
