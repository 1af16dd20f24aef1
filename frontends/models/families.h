// Each family turns a configuration into the step's logits.
#pragma once

#include "frontends/config.h"
#include "frontends/models/builder.h"

namespace lathe {

Tensor Llama(GraphBuilder& builder, const ModelConfig& config);

}  // namespace lathe
