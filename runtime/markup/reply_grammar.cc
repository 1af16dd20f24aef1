// The grammar of a reply, from the same table that the parser reads.
#include <algorithm>
#include <memory>
#include <set>
#include <utility>

#include "runtime/grammar/grammar.h"
#include "runtime/markup/cursor.h"
#include "runtime/markup/markup.h"
#include "runtime/markup/syntax.h"
#include "support/status.h"

namespace lathe {
namespace {

using Body = CallSpelling::Body;

constexpr int64_t kStepsOfATag = 100;  // Fewer than compiling it will take.

Grammar Literal(std::string_view text) {
  return text.empty() ? Grammar() : Grammar::Literal(std::string(text));
}

template <typename... Parts>
Grammar Join(Parts... parts) {
  std::vector<Grammar> all;
  (all.push_back(std::move(parts)), ...);
  return Grammar::Sequence(std::move(all));
}

bool HasWildcard(const CallSpelling& spelling) {
  return spelling.after_name.find('*') != std::string_view::npos;
}

// Arguments between tags are no JSON object, so the keywords of one are enforced here.
absl::Status CheckTagKeywords(const Json& schema, const std::string& name) {
  for (const char* keyword :
       {"$ref", "$dynamicRef", "allOf", "anyOf", "oneOf", "not", "if", "enum", "const",
        "minProperties", "maxProperties", "patternProperties", "propertyNames", "dependencies",
        "dependentRequired", "dependentSchemas", "unevaluatedProperties"}) {
    if (schema.contains(keyword)) {
      return Invalid(name, ": \"", keyword, "\" cannot be enforced in this model's format for ",
                     "calls; list the arguments under \"properties\" and \"required\" alone");
    }
  }
  const Json& properties = MemberOf(schema, "properties");
  if (!properties.is_null() && !properties.is_object()) {
    return Invalid(name, ": \"properties\" must be an object");
  }
  return absl::OkStatus();
}

absl::StatusOr<std::set<std::string>> RequiredTags(const Json& schema, const std::string& name) {
  std::set<std::string> listed, needed;
  for (const auto& [key, value] : MemberOf(schema, "properties").items()) listed.insert(key);
  const Json& required = MemberOf(schema, "required");
  for (const Json& key : required) {
    if (!required.is_array() || !key.is_string() || !listed.contains(key.get<std::string>())) {
      return Invalid(name, ": \"required\" must be a list of names from \"properties\"");
    }
    needed.insert(key.get<std::string>());
  }
  return needed;
}

class CallGrammar {
 public:
  CallGrammar(const ReplySyntax& syntax, const CallSpelling& spelling)
      : syntax_(syntax), spelling_(spelling) {}

  absl::StatusOr<Grammar> Calls() {
    std::vector<Grammar> bodies;
    for (const Tool& tool : syntax_.tools) {
      ASSIGN_OR_RETURN(Grammar body, BodyOf(tool));
      bodies.push_back(std::move(body));
    }
    Grammar calls =
        Join(Literal(spelling_.open), Grammar::Choice(std::move(bodies)), Literal(spelling_.close));
    if (syntax_.parallel_calls && !syntax_.calls->one_call_a_turn) {
      calls = Join(calls, Grammar::Repeat(Join(Literal(spelling_.separator), calls)));
    }
    return Join(ListOpen(), std::move(calls), Literal(spelling_.list_close));
  }

 private:
  // Tokenizers differ on the space before a list's bracket.
  Grammar ListOpen() const {
    const std::string_view marker = spelling_.list_open;
    if (!marker.ends_with(" [")) return Literal(marker);
    return Join(Literal(marker.substr(0, marker.size() - 2)), Grammar::Optional(Literal(" ")),
                Literal("["));
  }

  absl::StatusOr<Grammar> BodyOf(const Tool& tool) {
    const bool held = tool.strict || syntax_.tool_choice == ToolChoice::kRequired;
    const std::string name = Cat("the parameters of ", tool.name);
    Grammar head = Literal(Cat(tool.name, spelling_.after_name));
    if (spelling_.body == Body::kTags) {
      if (!held) return Join(std::move(head), AnyTags());
      ASSIGN_OR_RETURN(Grammar tags, Tags(tool, name));
      return Join(std::move(head), std::move(tags));
    }
    Grammar arguments = Grammar::Schema(held ? tool.parameters : Json{{"type", "object"}}, name);
    arguments.quote = spelling_.quote;
    if (spelling_.body == Body::kJson) return Join(std::move(head), std::move(arguments));
    return Join(Literal(Cat("{\"name\": \"", tool.name, "\", \"", spelling_.arguments_key, "\": ")),
                std::move(arguments), Literal("}"));
  }

  Grammar AnyTags() const {
    std::vector<Grammar> key_closes = {Literal(spelling_.key_close)};
    if (!spelling_.string_key_close.empty()) {
      key_closes.push_back(Literal(spelling_.string_key_close));
    }
    return Grammar::Repeat(Join(Literal(spelling_.key_open), Grammar::Text({"<", ">", "\"", "\n"}),
                                Grammar::Choice(std::move(key_closes)), Grammar::Text({ValueEnd()}),
                                Literal(spelling_.value_close)));
  }

