// A model's files, in terms that no longer depend on the container they came in.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "frontends/config.h"
#include "ir/formats/format.h"
#include "lathe/options.h"
#include "runtime/text/assets.h"
#include "support/assembly.h"
#include "support/files.h"

namespace lathe {

struct Equations;  // See models/import.h.

// A matrix W that is stored as W diag(signs) H, where H is graph.hadamard's.
struct RotatedBasis {
  std::string signs;  // A tensor's name, or empty if the matrix is not rotated.
  int64_t block = 0;
  bool regroup = false;  // W takes value heads grouped by key head, though the model tiles them.
};

struct StoredTensor {
  std::string name_in_file;
  std::vector<int64_t> shape;  // Row-major: a matrix is [out, in].
  const Format* format = nullptr;
  FileSlice data;     // Its size has been checked against the shape and the format.
  int64_t panel = 0;  // Not 0 if it has been packed already, as in an artifact: see Weight::panel.
  std::shared_ptr<const Assembly> assembly;  // In place of `data`, if it is not in one piece.
  // If its columns are out of order, the tensor that says which of the input's each one meets.
  std::string order;
  RotatedBasis basis;
};

struct Checkpoint {
  std::filesystem::path path;
  std::string container;  // "GGUF", "safetensors", or empty if there are no files.
  ModelConfig config;
  // The text model's tensors under GGUF's names, such as "blk.0.attn_q.weight". A tensor with no
  // such name keeps its own. A tied head has no "output.weight".
  std::map<std::string, StoredTensor> tensors;
  std::vector<std::string> notices;  // For the user, such as which parts were skipped.
  // If set there are no weights: a tensor has the shape that the graph asks for, and this format.
  // `tensors` then only names the optional ones, such as biases.
  std::function<const Format*(const std::string& name, int64_t rows, int64_t width)> assumed;
  std::shared_ptr<const Equations> equations;  // A program's own, in place of the family's.
  // What --quantize has done to `tensors`. If this is not empty, it has no more to do.
  std::vector<Decision> quantization;
  // The layers whose raw outputs the graph taps, in this order. The number of layers stands for the
  // output of the final norm.
  std::vector<int64_t> taps;
  // Of a drafter: the `taps` that its target needs. Side by side, they are its features.
  std::vector<int64_t> target_taps;
  // If it has a multi-token-prediction head, adds that one's tensors to a checkpoint whose last
  // layer is the head's. Only mtp.h asks, so a faulty head does not keep the model from running.
  std::function<absl::Status(Checkpoint&)> read_mtp_head;
};

// Takes a GGUF file, any part of a split one, a .safetensors file or a folder. Reads no weights
// but GPTQ's g_idx, fused biases, and a tied head that is stored twice, to compare the copies.
absl::StatusOr<Checkpoint> OpenCheckpoint(const std::filesystem::path& path);

// Whether this is a config.json, or a folder that has one and no weights.
bool IsConfigAlone(const std::filesystem::path& path);
// Enough to compile, and not to run: see Checkpoint::assumed.
absl::StatusOr<Checkpoint> OpenConfigAlone(const std::filesystem::path& path);

// The tokenizer, chat templates and sampling defaults at such a path. Needs no weights.
absl::StatusOr<TextAssets> ReadTextAssets(const std::filesystem::path& path);

}  // namespace lathe
