// Vocabularies made to order.
#pragma once

#include <cmath>
#include <memory>
#include <string>
#include <vector>

#include "runtime/grammar/matcher.h"

namespace lathe::grammar {

inline constexpr int32_t kEnd = 256;

// The ids are the bytes, kEnd, and then the `more`.
inline std::shared_ptr<const Vocabulary> VocabularyOf(
    const std::vector<TokenizerSpec::Token>& more) {
  using Kind = TokenizerSpec::Token::Kind;
  TokenizerSpec spec = {.byte_level = true};
  for (int byte = 0; byte < kEnd; ++byte) {
    spec.tokens.push_back({Kind::kText, {static_cast<char>(byte)}});
  }
  spec.tokens.push_back({Kind::kControl, "<end>"});
  spec.tokens.insert(spec.tokens.end(), more.begin(), more.end());
  return std::make_shared<Vocabulary>(Tokenizer::Create(std::move(spec)).value(),
                                      std::vector{kEnd});
}

inline std::vector<int32_t> FiniteIn(const std::vector<float>& logits) {
  std::vector<int32_t> tokens;
  for (size_t token = 0; token < logits.size(); ++token) {
    if (std::isfinite(logits[token])) tokens.push_back(token);
  }
  return tokens;
}

}  // namespace lathe::grammar
