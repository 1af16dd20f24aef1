#include "frontends/safetensors/quantization.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "support/status.h"

namespace lathe {
namespace {

using Method = Quantization::Method;

constexpr std::string_view kRemedy = "; use the original weights or a GGUF";

// In lower case. The first choice is the default.
std::string Choose(const Settings& settings, std::string_view key,
                   const std::vector<std::string>& choices) {
  std::string value = absl::AsciiStrToLower(settings.String(key, choices[0]));
  if (std::ranges::count(choices, value) == 0) {
    settings.Refuse(key, Cat("lathe supports only ", absl::StrJoin(choices, ", "), kRemedy));
  }
  return value;
}

int Choose(const Settings& settings, std::string_view key, const std::vector<int>& choices,
           int fallback) {
  const auto value = static_cast<int>(settings.Integer(key, INT32_MIN, INT32_MAX, fallback));
  if (std::ranges::count(choices, value) == 0) {
    settings.Refuse(key, Cat("lathe supports only ", absl::StrJoin(choices, ", "), kRemedy));
  }
  return value;
}

void Require(const Settings& settings, std::string_view key, bool value) {
  if (settings.Bool(key, value) == value) return;
  settings.Refuse(key, Cat("that variant is not supported", kRemedy));
}

int64_t ReadGroupSize(const Settings& scheme) {
  const int64_t size = scheme.Integer("group_size", -1, INT32_MAX, 128);
  if (size == -1) return Quantization::kAll;
  if (size == 0 || size % 32 != 0) {
    scheme.Refuse("group_size", Cat("it must be -1 or a multiple of 32", kRemedy));
  }
  return size;
}

// What a module's own settings leave out has MLX's default, and not the model's.
Quantization ReadMlxModule(const Settings& scheme) {
  if (Choose(scheme, "mode", {"affine", "mxfp4"}) == "mxfp4") {
    return {Method::kMxfp4, Choose(scheme, "bits", {4}, 4), Choose(scheme, "group_size", {32}, 32)};
  }
  const int bits = Choose(scheme, "bits", {1, 2, 3, 4, 5, 6, 7, 8}, 4);
  return {Method::kMlx, bits, Choose(scheme, "group_size", {32, 64, 128}, 64)};
}

Quantizations ReadMlx(const Settings& scheme) {
  Quantizations all = {{"", ReadMlxModule(scheme)}};
  for (const std::string& key : scheme.Keys()) {
    if (scheme.IsObject(key)) all[key] = ReadMlxModule(scheme.Object(key));
  }
  return all;
}

// `sym` and `desc_act` need no reading, as the zeros and g_idx say the same.
Quantization ReadGptq(const Settings& scheme) {
  const char* key = scheme.Has("checkpoint_format") ? "checkpoint_format" : "format";
  const bool v2 = Choose(scheme, key, {"gptq", "gptq_v2"}) == "gptq_v2";
  Choose(scheme, "pack_dtype", {"int32"});
  Require(scheme, "is_marlin_format", false);
  for (const std::string& pattern : scheme.Object("dynamic").Keys()) {
    if (pattern.starts_with("-:")) continue;  // Such modules are not quantized.
    scheme.Refuse("dynamic", Cat("GPTQ's settings per module are not supported", kRemedy));
  }
  const int bits = Choose(scheme, "bits", {2, 3, 4, 8}, 0);
  return {v2 ? Method::kGptqV2 : Method::kGptq, bits, ReadGroupSize(scheme)};
}

Quantization ReadAwq(const Settings& scheme) {
  for (const char* key : {"version", "format", "checkpoint_format"}) Choose(scheme, key, {"gemm"});
  if (scheme.String("backend", "") == "llm-awq") Choose(scheme, "backend", {"autoawq"});
  Require(scheme, "zero_point", true);
  const int bits = Choose(scheme, "bits", {4}, 4);
  return {Method::kAwq, bits, ReadGroupSize(scheme)};
}

Quantization ReadFp8(const Settings& scheme) {
  Choose(scheme, "fmt", {"e4m3"});
  const std::vector<int64_t> block = scheme.Integers("weight_block_size");
  if (block.empty()) return {Method::kFp8, 8, Quantization::kAll, Quantization::kAll};
  const auto fits = [](int64_t side) { return side > 0 && side < Quantization::kAll; };
  if (block.size() != 2 || !std::ranges::all_of(block, fits) || block[1] % 32 != 0) {
    scheme.Refuse("weight_block_size", "it must be a number of rows, and a multiple of 32 columns");
    return {};
  }
  return {Method::kFp8, 8, block[1], block[0]};
}

}  // namespace

Quantizations ReadQuantizations(const Settings& config) {
  // MLX repeats its settings under the other key, or leaves those of its source there.
  if (const Settings mlx = config.Object("quantization"); !mlx.Keys().empty()) {
    Choose(mlx, "quant_method", {"mlx"});
    return ReadMlx(mlx);
  }
  const Settings scheme = config.Object("quantization_config");
  if (scheme.Keys().empty()) return {};
  if (!scheme.Has("quant_method")) {
    if (scheme.Has("bits") && scheme.Has("group_size")) return ReadMlx(scheme);
    config.Refuse("quantization_config", Cat("it names no quant_method", kRemedy));
    return {};
  }
  const std::string method = Choose(scheme, "quant_method", {"gptq", "awq", "fp8", "mxfp4", "mlx"});
  if (method == "mxfp4") return {{"", {Method::kMxfp4, 4, 32}}};
  if (method == "gptq") return {{"", ReadGptq(scheme)}};
  if (method == "awq") return {{"", ReadAwq(scheme)}};
  if (method == "fp8") return {{"", ReadFp8(scheme)}};
  return ReadMlx(scheme);
}

}  // namespace lathe
