// The vectors that a launch's matrices multiply, and the statistics that the quantizer wants.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "api/calibration/sweep.h"
#include "api/driver/driver.h"
#include "quantize/metric.h"

namespace lathe {

// It points into the sweep, and lasts until that moves on.
class MatmulInputs {
 public:
  // A window's first token is like no other: all later ones attend to it, and some of its inputs
  // are thousands of times the usual size.
  enum class Emphasis : uint8_t {
    kFirstTokens,  // For rounding, which can keep that one direction exact at little cost.
    kUsualTokens,  // For comparing matrices, where it would be all that the statistics describe.
  };

  // From the sweep's first `batches`. Fails if a value is not finite.
  static absl::StatusOr<MatmulInputs> Of(const Sweep& sweep, size_t batches,
                                         const GraphMatrix& matrix, Emphasis emphasis);

  // One vector of each token, whatever matrix of a stack it meets, and only some of its columns.
  absl::StatusOr<quantize::Metric> Pooled(int64_t first, int64_t width, ThreadPool& pool) const;
  std::vector<float> MeanSquares() const;

  // Whether enough tokens reach this matrix of a stack to go by those alone.
  bool Suffice(int64_t matrix) const;
  absl::StatusOr<quantize::Metric> Own(int64_t matrix, ThreadPool& pool) const;
  // Whether a stack's matrices read the same row, and so can stand in for each other.
  bool shared() const { return shared_; }

 private:
  struct Vector {
    const float* values = nullptr;
    float scale = 1;
    float length = 0;
  };

  static absl::StatusOr<quantize::Metric> MetricOf(std::span<const Vector> vectors, int64_t first,
                                                   int64_t width, ThreadPool& pool);

  int64_t width_ = 0;
  bool shared_ = true;
  std::vector<Vector> pooled_;
  std::vector<std::vector<Vector>> by_matrix_;
};

}  // namespace lathe
