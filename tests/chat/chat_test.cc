// What the driver's JSON cannot carry. The rest is tested against transformers, in Python.
#include "runtime/text/chat.h"

#include <gtest/gtest.h>

#include <nlohmann/json.hpp>

namespace lathe {
namespace {

absl::StatusOr<ChatPrompt> Render(const std::string& source, const std::string& content) {
  nlohmann::ordered_json request;
  request["messages"].push_back({{"role", "user"}, {"content", content}});
  return RenderChat({.sources = {{"default", source}}}, request);
}

TEST(Chat, TakesADocumentAndKeepsItsOrder) {
  const auto prompt = Render("{{ messages | tojson }}", "é");
  ASSERT_TRUE(prompt.ok()) << prompt.status();
  EXPECT_EQ(prompt->text, R"([{"role": "user", "content": "é"}])");
}

TEST(Chat, RefusesAMessageThatIsNotUtf8) {
  EXPECT_EQ(Render("", "caf\xE9").status().message(),
            "a message is not valid UTF-8; convert the text to that encoding");
}

TEST(Chat, RefusesATemplateThatIsNotUtf8) {
  EXPECT_EQ(Render("a\ncaf\xE9", "").status().message(),
            "chat template: line 2, column 4: the text is not valid UTF-8; save it as UTF-8");
}

}  // namespace
}  // namespace lathe
