// Pre-quantized models: what config.json says of the scheme, and the matrices that its tensors
// make.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "frontends/settings.h"
#include "frontends/tensors.h"

namespace lathe {

struct Quantization {
  enum class Method : uint8_t { kNone, kMlx, kGptq, kGptqV2, kAwq, kFp8, kMxfp4 };
  static constexpr int64_t kAll = INT32_MAX;

  Method method = Method::kNone;
  int bits = 8;
  // How many weights share a scale.
  int64_t columns = kAll;
  int64_t rows = 1;
};

// By the name of a module in the files. The empty name is for all the others.
using Quantizations = std::map<std::string, Quantization>;

// A scheme or a variant that is not supported becomes the settings' error.
Quantizations ReadQuantizations(const Settings& config);

// Takes the tensors of quantized modules out of `listed`, and adds the matrices that they make,
// under the names that `rename` gives. Of their contents it reads only GPTQ's g_idx.
absl::Status AddQuantizedTensors(const Quantizations& quantizations,
                                 std::vector<ListedTensor>& listed,
                                 absl::FunctionRef<std::string(const std::string&)> rename,
                                 Checkpoint& checkpoint);

}  // namespace lathe
