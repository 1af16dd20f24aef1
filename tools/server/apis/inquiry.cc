#include "tools/server/apis/inquiry.h"

#include <algorithm>
#include <limits>

#include "absl/strings/numbers.h"
#include "runtime/generation/sampler.h"
#include "support/status.h"

namespace lathe::server {
namespace {

constexpr int32_t kMostInt32 = std::numeric_limits<int32_t>::max();
// No repetition penalty within this can overflow a logit.
constexpr float kMostFactor = 1e6;
// Stop strings are matched between steps, on the thread that all requests share.
constexpr size_t kMostStops = 256;
constexpr size_t kMostStopBytes = 1024;

template <typename T>
void SetIfGiven(T& target, const std::optional<T>& value) {
  if (value) target = *value;
}

template <typename T>
void SetIfGiven(std::optional<T>& target, const std::optional<T>& value) {
  if (value) target = value;
}

float ReadBias(const Field& bias) {
  if (bias.json() == false) return -std::numeric_limits<float>::infinity();
  return bias.Required().Number(-kLargestShift, kLargestShift).value_or(0);
}

// {"id": bias}, or llama-server's [[id, bias]].
void ReadLogitBias(const Field& field, std::map<int32_t, float>& biases) {
  if (field.json().is_object()) {
    for (const auto& member : field.json().items()) {
      int32_t token = 0;
      if (!absl::SimpleAtoi(member.key(), &token)) {
        return field.Refuse("must have token ids as keys");
      }
      biases[token] = ReadBias(field[member.key()]);
    }
    return;
  }
  for (const Field& item : field.Items()) {
    const std::vector<Field> pair = item.Items();
    if (pair.size() != 2) return item.Refuse("must be a token id and its bias");
    biases[static_cast<int32_t>(pair[0].Integer(0, kMostInt32).value_or(0))] = ReadBias(pair[1]);
  }
}

void ReadStops(const Field& field, std::vector<std::string>& stops) {
  if (!field) return;
  const std::vector<Field> items = field.json().is_string() ? std::vector{field} : field.Items();
  if (items.size() > kMostStops) return field.Refuse(Cat("has more than ", kMostStops, " strings"));
  stops.clear();
  for (const Field& item : items) {
    std::string stop = item.String();
    if (stop.size() > kMostStopBytes) item.Refuse(Cat("is longer than ", kMostStopBytes, " bytes"));
    if (!stop.empty()) stops.push_back(std::move(stop));
  }
}

// As llama-server has them, -1 is no limit, a random seed, and no top-k.
void ReadSampling(const Field& body, GenerateOptions& options) {
  const Field limit =
      body.AnyOf({"max_completion_tokens", "max_output_tokens", "max_tokens", "n_predict"});
  if (const auto most = limit.Integer(-1); most >= 0) options.max_tokens = most;
  if (const Field seed = body["seed"]; seed.json().is_number_unsigned()) {
    options.seed = seed.json().get<uint64_t>();
  } else if (const auto value = seed.Integer(std::numeric_limits<int64_t>::min())) {
    options.seed = value == -1 ? std::nullopt : std::optional<uint64_t>(*value);
  }
  if (const auto top = body["top_k"].Integer(-1, kMostInt32)) {
    options.top_k = static_cast<int32_t>(std::max<int64_t>(*top, 0));
  }
  SetIfGiven(options.temperature, body["temperature"].Number(0));
  SetIfGiven(options.top_p, body["top_p"].Number(0, 1));
  SetIfGiven(options.min_p, body["min_p"].Number(0, 1));
  SetIfGiven(
      options.repetition_penalty,
      body.AnyOf({"repeat_penalty", "repetition_penalty"}).Number(1 / kMostFactor, kMostFactor));
  SetIfGiven(options.presence_penalty,
             body["presence_penalty"].Number(-kLargestShift, kLargestShift));
  SetIfGiven(options.frequency_penalty,
             body["frequency_penalty"].Number(-kLargestShift, kLargestShift));
  ReadLogitBias(body["logit_bias"], options.logit_bias);
  ReadStops(body.AnyOf({"stop", "stop_sequences"}), options.stop_strings);
  if (const auto ignore = body["ignore_eos"].Bool()) {
    options.end_tokens.reset();
    if (*ignore) options.end_tokens.emplace();
  }
}

// Other servers' samplers and constraints pass only at the values that turn them off.
void RefuseOtherSamplers(const Field& body, const GenerateOptions& options) {
  // llama-server's.
  body.RefuseAny({"grammar", "lora", "samplers", "mirostat", "dry_multiplier", "xtc_probability",
                  "dynatemp_range", "n_probs", "post_sampling_probs", "n_indent"});
  // vLLM's, OpenRouter's and OpenAI's.
  body.RefuseAny({"min_tokens", "stop_token_ids", "include_stop_str_in_output", "bad_words",
                  "allowed_token_ids", "use_beam_search", "truncate_prompt_tokens", "guided_json",
                  "guided_regex", "guided_choice", "guided_grammar", "structured_outputs",
                  "chat_template", "top_a", "moderation"});
  for (const char* name : {"typical_p", "tfs_z", "best_of"}) {
    if (body[name] && body[name].json() != 1) body[name].Refuse("is not supported; leave it out");
  }
  for (const char* name : {"top_n_sigma", "t_max_predict_ms"}) {
    if (body[name].json() != -1) body.RefuseAny({name});
  }
  if (options.repetition_penalty.value_or(1) != 1 && body["repeat_last_n"].Integer(-1) >= 0) {
    body["repeat_last_n"].Refuse("is not supported, as the penalty covers all the text; send -1");
  }
}

void ReadReasoning(const Field& body, Inquiry& inquiry) {
  const Field arguments = body["chat_template_kwargs"];
  arguments.RefuseAny({"messages", "tools"}, "is not a setting; send it beside the other fields");
  if (arguments.json().is_object()) inquiry.variables = arguments.json();

  const Field thinking = body["thinking"];
  if (thinking) inquiry.thinking = thinking["type"].Required().String() != "disabled";
  for (const Field& holder : {body, arguments}) {
    SetIfGiven(inquiry.thinking, holder["enable_thinking"].Bool());
  }
  for (const Field& effort :
       {body["reasoning_effort"], body["reasoning"]["effort"], body["output_config"]["effort"]}) {
    if (effort.json() == "none") {
      inquiry.thinking = false;
    } else if (effort) {
      inquiry.variables["reasoning_effort"] = effort.String();
    }
  }
  for (const Field& budget : {body["thinking_budget_tokens"], thinking["budget_tokens"]}) {
    if (const auto most = budget.Integer(-1); most >= 0) inquiry.reasoning_budget = most;
  }
  inquiry.splits_reasoning = body["reasoning_format"].OneOf({"auto", "deepseek", "none"}) != "none";
}

}  // namespace

void Inquiry::ReadSettings(const Field& body) {
  ReadSampling(body, options);
  RefuseOtherSamplers(body, options);
  ReadReasoning(body, *this);
  SetIfGiven(stream, body["stream"].Bool());
  SetIfGiven(cache_prompt, body["cache_prompt"].Bool());
  if (body["json_schema"]) schema.emplace(body["json_schema"].json());
}

void Inquiry::ReadFormat(const Field& format, const Field& holder) {
  if (!format) return;
  const std::string type = format["type"].Required().OneOf({"text", "json_object", "json_schema"});
  if (type == "text") return;
  const Field given = type == "json_schema" ? holder["schema"].Required() : holder["schema"];
  schema.emplace(given ? given.json() : Json{{"type", "object"}});
}

void Inquiry::ReadToolChoice(const Field& body) {
  SetIfGiven(parallel_calls, body["parallel_tool_calls"].Bool());
  const auto read_mode = [&](const Field& field) {
    const std::string mode = field.OneOf({"auto", "none", "required"});
    if (mode != "auto") tool_choice = mode == "none" ? ToolChoice::kNone : ToolChoice::kRequired;
  };
  // Chat Completions nests what Responses has beside the type.
  const auto inside = [](const Field& typed) {
    const Field nested = typed[typed["type"].String()];
    return nested ? nested : typed;
  };
  const Field choice = body["tool_choice"];
  if (!choice.json().is_object()) return read_mode(choice);
  if (choice["type"].OneOf({"function", "custom", "allowed_tools"}) != "allowed_tools") {
    tool_choice = ToolChoice::kRequired;
    return Allow(inside(choice)["name"]);
  }
  read_mode(inside(choice)["mode"]);
  for (const Field& tool : inside(choice)["tools"].Required().Items()) Allow(inside(tool)["name"]);
  if (allowed_tools.empty()) choice.Refuse("allows no tool; list one, or send \"none\"");
}

void Inquiry::AddTool(const std::string& name, const std::string& description,
                      const Json& parameters, bool strict) {
  Json function = {{"name", name}, {"description", description}, {"parameters", parameters}};
  if (parameters.is_null()) {
    function["parameters"] = {
        {"type", "object"}, {"properties", Json::object()}, {"additionalProperties", false}};
  }
  if (strict) function["strict"] = true;
  tool_names.insert(name);
  tools.push_back({{"type", "function"}, {"function", std::move(function)}});
}

void Inquiry::Allow(const Field& name) {
  std::string wanted = name.Required().String();
  if (!tool_names.contains(wanted)) name.Refuse("is not the name of one of the tools");
  allowed_tools.insert(std::move(wanted));
}

Message& Inquiry::Turn(std::string_view role) {
  if (messages.empty() || messages.back().role != role) messages.push_back({std::string(role)});
  return messages.back();
}

void AppendLine(std::string& text, std::string_view line) {
  if (!text.empty() && !line.empty()) text += '\n';
  text += line;
}

std::string ReadText(const Field& content) {
  if (!content.json().is_array()) return content.String();
  std::string text;
  for (const Field& part : content.Items()) {
    const std::string type = part["type"].OneOf(
        {"text", "input_text", "output_text", "reasoning_text", "summary_text", "refusal"});
    AppendLine(text, part[type == "refusal" ? "refusal" : "text"].Required().String());
  }
  return text;
}

}  // namespace lathe::server
