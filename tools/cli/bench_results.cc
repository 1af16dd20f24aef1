#include "tools/cli/bench_results.h"

#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "runtime/devices/cpu_features.h"
#include "support/status.h"
#include "tools/cli/telemetry.h"

namespace lathe::cli {
namespace {

Json IfTimed(const Speed& speed, double value) { return speed.timed() ? Json(value) : Json(); }

Json IfMeasured(const Speed& speed, double value) {
  return speed.measured_ceiling > 0 ? Json(value) : Json();
}

}  // namespace

Json BenchResults::AsJson() const {
  Json steps = Json::array();
  for (const auto& [rows, seconds] : step_seconds) {
    steps.push_back({{"rows", rows}, {"seconds", seconds}});
  }
  Json profile_list = Json::array();
  for (const ProfileReport& profile : profiles) {
    profile_list.push_back(profile.AsJson(ceilings));
  }
  Json ceiling_list = Json::array();
  for (const auto& [device, limits] : ceilings) {
    Json peaks = Json::object();
    for (const auto& [arithmetic, peak] : limits.operations) {
      if (peak > 0) peaks[arithmetic] = peak;
    }
    ceiling_list.push_back({{"device", devices[device]},
                            {"bytes_s", limits.bytes > 0 ? Json(limits.bytes) : Json()},
                            {"operations_s", std::move(peaks)}});
  }
  Json result = {{"prefill_tok_s", IfTimed(prefill, prefill.tokens_per_second)},
                 {"decode_tok_s", IfTimed(decode, decode.tokens_per_second)},
                 {"depth_tok_s", IfTimed(depth, depth.tokens_per_second)},
                 {"compile_s", info.compile_seconds},
                 {"load_s", info.load_seconds},
                 {"peak_rss_bytes", peak_rss_bytes},
                 {"bandwidth_share", IfMeasured(decode, decode.share())},
                 {"compute_share", IfMeasured(prefill, prefill.share())},
                 {"read_bandwidth_bytes_s", IfMeasured(decode, decode.ceiling())},
                 {"dot_peak_ops_s", IfMeasured(prefill, prefill.ceiling())},
                 {"bytes_per_token", IfTimed(decode, decode.work_per_token)},
                 {"ops_per_token", IfTimed(prefill, prefill.work_per_token)},
                 {"steps", std::move(steps)},
                 {"profile", std::move(profile_list)},
                 {"ceilings", std::move(ceiling_list)},
                 {"arithmetic", arithmetic},
                 {"weight_bytes", weight_bytes},
                 {"kv_bytes", kv_bytes},
                 {"threads", threads},
                 {"cpu", HostCpuName()},
                 {"device", info.device},
                 {"prefill_device", info.prefill_device},
                 {"decisions", DecisionsAsJson(info.decisions)}};
  result.update(TelemetryAsJson(decode.telemetry));
  if (drafted) {
    result["decode_tok_s"] = drafted->tokens_per_second;
    result["draft"] = DraftsAsJson(drafted->report);
    result["draft"]["plain_tok_s"] = drafted->plain_tokens_per_second;
    result["draft"]["speedup"] = drafted->speedup();
  }
  if (prefill.telemetry.experts) {
    result["prefill_experts"] = TelemetryAsJson(prefill.telemetry)["experts"];
  }
  return result;
}

Table BenchResults::AsTable() const {
  Table table = {{"cpu", Cat(HostCpuName(), ", ", threads, " threads")}};
  if (!cpu_alone) {
    table.emplace_back("device", Cat(info.device, ", with prefill on ", info.prefill_device));
  }
  const auto add = [&](const char* label, const Speed& speed, const std::string& unit) {
    if (!speed.timed()) return;
    const std::string work =
        speed.measured_ceiling > 0
            ? absl::StrFormat("%.0f%% of %.1f", 100 * speed.share(), speed.ceiling() / 1e9)
            : absl::StrFormat("%.1f", speed.work_per_second() / 1e9);
    table.emplace_back(
        label, absl::StrFormat("%.1f tokens/s, %s %s", speed.tokens_per_second, work, unit));
    for (const auto& [what, counts] : TelemetryAsTable(speed.telemetry)) {
      table.emplace_back("  " + what, counts);
    }
  };
  add("prefill", prefill, cpu_alone ? arithmetic + " GOPS" : "GOPS");
  add("decode", decode, "GB/s");
  if (drafted) {
    table.emplace_back(
        "with drafts",
        absl::StrFormat("%.1f tokens/s, %.2f times plain; %s", drafted->tokens_per_second,
                        drafted->speedup(), DraftsAsText(drafted->report)));
  }
  for (const auto& [rows, seconds] : step_seconds) {
    const auto& [fewest, least] = *step_seconds.begin();
    table.emplace_back(Cat("step of ", rows),
                       absl::StrFormat("%.2f ms, %.2f times a step of %d", 1e3 * seconds,
                                       seconds / least, fewest));
  }
  table.emplace_back("compile", absl::StrFormat("%.2f s", info.compile_seconds));
  table.emplace_back("load", absl::StrFormat("%.2f s", info.load_seconds));
  table.emplace_back("peak memory",
                     Cat(FormatBytes(peak_rss_bytes), " (weights ", FormatBytes(weight_bytes),
                         ", KV cache ", FormatBytes(kv_bytes), ")"));
  return table;
}

}  // namespace lathe::cli
