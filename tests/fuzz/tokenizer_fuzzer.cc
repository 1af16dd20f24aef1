// The parts of an input: a tokenizer, its tokenizer_config.json, and a text to encode. The first
// byte tells the tokenizer's form.
#include <algorithm>

#include "frontends/tokenizer/tokenizer_json.h"
#include "runtime/text/tokenizer/tokenizer.h"
#include "runtime/text/tokenizer/unicode.h"
#include "tests/fuzz/support/input_folder.h"
#include "tests/fuzz/support/parts.h"
#include "tests/fuzz/support/require.h"

namespace lathe::fuzz {
namespace {

using Step = TokenizerSpec::Step;

// One large id makes a long list of gaps, which only takes time.
constexpr size_t kMostTokens = 2000;

absl::StatusOr<TokenizerSpec> Read(std::string_view content, std::string_view config) {
  if (content.starts_with('\1')) return TokenizerSpec::Parse(AsBytes(content));
  const std::filesystem::path& folder = EmptyFolder();
  WriteFile(folder / (content.starts_with('\n') ? "tokenizer.model" : "tokenizer.json"), content);
  if (!config.empty()) WriteFile(folder / "tokenizer_config.json", config);
  return ReadTokenizerJson(folder);
}

// Whether the ids of `text` must spell it again.
bool KeepsEveryByte(const Tokenizer& tokenizer, std::string_view text) {
  const TokenizerSpec& spec = tokenizer.spec();
  const auto of = [&](int32_t id) -> const std::string& { return spec.tokens[id].text; };
  const auto only_splits = [](const Step& step) { return step.kind >= Step::Kind::kSplitAround; };
  const auto joins = [&](const TokenizerSpec::Merge& merge) {
    return of(merge.left) + of(merge.right) == of(merge.result);
  };
  const auto stands_alone = [&](const TokenizerSpec::AddedToken& token) {
    return !token.strip_left && !token.strip_right && token.spelling == of(token.id);
  };
  const auto has_token = [&](char byte) {
    return std::ranges::any_of(spec.tokens, [&](const TokenizerSpec::Token& token) {
      return token.kind == TokenizerSpec::Token::Kind::kText && token.text == std::string{byte};
    });
  };
  return spec.byte_level && spec.normalizer.empty() &&
         std::ranges::all_of(spec.pre_tokenizer, only_splits) &&
         std::ranges::all_of(spec.merges, joins) &&
         std::ranges::all_of(spec.added_tokens, stands_alone) &&
         std::ranges::all_of(text, has_token);
}

void CheckDecoding(const Tokenizer& tokenizer, const std::vector<int32_t>& ids) {
  StreamDecoder decoder(tokenizer, StreamDecoder::Position::kStartOfText, {0, 1});
  for (const int32_t id : ids) {
    Require(!unicode::FindInvalid(decoder.Push(id)), "the id ", id, " decodes to invalid UTF-8");
  }
  Require(!unicode::FindInvalid(decoder.Flush()), "decoding ends in invalid UTF-8");
}

void CheckEncoding(const Tokenizer& tokenizer, std::string_view text) {
  const auto ids = tokenizer.Encode(text, {.add_special_tokens = false});
  if (!ids.ok()) return;
  std::string spelled;
  for (const int32_t id : *ids) {
    Require(tokenizer.HasToken(id), "the id ", id, " has no token");
    spelled += tokenizer.spec().tokens[id].text;
  }
  Require(spelled == text || !KeepsEveryByte(tokenizer, text), "the ids spell ", spelled);
  CheckDecoding(tokenizer, *ids);
}

void CheckPlainText(const Tokenizer& tokenizer, std::string_view text) {
  const ByteRange halves[] = {{0, text.size() / 2}, {text.size() / 2, text.size()}};
  tokenizer.Encode(text, {.plain = std::span(halves).last(1)}).IgnoreError();
  const auto ids = tokenizer.Encode(text, {.add_special_tokens = false, .plain = halves});
  if (!ids.ok()) return;
  for (const int32_t id : *ids) {
    Require(!tokenizer.IsControl(id) || id == tokenizer.spec().unknown_token,
            "plain text spells the control token ", id);
  }
}

void Fuzz(std::string_view content, std::string_view config, std::string_view text) {
  const absl::StatusOr<TokenizerSpec> spec = Read(content, config);
  if (!spec.ok() || spec->tokens.size() > kMostTokens) return;
  const std::string stored = spec->Serialize();
  absl::StatusOr<TokenizerSpec> again = TokenizerSpec::Parse(AsBytes(stored));
  Require(again.ok() && again->Serialize() == stored, "the stored form does not read back");
  const absl::StatusOr<Tokenizer> tokenizer = Tokenizer::Create(*std::move(again));
  if (!tokenizer.ok()) return;
  CheckDecoding(*tokenizer, {text.begin(), text.end()});  // Its bytes serve as ids.
  text = text.substr(0, unicode::FindInvalid(text).value_or(text.size()));
  CheckEncoding(*tokenizer, text);
  CheckPlainText(*tokenizer, text);
}

}  // namespace
}  // namespace lathe::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto [content, config, text] = lathe::fuzz::PartsOf<3>(data, size);
  lathe::fuzz::Fuzz(content, config, text);
  return 0;
}
