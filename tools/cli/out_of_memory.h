// How the programs end when an allocation fails: with a message and the exit status 1.
#pragma once

namespace lathe::cli {

[[noreturn]] void ExitOutOfMemory();

// From now on a failed allocation ends the process where it happens. Unwinding is not safe through
// LLVM, which is built without exceptions.
void ExitWhenOutOfMemory();

// From now on it throws, so that one request can fail alone. Uncaught, it still ends the process.
void ThrowWhenOutOfMemory();

}  // namespace lathe::cli
