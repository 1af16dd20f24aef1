#include "runtime/text/tokenizer/tokenizer.h"

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <array>
#include <string>

namespace lathe {
namespace {

using namespace std::string_view_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using Kind = TokenizerSpec::Token::Kind;
using StepKind = TokenizerSpec::Step::Kind;

enum : int32_t { kBos, kGap, kMark, kA, kMarkA, kByte, kTool };

TokenizerSpec SmallSpec() {
  return {.tokens = {{Kind::kControl, "<s>"},
                     {},
                     {Kind::kText, "▁"},
                     {Kind::kText, "a"},
                     {Kind::kText, "▁a"},
                     {Kind::kByte, "\n"},
                     {Kind::kText, "<t>"}},
          .merges = {{kMark, kA, kMarkA, 300}},
          .added_tokens = {{.spelling = "<s>", .id = kBos},
                           {.spelling = "<t>", .id = kTool, .strip_right = true}},
          .normalizer = {{StepKind::kPrepend, "▁"}, {StepKind::kReplace, " ", "▁"}},
          .pre_tokenizer = {{StepKind::kSplitBefore, "▁"}},
          .leading_tokens = {kBos},
          .strip_leading_space = true};
}

// SmallSpec as the first release stored it. Artifacts hold such bytes, so never edit them.
constexpr std::string_view kVersion1 =
    "\1"
    "\7\3\3<s>\0\0\1\3▁\1\1a\1\4▁a\2\1\n\1\3<t>"
    "\1\2\3\4\xAC\2"
    "\2\3<s>\0\0\0\0\0\3<t>\6\0\0\1\0"
    "\2\2\3▁\0\1\1 \3▁"
    "\1\6\3▁\0"
    "\1\0\0"
    "\0\0\1\xFF\xFF\xFF\xFF\x0F\0"sv;

Tokenizer Small() { return Tokenizer::Create(SmallSpec()).value(); }

std::string Message(const auto& result) { return std::string(result.status().message()); }

TEST(TokenizerSpec, ReadsVersion1) {
  EXPECT_EQ(TokenizerSpec::Parse(AsBytes(kVersion1)).value().Serialize(), SmallSpec().Serialize());
}

TEST(TokenizerSpec, NamesALaterVersion) {
  EXPECT_THAT(Message(TokenizerSpec::Parse(AsBytes("\x7F"))), HasSubstr("version 127"));
}

TEST(TokenizerSpec, RefusesMissingOrExtraBytes) {
  for (size_t size = 0; size < kVersion1.size(); ++size) {
    EXPECT_THAT(Message(TokenizerSpec::Parse(AsBytes(kVersion1.substr(0, size)))),
                HasSubstr("damaged"));
  }
  EXPECT_FALSE(TokenizerSpec::Parse(AsBytes(std::string(kVersion1) + "x")).ok());
  EXPECT_FALSE(TokenizerSpec::Parse(AsBytes("\1\xFF\xFF\xFF\xFF\x0F")).ok());
}

TEST(TokenizerSpec, AnyChangedByteIsRefusedOrYieldsOnlyItsOwnTokens) {
  for (size_t at = 0; at < kVersion1.size(); ++at) {
    for (int byte = 0; byte < 256; ++byte) {
      std::string bytes(kVersion1);
      bytes[at] = static_cast<char>(byte);
      const auto spec = TokenizerSpec::Parse(AsBytes(bytes));
      const auto tokenizer = spec.ok() ? Tokenizer::Create(*spec) : spec.status();
      if (!tokenizer.ok()) continue;
      const std::vector<int32_t> ids = tokenizer->Encode("a a\n<s>é<t> a").value();
      for (const int32_t id : ids) ASSERT_TRUE(tokenizer->HasToken(id));
    }
  }
}

TEST(Tokenizer, DescribesItsTokens) {
  const Tokenizer tokenizer = Small();
  EXPECT_EQ(tokenizer.size(), 7);
  for (const int32_t id : {-1, int32_t{kGap}, 7}) {
    EXPECT_FALSE(tokenizer.HasToken(id));
    EXPECT_FALSE(tokenizer.IsControl(id));
  }
  EXPECT_TRUE(tokenizer.IsControl(kBos));
  EXPECT_FALSE(tokenizer.IsControl(kTool));
  EXPECT_EQ(tokenizer.Find("<s>"), kBos);
  EXPECT_EQ(tokenizer.Find("▁a"), kMarkA);
  EXPECT_EQ(tokenizer.Find(""), std::nullopt);
  EXPECT_THAT(tokenizer.ControlSpellings(), ElementsAre("<s>"));
}

TEST(Tokenizer, GivesTheOffsetOfInvalidUtf8) {
  for (const std::string bad :
       {"\x80", "\xC0\x80", "\xE2\x82", "\xE0\x9F\x80", "\xED\xA0\x80", "\xF4\x90\x80\x80"}) {
    EXPECT_THAT(Message(Small().Encode("aé" + bad)), HasSubstr("not valid UTF-8 at byte 3"));
  }
}

TEST(Tokenizer, RefusesAPlainRangeOutsideTheText) {
  const std::array<ByteRange, 1> plain = {{{1, 3}}};
  EXPECT_THAT(Message(Small().Encode("aa", {.plain = plain})), HasSubstr("plain range"));
}

TEST(Tokenizer, NeverMergesIntoAControlToken) {
  TokenizerSpec spec = SmallSpec();
  spec.merges.push_back({kA, kA, kBos, 0});
  EXPECT_THAT(Tokenizer::Create(spec)->Encode("aa", {.add_special_tokens = false}).value(),
              ElementsAre(kMarkA, kA));
}

TEST(Tokenizer, GivesUpOnAPatternThatBacktracksWithoutEnd) {
  TokenizerSpec spec = SmallSpec();
  spec.pre_tokenizer = {{StepKind::kSplitAround, "(a+)+$"}};
  EXPECT_THAT(Message(Tokenizer::Create(spec)->Encode(std::string(80, 'a') + "!")),
              HasSubstr("exceed the limit"));
}

}  // namespace
}  // namespace lathe
