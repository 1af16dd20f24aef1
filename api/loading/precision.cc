#include "api/loading/precision.h"

#include <algorithm>
#include <array>
#include <utility>

#include "absl/strings/str_format.h"
#include "api/loading/device_choice.h"
#include "support/names.h"
#include "support/status.h"

namespace lathe {
namespace {

constexpr std::array kLadder = {kInt6Bridge, kInt4Sparse, kBf16};

std::string Figure(double value) { return absl::StrFormat("%.4g", value); }

// Why a stored variant cannot be taken, or nothing.
std::string Obstacle(const Variant& variant, bool automatic, double max_kl,
                     const DeviceInfo& device,
                     absl::FunctionRef<absl::Status(const Variant&)> gate) {
  if (variant.precision == kBf16) return "";
  if (device.api != Api::kCuda) {
    return Cat("it needs a CUDA device, and the model runs on ", DeviceName(device));
  }
  if (automatic && !variant.kl) return "its KL was not measured, so only --precision takes it";
  if (automatic && *variant.kl > max_kl) {
    return Cat("its KL of ", Figure(*variant.kl), " is above --max-kl ", max_kl);
  }
  return variant.precision == kInt6Bridge ? Cat(gate(variant).message()) : "";
}

Decision Quality(const Variant& variant) {
  const std::string what = "variant " + variant.precision;
  if (!variant.kl) return {what, "KL not measured", "`lathe eval --against` measures it"};
  return {what, "KL " + Figure(*variant.kl),
          variant.precision == kBf16 ? "these are the model's own weights"
                                     : "from the model's own, on text kept out of calibration"};
}

}  // namespace

absl::StatusOr<std::string> ParsePrecision(std::string_view name) {
  constexpr std::pair<std::string_view, std::string_view> kSpellings[] = {
      {"auto", "auto"},
      {kBf16, "bf16-quality"},
      {kInt4Sparse, "int4-sparse-fast"},
      {kInt6Bridge, "int6-bridge-imma-fast"}};
  const std::string normal = NormalizeName(name);
  for (const auto& [first, second] : kSpellings) {
    if (normal == first || normal == second) return std::string(first);
  }
  return Invalid("\"", name, "\" is not one of auto, bf16, int4-sparse, int6-bridge");
}

absl::StatusOr<std::vector<std::string>> VariantsToStore(const CompileOptions& options) {
  std::vector<std::string> precisions;
  for (const std::string& name : options.precisions) {
    ASSIGN_OR_RETURN(precisions.emplace_back(), ParsePrecision(name));
  }
  std::ranges::sort(precisions);
  precisions.erase(std::ranges::unique(precisions).begin(), precisions.end());
  const bool automatic = std::erase(precisions, "auto") > 0;
  if (precisions.empty()) return precisions;
  if (automatic) {
    return Invalid("--precision auto stores no variants, so it cannot be listed with some");
  }
  if (!options.quantize.empty() || options.ir) {
    return Invalid("--precision and ", options.ir ? "--ir" : "--quantize",
                   " both set the weights' formats; leave one of them out");
  }
  if (precisions.back() == kBf16 && !options.calibrate.empty()) {
    return Invalid("--calibrate has nothing to do, as --precision lists no pruned variant");
  }
  return precisions;
}

absl::Status CheckPrecisionOptions(const RunOptions& options) {
  for (const auto& [flag, value] :
       {std::pair("--max-kl", options.max_kl), std::pair("--min-tops", options.min_tops)}) {
    if (!(value >= 0)) return Invalid(flag, " is ", value, "; it must be 0 or more");
  }
  return WithContext(ParsePrecision(options.precision).status(), "--precision");
}

absl::StatusOr<PrecisionChoice> ChoosePrecision(
    const RunOptions& options, const DeviceInfo& device, std::span<const Variant> variants,
    absl::FunctionRef<absl::Status(const Variant&)> gate) {
  ASSIGN_OR_RETURN(const std::string mode, ParsePrecision(options.precision));
  const bool automatic = mode == "auto";
  std::vector<std::pair<std::string_view, std::string>> steps;
  for (const std::string_view rung :
       std::span(automatic ? kLadder.begin() : std::ranges::find(kLadder, mode), kLadder.end())) {
    const auto variant = std::ranges::find(variants, rung, &Variant::precision);
    if (variant == variants.end()) {
      // `auto` asks for no more than the artifact has.
      if (!automatic || rung == kBf16) steps.emplace_back(rung, "the artifact has no such variant");
      continue;
    }
    if (std::string why = Obstacle(*variant, automatic, options.max_kl, device, gate);
        !why.empty()) {
      steps.emplace_back(rung, std::move(why));
      continue;
    }
    PrecisionChoice choice = {static_cast<size_t>(variant - variants.begin())};
    choice.decisions.push_back(
        {"precision", variant->precision,
         rung == mode ? "asked for" : "the first variant on the ladder that may run here"});
    for (const auto& [above, why] : steps) {
      choice.decisions.push_back({"precision", Cat(rung, " in place of ", above), why, true});
    }
    std::ranges::transform(variants, std::back_inserter(choice.decisions), Quality);
    return choice;
  }
  std::string reasons;
  for (const auto& [rung, why] : steps) reasons += Cat(rung, " (", why, "), ");
  return Invalid("no variant may run here: ", reasons, "so compile it with bf16 in --precision");
}

Decision AsStored(const RunOptions& options, const std::string& format) {
  const std::string mode = ParsePrecision(options.precision).value_or("auto");
  if (mode == "auto" || mode == format || (mode == kBf16 && IsFullPrecision(format))) {
    return {"precision", format, "the model has no variants, so only --quantize changes it"};
  }
  return {"precision", Cat(format, " in place of ", mode),
          "the model has no variants, and runs as stored; `lathe compile --precision` makes them",
          true};
}

bool IsFullPrecision(std::string_view format) {
  return format == "bf16" || format == "f16" || format == "f32";
}

}  // namespace lathe
