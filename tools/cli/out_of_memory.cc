#include "tools/cli/out_of_memory.h"

#include <cxxabi.h>
#include <unistd.h>

#include <cstdlib>
#include <exception>
#include <mutex>
#include <new>
#include <typeinfo>

#include "tools/cli/console.h"

namespace lathe::cli {

void ExitOutOfMemory() {
  static std::mutex first;  // Other threads that run out wait here for the end.
  first.lock();
  PrintAside(
      "lathe: error: out of memory; free some or raise its limit, or try a smaller context (-c) or "
      "model\n");
  _exit(EXIT_FAILURE);
}

void ExitWhenOutOfMemory() { std::set_new_handler(ExitOutOfMemory); }

void ThrowWhenOutOfMemory() {
  static const std::terminate_handler kUsual = std::get_terminate();
  std::set_terminate([] {
    const std::type_info* thrown = abi::__cxa_current_exception_type();
    if (thrown != nullptr && *thrown == typeid(std::bad_alloc)) ExitOutOfMemory();
    kUsual();
  });
  std::set_new_handler(nullptr);
}

}  // namespace lathe::cli
