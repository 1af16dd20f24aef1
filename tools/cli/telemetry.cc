#include "tools/cli/telemetry.h"

#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "support/status.h"

namespace lathe::cli {
namespace {

Json AsJson(const ExpertTelemetry& experts) {
  return {{"hits", experts.hits},
          {"misses", experts.misses},
          {"hit_rate", experts.hit_rate()},
          {"bytes_read", experts.bytes_read},
          {"stall_s", experts.stall_seconds},
          {"evictions", experts.evictions},
          {"direct_bytes", experts.direct_bytes},
          {"advised_bytes", experts.advised_bytes}};
}

Json AsJson(const PilotScore& score) {
  Json rank_hit_rates = Json::array();
  for (const int64_t hits : score.rank_hits) rank_hit_rates.push_back(ShareOf(hits, score.rows));
  const auto per_call = [&](double seconds) { return score.calls > 0 ? seconds / score.calls : 0; };
  return {{"precision", score.precision()},
          {"recall", score.recall()},
          {"exact_row_rate", score.exact_row_rate()},
          {"rank_hit_rates", std::move(rank_hit_rates)},
          {"calls", score.calls},
          {"rows", score.rows},
          {"predicted", score.predicted},
          {"routed", score.routed},
          {"matched", score.matched},
          {"exact_rows", score.exact_rows},
          {"rank_hits", score.rank_hits},
          {"predictor_latency_s", per_call(score.predictor_seconds)},
          {"lead_time_s", per_call(score.lead_seconds)},
          {"skipped_wide_calls", score.skipped_wide_calls},
          {"skipped_wide_rows", score.skipped_wide_rows},
          {"abandoned", score.abandoned},
          {"hints_used", score.hints_used},
          {"hints_wasted", score.hints_wasted}};
}

Json AsJson(const PilotForm& form) {
  Json layers = Json::array();
  for (const auto& [layer, score] : form.layers) {
    layers.push_back(Json{{"layer", layer}});
    layers.back().update(AsJson(score));
  }
  Json result = AsJson(form.overall);
  result["layers"] = std::move(layers);
  return result;
}

// The keys of the usual form lie at the top.
Json AsJson(const PilotTelemetry& pilot) {
  Json result = {{"mode", pilot.mode},
                 {"k", pilot.k},
                 {"hinting", pilot.hinting},
                 {"switches", pilot.switches}};
  result.update(AsJson(pilot.forms.empty() ? PilotForm() : pilot.forms[0]));
  if (pilot.forms.size() > 1) result["two_step"] = AsJson(pilot.forms[1]);
  return result;
}

}  // namespace

Json TelemetryAsJson(const Telemetry& telemetry) {
  Json result = Json::object();
  if (telemetry.experts) result["experts"] = AsJson(*telemetry.experts);
  if (telemetry.pilot) result["pilot"] = AsJson(*telemetry.pilot);
  return result;
}

Table TelemetryAsTable(const Telemetry& telemetry) {
  Table table;
  if (const auto& experts = telemetry.experts) {
    table.emplace_back("experts",
                       absl::StrFormat("%.1f%% of %d hit, %s read, %.2f s stalled",
                                       100 * experts->hit_rate(), experts->hits + experts->misses,
                                       FormatBytes(experts->bytes_read), experts->stall_seconds));
  }
  if (!telemetry.pilot) return table;
  for (const PilotForm& form : telemetry.pilot->forms) {
    const PilotScore& score = form.overall;
    if (score.calls == 0) continue;
    table.emplace_back(
        Cat(form.name, " look-ahead"),
        absl::StrFormat("recall %.1f%% in %d rows, %d hints used and %d wasted",
                        100 * score.recall(), score.rows, score.hints_used, score.hints_wasted));
  }
  return table;
}

}  // namespace lathe::cli
