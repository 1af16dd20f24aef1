// The instructions that the interpreter knows, each under its whole name. There are no others.
#pragma once

#include <bit>
#include <string>
#include <string_view>
#include <unordered_map>

#include "tests/ptx_interpreter/kernel.h"

namespace lathe::ptx {

// The oldest target and PTX version that have an instruction.
struct Since {
  int sm = 0, ptx = 0;
};

struct Form {
  Handler run;
  // The operands' syntax, a character for each token:
  //   p h w d   a predicate, or 16, 32 or 64 bits, that is read; P H W D if written
  //   g s k     an address in global memory, shared memory or the kernel's parameters
  //   l         a label
  //   x         16
  // and any other stands for itself.
  std::string operands;
  Since since;
  Flow flow = Flow::kNext;
  bool takes_wider = false;  // Registers may be wider than the type, as for ld, st and cvt.
  bool is_signed = false;    // How a wider result is filled.
};

using Forms = std::unordered_map<std::string, Form>;

// Under each spelling of a pattern: "add.s32|u32" has two, and so has "ld.global.nc|.b32".
void Add(Forms& forms, std::string_view pattern, const Form& form);

// "{w,w}" for two, "w" for one.
std::string VectorOf(char operand, int count);

template <class T>
inline constexpr char kRead = std::is_same_v<T, bool> ? 'p' : "hhwd"[std::bit_width(sizeof(T)) - 1];
template <class T>
inline constexpr char kWritten = kRead<T> - 'a' + 'A';

void AddArithmetic(Forms& forms);
void AddTransfers(Forms& forms);
void AddMatrixProducts(Forms& forms);

// Null if unknown.
const Form* FindForm(std::string_view name);

}  // namespace lathe::ptx
