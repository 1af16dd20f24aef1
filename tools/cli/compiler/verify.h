// `lathe inspect --verify`.
#pragma once

#include <string>

#include "absl/status/status.h"
#include "lathe/compiler.h"
#include "tools/cli/inputs.h"

namespace lathe::cli {

class VerifyOption {
 public:
  // After the options that it excludes.
  void Declare(Options& options);
  bool given() const { return given_; }
  // Prints the report, and fails if the programs part.
  absl::Status Run(const std::string& model, const LoadOptions& load, bool json) const;

 private:
  bool given_ = false;
  TokenInput tokens_;
};

}  // namespace lathe::cli
