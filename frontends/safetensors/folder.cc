#include "frontends/safetensors/folder.h"

#include <algorithm>
#include <utility>

#include "frontends/arrange.h"
#include "frontends/model_file.h"
#include "frontends/raw_checkpoint.h"
#include "frontends/rotation.h"
#include "frontends/safetensors/names.h"
#include "frontends/safetensors/reader.h"
#include "support/status.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

absl::StatusOr<fs::path> FindLoneWeights(const fs::path& folder) {
  if (IsPresent(folder / kWeightsFile)) return folder / kWeightsFile;
  std::vector<fs::path> files = ListFolder(folder);
  std::erase_if(files, [](const fs::path& file) {
    return file.extension() != ".safetensors" || file.filename().native().starts_with('.');
  });
  if (files.size() == 1) return files[0];
  if (files.empty()) {
    return Invalid(folder, " has no ", kWeightsFile,
                   "; download it, or convert PyTorch .bin weights to safetensors");
  }
  return Invalid(folder, " has ", files.size(), " safetensors files and no ", kIndexFile,
                 "; add the index, or give the one file to use");
}

absl::StatusOr<std::vector<ListedTensor>> ListWeights(const fs::path& folder, fs::path weights) {
  if (IsPresent(folder / kIndexFile)) {
    ASSIGN_OR_RETURN(const ShardIndex index, ReadShardIndex(folder / kIndexFile));
    if (weights.empty() || index.contains(weights.filename())) return ListShards(folder, index);
  }
  if (weights.empty()) {
    ASSIGN_OR_RETURN(weights, FindLoneWeights(folder));
  }
  return ListSafetensors(weights);
}

// Goes piece by piece, so that neither tensor becomes resident.
bool SameBytes(const FileSlice& a, const FileSlice& b) {
  if (a.bytes.size() != b.bytes.size()) return false;
  constexpr size_t kPiece = 4 << 20;
  for (size_t at = 0; at < a.bytes.size(); at += kPiece) {
    const size_t size = std::min(kPiece, a.bytes.size() - at);
    const Bytes left = a.bytes.subspan(at, size);
    const Bytes right = b.bytes.subspan(at, size);
    if (AsText(left) != AsText(right)) return false;
    a.file->Release(left);
    b.file->Release(right);
  }
  return true;
}

bool SameValues(const StoredTensor& a, const StoredTensor& b) {
  if (a.format != b.format || a.shape != b.shape || a.order != b.order) return false;
  if (!a.assembly || !b.assembly) return SameBytes(a.data, b.data);
  return std::ranges::equal(a.assembly->matrices[0], b.assembly->matrices[0], SameBytes,
                            &Assembly::Part::data, &Assembly::Part::data);
}

// As transformers does: either name may hold a tied matrix, and two that differ are not tied.
void TieHead(Checkpoint& checkpoint) {
  auto& tensors = checkpoint.tensors;
  const auto head = tensors.find(kHeadName);
  if (head == tensors.end()) return;
  const auto [embedding, was_missing] = tensors.try_emplace(kEmbeddingName, head->second);
  if (was_missing || SameValues(embedding->second, head->second)) {
    tensors.erase(head);
    return;
  }
  checkpoint.config.tied_head = false;
  checkpoint.notices.push_back(Cat(kConfigFile, " ties the head to the embedding, but ",
                                   head->second.name_in_file, " differs from it and is used"));
}

absl::Status AddTensors(const FolderConfig& config, std::vector<ListedTensor> listed,
                        Checkpoint& checkpoint) {
  const Architecture& architecture = *config.architecture;
  const auto rename = [&](const std::string& name) {
    return GgufName(MtpAsLayer(name, std::ssize(config.model.layers)), architecture);
  };
  RETURN_IF_ERROR(AddQuantizedTensors(config.quantizations, listed, rename, checkpoint));
  for (const ListedTensor& tensor : listed) {
    if (IsBuffer(tensor.name)) continue;
    const std::string name = rename(tensor.name);
    RETURN_IF_ERROR(AddTensor(tensor, name, checkpoint));
    if (IsTransposed(tensor.name, architecture)) {
      RETURN_IF_ERROR(WithContext(Transpose(checkpoint.tensors.at(name)), tensor.path));
    }
  }
  RETURN_IF_ERROR(Arrange(architecture, checkpoint));
  return RequireBiases(config.attention_biases, checkpoint);
}

}  // namespace

absl::StatusOr<RawCheckpoint> OpenRawFolder(const fs::path& folder, const fs::path& weights) {
  Checkpoint checkpoint{.path = weights.empty() ? folder : weights, .container = "safetensors"};
  ASSIGN_OR_RETURN(const Settings root, Settings::ReadIfPresent(folder / kConfigFile));
  const Settings text = TextSettings(root);
  checkpoint.config.max_context =
      text.Integer("max_position_embeddings", 1, INT32_MAX, kUnstatedContext);
  Quantizations quantizations = ReadQuantizations(root);
  if (quantizations.empty()) quantizations = ReadQuantizations(text);
  RETURN_IF_ERROR(root.status());
  ASSIGN_OR_RETURN(std::vector<ListedTensor> listed, ListWeights(folder, weights));
  ASSIGN_OR_RETURN(const auto rotation, StoredRotation::FromFolder(folder, listed));
  RETURN_IF_ERROR(AddQuantizedTensors(quantizations, listed, std::identity(), checkpoint));
  for (const ListedTensor& tensor : listed) {
    if (!IsBuffer(tensor.name)) RETURN_IF_ERROR(AddTensor(tensor, tensor.name, checkpoint));
  }
  RETURN_IF_ERROR(rotation.Mark(checkpoint));
  return RawCheckpoint{std::move(checkpoint), root};
}

absl::StatusOr<Checkpoint> OpenFolder(const fs::path& folder, const fs::path& weights) {
  ASSIGN_OR_RETURN(const FolderConfig config, ReadFolderConfig(folder));
  ASSIGN_OR_RETURN(std::vector<ListedTensor> listed, ListWeights(folder, weights));
  Checkpoint checkpoint{.path = weights.empty() ? folder : weights,
                        .container = "safetensors",
                        .config = config.model};
  ASSIGN_OR_RETURN(const auto rotation, StoredRotation::FromFolder(folder, listed));
  if (auto head = SkipOtherParts(listed, config.draft_layers, checkpoint); !head.empty()) {
    checkpoint.read_mtp_head = [config, rotation, head = std::move(head)](Checkpoint& drafter) {
      const absl::Status added = AddTensors(config, head, drafter);
      return added.ok() ? rotation.Mark(drafter) : added;
    };
  }
  RETURN_IF_ERROR(AddTensors(config, std::move(listed), checkpoint));
  if (checkpoint.tensors.contains("fc.weight") &&
      checkpoint.tensors.contains("hidden_norm.weight")) {
    return Invalid(checkpoint.path, " is a DFlash drafter, and no model; give the model that it ",
                   "was trained for, with --draft dflash:PATH");
  }
  if (checkpoint.config.tied_head) TieHead(checkpoint);
  RETURN_IF_ERROR(rotation.Mark(checkpoint));
  if (const auto table = checkpoint.tensors.find(kEmbeddingName);
      table != checkpoint.tensors.end() && !table->second.order.empty()) {
    return Invalid(
        checkpoint.path, ": the embedding ", table->second.name_in_file, " was made ",
        "with desc_act, which is not supported there; use the original weights or a GGUF");
  }
  return checkpoint;
}

}  // namespace lathe
