#include "runtime/devices/gpu_target.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstdio>

#include "support/names.h"
#include "support/status.h"

namespace lathe {
namespace {

constexpr std::array kArchitectures = {75, 80, 86, 87, 89, 90, 100, 120};

// The schedules cut their tiles, 32 rows by 64 columns at the least, among 128 threads.
bool IsUsable(const GpuTarget::MatrixUnit& unit) {
  const auto within = [](int size, int low, int high) {
    return size >= low && size <= high && std::has_single_bit(static_cast<unsigned>(size));
  };
  return within(unit.m, 8, 16) && within(unit.n, 8, 16) && within(unit.k, 8, 16) &&
         within(unit.subgroup, 4, 128) && (32 / unit.m) * (64 / unit.n) * unit.subgroup >= 128;
}

}  // namespace

std::string_view ApiName(Api api) {
  return std::array{"cpu", "cuda", "vulkan", "metal"}[static_cast<int>(api)];
}

absl::StatusOr<GpuTarget> GpuTarget::Parse(std::string_view name) {
  const std::string text = NormalizeName(name);
  std::vector<GpuTarget> candidates = {{Api::kMetal}, {Api::kMetal, 0, false, {8, 8, 8, 32}}};
  for (const int sm : kArchitectures) candidates.push_back({Api::kCuda, sm, true, {16, 8, 16, 32}});
  MatrixUnit unit;
  // NOLINTNEXTLINE(bugprone-unchecked-string-to-number-conversion): the name is compared below.
  std::sscanf(&text[text.rfind(':') + 1], "%3dx%3dx%3d/%3d", &unit.m, &unit.n, &unit.k,
              &unit.subgroup);
  for (const bool dot : {false, true}) {
    candidates.push_back({Api::kVulkan, 0, dot, IsUsable(unit) ? unit : MatrixUnit()});
  }
  for (const GpuTarget& candidate : candidates) {
    if (NormalizeName(candidate.Name()) == text) return candidate;
  }
  std::string cuda;
  for (const int sm : kArchitectures) cuda += Cat("cuda:sm_", sm, ", ");
  return Invalid("there is no GPU target '", name, "'; use ", cuda, "vulkan or metal");
}

std::string GpuTarget::Name() const {
  if (api == Api::kCuda) return Cat("cuda:sm_", architecture);
  if (api == Api::kMetal) return has_matrix() ? "metal" : "metal:basic";
  return Cat(
      "vulkan", integer_dot ? ":dot" : "",
      has_matrix() ? Cat(':', matrix.m, 'x', matrix.n, 'x', matrix.k, '/', matrix.subgroup) : "");
}

bool GpuTarget::Runs(const GpuTarget& code) const {
  return api == code.api && architecture >= code.architecture &&
         (integer_dot || !code.integer_dot) && (!code.has_matrix() || matrix == code.matrix);
}

}  // namespace lathe
