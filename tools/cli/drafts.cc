#include "tools/cli/drafts.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <optional>
#include <random>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/str_format.h"
#include "api/loading/model_source.h"
#include "lathe/telemetry.h"
#include "support/status.h"
#include "tools/cli/console.h"
#include "tools/cli/median.h"

namespace lathe::cli {

Json DraftsAsJson(const DraftReport& report) {
  Json positions = Json::array();
  for (const DraftReport::Position& position : report.positions) {
    positions.push_back({{"proposed", position.proposed},
                         {"accepted", position.accepted},
                         {"acceptance", position.acceptance()}});
  }
  return {{"drafter", report.drafter},
          {"proposed", report.proposed},
          {"accepted", report.accepted},
          {"acceptance", ShareOf(report.accepted, report.proposed)},
          {"rounds", report.rounds},
          {"positions", std::move(positions)},
          {"switched_off", report.switched_off.empty() ? Json() : Json(report.switched_off)}};
}

std::string DraftsAsText(const DraftReport& report) {
  return absl::StrFormat("%d of %d from %s accepted, in %d rounds", report.accepted,
                         report.proposed, report.drafter, report.rounds);
}

absl::Status CheckDrafter(const DraftReport& report, bool strict) {
  if (report.switched_off.empty()) return absl::OkStatus();
  if (strict) return absl::FailedPreconditionError(Cat(report.switched_off, kStrictForbids));
  Notify(report.switched_off);
  return absl::OkStatus();
}

absl::StatusOr<DraftSpeed> TimeDrafts(Model& model, const DraftTrial& trial) {
  constexpr int64_t kWarmUpTokens = 16;
  std::minstd_rand random(std::minstd_rand::default_seed);
  const auto draw = [&] { return static_cast<int32_t>(random() % model.info().vocabulary); };
  std::vector<int32_t> prompt(trial.depth + 1);
  std::ranges::generate(prompt, draw);

  Reply plain;
  const absl::Cleanup restore = [&model] { model.SetDrafter(nullptr); };
  if (trial.perfect) {
    model.SetDrafter([&](std::span<const int32_t> text, int64_t most) {
      const auto next = plain.tokens.begin() + (std::ssize(text) - std::ssize(prompt));
      return std::vector<int32_t>(next, next + std::min<int64_t>(most, plain.tokens.end() - next));
    });
  }
  Sequence sequence = model.NewSequence();
  DraftSpeed speed;
  std::vector<double> rates;
  std::vector<double> plain_rates;
  for (int run = 0; run <= trial.repeats; ++run) {
    prompt.back() = draw();
    const int64_t tokens = run == 0 ? std::min(trial.tokens, kWarmUpTokens) : trial.tokens;
    const auto generate = [&](std::optional<int64_t> drafts) {
      return model.Generate(
          prompt, {.max_tokens = 1 + tokens, .sequence = &sequence, .draft_tokens = drafts});
    };
    ASSIGN_OR_RETURN(plain, generate(0));
    ASSIGN_OR_RETURN(const Reply drafted, generate(std::nullopt));
    if (drafted.tokens != plain.tokens) return absl::InternalError("drafting changed the reply");
    speed.report = drafted.draft;
    if (run == 0) continue;
    rates.push_back(drafted.decode_tokens / drafted.decode_seconds);
    plain_rates.push_back(plain.decode_tokens / plain.decode_seconds);
  }
  if (trial.perfect) speed.report.drafter = kPerfectDrafter;
  speed.tokens_per_second = Median(rates);
  speed.plain_tokens_per_second = Median(plain_rates);
  return speed;
}

}  // namespace lathe::cli
