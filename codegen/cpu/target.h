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
  // What schedules ask: whether it has the instruction that codegen/cpu/instructions.h names.
  bool dots_bytes() const { return Has("avx512vnni") || Has("avxvnni"); }
  bool dots_signed_bytes() const { return Has("dotprod"); }
  bool dots_byte_pairs() const { return Has("avx2"); }
  bool dots_bfloat_pairs() const { return Has("avx512bf16"); }
  bool fuses_multiply_add() const { return Has("fma") || Has("neon"); }
  // A packed weight interleaves two vectors' worth of rows, so that each broadcast is used twice.
  int panel() const { return 2 * lanes; }
};

// Each architecture's, from its baseline, which has its name, to the fastest.
std::span<const Target> AllTargets();
// Null if there is none of that name.
const Target* FindTarget(std::string_view name);

}  // namespace lathe::cpu
