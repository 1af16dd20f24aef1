#include "tests/fuzz/support/walk.h"

#include <algorithm>

#include "runtime/text/tokenizer/unicode.h"
#include "tests/fuzz/support/require.h"
#include "tests/grammar/vocabularies.h"

namespace lathe::fuzz {
namespace {

using grammar::kEnd;
using grammar::Matcher;

// Running into the real limit, or masking at every step, would take most of the fuzzer's time.
constexpr int64_t kCompileSteps = 60'000;
constexpr int kMostMasks = 12;
constexpr size_t kMostSteps = 600;

const std::shared_ptr<const grammar::Vocabulary>& Tokens() {
  constexpr auto kText = TokenizerSpec::Token::Kind::kText;
  static const auto vocabulary = grammar::VocabularyOf({{kText, "ab"},
                                                        {kText, "aé日"},
                                                        {kText, "12"},
                                                        {kText, "\":"},
                                                        {kText, "\"}"},
                                                        {kText, "\\u00"},
                                                        {kText, "\n  "}});
  return vocabulary;
}

int32_t AcceptFromMask(Matcher& matcher, int32_t refused, size_t choice) {
  std::vector<float> logits(Tokens()->tokenizer().size());
  const absl::Status masked = matcher.Apply(logits);
  Require(masked.ok(), masked);
  const std::vector<int32_t> allowed = grammar::FiniteIn(logits);
  Require(!allowed.empty(), "the walk has come to a dead end");
  Require(!std::isfinite(logits[refused]), "the mask allows the refused token ", refused);
  for (int32_t token = kEnd; token < std::ssize(logits); ++token) {
    Require(std::isfinite(logits[token]) || !matcher.Accept(token).ok(), "the mask lacks ", token);
  }
  const int32_t token = allowed[choice % allowed.size()];
  Require(matcher.Accept(token).ok(), "the allowed token ", token, " is refused");
  return token;
}

}  // namespace

std::optional<std::string> Walk(const Grammar& grammar, std::string_view wanted) {
  absl::StatusOr<Matcher> matcher =
      Matcher::Create(grammar, Tokens(), {}, grammar::Budget(kCompileSteps));
  if (!matcher.ok()) return std::nullopt;
  std::string text;
  int masks = 0;
  for (size_t step = 0; step < kMostSteps; ++step) {
    const std::vector<int32_t> tries =
        step < wanted.size() ? std::vector<int32_t>{static_cast<uint8_t>(wanted[step])}
                             : std::vector<int32_t>{kEnd, '"', ']', '}', ':'};
    const auto taken =
        std::ranges::find_if(tries, [&](int32_t token) { return matcher->Accept(token).ok(); });
    if (taken == tries.end() && ++masks > kMostMasks) break;
    const int32_t token =
        taken != tries.end() ? *taken : AcceptFromMask(*matcher, tries[0], tries[0] + step);
    if (token == kEnd) {
      Require(!unicode::FindInvalid(text), "the text is not UTF-8: ", text);
      return text;
    }
    text += Tokens()->BytesOf(token);
  }
  return std::nullopt;
}

}  // namespace lathe::fuzz
