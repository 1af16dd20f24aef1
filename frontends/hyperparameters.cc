#include "frontends/hyperparameters.h"

#include <algorithm>
#include <array>
#include <string>
#include <utility>

#include "absl/strings/str_join.h"
#include "support/status.h"

namespace lathe {
namespace {

// The first is ours. Where a file has several, the last one counts.
constexpr std::array<std::string_view, 3> kSpellings[] = {
    {"hidden_size", "n_embd"},
    {"num_hidden_layers", "n_layer"},
    {"num_attention_heads", "n_head"},
    {"max_position_embeddings", "n_positions"},
    {"rms_norm_eps", "layer_norm_epsilon"},
    {"hidden_act", "activation_function", "hidden_activation"},
    {"num_experts", "num_local_experts", "n_routed_experts"},
    {"num_experts_per_tok", "top_k_experts"},
    {"num_nextn_predict_layers", "num_mtp_layers"},
};

}  // namespace

Hyperparameters::Hyperparameters(const Architecture& architecture, Settings stated, bool gguf)
    : architecture_(&architecture),
      stated_(std::move(stated)),
      defaults_(architecture.Defaults()),
      gguf_(gguf) {}

std::string_view Hyperparameters::Name(Key key) const {
  if (gguf_) return key.gguf;
  if (!Knows(key.json)) return "";
  std::string_view name = key.json;
  for (const auto& spellings : kSpellings) {
    if (spellings[0] != key.json) continue;
    for (const std::string_view other : spellings) {
      if (!other.empty() && stated_.Has(other)) name = other;
    }
  }
  return name;
}

bool Hyperparameters::Inherits(Key key) const {
  return !gguf_ && defaults_.Has(key.json) && !stated_.Contains(Name(key));
}

int64_t Hyperparameters::Integer(Key key, int64_t low, int64_t high,
                                 std::optional<int64_t> fallback) const {
  if (Inherits(key)) fallback = defaults_.Integer(key.json, 0, INT32_MAX);
  return stated_.Integer(Name(key), low, high, fallback);
}

int64_t Hyperparameters::Size(Key key, std::optional<int64_t> fallback) const {
  return Integer(key, 1, kWidest, fallback);
}

double Hyperparameters::Real(Key key, double low, double high, double fallback) const {
  if (Inherits(key)) fallback = defaults_.Real(key.json, low, high);
  return stated_.Real(Name(key), low, high, fallback);
}

double Hyperparameters::Factor(Key key, double fallback) const {
  if (gguf_ && stated_.Text(key.gguf) == "0") return fallback;
  return Real(key, 1e-15, 1e15, fallback);
}

bool Hyperparameters::Flag(Key key, bool fallback) const {
  if (stated_.IsNull(Name(key))) return false;
  return stated_.Bool(Name(key), Inherits(key) ? defaults_.Bool(key.json, false) : fallback);
}

void Hyperparameters::Allow(std::string_view name, const std::vector<std::string>& values) const {
  if (!stated_.Has(name) || std::ranges::count(values, stated_.Text(name)) > 0) return;
  stated_.Refuse(name, values.empty() ? "that setting is not supported"
                                      : Cat("lathe supports only ", absl::StrJoin(values, ", ")));
}

// A list may go on over the draft layers.
template <typename T>
std::vector<T> Hyperparameters::ForLayers(Key key, std::vector<T> list, int64_t layers) const {
  if (list.empty()) return list;
  if (std::ssize(list) < layers && !(gguf_ && list.size() == 1)) {
    Refuse(key, Cat("it must have an entry for each of the ", layers, " layers"));
  }
  list.resize(layers, T{list[0]});
  return list;
}

std::vector<int64_t> Hyperparameters::Sizes(Key key, int64_t layers,
                                            std::optional<int64_t> fallback) const {
  if (gguf_ && stated_.Has(key.gguf) && !stated_.IsNumber(key.gguf)) {
    const std::vector<int64_t> sizes = stated_.Integers(key.gguf);
    const auto fits = [](int64_t size) { return size >= 1 && size <= kWidest; };
    if (!sizes.empty() && std::ranges::all_of(sizes, fits)) return ForLayers(key, sizes, layers);
  }
  return std::vector(layers, Size(key, fallback));
}

std::vector<bool> Hyperparameters::Flags(Key key, int64_t layers, std::string_view yes,
                                         std::initializer_list<std::string_view> no) const {
  if (gguf_) return ForLayers(key, stated_.Bools(key.gguf), layers);
  std::vector<bool> flags;
  for (const std::string& word : stated_.Strings(Name(key))) {
    flags.push_back(word == yes);
    if (word != yes && std::ranges::count(no, word) == 0) {
      Refuse(key, Cat("each entry must be ", yes, " or ", *no.begin()));
    }
  }
  return ForLayers(key, flags, layers);
}

}  // namespace lathe
