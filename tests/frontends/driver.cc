// Prints what the frontends make of a model, as JSON:
//   frontends_driver checkpoint|text|resolve|resolve-text MODEL
#include <iostream>
#include <nlohmann/json.hpp>
#include <string>

#include "frontends/checkpoint.h"
#include "frontends/hub/hub.h"
#include "support/status.h"

namespace lathe {
namespace {

using nlohmann::json;

absl::StatusOr<json> DescribeCheckpoint(const std::string& model) {
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, OpenCheckpoint(model));
  const ModelConfig& c = checkpoint.config;
  json tensors = json::object();
  for (const auto& [name, tensor] : checkpoint.tensors) {
    const Bytes bytes = tensor.data.bytes;
    tensors[name] = {{"name_in_file", tensor.name_in_file},
                     {"shape", tensor.shape},
                     {"format", tensor.format->name},
                     {"offset", bytes.data() - tensor.data.file->bytes().data()},
                     {"bytes", bytes.size()},
                     {"start", tensor.format->Decode(bytes.first(
                                   std::min<size_t>(bytes.size(), tensor.format->block_bytes)))}};
  }
  return json{{"container", checkpoint.container},
              {"tensors", tensors},
              {"notices", checkpoint.notices},
              {"config",
               {{"family", c.family},
                {"vocabulary", c.vocabulary},
                {"hidden_size", c.hidden_size},
                {"ffn_size", c.ffn_size},
                {"layers", c.layers},
                {"heads", c.heads},
                {"kv_heads", c.kv_heads},
                {"head_size", c.head_size},
                {"max_context", c.max_context},
                {"sliding_window", c.sliding_window},
                {"norm_epsilon", c.norm_epsilon},
                {"tied_head", c.tied_head}}},
              {"rope",
               {{"frequencies", c.rope.frequencies},
                {"magnitude", c.rope.magnitude},
                {"adjacent_pairs", c.rope.adjacent_pairs}}}};
}

absl::StatusOr<json> DescribeText(const std::string& model) {
  ASSIGN_OR_RETURN(const TextAssets assets, ReadTextAssets(model));
  const GenerationDefaults& g = assets.generation;
  return json{{"tokens", assets.tokenizer ? json(assets.tokenizer->tokens.size()) : json()},
              {"templates", assets.chat.sources},
              {"special_tokens", assets.chat.special_tokens},
              {"sampling", {g.temperature, g.top_k, g.top_p, g.min_p, g.repetition_penalty}},
              {"end_tokens", g.end_tokens},
              {"suppressed_tokens", g.suppressed_tokens},
              {"stop_strings", g.stop_strings}};
}

absl::StatusOr<json> Resolve(const std::string& model, bool weights) {
  json progress = json::object();
  const auto record = [&](std::string_view file, int64_t done, int64_t total) {
    progress[file] = {done, total};
  };
  ASSIGN_OR_RETURN(const std::filesystem::path path, ResolveModel(model, {weights, record}));
  return json{{"path", path.native()}, {"progress", progress}};
}

absl::StatusOr<json> Run(const std::string& command, const std::string& model) {
  if (command == "checkpoint") return DescribeCheckpoint(model);
  if (command == "text") return DescribeText(model);
  return Resolve(model, command == "resolve");
}

}  // namespace
}  // namespace lathe

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  const auto result = lathe::Run(argv[1], argv[2]);
  if (!result.ok()) {
    std::cerr << result.status().message() << '\n';
    return 1;
  }
  std::cout << result->dump(1, ' ', false, nlohmann::json::error_handler_t::replace) << '\n';
}
