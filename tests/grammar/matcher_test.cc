#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <nlohmann/json.hpp>
#include <random>

#include "tests/grammar/vocabularies.h"

namespace lathe::grammar {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::Not;
using Kind = TokenizerSpec::Token::Kind;

constexpr int32_t kClose = kEnd + 1, kQuote = kEnd + 2, kGap = kEnd + 3, kEmpty = kEnd + 4;

const std::shared_ptr<const Vocabulary>& Words() {
  static const auto vocabulary = [] {
    std::vector<TokenizerSpec::Token> tokens = {{Kind::kControl, "</think>"},
                                                {Kind::kControl, "<q>"},
                                                {Kind::kNone, ""},
                                                {Kind::kText, ""}};
    for (const char* text : {"ab",
                             "ab",
                             "abc",
                             "abcde",
                             "é",
                             "éé",
                             "a\xC3",
                             "\xA9z",
                             "\xF0\x9F",
                             "😀",
                             "\",",
                             "\"]",
                             "\",\"",
                             "b\"",
                             "\\n",
                             "\\u00",
                             "12",
                             "</",
                             "think>",
                             "a<q>",
                             "[\"",
                             "aaaaaaaaaaaaaaaaaaaaaaaa",
                             "aaaaaaaaaaaaaaaaaaaaaaaaa"}) {
      tokens.push_back({Kind::kText, text});
    }
    return VocabularyOf(tokens);
  }();
  return vocabulary;
}

Grammar SchemaOf(const char* text) { return Grammar::Schema(Json::parse(text)); }

Matcher After(const Grammar& grammar, std::string_view text = "") {
  Matcher matcher = Matcher::Create(grammar, Words(), {kClose, kQuote}).value();
  for (const uint8_t byte : text) EXPECT_TRUE(matcher.Accept(byte).ok()) << text;
  return matcher;
}

// As with a head that has more rows than there are tokens.
std::vector<int32_t> Allowed(Matcher& matcher) {
  std::vector<float> logits(Words()->tokenizer().size() + 100);
  EXPECT_TRUE(matcher.Apply(logits).ok());
  return FiniteIn(logits);
}

std::vector<int32_t> Allowed(const Grammar& grammar, std::string_view text) {
  Matcher matcher = After(grammar, text);
  return Allowed(matcher);
}

bool Takes(const Grammar& grammar, std::string_view text) {
  Matcher matcher = After(grammar);
  return std::ranges::all_of(text, [&](uint8_t byte) { return matcher.Accept(byte).ok(); }) &&
         matcher.Accept(kEnd).ok();
}

// The mask comes from tries and lengths, while Accept reads one token's bytes.
TEST(Matcher, MasksExactlyWhatItWouldRefuse) {
  Grammar quoted = SchemaOf(R"({"type": "string", "maxLength": 4})");
  quoted.quote = "<q>";
  std::mt19937 random(1);
  for (const Grammar& grammar :
       {SchemaOf(
            R"({"type": "array", "items": {"type": "string", "maxLength": 5}, "minItems": 2})"),
        SchemaOf(R"({"type": "string", "minLength": 3, "maxLength": 25})"),
        SchemaOf(R"({"type": "string", "pattern": "^[a-cé]+z$", "maxLength": 6})"), quoted,
        Grammar::Through("</think>")}) {
    std::vector<int32_t> history;
    const auto replay = [&] {
      Matcher matcher = After(grammar);
      for (const int32_t token : history) EXPECT_TRUE(matcher.Accept(token).ok());
      return matcher;
    };
    for (Matcher walker = After(grammar); history.size() < 8;) {
      const std::vector<int32_t> allowed = Allowed(walker);
      std::vector<int32_t> accepted;
      Matcher probe = replay();
      for (int32_t token = -1; token <= Words()->tokenizer().size(); ++token) {
        if (!probe.Accept(token).ok()) continue;
        accepted.push_back(token);
        probe = replay();
      }
      ASSERT_EQ(allowed, accepted) << testing::PrintToString(history);
      history.push_back(allowed[random() % allowed.size()]);
      ASSERT_TRUE(walker.Accept(history.back()).ok());
    }
  }
}

TEST(Matcher, NeverAllowsAnIdThatPrintsNothing) {
  const std::vector<int32_t> allowed = Allowed(Grammar::Text(), "");
  EXPECT_LT(allowed.back(), Words()->tokenizer().size());
  for (const int32_t token : {kClose, kGap, kEmpty}) EXPECT_THAT(allowed, Not(Contains(token)));
}

TEST(Matcher, LeavesAllowedLogitsAsTheyAre) {
  std::vector<float> logits(200, 1.5f);  // Fewer than there are tokens.
  ASSERT_TRUE(After(Grammar::Literal("x")).Apply(logits).ok());
  EXPECT_THAT(FiniteIn(logits), ElementsAre('x'));
  EXPECT_EQ(logits['x'], 1.5f);
}

TEST(Matcher, EndsOnlyWhenTheTextIsComplete) {
  const Grammar grammar = SchemaOf(R"({"const": true})");
  EXPECT_THAT(Allowed(grammar, "tru"), ElementsAre('e'));
  EXPECT_THAT(Allowed(grammar, "true"), ElementsAre(kEnd));
  EXPECT_THAT(Allowed(Grammar::Text(), "\xC3"), Not(Contains(kEnd)));
}

TEST(Matcher, AllowsOnlyUtf8) {
  EXPECT_TRUE(Takes(Grammar::Text(), "\xED\x9F\xBF\xEE\x80\x80\xF4\x8F\xBF\xBF"));
  for (const char* text :
       {"\x80", "\xC0\xAF", "\xE0\x80\x80", "\xED\xA0\x80", "\xF4\x90\x80\x80"}) {
    EXPECT_FALSE(Takes(Grammar::Text(), text));
  }
}

TEST(Matcher, LetsControlTokensSpellOnlyMarkers) {
  const Grammar grammar =
      Grammar::Sequence({Grammar::Through("</think>"), SchemaOf(R"({"type": "string"})")});
  EXPECT_THAT(Allowed(grammar, "Hm"), Contains(kClose));
  EXPECT_THAT(Allowed(grammar, "Hm"), Not(Contains(kQuote)));
  EXPECT_THAT(Allowed(grammar, "Hm</think>\""), Not(Contains(kClose)));
  EXPECT_FALSE(Takes(grammar, "a</think>b</think>\"\""));

  Matcher unspelled = Matcher::Create(grammar, Words()).value();
  EXPECT_THAT(Allowed(unspelled), Not(Contains(kClose)));
}

TEST(Matcher, ReadsASentencePieceMarkAsASpace) {
  TokenizerSpec spec = {
      .tokens = {{Kind::kControl, "</s>"}, {Kind::kText, "▁a"}, {Kind::kText, "a"}}};
  const auto vocabulary =
      std::make_shared<Vocabulary>(Tokenizer::Create(spec).value(), std::vector{0});
  Matcher matcher = Matcher::Create(Grammar::Literal(" a"), vocabulary).value();
  EXPECT_THAT(Allowed(matcher), ElementsAre(1));
}

TEST(Matcher, NeedsAnEndToken) {
  const auto vocabulary = std::make_shared<Vocabulary>(Words()->tokenizer(), std::vector{kGap});
  EXPECT_THAT(std::string(Matcher::Create({}, vocabulary).status().message()),
              HasSubstr("no end token"));
}

TEST(Matcher, KeepsItsPlaceWhenItFreesItsCaches) {
  Matcher matcher = After(SchemaOf(R"({"type": "string", "maxLength": 1500})"), "\"");
  for (int i = 0; i < 1500; ++i) {
    ASSERT_THAT(Allowed(matcher), Contains('x'));
    ASSERT_TRUE(matcher.Accept('x').ok());
  }
  EXPECT_THAT(Allowed(matcher), ElementsAre('"'));
}

TEST(Matcher, DoesNotMultiplyAlternativesThatNest) {
  const Grammar grammar = SchemaOf(R"({"anyOf": [{"type": "null"},
    {"type": "array", "prefixItems": [{"$ref": "#"}, {"const": 1}]},
    {"type": "array", "prefixItems": [{"$ref": "#"}, {"const": 2}]}]})");
  std::string text = "null";
  for (int depth = 0; depth < 200; ++depth) text = "[" + text + (depth % 2 ? ",1]" : ",2]");
  EXPECT_TRUE(Takes(grammar, text));
}

