// How much an error in each matrix moves the model's predictions.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "api/calibration/sweep.h"
#include "api/driver/driver.h"

namespace lathe {

// A tied table has two uses: it is looked up, and it is multiplied.
struct MatrixUse {
  auto operator<=>(const MatrixUse&) const = default;

  std::string name;
  bool multiplied = true;
};

// The KL divergence that a unit of quantize::Encode's damage causes.
using Sensitivities = std::map<MatrixUse, double>;

// Those of `matrices` that the sweep's next launch reads. In a matmul, they share their input.
std::vector<const GraphMatrix*> MatricesAhead(const Sweep& sweep,
                                              std::span<const GraphMatrix> matrices);

// The sweep has one batch, and runs `checkpoint`, in which `matrices` are bf16. About `probes`
// forks of the batch each meet noise in some of them. With `calibrated`, noise and damage are
// those of a quantizer that knows the inputs; else those of Metric::Plain.
absl::StatusOr<Sensitivities> MeasureSensitivities(Sweep& sweep, const Checkpoint& checkpoint,
                                                   std::span<const GraphMatrix> matrices,
                                                   int64_t probes, bool calibrated,
                                                   absl::FunctionRef<void(double done)> progress);

// KL(reference || logits), summed over rows. Fails if it is not finite.
absl::StatusOr<double> SumOfKl(const Activations& reference, const Activations& logits,
                               ThreadPool& pool);

}  // namespace lathe
