// What the names of Hugging Face's and MLX's tensors mean.
#pragma once

#include <string>
#include <string_view>

#include "frontends/architectures.h"

namespace lathe {

// A name that no architecture knows stays as it is. The result may be one that Arrange takes apart.
std::string GgufName(const std::string& name, const Architecture& architecture);

// Whether a float tensor is stored as [in, out].
bool IsTransposed(std::string_view name, const Architecture& architecture);

// Old files store some of PyTorch's buffers, which are no weights.
bool IsBuffer(std::string_view name);

// Qwen's name for a tensor of its multi-token-prediction head, as DeepSeek would have it in this
// layer. Any other name stays.
std::string MtpAsLayer(const std::string& name, int64_t layer);

}  // namespace lathe
