#include "frontends/text_assets.h"

#include <algorithm>
#include <utility>

#include "support/status.h"

namespace lathe {

absl::Status SetTokenizer(absl::StatusOr<TokenizerSpec> tokenizer, TextAssets& assets) {
  if (absl::IsNotFound(tokenizer.status())) return absl::OkStatus();
  ASSIGN_OR_RETURN(assets.tokenizer, std::move(tokenizer));
  return absl::OkStatus();
}

GenerationDefaults ReadSampling(const Settings& settings, std::string_view temperature_key,
                                std::string_view penalty_key) {
  const int64_t top_k = settings.Integer("top_k", -1, INT32_MAX, 50);  // Some write -1 for off.
  return {
      .temperature = static_cast<float>(settings.Real(temperature_key, 0, 1e6, 1)),
      .top_k = static_cast<int32_t>(std::max<int64_t>(top_k, 0)),
      .top_p = static_cast<float>(settings.Real("top_p", 0, 1, 1)),
      .min_p = static_cast<float>(settings.Real("min_p", 0, 1, 0)),
      .repetition_penalty = static_cast<float>(settings.Real(penalty_key, 1e-6, 1e6, 1)),
  };
}

void AddTokenIds(std::span<const int64_t> ids, std::vector<int32_t>& tokens) {
  for (const int64_t id : ids) {
    if (id >= 0 && id <= INT32_MAX) tokens.push_back(static_cast<int32_t>(id));
  }
  std::ranges::sort(tokens);
  tokens.erase(std::unique(tokens.begin(), tokens.end()), tokens.end());
}

}  // namespace lathe
