#include "runtime/text/chat.h"
#include "tests/markup/families.h"

namespace lathe {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using Kind = ReplyPiece::Kind;

ReplyPiece Thought(const std::string& text) { return {Kind::kReasoning, text}; }
ReplyPiece Content(const std::string& text) { return {Kind::kContent, text}; }

MATCHER_P2(IsCall, name, arguments, "") {
  return arg.kind == Kind::kToolCall && arg.name == name &&
         SortedJson::parse(arg.text) == SortedJson::parse(arguments);
}

std::vector<ReplyPiece> Read(std::string_view family, std::string_view text,
                             std::string_view prompt = "") {
  return Parse(MarkupOf(FamilyNamed(family), {.tools = &Tools()}, prompt), text);
}

class EachFamily : public testing::TestWithParam<Family> {};
INSTANTIATE_TEST_SUITE_P(Markup, EachFamily, testing::ValuesIn(Families()),
                         testing::PrintToStringParamName());

TEST_P(EachFamily, ReadsBackTheCallsThatItsTemplateWrites) {
  const Family& family = GetParam();
  Json message = {{"reasoning_content", "Is 1 < 2?\n\nYes."}};
  std::vector<testing::Matcher<ReplyPiece>> expected;
  if (!family.reasoning.empty()) expected.emplace_back(Thought("Is 1 < 2?\n\nYes."));
  if (family.remarks) {
    message["content"] = "One [moment].";
    expected.emplace_back(Content("One [moment]."));
  }
  message["tool_calls"].push_back(Call("post", Arguments()));
  expected.push_back(IsCall("post", Arguments().dump()));
  if (family.parallel) {
    message["tool_calls"].push_back(Call("wait", Json::object()));
    expected.push_back(IsCall("wait", "{}"));
  }
  EXPECT_THAT(Parse(MarkupOf(family), Written(family, message)),
              testing::ElementsAreArray(expected));
}

TEST_P(EachFamily, LeavesProseAsItIs) {
  const std::string prose = "{x} <b>to</b> [TOOL] <tool_calls> <think> \n Here is \n";
  EXPECT_THAT(Parse(MarkupOf(GetParam()), Written(GetParam(), {{"content", prose}})),
              ElementsAre(Content(prose)));
}

TEST_P(EachFamily, GivesACallThatIsCutOffAsText) {
  const ReplyMarkup markup = MarkupOf(GetParam());
  const std::string text = Written(GetParam(), {{"tool_calls", {Call("post", Arguments())}}});
  for (size_t size = 1; size < text.size() - GetParam().after_calls.size() - 1; ++size) {
    ReplyParser parser(markup);
    std::vector<ReplyPiece> pieces = parser.Push(text.substr(0, size));
    std::ranges::copy(parser.Finish(), std::back_inserter(pieces));
    std::string content;
    for (const ReplyPiece& piece : pieces) {
      ASSERT_EQ(piece.kind, Kind::kContent) << text.substr(0, size);
      content += piece.text;
    }
    if (size > text.find("post")) {
      ASSERT_EQ(content, text.substr(0, size));
    }
  }
}

TEST(Markup, StartsInsideTheReasoningThatThePromptOpened) {
  EXPECT_THAT(Read("Qwen35", "Hm.\n</think>\n\nYes.", "assistant\n<think>\n"),
              ElementsAre(Thought("Hm."), Content("Yes.")));
  EXPECT_THAT(Read("Qwen35", "Hm. </thi", "<think>\n"), ElementsAre(Thought("Hm. </thi")));
  EXPECT_THAT(Read("Qwen35", "Yes.", "<think>\n\n</think>\n\n"), ElementsAre(Content("Yes.")));
  EXPECT_THAT(Read("Qwen35", "Yes.", "user: <think>\nassistant\n"), ElementsAre(Content("Yes.")));
  EXPECT_THAT(Read("Qwen3", "\n<think>\n\n</think>\n\nYes."), ElementsAre(Content("Yes.")));
}

TEST_P(EachFamily, CanLeaveTheReasoningInTheContent) {
  const std::string text =
      Written(GetParam(), {{"reasoning_content", "Is 1 < 2?"}, {"content", "Yes. "}});
  EXPECT_THAT(Parse(MarkupOf(GetParam(), {.splits_reasoning = false}), text),
              ElementsAre(Content(text)));
}

TEST(Markup, TakesOnlyTheCallsAfterReasoningThatIsLeftInTheContent) {
  const ReplyRules rules = {.tools = &Tools(), .splits_reasoning = false};
  const std::string call = R"(<tool_call>{"name": "wait", "arguments": {}}</tool_call>)";
  const std::string thought = "<think>\n" + call + "</think>\n\n";
  EXPECT_THAT(Parse(MarkupOf(FamilyNamed("Qwen3"), rules), thought + call + "\n" + call + "\n"),
              ElementsAre(Content(thought), IsCall("wait", "{}"), IsCall("wait", "{}")));
}

TEST(Markup, TakesNoCallFromTheReasoning) {
  const std::string call = R"(<tool_call>{"name": "wait", "arguments": {}}</tool_call>)";
  EXPECT_THAT(Read("Qwen3", "<think>" + call + "</think>"), ElementsAre(Thought(call)));
}

TEST(Markup, GivesTextWithoutDelay) {
  ReplyParser parser(MarkupOf(FamilyNamed("Qwen3")));
  EXPECT_THAT(parser.Push("<think>So"), ElementsAre(Thought("So")));
  EXPECT_TRUE(parser.in_reasoning());
  EXPECT_THAT(parser.Push("</think>a <"), ElementsAre(Content("a")));
  EXPECT_FALSE(parser.in_reasoning());
  EXPECT_THAT(parser.Push(" é"), ElementsAre(Content(" < é")));
  EXPECT_THAT(parser.Push(R"(<tool_call>{"name": "wait", "arguments": {}})"), IsEmpty());
  EXPECT_THAT(parser.Push("</tool_call>"), ElementsAre(IsCall("wait", "{}")));
  EXPECT_THAT(ReplyParser().Push(" <think> "), ElementsAre(Content(" <think> ")));
}

TEST(Markup, GivesAMalformedCallAsText) {
  for (const std::string body :
       {R"({"name": "wait"})", R"({"name": "wait", "arguments": {"a": }})", R"({"arguments": {}})",
        R"({"name": "wait", "arguments": [1]})", R"({"name": "wait", "arguments": {"a": 1})",
        R"({"name": 1, "arguments": {}})", R"({"name": "\ud800", "arguments": {}})", "wait()"}) {
    const std::string text = "<tool_call>\n" + body + "\n</tool_call>";
    EXPECT_THAT(Read("Qwen3", text + R"(<tool_call>{"name":"wait","arguments":{}}</tool_call>)"),
                ElementsAre(Content(text), IsCall("wait", "{}")));
  }
}

TEST(Markup, GivesACallThatNestsTooDeepAsText) {
  const std::string deep = std::string(kMaxJsonDepth, '[') + std::string(kMaxJsonDepth, ']');
  const std::string text =
      "<tool_call>post<arg_key>a</arg_key><arg_value>" + deep + "</arg_value></tool_call>";
  EXPECT_THAT(Read("Glm5", text), ElementsAre(Content(text)));
}

TEST(Markup, KeepsTheCallsBeforeOneThatIsCutOff) {
  EXPECT_THAT(Read("Granite3", R"(<tool_call>[{"name": "wait", "arguments": {}}, {"name": "po)"),
              ElementsAre(IsCall("wait", "{}"), Content(R"(, {"name": "po)")));
}

TEST(Markup, TakesNoCallFromInsideAnother) {
  const std::string text =
      "<tool_call>post<arg_key>text</arg_key><arg_value>Write "
      "<tool_call>wait</tool_call> to";
  EXPECT_THAT(Read("Glm5", text), ElementsAre(Content(text)));
}

TEST(Markup, ReadsTheOtherSpellingsOfACall) {
  const std::pair<const char*, const char*> replies[] = {
      {"Qwen3", R"(<tool_call>{"arguments": "{\"a\": 1}", "name": "post"}</tool_call>)"},
      {"MistralNemo", R"([TOOL_CALLS] [{"name": "post", "arguments": {"a": 1}, "id": "x"}])"},
      {"Ministral", R"([TOOL_CALLS]post[CALL_ID]a1b2c3d4e[ARGS]{"a": 1})"},
      {"Llama3", R"( {"type": "function", "name": "post", "parameters": {"a": 1}})"},
      {"Gemma4", R"(<|tool_call>call:post{ "a" : 1 }<tool_call|>)"},
      {"GptOss", R"(<|channel|>commentary to=functions.post <|constrain|>json<|message|>{"a":1})"},
      {"GptOss", R"(<|channel|>analysis to=functions.post code<|message|>{"a":1})"},
  };
  for (const auto& [family, text] : replies) {
    EXPECT_THAT(Read(family, text), ElementsAre(IsCall("post", R"({"a": 1})"))) << text;
  }
}

TEST(Markup, TakesBareJsonForACallOnlyIfItNamesATool) {
  for (const char* text : {R"({"name": "Ada", "parameters": {}})", R"({"a": [1]} )",
                           R"(Write {"name": "wait", "parameters": {}})"}) {
    EXPECT_THAT(Read("Llama3", text), ElementsAre(Content(text)));
  }
}

TEST(Markup, TypesBareValuesByTheSchema) {
  const auto read = [](const std::string& key, const std::string& value) {
    return Read("Qwen35", "<tool_call>\n<function=post>\n<parameter=" + key + ">\n" + value +
                              "\n</parameter>\n</function>\n</tool_call>")
        .at(0)
        .text;
  };
  EXPECT_EQ(read("zip", "00501"), R"({"zip": "00501"})");
  EXPECT_EQ(read("text", "true"), R"({"text": "true"})");
  EXPECT_EQ(read("text", R"("a")"), R"({"text": "\"a\""})");
  EXPECT_EQ(read("text", ""), R"({"text": ""})");
  EXPECT_EQ(read("text", "a</parameter> b"), R"({"text": "a</parameter> b"})");
  EXPECT_EQ(read("rush", "True"), R"({"rush": true})");
  EXPECT_EQ(read("note", "None"), R"({"note": null})");
  EXPECT_EQ(read("note", "12"), R"({"note": "12"})");
  EXPECT_EQ(read("copies", "123456789012345678901234"), R"({"copies": 123456789012345678901234})");
  EXPECT_EQ(read("copies", "many"), R"({"copies": "many"})");
  EXPECT_EQ(read("unlisted", "[1]"), R"({"unlisted": [1]})");
  EXPECT_EQ(read("copies", std::string("1\0", 2)), R"({"copies": "1\u0000"})");
  EXPECT_EQ(read("copies", "\uFEFF1"), "{\"copies\": \"\uFEFF1\"}");
}

TEST(Markup, FollowsTheChannelsOfGptOss) {
  const std::string next = "<|end|><|start|>assistant<|channel|>";
  EXPECT_THAT(Read("GptOss", "<|channel|>analysis<|message|>Hm." + next +
                                 "commentary<|message|>Wait." + next + "analysis<|message|>So." +
                                 next + "final <|constrain|>json<|message|>{}"),
              ElementsAre(Thought("Hm."), Content("Wait."), Thought("So."), Content("{}")));
  EXPECT_THAT(Read("GptOss", "<|channel|>analysis<|message|>Hm." + next + "fin"),
              ElementsAre(Thought("Hm.")));
}

TEST(Markup, DropsTheTagsAroundGranitesResponse) {
  const auto markup =
      ReplyMarkup::Create(MarkupFormat::Detect("</think><response></response>"), "");
  EXPECT_THAT(Parse(*markup, "<think>Hm.</think><response>Yes.</response>"),
              ElementsAre(Thought("Hm."), Content("Yes.")));
}

TEST(Markup, ReadsNoCallsWithoutToolsOrInsideASchema) {
  const std::string text = R"("<tool_call>wait</tool_call>")";
  const Json schema = Json::object();
  for (const ReplyRules& rules : {ReplyRules(), ReplyRules{.tools = &Tools(), .schema = &schema}}) {
    EXPECT_THAT(Parse(MarkupOf(FamilyNamed("Glm5"), rules), text), ElementsAre(Content(text)));
  }
}

TEST(Markup, RefusesRulesThatCannotHold) {
  const auto error = [](const char* tools, ReplyRules rules = {},
                        const char* source = "<tool_call>") {
    const Json list = Json::parse(tools);
    rules.tools = &list;
    return std::string(
        ReplyMarkup::Create(MarkupFormat::Detect(source), "", rules).status().message());
  };
  EXPECT_THAT(error("{}"), HasSubstr("must be a list"));
  EXPECT_THAT(error(R"([{"name": "a"}, 1])"), HasSubstr("tools[1]: a function needs a \"name\""));
  EXPECT_THAT(error(R"([{"name": "a b"}])"), HasSubstr("letters, digits"));
  const std::string long_name = R"([{"name": ")" + std::string(257, 'a') + R"("}])";
  EXPECT_THAT(error(long_name.c_str()), HasSubstr("at most 256"));
  EXPECT_THAT(error(R"([{"name": "a"}, {"name": "a"}])"), HasSubstr("two tools are named a"));
  EXPECT_THAT(error(R"([{"name": "a", "parameters": {"type": "array"}}])"), HasSubstr("an object"));
  EXPECT_THAT(error("[]", {.tool_choice = ToolChoice::kRequired}), HasSubstr("no tools"));
  EXPECT_THAT(error(R"([{"name": "a"}])", {}, "{{ messages }}"), HasSubstr("--chat-template"));
}

TEST(Markup, RefusesArgumentsWhoseTypesTakeTooLongToFind) {
  Json tools = Json::parse(R"([{"name": "f", "strict": true}])");
  Json& parameters = tools[0]["parameters"];
  parameters["wide"]["anyOf"] = std::vector<bool>(20'000, true);
  for (int i = 0; i < 300; ++i) parameters["properties"][std::to_string(i)]["$ref"] = "#/wide";
  const auto grammar = MarkupOf(FamilyNamed("Glm5"), {.tools = &tools}).BuildGrammar();
  EXPECT_THAT(std::string(grammar.status().message()), HasSubstr("too large to enforce"));
}

Json Adapted(const char* source) {
  Json request = Json::parse(R"({"tools": [{"name": "f"}], "messages": [
    {"role": "user", "content": "Go."},
    {"role": "assistant", "content": null, "tool_calls": [
      {"id": "call_x", "function": {"name": "f", "arguments": "{\"a\": 1}"}},
      {"id": "call_y", "function": {"name": "g", "arguments": {}}}]},
    {"role": "tool", "tool_call_id": "call_y", "content": "G"},
    {"role": "tool", "tool_call_id": "call_x", "content": "F"}]})");
  MarkupFormat::Detect(source).Adapt(request);
  return request["messages"];
}

TEST(History, StaysAsItIsForATemplateThatTakesIt) {
  EXPECT_EQ(Adapted("tools tool_calls <tool_call>"), Adapted(""));
}

TEST(History, HasIdsOfNineCharactersForMistral) {
  const Json messages = Adapted("tools tool_calls [TOOL_CALLS]");
  EXPECT_EQ(messages[1]["tool_calls"][1]["id"], "call00001");
  EXPECT_EQ(messages[2]["tool_call_id"], "call00001");
  EXPECT_EQ(messages[3]["tool_call_id"], "call00000");
}

TEST(History, HasOneCallInEachTurnForLlama) {
  std::string order;
  for (const Json& message : Adapted(R"(tools tool_calls <|start_header_id|> "parameters")")) {
    for (const Json& call : message.value("tool_calls", Json()))
      order += call["function"].value("name", "");
    order += message.contains("tool_calls") ? "|" : message.value("content", "");
  }
  EXPECT_EQ(order, "Go.f|Fg|G");
}

TEST(History, SpellsOutWhatATemplateWouldDrop) {
  const Json granite = Adapted("tools <|tool_call|>");
  EXPECT_THAT(Read("Granite3", granite[1]["content"].get<std::string>()),
              ElementsAre(IsCall("f", R"({"a": 1})"), IsCall("g", "{}")));
  const Json deepseek = Adapted("tool_calls <｜tool▁calls▁begin｜> ```json");
  EXPECT_THAT(Read("DeepSeekV3", deepseek[2]["content"].get<std::string>()),
              ElementsAre(IsCall("f", R"({"a": 1})"), IsCall("g", "{}")));
  EXPECT_EQ(deepseek[0]["role"], "system");
  EXPECT_THAT(deepseek[0]["content"].get<std::string>(), HasSubstr(R"({"name":"f"})"));
}

TEST(History, LeavesWhatIsMalformedForTheRendererToRefuse) {
  for (const char* source : {"<|tool_call|>", "[TOOL_CALLS]", "<|channel|> functions."}) {
    Json request = Json::parse(R"({"tools": [1], "messages": [
      1, null, {"tool_calls": [1, {"function": 2}], "content": 3}, {"role": "tool"}]})");
    MarkupFormat::Detect(source).Adapt(request);
    EXPECT_THAT(std::string(RenderChat({}, request, {.template_source = ""}).status().message()),
                HasSubstr("must be an object"));
  }
}

}  // namespace
}  // namespace lathe
