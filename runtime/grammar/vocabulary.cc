#include "runtime/grammar/vocabulary.h"

#include <algorithm>
#include <optional>
#include <string_view>
#include <utility>

#include "runtime/text/tokenizer/unicode.h"

namespace lathe::grammar {
namespace {

using Entry = std::pair<std::string, int32_t>;

std::vector<Vocabulary::Node> TrieOf(std::vector<Entry> entries) {
  std::ranges::sort(entries);
  std::vector<Vocabulary::Node> trie;
  std::vector<size_t> path;  // The nodes of the last token.
  const auto leave_to = [&](size_t depth) {
    for (; path.size() > depth; path.pop_back()) trie[path.back()].skip = trie.size();
  };
  for (const auto& [bytes, token] : entries) {
    size_t shared = 0;
    while (shared < std::min(path.size(), bytes.size() - 1) &&
           trie[path[shared]].byte == static_cast<uint8_t>(bytes[shared])) {
      ++shared;
    }
    leave_to(shared);
    for (uint32_t depth = shared; depth < bytes.size(); ++depth) {
      path.push_back(trie.size());
      trie.push_back({0, -1, depth, static_cast<uint8_t>(bytes[depth])});
    }
    trie.back().token = token;
  }
  leave_to(0);
  return trie;
}

// In characters, if the token is plain.
std::optional<int> PlainLength(std::string_view bytes) {
  if (unicode::FindInvalid(bytes)) return std::nullopt;
  int length = 0;
  while (!bytes.empty()) {
    const auto [code, size] = unicode::First(bytes);
    if (++length > Vocabulary::kLongestPlain || !Contains(Vocabulary::PlainCharacters(), code)) {
      return std::nullopt;
    }
    bytes.remove_prefix(size);
  }
  return length;
}

}  // namespace

const Characters& Vocabulary::PlainCharacters() {
  static const Characters plain = Invert({{0, 0x1F}, {'"', '"'}, {'<', '<'}, {'\\', '\\'}});
  return plain;
}

Vocabulary::Vocabulary(Tokenizer tokenizer, std::vector<int32_t> end_tokens)
    : tokenizer_(std::move(tokenizer)),
      end_tokens_(std::move(end_tokens)),
      plain_up_to_(kLongestPlain + 1, TokenMask((tokenizer_.size() + 63) / 64)) {
  std::erase_if(end_tokens_, [&](int32_t token) { return !tokenizer_.HasToken(token); });
  std::ranges::sort(end_tokens_);
  std::vector<Entry> plain, others;
  for (int32_t token = 0; token < tokenizer_.size(); ++token) {
    if (!tokenizer_.HasToken(token) || tokenizer_.IsControl(token) || IsEnd(token)) continue;
    std::string bytes = BytesOf(token);
    if (bytes.empty()) continue;
    longest_token_ = std::max(longest_token_, bytes.size());
    const std::optional<int> length = PlainLength(bytes);
    for (int most = kLongestPlain; length && most >= *length; --most) {
      Allow(plain_up_to_[most], token);
    }
    (length ? plain : others).emplace_back(std::move(bytes), token);
  }
  plain_trie_ = TrieOf(std::move(plain));
  other_trie_ = TrieOf(std::move(others));
}

bool Vocabulary::IsEnd(int32_t token) const {
  return std::ranges::binary_search(end_tokens_, token);
}

std::string Vocabulary::BytesOf(int32_t token) const {
  const TokenizerSpec& spec = tokenizer_.spec();
  const std::string& text = spec.tokens[token].text;
  if (spec.byte_level || tokenizer_.IsControl(token)) return text;
  return unicode::Replace(text, kSpaceMark, " ");
}

}  // namespace lathe::grammar
