#include "api/c/options.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_join.h"
#include "support/parsers.h"

namespace lathe::c {
namespace {

// These only convert. What a value means is checked where it is used, as for the C++ API.
using Table = std::vector<std::pair<std::string_view, Parser>>;

absl::Status Read(const char* const* list, const Table& table) {
  for (; list && *list; ++list) {
    const std::string_view option = *list;
    const size_t equals = option.find('=');
    if (equals == option.npos) return Invalid("the option \"", option, "\" is not name=value");
    const std::string_view name = option.substr(0, equals);
    const auto row = std::ranges::find(table, name, &Table::value_type::first);
    if (row == table.end()) {
      const auto put = [](std::string* out, const auto& known) { *out += known.first; };
      return Invalid("there is no option \"", name, "\" here; use one of ",
                     absl::StrJoin(table, ", ", put));
    }
    RETURN_IF_ERROR(WithContext(row->second(option.substr(equals + 1)), name));
  }
  return absl::OkStatus();
}

Parser Repeated(std::vector<std::string>& target) {
  return [&target](std::string_view text) { return String(target.emplace_back())(text); };
}

template <typename T>
Parser AnyNumber(auto& target) {
  return Number(target, std::numeric_limits<T>::lowest());
}

Table RunTable(RunOptions& run) {
  return {{"chunk", AutoOrCount(run.chunk)},
          {"memory", Size(run.memory)},
          {"precision", String(run.precision)},
          {"max_kl", AnyNumber<double>(run.max_kl)},
          {"int6_report", Path(run.int6_report)},
          {"min_tops", AnyNumber<double>(run.min_tops)},
          {"expert_slots", AutoOrCount(run.expert_slots)},
          {"expert_policy", String(run.expert_policy)},
          {"read_advice", String(run.read_advice)},
          {"pilot", String(run.pilot)},
          {"pilot_k", AutoOrCount(run.pilot_k)},
          {"pilot_max_rows", Number(run.pilot_max_rows, 1)},
          {"draft_tokens", AutoOrCount(run.draft_tokens)}};
}

Table CodeTable(CompileOptions& code) {
  return {{"emulate", Switch(code.emulate)},
          {"optimize", Switch(code.optimize)},
          {"kv", String(code.kv)},
          {"quantize", String(code.quantize)},
          {"calibrate", Path(code.calibrate)},
          {"calibration_tokens", AutoOrCount(code.calibration_tokens)},
          {"prefill_mode", String(code.prefill_mode)},
          {"attention", String(code.attention)},
          {"head", String(code.head)},
          {"cpu_experts", Switch(code.cpu_experts)},
          {"disable_pass", Repeated(code.disabled_passes)},
          {"ir", String(code.ir)}};
}

Parser Bias(std::map<int32_t, float>& target) {
  return [&target](std::string_view text) {
    const size_t colon = text.find(':');
    const auto token = ParseNumber<int32_t>(text.substr(0, colon));
    const auto bias = ParseNumber<float>(colon == text.npos ? "" : text.substr(colon + 1));
    if (!token || !bias) return Invalid("\"", text, "\" is not TOKEN:BIAS, such as 15:-2.5");
    target[*token] = *bias;
    return absl::OkStatus();
  };
}

}  // namespace

absl::StatusOr<LoadOptions> ReadLoadOptions(const char* const* list, Purpose purpose) {
  using enum Purpose;
  LoadOptions options;
  CompileOptions& code = options.compile;
  RunOptions& run = options.run;
  Table table = {{"device", String(run.device)},
                 {"prefill_device", String(run.prefill_device)},
                 {"device_memory", Size(run.device_memory)},
                 {"threads", AutoOrCount(run.threads)},
                 {"context", AutoOrCount(run.context)},
                 {"strict", Switch(options.strict)}};
  const auto add = [&](const Table& more) { table.insert(table.end(), more.begin(), more.end()); };
  if (purpose == kOpen || purpose == kLoad) add(RunTable(run));
  if (purpose != kOpen) add(CodeTable(code));
  if (purpose != kPrintIr) add({{"draft", String(run.draft = "auto")}});
  if (purpose == kLoad) add({{"cpu", String(code.target)}});
  if (purpose == kPrintIr) add({{"target", String(code.target)}});
  std::vector<std::string>& targets = code.more_targets;
  if (purpose == kCompile) {
    add({{"target", Repeated(targets)}, {"precision", Repeated(code.precisions)}});
  }
  RETURN_IF_ERROR(Read(list, table));
  if (!targets.empty()) {
    code.target = targets.front();
    targets.erase(targets.begin());
  }
  return options;
}

absl::StatusOr<PromptOptions> ReadPromptOptions(const char* const* list) {
  PromptOptions options;
  const auto thinking = [&](std::string_view text) {
    return Switch(options.thinking.emplace())(text);
  };
  RETURN_IF_ERROR(Read(list, {{"chat_template", String(options.chat_template)},
                              {"thinking", thinking},
                              {"reasoning_effort", String(options.reasoning_effort)}}));
  return options;
}

absl::StatusOr<GenerateOptions> ReadGenerateOptions(const char* const* list) {
  GenerateOptions options;
  bool ignore_eos = false;
  RETURN_IF_ERROR(Read(list, {{"max_tokens", Number(options.max_tokens, int64_t{0})},
                              {"temperature", AnyNumber<float>(options.temperature)},
                              {"top_k", Number(options.top_k, 0)},
                              {"top_p", AnyNumber<float>(options.top_p)},
                              {"min_p", AnyNumber<float>(options.min_p)},
                              {"repetition_penalty", AnyNumber<float>(options.repetition_penalty)},
                              {"presence_penalty", AnyNumber<float>(options.presence_penalty)},
                              {"frequency_penalty", AnyNumber<float>(options.frequency_penalty)},
                              {"logit_bias", Bias(options.logit_bias)},
                              {"seed", AnyNumber<uint64_t>(options.seed)},
                              {"stop", Repeated(options.stop_strings)},
                              {"ignore_eos", Switch(ignore_eos)}}));
  if (ignore_eos) options.end_tokens.emplace();
  return options;
}

}  // namespace lathe::c
