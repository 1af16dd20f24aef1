// Lets the Python tests put many texts through one tokenizer.
//   tokenizer-driver FOLDER_OR_GGUF < requests.json
// answers a JSON list of requests, each of which is one of
//   {"encode": text, "special": bool, "plain": [[begin, end], ...]}   gives the ids
//   {"decode": ids, "after_prompt": bool}                             gives each push and the flush
#include <iostream>
#include <nlohmann/json.hpp>

#include "frontends/tokenizer/gguf_tokenizer.h"
#include "frontends/tokenizer/tokenizer_json.h"
#include "runtime/text/tokenizer/tokenizer.h"
#include "support/status.h"

namespace lathe {
namespace {

using nlohmann::json;

absl::StatusOr<TokenizerSpec> ReadSpec(const std::filesystem::path& path) {
  if (std::filesystem::is_directory(path)) return ReadTokenizerJson(path);
  ASSIGN_OR_RETURN(const GgufFile file, GgufFile::Open(path));
  return ReadGgufTokenizer(file);
}

absl::StatusOr<std::vector<int32_t>> Encode(const Tokenizer& tokenizer, const json& request) {
  std::vector<ByteRange> plain;
  for (const json& range : request.at("plain")) plain.push_back({range.at(0), range.at(1)});
  return tokenizer.Encode(request.at("encode").get<std::string>(),
                          {.add_special_tokens = request.at("special"), .plain = plain});
}

std::vector<std::string> Decode(const Tokenizer& tokenizer, const json& request) {
  using enum StreamDecoder::Position;
  StreamDecoder decoder(tokenizer, request.at("after_prompt") ? kAfterPrompt : kStartOfText);
  std::vector<std::string> parts;
  for (const int32_t id : request.at("decode")) parts.push_back(decoder.Push(id));
  parts.push_back(decoder.Flush());
  return parts;
}

absl::Status Run(const std::filesystem::path& path) {
  // By way of the stored form, so that every test also covers what artifacts hold.
  ASSIGN_OR_RETURN(const TokenizerSpec original, ReadSpec(path));
  ASSIGN_OR_RETURN(TokenizerSpec spec, TokenizerSpec::Parse(AsBytes(original.Serialize())));
  ASSIGN_OR_RETURN(const Tokenizer tokenizer, Tokenizer::Create(std::move(spec)));
  json answers = json::array();
  for (const json& request : json::parse(stdin)) {
    if (request.contains("decode")) {
      answers.push_back(Decode(tokenizer, request));
    } else {
      ASSIGN_OR_RETURN(answers.emplace_back(), Encode(tokenizer, request));
    }
  }
  std::cout << answers.dump();
  return absl::OkStatus();
}

}  // namespace
}  // namespace lathe

int main(int argc, char** argv) {
  if (argc != 2) return 2;
  const absl::Status status = lathe::Run(argv[1]);
  if (!status.ok()) std::cerr << status << "\n";
  return status.ok() ? 0 : 1;
}