  // The listed arguments, in the schema's order.
  absl::StatusOr<Grammar> Tags(const Tool& tool, const std::string& name) {
    RETURN_IF_ERROR(CheckTagKeywords(tool.parameters, name));
    ASSIGN_OR_RETURN(const std::set<std::string> required, RequiredTags(tool.parameters, name));
    const auto root = std::make_shared<const Json>(tool.parameters);
    if (!root->contains("properties") && !root->contains("additionalProperties")) return AnyTags();
    std::vector<Grammar> tags;
    for (const auto& [key, schema] : MemberOf(*root, "properties").items()) {
      if (key.empty() || TrimSpace(key) != key || !std::ranges::all_of(key, IsKeyPart)) {
        return Invalid(name, ": this model cannot write the argument ", QuoteJson(key),
                       "; rename it");
      }
      const std::set<std::string> types = tool.TypesOf(key, budget_);
      if (!budget_.Spend(kStepsOfATag)) {
        return Invalid(name,
                       ": they are too large to enforce; use fewer arguments or alternatives");
      }
      Grammar value = Value(Grammar::Schema(root, schema, Cat(name, ", ", key)), types);
      Grammar tag = Join(Literal(Cat(spelling_.key_open, key)), std::move(value),
                         Literal(spelling_.value_close));
      tags.push_back(required.contains(key) ? std::move(tag) : Grammar::Optional(std::move(tag)));
    }
    return Grammar::Sequence(std::move(tags));
  }

  // From the end of the key to the end of the value.
  Grammar Value(Grammar json, const std::set<std::string>& types) const {
    Grammar bare = json;
    bare.bare_until = ValueEnd();
    if (spelling_.string_key_close.empty()) return Join(Literal(spelling_.key_close), bare);
    bare.only_strings = true;
    std::vector<Grammar> forms;
    if (types.empty() || types.contains("string")) {
      forms.push_back(Join(Literal(spelling_.string_key_close), std::move(bare)));
    }
    if (types != std::set<std::string>{"string"}) {
      forms.push_back(Join(Literal(spelling_.key_close), std::move(json)));
    }
    return Grammar::Choice(std::move(forms));
  }

  std::string ValueEnd() const { return std::string(TrimSpace(spelling_.value_close)); }

  const ReplySyntax& syntax_;
  const CallSpelling& spelling_;
  grammar::Budget budget_;
};

absl::StatusOr<Grammar> Calls(const ReplySyntax& syntax) {
  std::vector<Grammar> spellings;
  for (const CallSpelling& spelling : syntax.calls->spellings) {
    if (HasWildcard(spelling)) continue;
    ASSIGN_OR_RETURN(Grammar calls, CallGrammar(syntax, spelling).Calls());
    spellings.push_back(std::move(calls));
  }
  return Grammar::Choice(std::move(spellings));
}

Grammar Reasoning(const ReplySyntax& syntax) {
  const ReasoningFormat* format = syntax.reasoning;
  if (!format) return {};
  if (syntax.start == ReplySyntax::Start::kAfter) return Grammar::Space();
  const Grammar space = format->resume.empty() ? Grammar::Space() : Grammar();
  Grammar rest = Join(Grammar::Through(std::string(format->close)), Literal(format->resume), space);
  if (syntax.start == ReplySyntax::Start::kInside) return rest;
  return Grammar::Optional(Join(space, Literal(format->open), std::move(rest)));
}

// All that follows the reasoning.
absl::StatusOr<Grammar> Answer(const ReplySyntax& syntax) {
  if (syntax.tool_choice == ToolChoice::kRequired) return Calls(syntax);
  const ReasoningFormat none, &format = syntax.reasoning ? *syntax.reasoning : none;
  std::vector<std::string> markers;
  if (syntax.calls) markers.assign(syntax.calls->triggers.begin(), syntax.calls->triggers.end());
  const Grammar prose = Grammar::Text(std::move(markers));
  Grammar content =
      Join(Literal(format.content_open), syntax.schema ? Grammar::Schema(*syntax.schema) : prose);
  if (!syntax.calls || syntax.tool_choice == ToolChoice::kNone) return content;

  ASSIGN_OR_RETURN(Grammar calls, Calls(syntax));
  if (syntax.schema) return Grammar::Choice({std::move(content), std::move(calls)});
  if (format.aside_open.empty() && !syntax.calls->spellings.front().leading) {
    return Join(prose, Grammar::Optional(std::move(calls)));
  }
  Grammar either = Grammar::Choice({std::move(content), std::move(calls)});
  if (format.aside_open.empty()) return either;
  return Join(Grammar::Optional(Join(Literal(format.aside_open), prose, Literal(format.close),
                                     Literal(format.resume))),
              std::move(either));
}

bool LimitsCalls(const ReplySyntax& syntax) {
  return syntax.calls &&
         (syntax.tool_choice != ToolChoice::kAuto || syntax.narrowed || !syntax.parallel_calls ||
          std::ranges::any_of(syntax.tools, &Tool::strict));
}

}  // namespace

absl::StatusOr<std::shared_ptr<const Grammar>> ReplyMarkup::BuildGrammar() const {
  if (!syntax_->schema && !LimitsCalls(*syntax_)) return std::shared_ptr<const Grammar>();
  ASSIGN_OR_RETURN(Grammar answer, Answer(*syntax_));
  return std::make_shared<const Grammar>(Join(Reasoning(*syntax_), std::move(answer)));
}

}  // namespace lathe
