// Where the time of some steps went.
#pragma once

#include <cstdint>
#include <vector>

#include "runtime/program.h"

namespace lathe {

struct Chunk;

// Sums over all the launches of one kernel.
struct KernelProfile {
  // Adds the Kernel::cost of a launch over `rows` of the chunk's rows.
  void Count(const Cost& cost, int64_t rows, const Chunk& chunk);

  struct StageProfile {
    double seconds = 0;
    int64_t tasks = 0;
  };
  std::vector<StageProfile> stages;
  int64_t launches = 0;
  double bytes = 0;
  double operations = 0;
};

// As Program::kernels counts them.
struct Profile {
  std::vector<KernelProfile> kernels;
};

}  // namespace lathe
