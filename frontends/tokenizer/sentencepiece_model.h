// Reads SentencePiece's own file, tokenizer.model.
#pragma once

#include <filesystem>

#include "absl/status/statusor.h"
#include "runtime/text/tokenizer/spec.h"

namespace lathe {

absl::StatusOr<TokenizerSpec> ReadSentencePieceModel(const std::filesystem::path& path);

}  // namespace lathe
