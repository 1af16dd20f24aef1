// A model as the C API's handles share it: among threads, and beyond its end.
#pragma once

#include <atomic>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <optional>
#include <shared_mutex>
#include <string>
#include <vector>

#include "api/c/boundary.h"

namespace lathe::c {

// Serves threads in the order of their coming. With a plain mutex, one that computes round after
// round would keep the others out.
class Turns {
 public:
  void lock();
  void unlock();

 private:
  std::mutex mutex_;
  std::condition_variable changed_;
  uint64_t issued_ = 0;
  uint64_t served_ = 0;
};

class SharedModel {
 public:
  using Loader = absl::FunctionRef<absl::StatusOr<Model>(const LoadOptions&)>;
  static absl::StatusOr<lathe_model*> Load(LoadOptions options, const lathe_control* control,
                                           Loader load);

  // One turn at the model and its sequences, unless it is closed or the control is cancelled.
  absl::Status Compute(const lathe_control* control, absl::FunctionRef<absl::Status(Model&)> work);
  // For the model's text, which needs no turn.
  absl::Status Read(absl::FunctionRef<absl::Status(Model&)> work);
  // One turn even if it is closed, for freeing sequences.
  void Release(absl::FunctionRef<void()> work);
  void Close();

 private:
  absl::Status CheckOpen() const;

  Turns turns_;
  std::shared_mutex readers_;
  std::atomic<bool> closed_ = false;
  std::vector<std::string> notices_;  // Held until the turn is over, so a callback may take one.
  std::optional<Model> model_;
};

}  // namespace lathe::c

struct lathe_model {
  std::shared_ptr<lathe::c::SharedModel> shared;
  lathe::ModelInfo loaded;  // What `info` points into.
  lathe_info info;
};
