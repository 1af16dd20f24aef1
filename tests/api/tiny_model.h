// A model for the tests of the public API, and ways to step it.
#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdlib>
#include <fstream>
#include <random>
#include <sstream>

#include "lathe/compiler.h"

namespace lathe {

namespace fs = std::filesystem;
using Tokens = std::vector<int32_t>;
using Bits = std::vector<uint32_t>;

inline constexpr int kVocabulary = 200;
inline constexpr int kContext = 256;

inline void WriteWeights(const fs::path& path) {
  std::vector<float> values;
  std::ostringstream header;
  const auto add = [&](const std::string& name, int rows, int columns = 0) {
    header << (values.empty() ? "{\"" : ",\"") << name << R"(.weight":{"dtype":"F32","shape":[)"
           << rows << (columns ? "," + std::to_string(columns) : "") << R"(],"data_offsets":[)"
           << 4 * values.size();
    std::mt19937 random(values.size());
    std::normal_distribution<float> value(columns ? 0 : 1, columns ? 1 / std::sqrt(columns) : 0.2);
    for (int i = 0; i < rows * std::max(columns, 1); ++i) values.push_back(value(random));
    header << "," << 4 * values.size() << "]}";
  };
  add("model.embed_tokens", kVocabulary, 64);
  add("model.norm", 64);
  add("lm_head", kVocabulary, 64);
  for (const std::string layer : {"model.layers.0.", "model.layers.1."}) {
    for (const char* name : {"input", "post_attention"}) add(layer + name + "_layernorm", 64);
    for (const char* name : {"q", "o"}) add(layer + "self_attn." + name + "_proj", 64, 64);
    for (const char* name : {"k", "v"}) add(layer + "self_attn." + name + "_proj", 32, 64);
    for (const char* name : {"gate", "up"}) add(layer + "mlp." + name + "_proj", 96, 64);
    add(layer + "mlp.down_proj", 64, 96);
  }
  header << "}" << std::string(7 - header.view().size() % 8, ' ');
  const uint64_t size = header.view().size();
  std::ofstream file(path, std::ios::binary);
  file.write(reinterpret_cast<const char*>(&size), sizeof size) << header.view();
  file.write(reinterpret_cast<const char*>(values.data()), 4 * values.size());
}

// A random Llama with no tokenizer, and a compile cache, in a folder that lasts for all the tests.
inline const std::string& Folder() {
  static const struct Temporary {
    Temporary() {
      setenv("LATHE_CACHE_DIR", (std::string(mkdtemp(path.data())) + "/cache").c_str(), 1);
      for (const std::string api : {"CUDA", "VULKAN", "METAL"}) {  // Hides this machine's GPUs.
        setenv(("LATHE_" + api + "_LIBRARY").c_str(), "/nonexistent", 1);
      }
      WriteWeights(path + "/model.safetensors");
      std::ofstream(path + "/config.json")
          << R"({"model_type": "llama", "hidden_size": 64, "intermediate_size": 96,
                 "num_hidden_layers": 2, "num_attention_heads": 2, "num_key_value_heads": 1,
                 "vocab_size": )"
          << kVocabulary << R"(, "max_position_embeddings": )" << kContext << "}";
    }
    ~Temporary() { fs::remove_all(path); }
    std::string path = fs::temp_directory_path() / "lathe-api-XXXXXX";
  } folder;
  return folder.path;
}

inline Model LoadTiny(const LoadOptions& options = {}) { return Load(Folder(), options).value(); }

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
