// SIGTERM and SIGINT, as something to wait for.
#pragma once

#include <atomic>
#include <csignal>

#include "tools/server/descriptor.h"

namespace lathe::server {

// While it lives, one signal sets `first`, the next sets `second`, and a third ends the process.
// A process has one at a time.
class StopSignals {
 public:
  StopSignals(const Latch& first, const Latch& second) {
    first_ = &first;
    second_ = &second;
    HandleWith(Receive);
  }
  StopSignals(const StopSignals&) = delete;
  StopSignals& operator=(const StopSignals&) = delete;
  ~StopSignals() { HandleWith(SIG_DFL); }

 private:
  static void HandleWith(void (*handler)(int)) {
    for (const int number : {SIGTERM, SIGINT}) std::signal(number, handler);
  }

  static void Receive(int) {
    if (const Latch* first = first_.exchange(nullptr)) return first->Set();
    HandleWith(SIG_DFL);
    second_.load()->Set();
  }

  static inline std::atomic<const Latch*> first_ = nullptr;
  static inline std::atomic<const Latch*> second_ = nullptr;
};

}  // namespace lathe::server
