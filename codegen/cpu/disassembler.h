// A compiled program's CPU code as text, where nothing but the code is left.
#pragma once

#include <string>

#include "runtime/program.h"

namespace lathe::cpu {

// The kernel's stages, and then the subroutines that they call.
std::string Disassemble(const Program& program, const Kernel& kernel);

}  // namespace lathe::cpu
