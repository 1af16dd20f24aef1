// The parts of an input: a chat template, a request, and the spelling of BOS.
#include "runtime/text/chat.h"
#include "runtime/text/jinja/error.h"
#include "runtime/text/tokenizer/unicode.h"
#include "tests/fuzz/support/parts.h"
#include "tests/fuzz/support/require.h"

namespace lathe::fuzz {
namespace {

// Running into the real limit would take most of the fuzzer's time.
constexpr size_t kSteps = 20'000;

void Fuzz(std::string_view source, std::string_view request, std::string_view bos) {
  const ChatTemplates templates = {
      .sources = {{"default", std::string(source)}},
      .special_tokens = {{"bos_token", std::string(bos)}, {"eos_token", "</s>"}}};
  jinja::Budget budget(kSteps);
  const absl::StatusOr<ChatPrompt> prompt =
      RenderChatJson(templates, request.empty() ? R"({"messages": [{"role": "tool"}]})" : request);
  if (!prompt.ok()) return;
  Require(!unicode::FindInvalid(prompt->text), "the prompt is not UTF-8");
  size_t done = 0;
  for (const auto [begin, end] : prompt->plain) {
    Require(done <= begin && begin < end && end <= prompt->text.size(), "a range is out of place");
    Require(!unicode::IsContinuation(prompt->text[begin]), "a range starts inside a character");
    done = end + 1;
  }
}

}  // namespace
}  // namespace lathe::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto [source, request, bos] = lathe::fuzz::PartsOf<3>(data, size);
  lathe::fuzz::Fuzz(source, request, bos);
  return 0;
}
