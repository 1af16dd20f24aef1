// Makes a smaller checkpoint of a larger one. docs/quantization.md has the method.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "api/loading/model_source.h"
#include "frontends/checkpoint.h"

namespace lathe {

// The size of the file that would hold this checkpoint. It may look at all but the weights' values.
using FileBytes = std::function<absl::StatusOr<int64_t>(const Checkpoint&)>;

// Windows of tokens.
struct CalibrationText {
  std::vector<std::vector<int32_t>> used;
  std::vector<std::vector<int32_t>> held_out;
};

struct QuantizeJob {
  std::string quantize;  // These two are as in CompileOptions.
  std::string calibrate;
  // What a budget in bytes bounds. Without it, that is the sum of the tensors.
  FileBytes file_bytes;
  std::set<std::string> kept;  // Tensors that must stay as they are.
  CalibrationText text;        // If not empty, what `calibrate` gave an earlier job.
};

struct Quantized {
  // It compiles as it is, whatever --quantize says, and its decisions say what was done.
  Checkpoint checkpoint;
  // With calibration: the mean KL divergence from the original, over tokens that were kept out,
  // unless those are too few to go by.
  std::optional<double> kl;
  int64_t held_out_tokens = 0;
  int64_t calibration_tokens = 0;
  CalibrationText text;
};

// Over all of its tensors.
double BitsPerWeight(const Checkpoint& checkpoint);

// `source` gives the tokenizer, the threads and the calibration's length, and receives the
// progress. The new matrices are held in memory.
absl::StatusOr<Quantized> Quantize(const ModelSource& source, const Checkpoint& original,
                                   const QuantizeJob& job);

}  // namespace lathe
