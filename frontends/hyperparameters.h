// A model's settings in either container, seen through its architecture's defaults.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "frontends/architectures.h"
#include "frontends/config.h"
#include "frontends/rope.h"
#include "frontends/settings.h"

namespace lathe {

// A setting's names. An empty one means that the container has no such key.
struct Key {
  std::string_view json;
  std::string_view gguf;
};

// A key that config.json leaves out has its class's default. The fallback is for a null, for a key
// that the class lacks, and for a GGUF, which never omits a size because it is the usual one.
// Errors go to stated().
class Hyperparameters {
 public:
  Hyperparameters(const Architecture& architecture, Settings stated, bool gguf);

  const Architecture& architecture() const { return *architecture_; }
  const Settings& stated() const { return stated_; }
  const Settings& defaults() const { return defaults_; }
  bool gguf() const { return gguf_; }

  // Whether the class has this key, and so the mechanism that it belongs to.
  bool Knows(std::string_view json) const { return defaults_.Contains(json); }
  // As the file spells it; empty if the file is not to be asked.
  std::string_view Name(Key key) const;

  int64_t Integer(Key key, int64_t low, int64_t high, std::optional<int64_t> fallback = {}) const;
  int64_t Size(Key key, std::optional<int64_t> fallback = {}) const;
  double Real(Key key, double low, double high, double fallback) const;
  // A positive number. GGUF's writers put zero for one that is not set.
  double Factor(Key key, double fallback) const;
  bool Flag(Key key, bool fallback) const;

  // For each layer. GGUF may give a list.
  std::vector<int64_t> Sizes(Key key, int64_t layers, std::optional<int64_t> fallback) const;
  // For each layer, or empty if absent. GGUF has a list of flags, and config.json one of words.
  std::vector<bool> Flags(Key key, int64_t layers, std::string_view yes,
                          std::initializer_list<std::string_view> no) const;

  void Refuse(Key key, std::string_view complaint) const { stated_.Refuse(Name(key), complaint); }
  // Refuses any value but these, as Settings::Text spells them. The key may be absent.
  void Allow(std::string_view name, const std::vector<std::string>& values) const;

 private:
  bool Inherits(Key key) const;
  template <typename T>
  std::vector<T> ForLayers(Key key, std::vector<T> list, int64_t layers) const;

  const Architecture* architecture_;
  Settings stated_;
  Settings defaults_;
  bool gguf_;
};

inline constexpr Key kDraftLayers = {"num_nextn_predict_layers", "nextn_predict_layers"};

// A container's way to the rope of one kind of layer.
using RopeReader = RopeSettings (*)(const Hyperparameters&, bool sliding, int64_t head_size,
                                    int64_t max_context);

// All but the vocabulary and a tied head, which a GGUF's tensors decide.
ModelConfig ReadModelConfig(const Hyperparameters& h, RopeReader read_rope);

}  // namespace lathe
