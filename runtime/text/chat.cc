#include "runtime/text/chat.h"

#include <nlohmann/json.hpp>

#include "runtime/text/chat_messages.h"
#include "runtime/text/jinja/json.h"
#include "runtime/text/jinja/template.h"
#include "runtime/text/jinja/unicode.h"
#include "support/status.h"

namespace lathe {
namespace {

using jinja::Dict;
using jinja::List;
using jinja::Text;
using jinja::Value;
using NoContent = MessageShape::NoContent;
using Parts = MessageShape::Parts;
using Rendering = absl::StatusOr<Text>;

// A request is rendered in up to 24 ways, which together may take this many steps.
constexpr size_t kStepsOfARequest = 4 * jinja::kMaxSteps;

Text CheckedText(std::string_view name, std::string_view text) {
  if (jinja::ValidUtf8Prefix(text) < text.size()) {
    jinja::Fail("the chat template's variable ", name, " is not valid UTF-8");
  }
  return Text(text);
}

// Later variables win.
Dict Variables(const ChatTemplates& templates, const Dict& request, const ChatOptions& options) {
  Dict variables = {{"tools", jinja::None{}},
                    {"documents", jinja::None{}},
                    {"add_generation_prompt", options.add_generation_prompt}};
  for (const auto& [name, token] : templates.special_tokens) {
    variables.emplace_back(Text(name), CheckedText(name, token));
  }
  variables.insert(variables.end(), request.begin(), request.end());
  if (options.thinking) {
    for (const char* name : {"enable_thinking", "thinking"}) {  // The second is DeepSeek's.
      variables.emplace_back(name, *options.thinking);
    }
  }
  if (options.reasoning_effort) {
    variables.emplace_back("reasoning_effort",
                           CheckedText("reasoning_effort", *options.reasoning_effort));
  }
  return variables;
}

bool AreSame(const Rendering& a, const Rendering& b) {
  return a.ok() && b.ok() && a->view() == b->view();
}

size_t CountNones(const Text& text) {
  size_t count = 0;
  for (size_t at = 0; (at = text.Find("None", at)) != Text::npos; ++at) ++count;
  return count;
}

// Templates do not declare the shape of message that they expect, and the wrong one often renders
// without an error. So this finds out by trying, wherever the messages leave a choice.
class Renderer {
 public:
  Renderer(const jinja::Template& chat_template, Dict variables, const List& messages,
           const jinja::Budget& budget)
      : template_(chat_template),
        variables_(std::move(variables)),
        messages_(messages),
        budget_(budget) {}

  // A try that runs out of steps says nothing of the shape, so it fails the whole.
  Rendering RenderBest(const ShapedMessages& found) {
    Rendering best = Choose(found);
    RETURN_IF_ERROR(overrun_);
    return best;
  }

 private:
  Rendering Choose(const ShapedMessages& found) {
    MessageShape shape;
    Rendering best = Render(shape);
    if (!best.ok() && found.lacks_content) {
      // Some templates tell a tool call by its null content. Others fail on that, or print it.
      Rendering null = Render({.no_content = NoContent::kNull});
      Rendering empty = Render({.no_content = NoContent::kEmpty});
      const bool takes_null = null.ok() && (!empty.ok() || CountNones(*null) <= CountNones(*empty));
      shape.no_content = takes_null ? NoContent::kNull : NoContent::kEmpty;
      best = std::move(takes_null ? null : empty);
    }
    if (!found.has_parts) return best;
    const auto with = [&](Parts parts) { return Render({parts, shape.no_content}); };
    // A template takes parts if it renders one like a string, or has no use for a string.
    const bool takes_parts = !best.ok() || AreSame(best, with(Parts::kAsOnePart)) ||
                             AreSame(best, with(Parts::kDropped));
    if (!takes_parts) return best;
    Rendering given = with(Parts::kAsGiven);
    return given.ok() ? std::move(given) : std::move(best);
  }

