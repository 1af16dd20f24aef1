// Each family turns a configuration into the step's logits.
#pragma once

#include "frontends/models/layers.h"

namespace lathe {

Tensor DeepSeek(GraphBuilder& builder, const ModelConfig& config);
Tensor DeepSeekMtp(GraphBuilder& builder, const ModelConfig& config);
Tensor DFlash(GraphBuilder& builder, const ModelConfig& config);
Tensor Gemma3(GraphBuilder& builder, const ModelConfig& config);
Tensor Gemma4(GraphBuilder& builder, const ModelConfig& config);
Tensor Gpt2(GraphBuilder& builder, const ModelConfig& config);
Tensor GptOss(GraphBuilder& builder, const ModelConfig& config);
Tensor Llama(GraphBuilder& builder, const ModelConfig& config);
Tensor Qwen35(GraphBuilder& builder, const ModelConfig& config);
Tensor Qwen35Mtp(GraphBuilder& builder, const ModelConfig& config);

}  // namespace lathe
