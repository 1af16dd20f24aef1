#pragma once

#include <atomic>
#include <system_error>
#include <thread>
#include <vector>

#include "llvm/ADT/STLFunctionalExtras.h"

namespace lathe::emit {

inline void InParallel(size_t jobs, size_t threads, llvm::function_ref<void(size_t job)> run) {
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    for (size_t job = next++; job < jobs; job = next++) run(job);
  };
  std::vector<std::jthread> helpers;
  try {
    for (size_t i = 1; i < threads && i < jobs; ++i) helpers.emplace_back(work);
  } catch (const std::system_error&) {  // NOLINT(bugprone-empty-catch): fewer threads do it all.
  }
  work();
}

}  // namespace lathe::emit
