#include <algorithm>
#include <cmath>
#include <random>

#include "runtime/grammar/matcher.h"
#include "tests/markup/families.h"

namespace lathe {
namespace {

using testing::HasSubstr;
using Kind = ReplyPiece::Kind;

constexpr int32_t kEnd = 256;

// Bytes, and the markers that real vocabularies have as control tokens.
const Tokenizer& Bytes() {
  static const Tokenizer tokenizer = [] {
    TokenizerSpec spec = {.byte_level = true};
    for (int byte = 0; byte < kEnd; ++byte) {
      spec.tokens.push_back({TokenizerSpec::Token::Kind::kText, {static_cast<char>(byte)}});
    }
    for (const char* spelling :
         {"<|eos|>", "<|python_tag|>", "[TOOL_CALLS]", "[ARGS]", "[THINK]", "[/THINK]",
          "<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>", "<|\"|>", "<|channel|>",
          "<|message|>", "<|start|>", "<|end|>", "<|constrain|>", "<|tool_call|>", "｜DSML｜"}) {
      spec.added_tokens.push_back({spelling, static_cast<int32_t>(spec.tokens.size())});
      spec.tokens.push_back({TokenizerSpec::Token::Kind::kControl, spelling});
    }
    return Tokenizer::Create(std::move(spec)).value();
  }();
  return tokenizer;
}

absl::StatusOr<grammar::Matcher> MatcherOf(const ReplyMarkup& markup) {
  static const auto vocabulary = std::make_shared<grammar::Vocabulary>(Bytes(), std::vector{kEnd});
  const auto built = markup.BuildGrammar();
  if (!built.ok()) return built.status();
  return grammar::Matcher::Create(**built, vocabulary, markup.SpelledTokens(Bytes()));
}

std::vector<int32_t> Allowed(grammar::Matcher& matcher) {
  std::vector<float> logits(Bytes().size());
  EXPECT_TRUE(matcher.Apply(logits).ok());
  std::vector<int32_t> tokens;
  for (int32_t id = 0; id < Bytes().size(); ++id) {
    if (std::isfinite(logits[id])) tokens.push_back(id);
  }
  return tokens;
}

bool Allows(const ReplyMarkup& markup, const std::string& text) {
  grammar::Matcher matcher = MatcherOf(markup).value();
  const std::vector<int32_t> tokens = Bytes().Encode(text).value();
  for (const int32_t token : tokens) {
    if (!matcher.Accept(token).ok()) return false;
  }
  return std::ranges::count(Allowed(matcher), kEnd) > 0;
}

class EachGrammar : public testing::TestWithParam<Family> {
 protected:
  static bool Takes(const ReplyRules& rules, Json message) {
    const ReplyMarkup markup = MarkupOf(GetParam(), rules);
    message["reasoning_content"] = "Free <text> {.";
    return Allows(markup, Written(GetParam(), message));
  }
  static Json Post(const char* key = "copies", const Json& value = 12) {
    Json arguments = Arguments();
    arguments[key] = value;
    return {{"tool_calls", {Call("post", arguments)}}};
  }
  static Json Prose(const char* text = "No <tools> here.") { return {{"content", text}}; }
};
INSTANTIATE_TEST_SUITE_P(Markup, EachGrammar, testing::ValuesIn(Families()),
                         testing::PrintToStringParamName());

TEST_P(EachGrammar, RequiresACallThatMeetsItsSchema) {
  const ReplyRules rules = {.tools = &Tools(), .tool_choice = ToolChoice::kRequired};
  EXPECT_TRUE(Takes(rules, Post()));
  EXPECT_TRUE(Takes(rules, Post("note", "soon")));
  EXPECT_FALSE(Takes(rules, Prose()));
  EXPECT_FALSE(Takes(rules, Post("copies", 0)));
  EXPECT_FALSE(Takes(rules, Post("zip", "1050")));
  EXPECT_FALSE(Takes(rules, Post("size", "small")));
  EXPECT_FALSE(Takes(rules, {{"tool_calls", {Call("post", {{"zip", "10501"}})}}}));
  EXPECT_FALSE(Takes(rules, {{"tool_calls", {Call("sing", Json::object())}}}));
}

TEST_P(EachGrammar, HoldsOnlyAStrictToolToItsSchema) {
  EXPECT_EQ(MarkupOf(GetParam()).BuildGrammar().value(), nullptr);
  Json tools = Tools();
  tools[1]["function"]["strict"] = true;
  EXPECT_TRUE(Takes({.tools = &tools}, Post("copies", 0)));
  tools[0]["function"]["strict"] = true;
  EXPECT_FALSE(Takes({.tools = &tools}, Post("copies", 0)));
  EXPECT_TRUE(Takes({.tools = &tools}, Post()));
  EXPECT_TRUE(Takes({.tools = &tools}, Prose()));
}

TEST_P(EachGrammar, LimitsTheCalls) {
  const Json wait = Call("wait", Json::object()), two = {{"tool_calls", {wait, wait}}};
  EXPECT_EQ(Takes({.tools = &Tools(), .narrowed = true}, two), GetParam().parallel);
  EXPECT_FALSE(Takes({.tools = &Tools(), .parallel_calls = false}, two));
  EXPECT_TRUE(Takes({.tools = &Tools(), .parallel_calls = false}, Post()));
  EXPECT_FALSE(Takes({.tools = &Tools(), .tool_choice = ToolChoice::kNone}, Post()));
  EXPECT_TRUE(Takes({.tools = &Tools(), .tool_choice = ToolChoice::kNone}, Prose()));
}

TEST_P(EachGrammar, HoldsTheContentToASchemaAndNotTheReasoning) {
  const Json schema = {{"type", "array"}};
  EXPECT_TRUE(Takes({.schema = &schema}, Prose("[1]")));
  EXPECT_FALSE(Takes({.schema = &schema}, Prose("1")));
  EXPECT_FALSE(Takes({.schema = &schema}, Post()));
  EXPECT_TRUE(Takes({.tools = &Tools(), .schema = &schema}, Post()));
}

// From tokens to calls, as in a server, with a model that picks at random.
TEST_P(EachGrammar, ForcesOnlyWhatTheParserReads) {
  const Json tools = Json::parse(R"([{"name": "f", "parameters": {"properties": {
    "n": {"type": "integer", "minimum": 3, "maximum": 9}, "s": {"type": "string", "maxLength": 3},
    "z": {"enum": ["7", "a\"b"]}}, "required": ["n", "s", "z"], "additionalProperties": false}}])");
  const ReplyRules rules = {
      .tools = &tools, .tool_choice = ToolChoice::kRequired, .parallel_calls = false};
  const ReplyMarkup markup = MarkupOf(GetParam(), rules, MarkupOf(GetParam()).reasoning_end());
  std::mt19937 random(1);
  for (int round = 0; round < 8; ++round) {
    grammar::Matcher matcher = MatcherOf(markup).value();
    StreamDecoder decoder(Bytes(), StreamDecoder::Position::kAfterPrompt,
                          markup.SpelledTokens(Bytes()));
    std::string text;
    for (int32_t token = 0; token != kEnd; text += decoder.Push(token)) {
      const std::vector<int32_t> allowed = Allowed(matcher);
      ASSERT_FALSE(allowed.empty()) << text;
      token = allowed[random() % allowed.size()];
      ASSERT_TRUE(matcher.Accept(token).ok());
    }
    const std::vector<ReplyPiece> pieces = Parse(markup, text);
    ASSERT_EQ(pieces.size(), 1) << text;
    ASSERT_EQ(pieces[0].kind, Kind::kToolCall) << text;
    const Json arguments = Json::parse(pieces[0].text);
    EXPECT_TRUE(arguments["n"] >= 3 && arguments["n"] <= 9 && arguments["s"].is_string()) << text;
    EXPECT_TRUE(arguments["z"] == "7" || arguments["z"] == "a\"b") << text;
  }
}

