#pragma once

#include <string>

namespace lathe {

// The linker's hash, in hex, of the program or shared library that holds this address. If it was
// linked without one, a value that no other process gives.
std::string BuildId(const void* address);

}  // namespace lathe
