#include "frontends/tokenizer/vocabulary.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <functional>
#include <utility>
#include <vector>

#include "runtime/text/tokenizer/limits.h"
#include "runtime/text/tokenizer/unicode.h"
#include "support/status.h"

namespace lathe {
namespace {

using Kind = TokenizerSpec::Token::Kind;

// Finding a token's merges by score takes the square of its size in steps.
constexpr size_t kMaxMergeSteps = size_t{1} << 32;

// Byte-level files spell a printable byte as the code point of that number, and the other 68 bytes
// as U+0100 onward. This is the way back, with -1 for a code point that spells no byte.
constexpr auto kByteOfCode = [] {
  std::array<int16_t, 256 + 68> bytes;
  bytes.fill(-1);
  for (int byte = 0, spare = 256; byte < 256; ++byte) {
    const bool printable = (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
    bytes[printable ? byte : spare++] = byte;
  }
  return bytes;
}();

// A spelling that is not in that alphabet stands for itself.
std::string ByteLevelText(std::string_view spelling) {
  std::string text;
  for (std::string_view rest = spelling; !rest.empty();) {
    const auto [code, size] = unicode::First(rest);
    if (code < 0 || code >= std::ssize(kByteOfCode) || kByteOfCode[code] < 0) {
      return std::string(spelling);
    }
    text += static_cast<char>(kByteOfCode[code]);
    rest.remove_prefix(size);
  }
  return text;
}

std::optional<char> FallbackByte(std::string_view spelling) {
  if (spelling.size() != 6 || !spelling.starts_with("<0x") || spelling[5] != '>') return {};
  uint8_t byte = 0;
  if (std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr != &spelling[5]) return {};
  return static_cast<char>(byte);
}

}  // namespace

absl::Status SetToken(TokenizerSpec& spec, int64_t id, TokenizerSpec::Token token) {
  if (id < 0 || std::cmp_greater_equal(id, kMaxTokens)) {
    return Invalid("the token id ", id, " is out of range; the limit is ", kMaxTokens, " tokens");
  }
  RETURN_IF_ERROR(CheckLimit(token.text.size(), kMaxTokenBytes, "bytes in a token"));
  if (id >= std::ssize(spec.tokens)) spec.tokens.resize(id + 1);
  spec.tokens[id] = std::move(token);
  return absl::OkStatus();
}

Vocabulary::Vocabulary(TokenizerSpec& spec, size_t size) : spec_(spec) {
  ids_.reserve(std::min(size, kMaxTokens));
}

absl::Status Vocabulary::Add(std::string_view spelling, int64_t id, bool byte_fallback) {
  ids_.try_emplace(spelling, id);
  RETURN_IF_ERROR(CheckLimit(ids_.size(), kMaxTokens, "tokens"));
  if (spec_.byte_level) return SetToken(spec_, id, {Kind::kText, ByteLevelText(spelling)});
  if (const auto byte = byte_fallback ? FallbackByte(spelling) : std::nullopt) {
    return SetToken(spec_, id, {Kind::kByte, std::string(1, *byte)});
  }
  return SetToken(spec_, id, {Kind::kText, std::string(spelling)});
}

absl::Status Vocabulary::AddTyped(std::span<const std::string_view> spellings,
                                  std::span<const int64_t> types) {
  if (types.size() != spellings.size()) {
    return Invalid("there are ", spellings.size(), " tokens but ", types.size(), " token types");
  }
  RETURN_IF_ERROR(CheckLimit(spellings.size(), kMaxTokens, "tokens"));
  spec_.tokens.resize(spellings.size());
  for (int32_t id = 0; id < std::ssize(spellings); ++id) {
    const std::string_view spelling = spellings[id];
    const int64_t type = types[id];
    if (type < kNormalToken || type > kByteToken)
      return Invalid("token ", id, " has the unknown type ", type);
    if (type == kUnusedToken ||
        (spelling.starts_with("[PAD") && spelling == Cat("[PAD", id, "]"))) {
      continue;
    }
    if (type == kNormalToken || type == kByteToken) {
      // Some converters call the byte tokens normal.
      RETURN_IF_ERROR(Add(spelling, id, /*byte_fallback=*/true));
      continue;
    }
    const Kind kind = type == kUserDefinedToken ? Kind::kText : Kind::kControl;
    RETURN_IF_ERROR(SetToken(spec_, id, {kind, std::string(spelling)}));
    ids_.try_emplace(spelling, id);
    spec_.added_tokens.push_back({.spelling = std::string(spelling), .id = id});
    if (type == kUnknownToken) spec_.unknown_token = id;
  }
  spec_.fuse_unknown = true;
  return absl::OkStatus();
}

std::optional<int32_t> Vocabulary::Find(std::string_view spelling) const {
  const auto found = ids_.find(spelling);
  return found == ids_.end() ? std::nullopt : std::optional(found->second);
}

absl::Status Vocabulary::AddMerge(std::string_view left, std::string_view right) {
  const auto left_id = Find(left);
  const auto right_id = Find(right);
  const auto result = Find(joined_.assign(left).append(right));
  if (!left_id || !right_id || !result) {
    return Invalid("merging ", Quoted(left), " with ", Quoted(right),
                   " needs a token that is missing");
  }
  spec_.merges.push_back({*left_id, *right_id, *result, static_cast<int32_t>(spec_.merges.size())});
  return CheckLimit(spec_.merges.size(), kMaxMerges, "merges");
}

absl::Status Vocabulary::AddMerge(std::string_view left_space_right) {
  const size_t space = left_space_right.find(' ', 1);
  if (space == std::string_view::npos) {
    return Invalid("the merge ", Quoted(left_space_right), " is not two tokens and a space");
  }
  return AddMerge(left_space_right.substr(0, space), left_space_right.substr(space + 1));
}

absl::Status Vocabulary::AddMergesByScore(std::span<const double> scores) {
  if (scores.size() != spec_.tokens.size()) {
    return Invalid("there are ", spec_.tokens.size(), " tokens but ", scores.size(), " scores");
  }
  if (std::ranges::any_of(scores, [](double score) { return std::isnan(score); })) {
    return Invalid("a token's score is not a number");
  }
  size_t steps = 0;
  for (const auto& token : spec_.tokens) steps += token.text.size() * token.text.size();
  RETURN_IF_ERROR(CheckLimit(steps, kMaxMergeSteps, "steps to find its merges"));
  std::vector<double> best_first(scores.begin(), scores.end());
  std::ranges::sort(best_first, std::greater());
  for (int32_t id = 0; id < std::ssize(scores); ++id) {
    if (spec_.tokens[id].kind != Kind::kText) continue;
    const std::string_view text = spec_.tokens[id].text;
    const int32_t rank =
        std::ranges::lower_bound(best_first, scores[id], std::greater()) - best_first.begin();
    for (size_t cut = 1; cut < text.size(); ++cut) {
      const auto left = Find(text.substr(0, cut));
      const auto right = left ? Find(text.substr(cut)) : std::nullopt;
      if (right) spec_.merges.push_back({*left, *right, id, rank});
    }
    RETURN_IF_ERROR(CheckLimit(spec_.merges.size(), kMaxMerges, "merges"));
  }
  return absl::OkStatus();
}

void MarkSpaces(TokenizerSpec& spec, bool prefix) {
  using enum TokenizerSpec::Step::Kind;
  if (prefix) spec.normalizer.push_back({kPrepend, std::string(kSpaceMark)});
  spec.normalizer.push_back({kReplace, " ", std::string(kSpaceMark)});
  spec.strip_leading_space = prefix;
}

}  // namespace lathe
