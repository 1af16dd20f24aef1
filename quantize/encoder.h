// Turns a matrix into a format's blocks, as docs/quantizer.md explains. No result depends on the
// number of threads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "absl/status/statusor.h"
#include "ir/formats/format.h"
#include "quantize/matrix.h"
#include "quantize/metric.h"
#include "runtime/devices/thread_pool.h"

namespace lathe::quantize {

// Fills `blocks`, row after row as a file holds them, and returns the damage: the metric of the
// error, summed over rows. Fails on a shape that the format cannot hold, and on weights that are
// not finite or too large for its scales.
absl::StatusOr<double> Encode(const Format& format, const Matrix& matrix, const Metric& metric,
                              std::span<std::byte> blocks, ThreadPool& pool);

// What Encode would return, from about `sample` evenly spread rows. Rows go 64 to a thread.
absl::StatusOr<double> EstimateDamage(const Format& format, const Matrix& matrix,
                                      const Metric& metric, ThreadPool& pool, int64_t sample = 128);

}  // namespace lathe::quantize
