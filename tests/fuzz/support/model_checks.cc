#include "tests/fuzz/support/model_checks.h"

#include <algorithm>
#include <cmath>

#include "frontends/architectures.h"
#include "frontends/mtp.h"
#include "frontends/raw_checkpoint.h"
#include "support/hash.h"
#include "tests/frontends/assembled_bytes.h"
#include "tests/fuzz/support/require.h"

namespace lathe::fuzz {
namespace {

void CheckAttention(const AttentionConfig& a) {
  Require(a.heads > 0 && a.kv_heads > 0 && a.heads % a.kv_heads == 0, "heads form groups");
  Require(a.head_size > 0 && a.heads * a.head_size <= kWidest, "heads fit in a tensor");
  Require(2 * std::ssize(a.rope.frequencies) <= a.head_size, "rope stays within a head");
  const auto finite = [](float value) { return std::isfinite(value); };
  Require(std::ranges::all_of(a.rope.frequencies, finite), "frequencies are finite");
  Require(finite(a.scale) && finite(a.rope.magnitude), "scales are finite");
}

void CheckConfig(const ModelConfig& c) {
  Require(c.vocabulary > 0 && c.hidden_size > 0 && !c.layers.empty(), "sizes are positive");
  CheckAttention(c.attention);
  CheckAttention(c.sliding);
  for (int64_t i = 0; i < std::ssize(c.layers); ++i) {
    const LayerConfig& layer = c.layers[i];
    Require(layer.cache_from < i, "a shared cache is an earlier layer's");
    Require(layer.kind != LayerConfig::Kind::kSliding || c.sliding.window > 0, "there is a window");
    Require(layer.experts ? c.experts.used > 0 && c.experts.used <= c.experts.count
                          : layer.ffn_size > 0,
            "a layer has a feed-forward");
  }
}

void CheckTensor(const StoredTensor& tensor) {
  uint64_t values = 1;
  for (const int64_t side : tensor.shape) values *= side;
  const int64_t size = tensor.format->Bytes(static_cast<int64_t>(values));
  if (!tensor.assembly) {
    Require(std::ssize(tensor.data.bytes) == size, "a tensor has the size of its shape");
    return CheckSlice(tensor.data);
  }
  for (const Assembly::Matrix& matrix : tensor.assembly->matrices) {
    for (const Assembly::Part& part : matrix) CheckSlice(part.data);
  }
  Require(std::ssize(AssembledBytes(*tensor.assembly)) == size, "an assembly fills its shape");
}

}  // namespace

void CheckSlice(const FileSlice& slice) {
  if (slice.file && !slice.bytes.empty()) {
    const Bytes whole = slice.file->bytes();
    Require(whole.begin() <= slice.bytes.begin() && slice.bytes.end() <= whole.end(),
            "a slice lies in its file");
  }
  Hash64(AsText(slice.bytes));
}

void CheckCheckpoint(const Checkpoint& checkpoint) {
  if (!checkpoint.config.family.empty()) CheckConfig(checkpoint.config);
  if (checkpoint.assumed) return;
  for (const auto& [name, tensor] : checkpoint.tensors) CheckTensor(tensor);
}

void CheckModel(const std::filesystem::path& path) {
  if (const auto model = OpenCheckpoint(path); model.ok()) {
    CheckCheckpoint(*model);
    if (const auto head = MtpCheckpoint(*model); head.ok()) CheckCheckpoint(*head);
  } else if (const auto raw = OpenRawCheckpoint(path); raw.ok()) {
    CheckCheckpoint(raw->checkpoint);
  }
  ReadTextAssets(path).IgnoreError();
}

}  // namespace lathe::fuzz
