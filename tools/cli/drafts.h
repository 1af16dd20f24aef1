// Speculative decoding, as the commands report and time it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "lathe/model.h"
#include "support/json.h"

namespace lathe::cli {

Json DraftsAsJson(const DraftReport& report);
std::string DraftsAsText(const DraftReport& report);

// Tells the user if the drafter was switched off: in strict mode, with an error.
absl::Status CheckDrafter(const DraftReport& report, bool strict);

// Knows the reply beforehand, so it shows what verifying alone allows.
inline constexpr std::string_view kPerfectDrafter = "perfect";

struct DraftTrial {
  int64_t depth = 0;
  int64_t tokens = 0;
  int repeats = 1;
  bool perfect = false;  // In place of the model's own drafter.
};

struct DraftSpeed {
  double speedup() const { return tokens_per_second / plain_tokens_per_second; }

  double tokens_per_second = 0;  // These two are medians.
  double plain_tokens_per_second = 0;
  DraftReport report;  // Of the last run.
};

// Decodes greedily after random prompts, without drafts and with them in turn.
absl::StatusOr<DraftSpeed> TimeDrafts(Model& model, const DraftTrial& trial);

}  // namespace lathe::cli
