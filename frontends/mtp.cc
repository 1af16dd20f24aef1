#include "frontends/mtp.h"

#include <map>
#include <string>
#include <string_view>

#include "frontends/tensors.h"
#include "support/status.h"

namespace lathe {
namespace {

// The head's layer has full attention, a selection of its own, and a feed-forward like the last.
LayerConfig HeadLayer(const ModelConfig& config) {
  return {.ffn_size = config.layers.back().ffn_size,
          .experts = config.layers.back().experts,
          .indexer = config.indexer.heads > 0};
}

// Files may repeat the embedding and the output matrix, and hold the heads of further depths. Every
// depth runs the first head here.
bool IsSpare(std::string_view name, const std::string& layer) {
  if (name.starts_with(layer)) {
    name.remove_prefix(layer.size());
    return name.starts_with("nextn.embed_tokens.") || name.starts_with("nextn.shared_head_head.");
  }
  return name.starts_with("blk.") || name.find("mtp.layers.") != name.npos;
}

}  // namespace

absl::StatusOr<Checkpoint> MtpCheckpoint(const Checkpoint& target) {
  if (!HasMtpHead(target)) {
    return absl::NotFoundError(Cat(target.path, " has no multi-token-prediction head",
                                   KnowsMtpHead(target.config)
                                       ? ", which conversions often drop; use files that keep it"
                                       : " that lathe can run: only Qwen3.5 and 3.6, DeepSeek-V3 "
                                         "and GLM-5 have one; use those",
                                   ", or --draft ngram"));
  }
  const int64_t layers = std::ssize(target.config.layers);
  Checkpoint head = {.path = target.path,
                     .container = target.container,
                     .config = target.config,
                     .quantization = target.quantization,
                     .target_taps = {layers}};
  head.config.layers.push_back(HeadLayer(target.config));
  RETURN_IF_ERROR(target.read_mtp_head(head));
  head.config.family += "_mtp";
  const std::string layer = Cat("blk.", layers, ".");
  std::erase_if(head.tensors, [&](const auto& entry) { return IsSpare(entry.first, layer); });
  BorrowEmbeddingAndHead(target, head);
  return head;
}

}  // namespace lathe
