// What the STAND_IN_CUDA_* variables ask for. README.md gives their syntax.
#pragma once

#include <string>
#include <vector>

#include "tests/ptx_interpreter/kernel.h"

namespace lathe::ptx {

struct Settings {
  struct Failure {
    std::string function;
    int call;
    bool and_later;
    cuda::Result code;
  };

  // Throws Error, so that a misspelt fault cannot pass for one that was survived.
  static Settings FromEnvironment();

  std::vector<int> sms;  // One for each device.
  size_t memory = 0;
  int version = 0;
  int newest_ptx = 0;
  std::string log;
  std::string ptxas;
  std::vector<Failure> failures;
  std::vector<std::pair<std::string, Sabotage>> sabotages;
};

}  // namespace lathe::ptx
