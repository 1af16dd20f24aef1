// Which of an artifact's variants runs, and why. See docs/precision.md.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "lathe/options.h"
#include "runtime/artifact.h"
#include "runtime/devices/device.h"

namespace lathe {

// The two pruned precisions are also the names of their formats.
inline constexpr std::string_view kBf16 = "bf16";
inline constexpr std::string_view kInt4Sparse = "int4-sparse";
inline constexpr std::string_view kInt6Bridge = "int6-bridge";

// The first spelling of a value of --precision.
absl::StatusOr<std::string> ParsePrecision(std::string_view name);
// `options.precisions`, each once and bf16 first. Fails if other options contradict them.
absl::StatusOr<std::vector<std::string>> VariantsToStore(const CompileOptions& options);
absl::Status CheckPrecisionOptions(const RunOptions& options);

struct PrecisionChoice {
  size_t variant = 0;
  // The choice, a fallback for each step down to it, and each variant's KL.
  std::vector<Decision> decisions;
};

// The ladder, for a model that decodes on `device`. It looks at nothing but its arguments, and
// calls `gate` only when a report is all that int6 still needs. Fails if the ladder ends at a bf16
// that is not there.
absl::StatusOr<PrecisionChoice> ChoosePrecision(
    const RunOptions& options, const DeviceInfo& device, std::span<const Variant> variants,
    absl::FunctionRef<absl::Status(const Variant&)> gate);

// For a model with no variants, whose weights are mostly in `format`.
Decision AsStored(const RunOptions& options, const std::string& format);

// Whether weights in this format are at least as exact as bf16 promises.
bool IsFullPrecision(std::string_view format);

}  // namespace lathe