TEST(ReplyGrammar, ClosesTheReasoningThatThePromptOpened) {
  const Json schema = {{"type", "integer"}};
  const auto after = [&](const char* prompt) {
    return MarkupOf(FamilyNamed("Qwen35"), {.schema = &schema}, prompt);
  };
  EXPECT_TRUE(Allows(after("<think>\n"), "Hm.</think>\n\n1"));
  EXPECT_FALSE(Allows(after("<think>\n"), "1"));
  EXPECT_FALSE(Allows(after("<think></think>"), "<think>Hm.</think>1"));
}

TEST(ReplyGrammar, NamesWhatItCannotEnforceBetweenTags) {
  const auto error = [](const char* parameters) {
    const Json tools = Json::array({{{"name", "f"}, {"parameters", Json::parse(parameters)}}});
    const ReplyRules rules = {.tools = &tools, .tool_choice = ToolChoice::kRequired};
    return std::string(MatcherOf(MarkupOf(FamilyNamed("Glm5"), rules)).status().message());
  };
  EXPECT_THAT(error(R"({"anyOf": [{}]})"), HasSubstr("\"anyOf\" cannot be enforced"));
  EXPECT_THAT(error(R"({"required": ["a"]})"), HasSubstr("\"required\" must be"));
  EXPECT_THAT(error(R"({"properties": {"a<b": {}}})"), HasSubstr("rename it"));
  EXPECT_THAT(error(R"({"properties": {"a": {"not": {"type": "null"}}}})"), HasSubstr("not"));
}

TEST(ReplyMarkup, SpellsOnlyTheControlTokensOfItsMarkers) {
  const auto printed = [](const ReplyMarkup& markup) {
    StreamDecoder decoder(Bytes(), StreamDecoder::Position::kAfterPrompt,
                          markup.SpelledTokens(Bytes()));
    std::string text;
    for (int32_t id = kEnd; id < Bytes().size(); ++id) text += decoder.Push(id);
    return text;
  };
  EXPECT_EQ(printed(MarkupOf(FamilyNamed("Ministral"))), "[TOOL_CALLS][ARGS][THINK][/THINK]");
  EXPECT_EQ(printed(MarkupOf(FamilyNamed("Ministral"), {})), "[THINK][/THINK]");
  EXPECT_EQ(printed(MarkupOf(FamilyNamed("Llama3"))), "");
}

}  // namespace
}  // namespace lathe
