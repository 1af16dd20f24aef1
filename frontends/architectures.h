// What each kind of checkpoint calls things, and what it may leave unsaid.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>

#include "frontends/config.h"
#include "frontends/settings.h"

namespace lathe {

// A module's two names. Each `#` stands for the layer's number.
struct ModuleName {
  std::string_view hugging_face;  // Without the leading "model.".
  std::string_view gguf;
};

// The defaults of a transformers config class. Zero means derived, or none.
struct Defaults {
  int64_t vocabulary = 0;
  int64_t hidden_size = 0;
  int64_t ffn_size = 0;
  int64_t layers = 0;
  int64_t heads = 0;
  int64_t kv_heads = 0;
  int64_t head_size = 0;
  int64_t max_context = 0;
  int64_t sliding_window = 0;  // Zero also means that the class ignores the key.
  double norm_epsilon = 1e-6;
  double rope_theta = 1e4;
  bool tied_head = false;
  int32_t end_token = 0;
};

struct Architecture {
  std::string_view model_type;  // In config.json.
  std::string_view gguf_name;
  std::string_view family;  // ModelConfig::family.
  bool adjacent_pairs_in_gguf = false;
  std::span<const ModuleName> modules;
  Defaults defaults;
};

// Null if none has that `name`.
const Architecture* FindArchitecture(std::string_view wanted,
                                     std::string_view Architecture::* name);

// The architecture whose `name` is the value of `key`. If none is, `settings` records why.
const Architecture* ReadArchitecture(const Settings& settings, std::string_view key,
                                     std::string_view Architecture::* name);

// The keys under which a container states the sizes that every family has.
struct SizeKeys {
  std::string_view hidden_size, ffn_size, layers, heads, kv_heads, head_size, max_context,
      norm_epsilon, experts;
};

// Reads and checks those sizes. Errors go to `settings`.
ModelConfig ReadSizes(const Settings& settings, const SizeKeys& keys, const Defaults& defaults);

inline constexpr int64_t kWidest = 1 << 24;  // Of any tensor's side.
inline constexpr int64_t kDeepest = 4096;    // Layers.

}  // namespace lathe
