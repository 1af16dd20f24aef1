#include "tools/cli/generation.h"

#include "absl/strings/str_format.h"
#include "runtime/generation/stop_strings.h"
#include "support/parsers.h"

namespace lathe::cli {

void DeclareSampling(Options& options, GenerateOptions& target) {
  const auto stop = [&target](std::string_view text) {
    target.stop_strings.emplace_back(text);
    return StopStrings::Create(target.stop_strings).status();
  };
  const auto ignore_eos = [&target](std::string_view text) {
    bool ignore = false;
    RETURN_IF_ERROR(Switch(ignore)(text));
    target.end_tokens = ignore ? std::optional(std::vector<int32_t>()) : std::nullopt;
    return absl::OkStatus();
  };
  options.insert(
      options.end(),
      {{"-n,--max-tokens,--n-predict,--predict", "N", "The most tokens to generate; -1 is no limit",
        Synonym("-2", "-1", OrUnset(target.max_tokens, Number(target.max_tokens, 0)))},
       {"--stop,-r,--reverse-prompt", "TEXT", "End the reply before this text; repeatable", stop},
       {"--ignore-eos", "", "Go on past the model's end tokens", ignore_eos},
       {"--temp,--temperature", "X", "The temperature; 0 is greedy",
        Number(target.temperature, 0.F, 1000.F)},
       {"--top-k", "N", "Keep the N likeliest tokens; 0 is off", Number(target.top_k, 0)},
       {"--top-p", "X", "Keep the likeliest tokens that hold this probability",
        Number(target.top_p, 0.F, 1.F)},
       {"--min-p", "X", "Keep tokens at least this share as likely as the best",
        Number(target.min_p, 0.F, 1.F)},
       {"--repeat-penalty", "X", "Penalize tokens already in the text; 1 is off",
        Number(target.repetition_penalty, 0.01F, 100.F), "LATHE_REPEAT_PENALTY"},
       {"--presence-penalty", "X", "Take this off the logit of a token that the reply has",
        Number(target.presence_penalty, -100.F, 100.F)},
       {"--frequency-penalty", "X", "Likewise, for each time that it has it",
        Number(target.frequency_penalty, -100.F, 100.F)},
       {"-s,--seed", "N", "The same seed gives the same reply; -1 is a random one",
        OrUnset(target.seed, Number(target.seed, uint64_t{0}))}});
}

Option SystemOption(std::optional<std::string>& target) {
  return {"--system,-sys,--system-prompt", "TEXT", "The system message", String(target)};
}

const char* NameOf(FinishReason reason) {
  if (reason == FinishReason::kCancelled) return "cancelled";
  return reason == FinishReason::kStop ? "stop" : "length";
}

std::string AtRate(int64_t tokens, double seconds) {
  return tokens > 0 ? absl::StrFormat(" at %.1f/s", tokens / seconds) : "";
}

}  // namespace lathe::cli
