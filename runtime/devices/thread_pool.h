// Runs short parallel loops, one after another, with microseconds between them.
#pragma once

#include <cstdint>
#include <memory>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "lathe/options.h"

namespace lathe {

// The number of threads for RunOptions::threads, and the reason. Zero follows the process's CPU
// affinity and its container's quota.
struct ThreadCount {
  int count = 1;
  Decision decision;
};
absl::StatusOr<ThreadCount> ChooseThreadCount(int requested);

// Workers spin briefly between loops and then sleep. Not for use by several threads at once.
class ThreadPool {
 public:
  // The calling thread counts as one of `threads`.
  static absl::StatusOr<std::unique_ptr<ThreadPool>> Create(int threads);
  ~ThreadPool();

  int size() const;

  // Calls `body` once for each task in [0, tasks), and returns when all calls have. Each thread
  // goes through its own run of tasks in order and then helps the others, so a thread that is late
  // holds nobody up. `thread` is below size(), and 0 for the caller. Allocates nothing.
  using Body = absl::FunctionRef<void(int64_t task, int thread)>;
  void Run(int64_t tasks, Body body);

 private:
  struct State;
  explicit ThreadPool(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

}  // namespace lathe
