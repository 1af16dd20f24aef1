// Reads the tokenizer of a folder in Hugging Face layout.
#pragma once

#include <filesystem>

#include "absl/status/statusor.h"
#include "runtime/text/tokenizer/spec.h"

namespace lathe {

// From tokenizer.json, amended by tokenizer_config.json. The status is NotFound if, and only if,
// the folder holds no tokenizer in any form.
absl::StatusOr<TokenizerSpec> ReadTokenizerJson(const std::filesystem::path& folder);

}  // namespace lathe
