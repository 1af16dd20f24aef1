// Finds the tokens that are known by their spelling, such as "<|im_end|>".
#pragma once

#include <bitset>
#include <cstdint>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "runtime/text/tokenizer/limits.h"
#include "runtime/text/tokenizer/spec.h"

namespace lathe {

// Valid UTF-8, with a mark for each of its bytes.
struct MarkedText {
  static constexpr char kTrusted = 't';
  static constexpr char kPlain = 'p';  // Cannot be part of a control token.

  MarkedText Slice(size_t begin, size_t end) const {
    return {text.substr(begin, end - begin), marks.substr(begin, end - begin)};
  }

  std::string_view text;
  std::string_view marks;
};

class AddedTokens {
 public:
  using SectionVisitor = absl::FunctionRef<absl::Status(MarkedText section, bool first)>;

  void Add(TokenizerSpec::AddedToken token, bool control);

  // Goes through `input` in order, appending the tokens found to `ids` and visiting the sections
  // between them. The leftmost spelling wins, and then the longest.
  absl::Status Split(MarkedText input, std::vector<int32_t>& ids, EncodingBudget& budget,
                     SectionVisitor visit) const;

 private:
  struct Token : TokenizerSpec::AddedToken {
    bool control;
  };

  const Token* LongestAt(MarkedText input, size_t at, EncodingBudget& budget) const;

  std::vector<Token> tokens_;
  // A trie, whose root is node 0. A node has the place of the token that ends there, or -1.
  std::vector<int32_t> nodes_ = {-1};
  absl::flat_hash_map<std::pair<uint32_t, char>, uint32_t> edges_;
  std::bitset<256> first_bytes_;
};

}  // namespace lathe
