// A model's own multi-token-prediction head, as a model of its own.
#pragma once

#include "absl/status/statusor.h"
#include "frontends/checkpoint.h"

namespace lathe {

// Whether lathe has the equations of this family's head.
inline bool KnowsMtpHead(const ModelConfig& config) {
  return config.family == "qwen35" || config.family == "deepseek";
}

inline bool HasMtpHead(const Checkpoint& target) { return target.read_mtp_head != nullptr; }

// A row of its graph takes a token, and as features the state of the position before. It gives
// logits for the next token, and taps a state of its own, with which a deeper step goes on.
// The embedding and the head are the target's tensors, and a name that both have is the same
// tensor. Fails with kNotFound, and the reason, if the checkpoint has no such head.
absl::StatusOr<Checkpoint> MtpCheckpoint(const Checkpoint& target);

}  // namespace lathe
