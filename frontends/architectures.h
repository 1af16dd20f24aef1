// The kinds of checkpoint that lathe reads: what each is called, and what it may leave unsaid.
#pragma once

#include <array>
#include <cstdint>
#include <string_view>

#include "frontends/settings.h"

namespace lathe {

struct Architecture {
  // The defaults as one object.
  Settings Defaults() const;

  std::string_view model_type;  // In config.json.
  std::string_view gguf_name;   // Empty if its GGUFs go by another architecture's name.
  std::string_view family;      // ModelConfig::family.
  // Those of its transformers class, as members of a JSON object; a later one replaces an earlier.
  // They also say which mechanisms it has: as in transformers, other keys have no effect.
  std::array<std::string_view, 3> defaults;

  // What no key says.
  bool adjacent_pairs_in_gguf = false;  // The converter has permuted the rows of Q and K.
  bool learned_positions = false;
  bool qk_norms = false;
  bool zero_centred_norms = false;  // In safetensors; the converter adds the 1.
  bool scaled_embedding = false;    // By the root of the hidden size.
  bool unscaled_scores = false;
  bool gated_attention = false;      // Each head's rows of attn_q are followed by its gate's.
  bool post_attention_norm = false;  // GGUF's name for post_attention_layernorm, not ffn_norm.
  bool interleaved_experts = false;  // In safetensors, the rows of gate and up alternate.
  std::string_view biased;           // The modules that must have a bias, between spaces.
  std::string_view transposed;       // How the names end of the matrices stored as [in, out].
};

// Of a config.json's text model. Null if it is unknown.
const Architecture* FindArchitecture(const Settings& root);

// Likewise, but the settings record why there is none.
const Architecture* ReadArchitecture(const Settings& root);
const Architecture* ReadGgufArchitecture(const Settings& general);

// The object in a config.json that describes the text model.
Settings TextSettings(const Settings& root);

inline constexpr int64_t kWidest = 1 << 24;  // Of any tensor's side.
inline constexpr int64_t kDeepest = 4096;    // Layers.
inline constexpr int64_t kMostExperts = 1 << 16;

}  // namespace lathe
