#include "runtime/generation/drafter.h"

#include "support/status.h"

namespace lathe {

absl::Status Draft::Draw(std::span<const float> logits) const {
  ASSIGN_OR_RETURN(const int32_t token, sampler->Sample(logits, *text));
  Add(token);
  return absl::OkStatus();
}

}  // namespace lathe
