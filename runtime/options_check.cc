#include "runtime/options_check.h"

#include <algorithm>
#include <string>
#include <vector>

#include "absl/strings/str_join.h"
#include "runtime/experts/look_ahead.h"
#include "support/names.h"
#include "support/status.h"

namespace lathe {
namespace {

absl::Status CheckName(std::string_view option, const std::string& name,
                       const std::vector<std::string>& names) {
  if (std::ranges::count(names, NormalizeName(name)) > 0) return absl::OkStatus();
  return Invalid(option, ": \"", name, "\" is not one of ", absl::StrJoin(names, ", "));
}

absl::Status CheckSlots(const Program& program, int64_t slots) {
  if (slots == 0) return absl::OkStatus();
  if (program.expert_layers.empty()) {
    return Invalid(
        "--expert-slots has no experts to stream: the model has none, or was compiled without the "
        "pass stream-experts; leave the option out");
  }
  const int64_t used = std::ranges::max(program.expert_layers, {}, &ExpertLayer::used).used;
  if (slots >= used) return absl::OkStatus();
  return Invalid("--expert-slots is ", slots, ", but each token takes ", used,
                 " experts of a layer (top-k); pass ", used, " or more, or auto");
}

}  // namespace

absl::Status CheckRunOptions(const Program& program, const RunOptions& options) {
  for (const auto& [option, value] : {std::pair{"-c", options.context},
                                      {"--chunk", options.chunk},
                                      {"--memory", options.memory},
                                      {"--expert-slots", options.expert_slots},
                                      {"--pilot-k", options.pilot_k},
                                      {"--pilot-max-rows", options.pilot_max_rows}}) {
    if (value < 0) return Invalid(option, " is ", value, "; it must be positive");
  }
  if (options.context > program.max_context) {
    return Invalid("a context of ", options.context, " tokens is more than the ",
                   program.max_context, " that the model was trained for; pass -c ",
                   program.max_context, " or less");
  }
  RETURN_IF_ERROR(CheckName("--expert-policy", options.expert_policy, {"lfu", "lru"}));
  RETURN_IF_ERROR(CheckName("--read-advice", options.read_advice, {"off", "on", "adaptive"}));
  RETURN_IF_ERROR(
      CheckName("--pilot", options.pilot, {"auto", "off", "measure", "two-step", "hint"}));
  RETURN_IF_ERROR(CheckSlots(program, options.expert_slots));
  return CheckLookAhead(program, options);
}

}  // namespace lathe
