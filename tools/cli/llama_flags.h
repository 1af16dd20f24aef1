// llama.cpp's flags, but for those that are just another name for one of lathe's options.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "lathe/compiler.h"
#include "tools/cli/command.h"

namespace lathe::cli {

// A hidden switch that asks for what holds in any case.
Option Inert(std::string names);
// A hidden switch that is wrong usage.
Option Refused(std::string names, const char* remedy);

class LlamaFlags {
 public:
  void Declare(Options& options);
  absl::Status Check() const;
  // Puts them in lathe's terms. One that is not followed gets a notice, or in strict mode an error.
  absl::Status Apply(std::string& model, LoadOptions& load) const;

 private:
  std::string hub_file_;
  bool offline_ = false;
  int32_t gpu_layers_ = -1;  // As many as fit.
  bool fuse_attention_ = true;
  std::string key_type_;
  std::string value_type_;
  std::vector<std::string> unfollowed_;
};

}  // namespace lathe::cli
