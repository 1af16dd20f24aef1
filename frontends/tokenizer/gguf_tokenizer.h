// Reads the tokenizer in a GGUF file's metadata.
#pragma once

#include "absl/status/statusor.h"
#include "frontends/gguf/reader.h"
#include "runtime/text/tokenizer/spec.h"

namespace lathe {

// The status is NotFound if, and only if, the file holds no tokenizer.
absl::StatusOr<TokenizerSpec> ReadGgufTokenizer(const GgufFile& file);

}  // namespace lathe
