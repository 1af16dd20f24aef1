// Fills in a spec's tokens and merges from the spellings that files use.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "absl/container/flat_hash_map.h"
#include "absl/status/status.h"
#include "runtime/text/tokenizer/spec.h"

namespace lathe {

// SentencePiece and GGUF number these alike.
enum TokenType : int64_t {
  kNormalToken = 1,
  kUnknownToken,
  kControlToken,
  kUserDefinedToken,
  kUnusedToken,
  kByteToken,
};

// Gives a token this id, growing the list to hold it.
absl::Status SetToken(TokenizerSpec& spec, int64_t id, TokenizerSpec::Token token);

// The spec, whose `byte_level` must be settled, and all the spellings have to outlive this.
class Vocabulary {
 public:
  Vocabulary(TokenizerSpec& spec, size_t size);

  // With `byte_fallback`, a spelling such as "<0x0A>" stands for that byte.
  absl::Status Add(std::string_view spelling, int64_t id, bool byte_fallback);

  // Adds all the tokens, in the order of their ids, each with its TokenType.
  absl::Status AddTyped(std::span<const std::string_view> spellings,
                        std::span<const int64_t> types);

  std::optional<int32_t> Find(std::string_view spelling) const;

  // Each merge ranks after those added before it.
  absl::Status AddMerge(std::string_view left, std::string_view right);
  absl::Status AddMerge(std::string_view left_space_right);

  // SentencePiece has no merges: it joins any two neighbours that spell a token, best score first.
  absl::Status AddMergesByScore(std::span<const double> scores);

 private:
  TokenizerSpec& spec_;
  absl::flat_hash_map<std::string_view, int32_t> ids_;
  std::string joined_;
};

// Makes spaces marks, as SentencePiece does. With `prefix`, every section of text starts with one.
void MarkSpaces(TokenizerSpec& spec, bool prefix);

}  // namespace lathe
