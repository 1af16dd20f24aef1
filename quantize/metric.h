// What an error in a row of weights costs, given the inputs that the row will meet.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "quantize/tiles.h"
#include "runtime/devices/thread_pool.h"

namespace lathe::quantize {

// The sum of x x^T over the inputs x of a matrix, in 2 * width^2 bytes.
class Moments {
 public:
  explicit Moments(int64_t width) : width_(width), sums_(width) {}

  // Adds whole rows of `width` values. Some hundreds at a time are fastest.
  void Add(std::span<const float> inputs, ThreadPool& pool);

  int64_t width() const { return width_; }
  int64_t count() const { return count_; }
  float Sum(int64_t i, int64_t j) const { return i < j ? sums_.at(i, j) : sums_.at(j, i); }

 private:
  int64_t width_;
  int64_t count_ = 0;
  Triangle sums_;
};

// The cost of an error e is e H e^T, where H estimates the mean of x x^T: the mean square of the
// error in the row's output. One metric serves all the matrices that share an input, in any format.
//
// It is held as H = U D U^T, with the columns in the order in which they are rounded.
class Metric {
 public:
  // H is the identity: nothing is known of the inputs. A format with a `fit` then follows that
  // rule.
  static Metric Plain(int64_t width);
  // H is diagonal: the mean square of each input. Fails unless all are finite and not negative.
  static absl::StatusOr<Metric> Diagonal(std::span<const float> mean_squares);
  // All of H, which turns on error feedback. The fewer the inputs, the less their correlations are
  // trusted; with none, or only zeros, this is Plain. Fails if an input was not finite.
  static absl::StatusOr<Metric> Of(const Moments& moments, ThreadPool& pool);

  int64_t width() const { return std::ssize(order_); }
  bool plain() const { return plain_; }
  // The column that is rounded at each step. Aligned runs of 16, 32 and 64 columns stay together.
  std::span<const int32_t> order() const { return order_; }
  // D at each step, over unit(), which keeps it near 1.
  std::span<const float> importance() const { return importance_; }
  double unit() const { return unit_; }
  // U: at(k, j) is the share of step k's error that step j makes up for. Null if H is diagonal.
  const Triangle* feedback() const { return feedback_.panels() == 0 ? nullptr : &feedback_; }

 private:
  Metric() = default;
  // Diagonal, with this share of the median added.
  static absl::StatusOr<Metric> Floored(std::span<const float> mean_squares, double share);

  bool plain_ = true;
  std::vector<int32_t> order_;
  std::vector<float> importance_;
  double unit_ = 1;
  Triangle feedback_{0};
};

}  // namespace lathe::quantize
