#include "quantize/metric.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "support/status.h"

namespace lathe::quantize {
namespace {

// How many inputs Moments::Add multiplies at once, in tiles: a panel of them fits the L2 cache.
constexpr int64_t kBatchTiles = 8;

// Feedback regresses each column on the later ones, which fits noise unless it is damped. So H's
// diagonal grows by a share of its median, and its correlations are divided by a little more
// than 1. The constants gave SmolLM2's matrices the least error on other texts; the optimum is
// flat.
struct Damping {
  double floor = 0;
  double divisor = 1;
};
constexpr double kDiagonalFloor = 0.05;  // Without feedback, only for inputs that never woke.

Damping DampingFor(const Moments& moments) {
  const double scarcity =
      static_cast<double>(moments.width()) / static_cast<double>(moments.count());
  return {0.4 + 0.8 * scarcity, 1.02 + 0.25 * scarcity};
}

// Puts the parts of `columns` that matter most first, where more columns follow to make up for
// their errors; then likewise within each part. A last part that is short stays last.
void Order(std::span<int32_t> columns, std::span<const float> squares, int64_t part) {
  std::vector<std::pair<double, int32_t>> parts;  // Minus the sum, and the first column.
  for (int64_t at = 0; at + part <= std::ssize(columns); at += part) {
    const auto own = squares.subspan(columns[at], part);
    parts.emplace_back(-std::accumulate(own.begin(), own.end(), 0.0), columns[at]);
  }
  std::ranges::sort(parts);
  for (int64_t i = 0; i < std::ssize(parts) * part; ++i) {
    columns[i] = parts[i / part].second + static_cast<int32_t>(i % part);
  }
  if (part == 1) return;
  for (int64_t at = 0; at < std::ssize(columns); at += part) {
    Order(columns.subspan(at, std::min(part, std::ssize(columns) - at)), squares,
          part > 16 ? part / 2 : 1);
  }
}

// Reflects a triangle in its other diagonal: element (i, j) and (n - 1 - j, n - 1 - i) trade
// places.
void Reflect(Triangle& triangle, ThreadPool& pool) {
  const int64_t last = triangle.panels() - 1;
  pool.Run(triangle.panels(), [&](int64_t j, int) {
    for (int64_t i = 0; i <= std::min(j, last - j); ++i) {
      Tile& a = triangle.panel(j)[i];
      Tile& b = triangle.panel(last - i)[last - j];
      for (int row = 0; row < kTile; ++row) {
        for (int column = 0; column < (&a == &b ? kTile - 1 - row : kTile); ++column) {
          std::swap(a.at[row][column], b.at[kTile - 1 - column][kTile - 1 - row]);
        }
      }
    }
  });
}

}  // namespace

void Moments::Add(std::span<const float> inputs, ThreadPool& pool) {
  const int64_t rows = std::ssize(inputs) / width_;
  const int64_t panels = sums_.panels();
  std::vector<Tile> batch(panels * std::min(kBatchTiles, CeilDiv(rows, kTile)));
  for (int64_t first = 0; first < rows; first += kBatchTiles * kTile) {
    const int64_t depth = std::min(kBatchTiles, CeilDiv(rows - first, kTile));
    pool.Run(panels, [&](int64_t p, int) {
      const int64_t columns = std::min<int64_t>(kTile, width_ - p * kTile);
      for (int64_t k = 0; k < depth * kTile; ++k) {
        float* to = batch[p * depth + k / kTile].at[k % kTile];
        std::fill_n(to, kTile, 0.0F);
        if (first + k < rows) std::copy_n(&inputs[(first + k) * width_ + p * kTile], columns, to);
      }
    });
    // Long panels and short ones alternate, so that each thread's run of them is alike.
    pool.Run(panels, [&](int64_t task, int) {
      const int64_t j = task % 2 == 0 ? panels - 1 - task / 2 : task / 2;
      for (int64_t i = 0; i <= j; ++i) {
        AddProduct(&batch[i * depth], &batch[j * depth], depth, sums_.panel(j)[i]);
      }
    });
  }
  count_ += rows;
}

Metric Metric::Plain(int64_t width) {
  Metric metric;
  metric.order_.resize(width);
  std::iota(metric.order_.begin(), metric.order_.end(), 0);
  metric.importance_.assign(width, 1);
  return metric;
}

absl::StatusOr<Metric> Metric::Diagonal(std::span<const float> mean_squares) {
  return Floored(mean_squares, kDiagonalFloor);
}

absl::StatusOr<Metric> Metric::Floored(std::span<const float> mean_squares, double share) {
  if (!std::ranges::all_of(mean_squares, [](float x) { return std::isfinite(x) && x >= 0; })) {
    return Invalid("the inputs of a matrix are not all finite; the model's weights may be damaged");
  }
  Metric metric = Plain(std::ssize(mean_squares));
  const double sum = std::accumulate(mean_squares.begin(), mean_squares.end(), 0.0);
  if (sum == 0) return metric;
  metric.plain_ = false;
  metric.unit_ = sum / static_cast<double>(metric.width());
  // The median, since a few huge inputs can own the mean.
  std::vector<float> sorted(mean_squares.begin(), mean_squares.end());
  std::ranges::nth_element(sorted, sorted.begin() + metric.width() / 2);
  const double floor = share * std::max(sorted[metric.width() / 2] / metric.unit_, 1e-4);
  for (int64_t j = 0; j < metric.width(); ++j) {
    metric.importance_[j] = static_cast<float>(mean_squares[j] / metric.unit_ + floor);
  }
  return metric;
}

absl::StatusOr<Metric> Metric::Of(const Moments& moments, ThreadPool& pool) {
  const int64_t width = moments.width();
  std::vector<float> squares(width);
  for (int64_t j = 0; j < width; ++j) squares[j] = moments.Sum(j, j);
  if (std::ranges::all_of(squares, [](float x) { return x == 0; })) return Plain(width);
  const Damping damping = DampingFor(moments);
  ASSIGN_OR_RETURN(Metric metric, Floored(squares, damping.floor));
  Order(metric.order_, squares, kTile);

  // Cholesky's R^T R becomes U D U^T when rows and columns are reversed. The padding is identity.
  Triangle& h = metric.feedback_ = Triangle(width);
  const int64_t last = h.panels() * kTile - 1;
  const double trust = 1 / (damping.divisor * metric.unit_);
  const auto element = [&](int64_t k, int64_t j) {
    if (k >= width || j >= width) return k == j ? 1.0F : 0.0F;
    if (k == j) return metric.importance_[metric.order_[j]];
    return static_cast<float>(trust * moments.Sum(metric.order_[k], metric.order_[j]));
  };
  pool.Run(h.panels(), [&](int64_t p, int) {
    for (int64_t i = 0; i < (p + 1) * kTile; ++i) {
      float* row = h.panel(p)[i / kTile].at[i % kTile];
      for (int j = 0; j < kTile; ++j) row[j] = element(last - i, last - p * kTile - j);
    }
  });
  if (!Cholesky(h, pool)) {
    return Invalid("the inputs of a matrix are too extreme to calibrate on; use other text");
  }
  Reflect(h, pool);
  pool.Run(h.panels(), [&](int64_t p, int) {
    float inverses[kTile];
    for (int j = 0; j < kTile; ++j) {
      const float root = h.panel(p)[p].at[j][j];
      inverses[j] = 1 / root;
      if (p * kTile + j < width) metric.importance_[p * kTile + j] = root * root;
    }
    for (int64_t i = 0; i < (p + 1) * kTile; ++i) {
      for (int j = 0; j < kTile; ++j) h.panel(p)[i / kTile].at[i % kTile][j] *= inverses[j];
    }
  });
  metric.unit_ /= static_cast<double>(moments.count());
  return metric;
}

}  // namespace lathe::quantize
