// Renders chats for the Python tests. Each line of stdin is a job in JSON, and gets a line back.
//   job:    {"request": JSON text, "templates": {...}, "special_tokens": {...}, options...}
//   answer: {"text": ..., "plain": [the plain parts], "ids": [...]} or {"error": ...}
// There are ids if the argument names a folder with a tokenizer.
#include <iostream>
#include <nlohmann/json.hpp>

#include "frontends/tokenizer/tokenizer_json.h"
#include "runtime/text/chat.h"
#include "support/status.h"

namespace lathe {
namespace {

using Json = nlohmann::json;

absl::StatusOr<Json> Answer(const Json& job, const std::optional<Tokenizer>& tokenizer) {
  const ChatTemplates templates = {job.value("templates", Json::object()),
                                   job.value("special_tokens", Json::object())};
  ChatOptions options = {
      .add_generation_prompt = job.value("add_generation_prompt", true),
      .control_tokens_in_messages = job.value("control_tokens_in_messages", false)};
  if (job.contains("source")) options.template_source = job["source"].get<std::string>();
  ASSIGN_OR_RETURN(const ChatPrompt prompt,
                   RenderChatJson(templates, job["request"].get<std::string>(), options));
  Json answer = {{"text", prompt.text}, {"plain", Json::array()}};
  for (const auto [begin, end] : prompt.plain) {
    answer["plain"].push_back(prompt.text.substr(begin, end - begin));
  }
  if (tokenizer) {
    ASSIGN_OR_RETURN(answer["ids"], EncodeChat(*tokenizer, prompt));
  }
  return answer;
}

absl::Status Serve(const char* folder) {
  std::optional<Tokenizer> tokenizer;
  if (folder) {
    ASSIGN_OR_RETURN(TokenizerSpec spec, ReadTokenizerJson(folder));
    ASSIGN_OR_RETURN(tokenizer, Tokenizer::Create(std::move(spec)));
  }
  for (std::string line; std::getline(std::cin, line);) {
    const absl::StatusOr<Json> answer = Answer(Json::parse(line), tokenizer);
    const Json reply = answer.value_or(Json{{"error", std::string(answer.status().message())}});
    std::cout << reply.dump(-1, ' ', false, Json::error_handler_t::replace) << '\n' << std::flush;
  }
  return absl::OkStatus();
}

}  // namespace
}  // namespace lathe

int main(int argc, char** argv) {
  const absl::Status status = lathe::Serve(argc > 1 ? argv[1] : nullptr);
  if (!status.ok()) std::cerr << status.message() << '\n';
  return status.ok() ? 0 : 1;
}
