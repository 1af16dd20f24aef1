#include "api/calibration/inputs.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "support/status.h"

namespace lathe {
namespace {

constexpr float kFirstShare = 0.25F;  // A first token counts as this much of its window.
constexpr float kLongest = 3;         // A usual input is no longer than this many medians.
constexpr size_t kVectorsAtOnce = 512;

float Length(std::span<const float> x) {
  return std::sqrt(std::transform_reduce(x.begin(), x.end(), x.begin(), 0.0F));
}

}  // namespace

absl::StatusOr<MatmulInputs> MatmulInputs::Of(const Sweep& sweep, size_t batches,
                                              const GraphMatrix& matrix, Emphasis emphasis) {
  MatmulInputs inputs;
  inputs.width_ = matrix.width;
  inputs.by_matrix_.resize(matrix.matrices);
  std::vector<float> lengths;
  for (size_t batch = 0; batch < batches; ++batch) {
    const Activations rows = sweep.Input(batch);
    const Activations ids = sweep.Ids(batch);
    const int64_t slots = ids.width > 0 ? ids.width : matrix.matrices;
    const std::span<const int32_t> positions = sweep.Positions(batch);
    const float first = std::sqrt(std::max(1.0F, kFirstShare * (positions.back() + 1)));
    inputs.shared_ = rows.width == matrix.width;
    for (int64_t row = 0; row < rows.rows; ++row) {
      for (int64_t slot = 0; slot < slots; ++slot) {
        const auto x = rows[row].subspan(inputs.shared_ ? 0 : slot * matrix.width, matrix.width);
        const float length = lengths.emplace_back(Length(x));
        if (!std::isfinite(length)) {
          return Invalid("the inputs of ", matrix.name, " are NaN or infinite; the model's ",
                         "weights may be damaged, so download or convert it again");
        }
        const Vector vector = {x.data(), positions[row] == 0 ? first : 1, length};
        const int64_t id = ids.width > 0 ? static_cast<int64_t>(ids[row][slot]) : slot;
        inputs.by_matrix_[std::clamp<int64_t>(id, 0, matrix.matrices - 1)].push_back(vector);
        if (slot == row % slots) inputs.pooled_.push_back(vector);
      }
    }
  }
  if (emphasis == Emphasis::kFirstTokens) return inputs;
  const auto median = lengths.begin() + std::ssize(lengths) / 2;
  std::ranges::nth_element(lengths, median);
  const float longest = kLongest * *median;
  const auto cap = [&](Vector& v) { v.scale = v.length > longest ? longest / v.length : 1; };
  std::ranges::for_each(inputs.pooled_, cap);
  for (std::vector<Vector>& vectors : inputs.by_matrix_) std::ranges::for_each(vectors, cap);
  return inputs;
}

absl::StatusOr<quantize::Metric> MatmulInputs::MetricOf(std::span<const Vector> vectors,
                                                        int64_t first, int64_t width,
                                                        ThreadPool& pool) {
  quantize::Moments moments(width);
  std::vector<float> block;
  while (!vectors.empty()) {
    const std::span some = vectors.first(std::min(vectors.size(), kVectorsAtOnce));
    vectors = vectors.subspan(some.size());
    block.resize(some.size() * width);
    pool.Run(std::ssize(some), [&](int64_t i, int /*thread*/) {
      const float* x = some[i].values + first;
      std::transform(x, x + width, &block[i * width],
                     [scale = some[i].scale](float value) { return scale * value; });
    });
    moments.Add(block, pool);
  }
  return quantize::Metric::Of(moments, pool);
}

absl::StatusOr<quantize::Metric> MatmulInputs::Pooled(int64_t first, int64_t width,
                                                      ThreadPool& pool) const {
  return MetricOf(pooled_, first, width, pool);
}

std::vector<float> MatmulInputs::MeanSquares() const {
  std::vector<float> squares(width_);
  for (const auto& [x, scale, length] : pooled_) {
    const float share = scale * scale / pooled_.size();
    for (int64_t j = 0; j < width_; ++j) squares[j] += share * x[j] * x[j];
  }
  return squares;
}

bool MatmulInputs::Suffice(int64_t matrix) const {
  // Any that there are beat knowing nothing, but not what all tokens say of the same row.
  return std::ssize(by_matrix_[matrix]) >= (shared_ ? width_ : 32);
}

absl::StatusOr<quantize::Metric> MatmulInputs::Own(int64_t matrix, ThreadPool& pool) const {
  return MetricOf(by_matrix_[matrix], 0, width_, pool);
}

}  // namespace lathe
