// Text to token ids and back.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/text/tokenizer/spec.h"

namespace lathe {

// The bytes from `begin` up to, but without, `end`.
struct ByteRange {
  size_t begin = 0;
  size_t end = 0;
};

struct EncodeOptions {
  // Adds the BOS and EOS that the model asks for. A rendered chat spells its own.
  bool add_special_tokens = true;
  // Parts of the text, such as a user's message, that cannot spell a control token or any part of
  // one. Nothing else changes: pieces and merges run across their borders.
  std::span<const ByteRange> plain;
};

// Immutable, cheap to copy, and safe to share among threads.
class Tokenizer {
 public:
  static absl::StatusOr<Tokenizer> Create(TokenizerSpec spec);

  // Text that is not UTF-8 is an error.
  absl::StatusOr<std::vector<int32_t>> Encode(std::string_view text,
                                              const EncodeOptions& options = {}) const;

  // One more than the highest id. The model's head may have more rows.
  int32_t size() const;

  // These take any id.
  bool HasToken(int32_t id) const;
  bool IsControl(int32_t id) const;

  // The token with exactly this spelling, such as "<|im_end|>".
  std::optional<int32_t> Find(std::string_view spelling) const;

  std::vector<std::string> ControlSpellings() const;

  const TokenizerSpec& spec() const;

 private:
  struct Tables;
  explicit Tokenizer(std::shared_ptr<const Tables> tables) : tables_(std::move(tables)) {}
  std::shared_ptr<const Tables> tables_;
};

// Turns ids into text as they come. All that it returns is valid UTF-8: it holds back the start of
// a character until the rest arrives, and gives U+FFFD for bytes that can never be one.
class StreamDecoder {
 public:
  // Where the ids stand. Some models drop a space at the start of a text, but not after a prompt.
  enum class Position { kStartOfText, kAfterPrompt };

  StreamDecoder(Tokenizer tokenizer, Position position, std::vector<int32_t> spelled = {});

  // The text that is now ready. Ids with no token print nothing, and neither do control tokens
  // that are not among the `spelled`.
  std::string Push(int32_t id);

  // Ends the text: an unfinished character becomes U+FFFD.
  std::string Flush();

 private:
  Tokenizer tokenizer_;
  std::vector<int32_t> spelled_;
  bool strip_space_;
  std::string pending_;
};

}  // namespace lathe
