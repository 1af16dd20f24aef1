// A model's tokens, arranged so that a grammar can judge them all at once.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "runtime/grammar/characters.h"
#include "runtime/text/tokenizer/tokenizer.h"

namespace lathe::grammar {

// A bit for each token.
using TokenMask = std::vector<uint64_t>;

inline void Allow(TokenMask& mask, int32_t token) { mask[token / 64] |= uint64_t{1} << token % 64; }

// Build one for each model. Immutable, and safe to share among threads.
//
// Most tokens are plain: a few whole characters, none of which can end a string or start a marker.
// Inside a string their length alone decides, so only the others need to be read.
class Vocabulary {
 public:
  // One byte of a trie of tokens that print text. The nodes are in depth-first order.
  struct Node {
    uint32_t skip;  // The first node that is not below this one.
    int32_t token;  // The one that ends here, or -1. Tokens that print the same get a node each.
    uint32_t depth : 24;  // Bytes before this one.
    uint32_t byte : 8;
  };

  static constexpr int kLongestPlain = 24;  // In characters.
  static const Characters& PlainCharacters();

  Vocabulary(Tokenizer tokenizer, std::vector<int32_t> end_tokens);

  const Tokenizer& tokenizer() const { return tokenizer_; }
  // Without the ids that have no token.
  std::span<const int32_t> end_tokens() const { return end_tokens_; }
  bool IsEnd(int32_t token) const;
  // What a token that the tokenizer has prints. For a control token, its spelling.
  std::string BytesOf(int32_t token) const;
  size_t longest_token() const { return longest_token_; }

  std::span<const Node> plain_trie() const { return plain_trie_; }
  std::span<const Node> other_trie() const { return other_trie_; }
  const TokenMask& PlainUpTo(int characters) const { return plain_up_to_[characters]; }

 private:
  Tokenizer tokenizer_;
  std::vector<int32_t> end_tokens_;
  std::vector<Node> plain_trie_;
  std::vector<Node> other_trie_;
  std::vector<TokenMask> plain_up_to_;
  size_t longest_token_ = 0;
};

}  // namespace lathe::grammar
