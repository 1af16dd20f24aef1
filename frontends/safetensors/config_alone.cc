// A model of which there is only a config.json. Compiling needs shapes and formats: the family's
// equations give the first, and the config's dtype and quantization suggest the second.
#include <algorithm>
#include <numeric>

#include "absl/strings/str_split.h"
#include "frontends/model_file.h"
#include "frontends/safetensors/folder.h"
#include "ir/formats/prequantized.h"
#include "support/status.h"

namespace lathe {
namespace {

using Method = Quantization::Method;

std::string FloatType(const Settings& root) {
  for (const Settings& object : {root, TextSettings(root)}) {
    const std::string type = object.String("dtype", object.String("torch_dtype", ""));
    if (!type.empty()) return type == "float32" ? "f32" : type == "float16" ? "f16" : "bf16";
  }
  return "bf16";
}

// What each scheme's own tools write by default. Null for a tensor that they leave as floats.
const Format* QuantizedFormat(const Quantization& scheme, const std::string& floats,
                              const std::string& name, int64_t width) {
  const bool taken = scheme.method == Method::kMxfp4 ? name.ends_with("_exps.weight")
                     : scheme.method == Method::kMlx ? name.ends_with(".weight")
                                                     : name.starts_with("blk.");
  if (!taken || width % 32 != 0 || name.ends_with(".bias") || name.ends_with("inp.weight")) {
    return nullptr;
  }
  const int64_t run = scheme.columns == Quantization::kAll ? width : scheme.columns;
  const std::string group =
      Cat("_g", std::gcd(std::gcd(run, width), kLargestPrequantizedBlock), "_");
  const std::map<Method, std::string> names = {
      {Method::kNone, ""},
      {Method::kMlx, Cat("mlx", scheme.bits, group, floats)},
      {Method::kGptq, Cat("gptq", scheme.bits, group, "f16")},
      {Method::kGptqV2, Cat("gptq", scheme.bits, "v2", group, "f16")},
      {Method::kAwq, Cat("awq4", group, "f16")},
      {Method::kFp8, Cat("fp8", group, "f32")},
      {Method::kMxfp4, "mxfp4"}};
  return FindFormat(names.at(scheme.method));
}

// Those of a layer's tensors that the equations use only if a checkpoint has them.
std::vector<std::string> OptionalTensors(const FolderConfig& config, const Settings& text) {
  std::string biased(config.architecture->biased);
  biased += Cat(" ", config.attention_biases);
  if (text.Bool("mlp_bias", false)) biased += " ffn_gate ffn_up ffn_down";
  const std::string& family = config.model.family;
  if (family == "deepseek") biased += " exp_probs_b";
  std::vector<std::string> names = absl::StrSplit(biased, ' ', absl::SkipEmpty());
  for (std::string& name : names) name += ".bias";
  if (family == "qwen35") names.emplace_back("ffn_gate_inp_shexp.weight");
  if (family == "gemma4") names.emplace_back("ffn_down_exps.scale");
  return names;
}

}  // namespace

bool IsConfigAlone(const std::filesystem::path& path) {
  std::error_code error;
  if (!std::filesystem::is_directory(path, error)) return path.extension() == ".json";
  return IsPresent(path / kConfigFile) &&
         std::ranges::none_of(ListFolder(path), [](const std::filesystem::path& file) {
           return file.extension() == ".safetensors" || file.extension() == ".gguf";
         });
}

absl::StatusOr<Checkpoint> OpenConfigAlone(const std::filesystem::path& path) {
  std::error_code error;
  const auto file = std::filesystem::is_directory(path, error) ? path / kConfigFile : path;
  ASSIGN_OR_RETURN(FolderConfig config, ReadConfigFile(file));
  ASSIGN_OR_RETURN(const Settings root, Settings::Read(file));
  const std::string floats = FloatType(root);
  Checkpoint checkpoint{.path = path, .container = "config alone", .config = config.model};
  for (const std::string& name : OptionalTensors(config, TextSettings(root))) {
    for (size_t i = 0; i < config.model.layers.size(); ++i) {
      checkpoint.tensors[Cat("blk.", i, ".", name)].format = FindFormat(floats);
    }
  }
  RETURN_IF_ERROR(root.status());
  const Quantization scheme = config.quantizations[""];
  checkpoint.assumed = [=](const std::string& name, int64_t rows, int64_t width) {
    const Format* format = rows > 1 ? QuantizedFormat(scheme, floats, name, width) : nullptr;
    return format != nullptr ? format : FindFormat(floats);
  };
  checkpoint.notices.push_back(
      Cat("there are no weights, so the tensors are taken to be ", floats,
          scheme.method == Method::kNone ? "" : ", and quantized as the config says"));
  return checkpoint;
}

}  // namespace lathe
