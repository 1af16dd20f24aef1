// The CPUs that lathe has schedules for.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lathe::cpu {

struct Target {
  std::string name;
  std::vector<std::string> features;  // In LLVM's spelling.
  std::string tune;
  int lanes = 0;      // f32 values in a vector.
  int registers = 0;  // Vector registers.

  bool Has(std::string_view feature) const;
  // A packed weight interleaves two vectors' worth of rows, so that each broadcast is used twice.
  int panel() const { return 2 * lanes; }
};

// From the fewest instructions to the most.
std::span<const Target> AllTargets();
// Null if there is none of that name.
const Target* FindTarget(std::string_view name);

}  // namespace lathe::cpu
