// The steps of reading text assets that do not depend on the container.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "frontends/settings.h"
#include "runtime/text/assets.h"

namespace lathe {

// A tokenizer that is NotFound is no error: such a model runs on ids.
absl::Status SetTokenizer(absl::StatusOr<TokenizerSpec> tokenizer, TextAssets& assets);

// What is omitted takes transformers' default. The GGUF converter keeps most keys' names.
GenerationDefaults ReadSampling(const Settings& settings, std::string_view temperature_key,
                                std::string_view penalty_key);

// Keeps `tokens` sorted and distinct, and passes over placeholders such as -1.
void AddTokenIds(std::span<const int64_t> ids, std::vector<int32_t>& tokens);

}  // namespace lathe
