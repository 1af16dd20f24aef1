// A model for the tests of the public API, and ways to step it.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <map>
#include <random>
#include <sstream>

#include "lathe/compiler.h"

namespace lathe {

namespace fs = std::filesystem;
using Tokens = std::vector<int32_t>;
using Bits = std::vector<uint32_t>;

inline constexpr int kVocabulary = 200;
inline constexpr int kContext = 256;

// Models of two layers, with what their configs add to Llama's. Each has another mechanism.
inline const std::map<std::string, std::string> kFamilies = {
    {"llama", R"("model_type": "llama", "num_key_value_heads": 1)"},
    {"ring", R"("model_type": "mistral", "num_key_value_heads": 1, "sliding_window": 20)"},
    {"mixture", R"("model_type": "mixtral", "num_key_value_heads": 1, "num_local_experts": 6,
                   "num_experts_per_tok": 2)"},
    {"shared", R"("model_type": "gemma4_text", "num_key_value_heads": 1, "head_dim": 32,
                  "global_head_dim": 32, "layer_types": ["full_attention", "full_attention"],
                  "num_kv_shared_layers": 1, "hidden_size_per_layer_input": 0,
                  "tie_word_embeddings": false)"},
    {"recurrent", R"("model_type": "qwen3_5_text", "num_key_value_heads": 1, "head_dim": 32,
                     "layer_types": ["linear_attention", "full_attention"],
                     "linear_num_key_heads": 1, "linear_num_value_heads": 2,
                     "linear_key_head_dim": 32, "linear_value_head_dim": 32)"},
    {"latent", R"("model_type": "deepseek_v3", "num_key_value_heads": 2, "q_lora_rank": null,
                  "kv_lora_rank": 32, "qk_nope_head_dim": 32, "qk_rope_head_dim": 32,
                  "v_head_dim": 32, "first_k_dense_replace": 2)"}};

inline void WriteWeights(const fs::path& path, const std::string& family) {
  const bool experts = family == "experts";  // Of four layers.
  const bool gemma = experts || family == "shared";
  std::vector<float> values;
  std::ostringstream header;
  const auto add_tensor = [&](const std::string& name, const std::vector<int>& shape, float mean,
                              float deviation) {
    header << (values.empty() ? "{\"" : ",\"") << name << R"(":{"dtype":"F32","shape":)";
    int count = 1;
    for (const int& size : shape) {
      header << (&size == shape.data() ? "[" : ",") << size;
      count *= size;
    }
    header << R"(],"data_offsets":[)" << 4 * values.size();
    std::mt19937 random(values.size());
    std::normal_distribution<float> value(mean, deviation);
    for (int i = 0; i < count; ++i) values.push_back(value(random));
    header << "," << 4 * values.size() << "]}";
  };
  const auto add = [&](const std::string& name, int rows, int columns = 0) {
    columns ? add_tensor(name + ".weight", {rows, columns}, 0, 1 / std::sqrt(columns))
            : add_tensor(name + ".weight", {rows}, 1, 0.2);
  };
  const auto add_recurrence = [&](const std::string& at) {
    add(at + "in_proj_qkv", 128, 64);
    for (const char* name : {"in_proj_z", "out_proj"}) add(at + name, 64, 64);
    for (const char* name : {"in_proj_a", "in_proj_b"}) add(at + name, 2, 64);
    add(at + "norm", 32);
    add_tensor(at + "conv1d.weight", {128, 1, 4}, 0, 0.5);
    for (const char* name : {"A_log", "dt_bias"})
      add_tensor(at + name, {2}, -2, 0.2);  // Slow decay.
  };
  const auto add_attention = [&](const std::string& at) {
    add(at + "q_proj", family == "recurrent" || family == "latent" ? 128 : 64, 64);
    add(at + "o_proj", 64, 64);
    if (family == "latent") {
      add(at + "kv_a_proj_with_mqa", 64, 64);
      add(at + "kv_a_layernorm", 32);
      return add(at + "kv_b_proj", 128, 32);
    }
    for (const char* name : {"k_proj", "v_proj"}) add(at + name, 32, 64);
    if (family != "recurrent" && !gemma) return;
    for (const char* name : {"q_norm", "k_norm"}) add(at + name, 32);
  };
  const auto add_experts = [&](const std::string& at) {
    add(at + "gate", 6, 64);
    for (const char number : {'0', '1', '2', '3', '4', '5'}) {
      for (const char* name : {".w1", ".w3"}) add(at + "experts." + number + name, 96, 64);
      add(at + "experts." + number + ".w2", 64, 96);
    }
  };
  const auto add_gemma_experts = [&](const std::string& at) {
    add(at + "pre_feedforward_layernorm_2", 64);
    for (const char* number : {"1", "2"}) add(at + "post_feedforward_layernorm_" + number, 64);
    add(at + "router.proj", 8, 64);
    add_tensor(at + "router.scale", {64}, 8, 1);
    add_tensor(at + "router.per_expert_scale", {8}, 1, 0.2);
    add_tensor(at + "experts.gate_up_proj", {8, 64, 64}, 0, 0.125);
    add_tensor(at + "experts.down_proj", {8, 64, 32}, 0, 0.18);
  };
  add("model.embed_tokens", kVocabulary, 64);
  add("model.norm", 64);
  add("lm_head", kVocabulary, 64);
  for (int index = 0; index < (experts ? 4 : 2); ++index) {
    const std::string layer = "model.layers." + std::to_string(index) + ".";
    for (const char* name : {"input", "post_attention"}) add(layer + name + "_layernorm", 64);
    const bool recurrent = family == "recurrent" && layer.ends_with("0.");
    recurrent ? add_recurrence(layer + "linear_attn.") : add_attention(layer + "self_attn.");
    if (family == "mixture") {
      add_experts(layer + "block_sparse_moe.");
      continue;
    }
    for (const char* name : {"gate", "up"}) add(layer + "mlp." + name + "_proj", 96, 64);
    add(layer + "mlp.down_proj", 64, 96);
    if (!gemma) continue;
    for (const char* name : {"pre", "post"}) add(layer + name + "_feedforward_layernorm", 64);
    add_tensor(layer + "layer_scalar", {1}, 1, 0.2);
    if (experts) add_gemma_experts(layer);
  }
  header << "}" << std::string(7 - header.view().size() % 8, ' ');
  const uint64_t size = header.view().size();
  std::ofstream file(path, std::ios::binary);
  file.write(reinterpret_cast<const char*>(&size), sizeof size) << header.view();
  file.write(reinterpret_cast<const char*>(values.data()), 4 * values.size());
}

// A random model with no tokenizer, in a folder that lasts for all the tests, as does their cache.
inline std::string Folder(const std::string& family = "llama") {
  static const struct Temporary {
    Temporary() {
      setenv("LATHE_CACHE_DIR", (std::string(mkdtemp(path.data())) + "/cache").c_str(), 1);
      for (const std::string api : {"CUDA", "VULKAN", "METAL"}) {  // Hides this machine's GPUs.
        setenv(("LATHE_" + api + "_LIBRARY").c_str(), "/nonexistent", 1);
      }
      for (const auto& [name, settings] : kFamilies) {
        const fs::path model = fs::path(path) / name;
        fs::create_directory(model);
        WriteWeights(model / "model.safetensors", name);
        std::ofstream(model / "config.json")
            << "{" << settings << R"(, "hidden_size": 64, "intermediate_size": 96,
                 "num_hidden_layers": 2, "num_attention_heads": 2, "vocab_size": )"
            << kVocabulary << R"(, "max_position_embeddings": )" << kContext << "}";
      }
    }
    ~Temporary() { fs::remove_all(path); }
    std::string path = fs::temp_directory_path() / "lathe-api-XXXXXX";
  } folder;
  return folder.path + "/" + family;
}

inline Model LoadTiny(const LoadOptions& options = {}, const std::string& family = "llama") {
  return Load(Folder(family), options).value();
}

inline Tokens RandomTokens(int count) {
  std::minstd_rand random(count);
  Tokens tokens(count);
  for (int32_t& token : tokens) token = random() % kVocabulary;
  return tokens;
}

inline Bits BitsOf(const std::vector<float>& values) {
  Bits bits;
  for (const float value : values) bits.push_back(std::bit_cast<uint32_t>(value));
  return bits;
}

// The logits of every one of the tokens, with the sequence alone in its batch.
inline Bits Extend(Model& model, Sequence& sequence, std::span<const int32_t> tokens) {
  return BitsOf(model.Step({{{&sequence, tokens, std::ssize(tokens)}}}).value()[0]);
}

// The same for the last `rows` of the tokens, from an empty sequence.
inline Bits Alone(Model& model, std::span<const int32_t> tokens, size_t rows) {
  Sequence sequence = model.NewSequence();
  const Bits all = Extend(model, sequence, tokens);
  return {all.end() - rows * kVocabulary, all.end()};
}

}  // namespace lathe