  Rendering Render(MessageShape shape) {
    RETURN_IF_ERROR(overrun_);
    Dict variables = variables_;
    const absl::StatusOr<ShapedMessages> shaped = ShapeMessages(messages_, shape);
    if (shaped.ok()) variables.emplace_back("messages", shaped->messages);
    Rendering result = shaped.ok() ? template_.Render(variables) : Rendering(shaped.status());
    if (budget_.exhausted()) overrun_ = result.status();
    if (result.ok() || !shaped.ok() || !shaped->has_string_arguments || !shape.parse_arguments) {
      return result;
    }
    shape.parse_arguments = false;  // A few templates paste the arguments in as a string.
    Rendering unparsed = Render(shape);
    return unparsed.ok() ? std::move(unparsed) : std::move(result);
  }

  const jinja::Template& template_;
  Dict variables_;
  const List& messages_;
  const jinja::Budget& budget_;
  absl::Status overrun_;
};

}  // namespace

absl::StatusOr<std::string_view> ChatTemplateSource(const ChatTemplates& templates, bool has_tools,
                                                    const ChatOptions& options) {
  if (options.template_source) return *options.template_source;
  const auto& sources = templates.sources;
  if (has_tools && sources.contains("tool_use")) return sources.at("tool_use");
  if (sources.contains("default")) return sources.at("default");
  return Invalid("the model has no ", sources.empty() ? "" : "default ",
                 "chat template; pass --raw to use the prompt as it is");
}

absl::StatusOr<ChatPrompt> RenderChatJson(const ChatTemplates& templates, std::string_view request,
                                          const ChatOptions& options) try {
  const absl::StatusOr<Value> parsed = jinja::ParseJson(request);
  RETURN_IF_ERROR(WithContext(parsed.status(), "cannot read the chat request as JSON"));
  const Value* messages = parsed->Is<Dict>() ? FindName(parsed->AsDict(), "messages") : nullptr;
  if (!messages || !messages->Is<List>() || !messages->IsTrue()) {
    return Invalid(R"(the chat request has no messages; write it as {"messages": )",
                   R"([{"role": "user", "content": "..."}]})");
  }
  ASSIGN_OR_RETURN(const ShapedMessages found, ShapeMessages(*messages->If<List>(), {}));
  const Value* tools = FindName(parsed->AsDict(), "tools");
  const bool has_tools = tools && !tools->IsMissing();
  if (has_tools && !tools->Is<List>()) return Invalid("\"tools\" must be a list of JSON schemas");

  ASSIGN_OR_RETURN(const std::string_view source,
                   ChatTemplateSource(templates, has_tools, options));
  const auto chat_template = jinja::Template::Parse(source);
  RETURN_IF_ERROR(WithContext(chat_template.status(), "chat template"));
  jinja::Budget budget(kStepsOfARequest);
  const auto render = [&](const ChatOptions& with) {
    Dict variables = Variables(templates, parsed->AsDict(), with);
    return Renderer(*chat_template, std::move(variables), *messages->If<List>(), budget)
        .RenderBest(found);
  };
  const Rendering text = render(options);
  RETURN_IF_ERROR(WithContext(text.status(), "chat template"));
  if (ChatOptions flipped = options; options.thinking) {
    flipped.thinking = !*options.thinking;
    const Rendering other = render(flipped);
    if (budget.exhausted()) return WithContext(other.status(), "chat template");
    if (AreSame(text, other)) {
      return Invalid("the chat template has no thinking switch; leave out --thinking");
    }
  }
  if (options.reasoning_effort && source.find("reasoning_effort") == std::string_view::npos) {
    return Invalid("the chat template takes no reasoning effort; leave out --reasoning-effort");
  }

  ChatPrompt prompt = {.text = std::string(text->view())};
  if (!options.control_tokens_in_messages) {
    for (const auto [begin, end] : text->marks()) prompt.plain.push_back({begin, end});
  }
  return prompt;
} catch (const jinja::Error& error) {
  return error.ToStatus();
}

absl::StatusOr<ChatPrompt> RenderChat(const ChatTemplates& templates,
                                      const nlohmann::ordered_json& request,
                                      const ChatOptions& options) try {
  return RenderChatJson(templates, request.dump(), options);
} catch (const nlohmann::json::type_error&) {
  return Invalid("a message is not valid UTF-8; convert the text to that encoding");
}

absl::StatusOr<std::vector<int32_t>> EncodeChat(const Tokenizer& tokenizer,
                                                const ChatPrompt& prompt) {
  return tokenizer.Encode(prompt.text, {.add_special_tokens = false, .plain = prompt.plain});
}

}  // namespace lathe
