// Prints what the frontends make of a model, as JSON:
//   frontends_driver checkpoint|values|text|resolve|resolve-text MODEL
#include <algorithm>
#include <iostream>
#include <nlohmann/json.hpp>
#include <string>

#include "frontends/checkpoint.h"
#include "frontends/hub/hub.h"
#include "support/status.h"
#include "tests/frontends/assembled_bytes.h"

namespace lathe {

#define AS_JSON NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE
AS_JSON(RopeConfig, frequencies, magnitude, adjacent_pairs)
AS_JSON(AttentionConfig, heads, kv_heads, head_size, window, scale, rope)
AS_JSON(LayerConfig, kind, ffn_size, experts, values_from_keys, cache_from, indexer)
AS_JSON(ExpertsConfig, count, used, ffn_size, shared_size, sigmoid, normalize, scale, groups,
        groups_used)
AS_JSON(RecurrentConfig, key_heads, value_heads, key_size, value_size, taps, tiled_heads, raw_decay)
AS_JSON(LatentConfig, query_rank, rank, plain_size, rope_size, value_size)
AS_JSON(IndexerConfig, heads, head_size, top_k, adjacent_pairs)
AS_JSON(LayerEmbeddingConfig, size, vocabulary)
AS_JSON(Scales, embedding, residual, logits, logit_cap)
AS_JSON(ModelConfig, family, vocabulary, hidden_size, max_context, norm_epsilon, zero_centred_norms,
        tied_head, qk_norms, layers, attention, sliding, experts, recurrent, latent, indexer,
        layer_embedding, scales)

namespace {

using nlohmann::json;

std::vector<float> Values(const StoredTensor& tensor) {
  if (!tensor.assembly) return tensor.format->Decode(tensor.data.bytes);
  return tensor.format->Decode(AssembledBytes(*tensor.assembly));
}

absl::StatusOr<json> DescribeCheckpoint(const std::string& model, bool values) {
  ASSIGN_OR_RETURN(const Checkpoint checkpoint, OpenCheckpoint(model));
  json tensors = json::object();
  for (const auto& [name, tensor] : checkpoint.tensors) {
    json& entry = tensors[name] = {{"name_in_file", tensor.name_in_file},
                                   {"shape", tensor.shape},
                                   {"format", tensor.format->name}};
    if (values) entry["values"] = Values(tensor);
    if (!tensor.data.file) continue;
    const Bytes bytes = tensor.data.bytes;
    entry["offset"] = bytes.data() - tensor.data.file->bytes().data();
    entry["bytes"] = bytes.size();
    entry["start"] = tensor.format->Decode(
        bytes.first(std::min<size_t>(bytes.size(), tensor.format->block_bytes)));
  }
  return json{{"container", checkpoint.container},
              {"tensors", tensors},
              {"notices", checkpoint.notices},
              {"config", checkpoint.config},
              {"rope", checkpoint.config.attention.rope}};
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
  if (command == "checkpoint" || command == "values") {
    return DescribeCheckpoint(model, command == "values");
  }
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
