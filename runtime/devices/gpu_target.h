// What GPU code may assume. A driver states it for its device, and the compiler generates for it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace lathe {

enum class Api : uint8_t { kCpu, kCuda, kVulkan, kMetal };

// "cpu", "cuda", "vulkan" or "metal".
std::string_view ApiName(Api api);

// No kernel needs more than this of a workgroup, so a device that offers less cannot be used.
inline constexpr int kMaxGroupThreads = 256;
inline constexpr int kMaxSharedBytes = 32768;

struct GpuTarget {
  // One f16 product with f32 sums, [m x k] times [k x n], by a subgroup of exactly that width.
  struct MatrixUnit {
    int m = 0;
    int n = 0;
    int k = 0;
    int subgroup = 0;
    bool operator==(const MatrixUnit&) const = default;
  };

  Api api = Api::kCuda;
  int architecture = 0;      // CUDA's compute capability, such as 90.
  bool integer_dot = false;  // Without it, the emitter expands the dot product of four bytes.
  MatrixUnit matrix;         // All zero if there is none. Only its users know a subgroup's width.

  bool has_matrix() const { return matrix.m > 0; }
  bool has_sparse_matrix() const { return api == Api::kCuda && architecture >= 80; }
  bool operator==(const GpuTarget&) const = default;

  // cuda:sm_75 to cuda:sm_120; metal, or metal:basic without matrices; vulkan, which any usable
  // device runs, and with features, such as vulkan:dot or vulkan:dot:16x16x16/32.
  static absl::StatusOr<GpuTarget> Parse(std::string_view name);
  std::string Name() const;

  // Whether a device that states this target runs code that was made for `code`.
  bool Runs(const GpuTarget& code) const;
};

}  // namespace lathe
