// A parsed tokenizer.json. Its model runs to megabytes, which takes a faster parser.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "runtime/text/tokenizer/spec.h"
#include "support/status.h"

namespace lathe {

class TokenizerFile {
 public:
  static absl::StatusOr<TokenizerFile> Open(const std::filesystem::path& path);

  // The JSON text of one of the small parts, or "null".
  std::string Part(std::string_view key) const;

  // Reads the vocabulary and the merges. The spec's `byte_level` must be settled.
  absl::Status ReadModel(TokenizerSpec& spec) const;

 private:
  struct Document;
  std::shared_ptr<Document> document_;
};

absl::Status Unsupported(const auto&... what) {
  return Invalid(what..., " is not supported; lathe reads byte-level and SentencePiece BPE");
}

}  // namespace lathe
