// Decoded PTX, and the two things done with it: loading and launching.
#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "tests/ptx_interpreter/memory.h"

namespace lathe::ptx {

struct Instruction;
struct Warp;
using Handler = void (*)(const Instruction&, Warp&);

enum class Flow : uint8_t { kNext, kBranch, kExit, kWholeWarp, kBarrier };

// Every operand, constants too, is a row of 32 words, one per lane. A 64-bit one takes two rows.
struct Instruction {
  static constexpr int kGuard = 17;

  Handler run;
  std::array<uint16_t, kGuard + 1> rows;  // In the order of the text; then the guard's.
  Flow flow;
  bool guarded : 1, negated : 1;
  std::array<int32_t, 2> offsets;  // Of the addresses, in order; or a branch's target.
  int32_t line;
};

// These take the first rows.
inline constexpr auto kSpecialRegisters = std::to_array<std::string_view>(
    {"%tid.x", "%tid.y", "%tid.z", "%ntid.x", "%ntid.y", "%ntid.z", "%ctaid.x", "%ctaid.y",
     "%ctaid.z", "%nctaid.x", "%nctaid.y", "%nctaid.z", "%laneid"});

inline constexpr uint32_t kMaxSharedBytes = 48 << 10;

using Extent = std::array<uint32_t, 3>;

enum class Sabotage { kNone, kWrong, kNan };

struct Kernel {
  struct Parameter {
    uint32_t offset, bytes;
  };

  std::string name;
  std::string title;  // For messages: the comment on the module's first line, or else the name.
  int sm = 0;
  std::vector<Parameter> parameters;
  uint32_t shared_bytes = 0;
  uint32_t max_threads = 1024;
  Extent required_block = {};  // Zeros if any will do.
  std::vector<Instruction> code;
  size_t rows = 0;
  std::vector<std::pair<uint16_t, uint32_t>> constants;  // A row and its value.
  Sabotage sabotage = Sabotage::kNone;                   // Of what it stores to global memory.
};

struct Module {
  std::vector<Kernel> kernels;
  std::vector<uint64_t> variables;  // Allocations.
};

// For a device and a driver that reads PTX up to `newest_ptx`, where 87 is 8.7. Throws Error.
Module Load(std::string_view text, int device_sm, int newest_ptx, Memory& memory);

// Throws Error.
void Launch(const Kernel& kernel, Extent grid, Extent block, std::span<const uint8_t> parameters,
            Memory& memory);

}  // namespace lathe::ptx
