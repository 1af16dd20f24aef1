// A BPE tokenizer as plain data, whichever file it came from.
//
// Encoding cuts the added tokens out of the text, normalizes the rest, breaks it into pieces, and
// merges the symbols of each piece. Byte-level and SentencePiece BPE differ only in this data.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "support/files.h"

namespace lathe {

// How SentencePiece spells a space: U+2581.
inline constexpr std::string_view kSpaceMark = "▁";

// Artifacts store the values of these enums, so add new ones at the end.
struct TokenizerSpec {
  struct Token {
    enum class Kind : uint8_t {
      kNone,  // A gap in the ids.
      kText,
      kByte,  // One byte of a character that has no token.
      kControl,
    };
    Kind kind = Kind::kNone;
    std::string text;  // Raw bytes, never the printable alphabet of byte-level files.
  };

  // Two adjacent tokens that become one. The lowest rank goes first, and then the leftmost.
  struct Merge {
    int32_t left = 0;
    int32_t right = 0;
    int32_t result = 0;
    int32_t rank = 0;
  };

  // A token that is found by its spelling, before the text is split.
  struct AddedToken {
    std::string spelling;
    int32_t id = 0;
    bool normalized = false;   // Looked for after normalizing, not before.
    bool strip_left = false;   // Swallows the white space before it.
    bool strip_right = false;  // And after it.
    bool whole_word = false;   // Not found inside a word.
  };

  struct Step {
    enum class Kind : uint8_t {
      kNfc,
      kReplace,            // The character `text` becomes `replacement`.
      kPrepend,            // Puts `text` first.
      kEnsurePrefix,       // The same, unless it is there already.
      kEnsureFirstPrefix,  // The same, and only at the start of the whole input.
      kSplitAround,        // Cuts on both sides of each match of the regular expression `text`.
      kSplitBefore,
      kSplitAfter,
    };
    Kind kind = Kind::kNfc;
    std::string text;
    std::string replacement;
  };

  std::vector<Token> tokens;  // By id.
  std::vector<Merge> merges;
  std::vector<AddedToken> added_tokens;
  std::vector<Step> normalizer;  // It cannot split.
  std::vector<Step> pre_tokenizer;
  std::vector<int32_t> leading_tokens;   // What the model wants before a text, such as BOS.
  std::vector<int32_t> trailing_tokens;  // And after it.

  // Merging starts from bytes. Otherwise it starts from characters, and kSpaceMark prints a space.
  bool byte_level = false;
  bool ignore_merges = false;        // A piece that is itself a token is taken whole.
  bool strip_leading_space = false;  // Decoding drops the space that encoding put first.
  int32_t unknown_token = -1;        // For what no token spells, which is dropped if this is -1.
  bool fuse_unknown = false;         // One unknown token stands for a whole run.

  // The form that artifacts hold. Every later release must parse what this one writes.
  std::string Serialize() const;
  static absl::StatusOr<TokenizerSpec> Parse(Bytes bytes);
};

}  // namespace lathe