TEST(Notation, PutsStringsBetweenAQuoteAndLeavesKeysBare) {
  Grammar grammar = SchemaOf(R"({"properties": {"b": {"type": "string"}, "a:": {"const": "\""},
                                 "A": {"type": "null"}}, "required": ["b"]})");
  grammar.quote = "<q>";
  EXPECT_TRUE(Takes(grammar, "{b:<q>\"\\\n<q>,<q>a:<q>:<q>\"<q>,A:null}"));
  EXPECT_TRUE(Takes(grammar, "{A:null,b:<q><q>}"));
  EXPECT_FALSE(Takes(grammar, "{b:<q>x<q>y<q>}"));
  EXPECT_FALSE(Takes(grammar, "{b:\"x\"}"));
  EXPECT_FALSE(Takes(grammar, "{A:null}"));
}

TEST(Notation, KeepsABareStringFromPassingForAnotherType) {
  Grammar grammar = SchemaOf(R"({"type": ["string", "integer"], "minimum": 10, "maxLength": 4})");
  grammar.bare_until = "</";
  for (const char* text : {"", "\"3\"", "null", "12345"}) EXPECT_TRUE(Takes(grammar, text)) << text;
  for (const char* text : {"3", " 3 ", "a</", "abcde"}) EXPECT_FALSE(Takes(grammar, text)) << text;
  grammar.only_strings = true;
  EXPECT_TRUE(Takes(grammar, "3"));
  EXPECT_FALSE(Takes(grammar, "12345"));
}

}  // namespace
}  // namespace lathe::grammar
