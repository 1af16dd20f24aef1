// Loads a model twice, as asked for and at -O0 on the CPU, and runs the two side by side.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "lathe/compiler.h"
#include "runtime/verify/verify.h"

namespace lathe {

struct ModelVerification : Verification {
  int64_t tokens = 0;
  std::vector<std::string> devices;  // The tuned side's, as Kernel::device counts them.
};

// Without `tokens`, it makes some up.
absl::StatusOr<ModelVerification> VerifyModel(std::string_view model, LoadOptions options,
                                              std::vector<int32_t> tokens);

}  // namespace lathe
