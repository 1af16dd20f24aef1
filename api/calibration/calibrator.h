// The steps of quantizing that run the model. They use the CPU, whatever device is asked for.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "api/calibration/sensitivity.h"
#include "api/calibration/sweep.h"
#include "api/driver/driver.h"
#include "api/loading/model_source.h"
#include "api/quantization/quantization.h"

namespace lathe {

// With fewer tokens held out, a KL divergence is mostly chance.
inline constexpr int64_t kFewestHeldOut = 256;

// For each matrix, some formats and the KL divergence that each is expected to cause.
using Estimates = std::map<std::string, std::map<const Format*, double>>;
// For each matrix that changes.
using Formats = std::map<std::string, const Format*>;

// Gives the user a line at every tenth of a step.
std::function<void(double done)> ProgressOf(const ModelSource& source, std::string step);

class Calibrator {
 public:
  // `matrices` have widths that are multiples of 32. Messages name `goal`, such as "q4_k".
  Calibrator(const ModelSource& source, const Checkpoint& original,
             std::vector<GraphMatrix> matrices, std::string goal);

  // Takes a file's name or "auto". With neither, the model writes just enough for Estimate.
  absl::Status ChooseText(const std::string& calibrate);
  const CalibrationText& text() const { return text_; }
  void set_text(CalibrationText text) { text_ = std::move(text); }
  int64_t tokens() const;
  int64_t held_out_tokens() const;

  // Fills in the divergences.
  absl::Status Estimate(Estimates& estimates) const;
  // Quantizes the matrices in `result`, which starts as a copy of the original.
  absl::Status Encode(const Formats& formats, Checkpoint& result) const;
  // The mean KL divergence from the original, on the text that was held out.
  absl::StatusOr<double> Measure(const Checkpoint& result) const;

 private:
  bool calibrated() const { return !text_.held_out.empty(); }
  // The original, with `matrices_` in this format.
  Checkpoint As(const char* format) const;
  absl::StatusOr<CompiledModel> Compile(const Checkpoint& checkpoint, bool f32) const;
  absl::StatusOr<std::unique_ptr<Sweep>> Start(const Checkpoint& checkpoint, bool f32,
                                               std::span<const Window> windows,
                                               size_t windows_per_batch) const;
  // Adds what one use of these matrices costs. `sweep` is null if nothing is known of the inputs.
  absl::Status EstimateUse(std::span<const GraphMatrix* const> matrices, const Sweep* sweep,
                           bool multiplied, const Sensitivities& sensitivities,
                           Estimates& estimates, ThreadPool& pool) const;

  const ModelSource& source_;
  const Checkpoint& original_;
  std::vector<GraphMatrix> matrices_;
  std::string goal_;
  int64_t token_weights_ = 0;  // How many weights a token meets.
  CalibrationText text_;
};

}  // namespace lathe
