// NVIDIA's driver library, opened at run time, and what it says about its GPUs.
#pragma once

#include <string>
#include <string_view>

#include "runtime/devices/cuda/api.h"
#include "runtime/devices/device.h"

namespace lathe::cuda {

struct Driver {
  // The library stays loaded, as its threads outlive every context.
  static absl::StatusOr<Driver> Open();

  // An error that a context does not survive is kUnavailable. `action` follows "could not".
  absl::Status Check(Result result, std::string_view action) const;

  // All but the free memory, which only a context can tell.
  absl::StatusOr<DeviceInfo> Describe(int index) const;

  int version = 0;
  int device_count = 0;
  bool emulated = false;
#define LATHE_DECLARE(symbol, ...) Result (*symbol)(__VA_ARGS__) = nullptr;
  LATHE_CUDA_FUNCTIONS(LATHE_DECLARE)
#undef LATHE_DECLARE
};

// A GPU's primary context, which all users of CUDA in the process share. It is the calling thread's
// current one only during Run, so a device may move between threads and disturbs no other library.
class PrimaryContext {
 public:
  explicit PrimaryContext(const Driver& driver) : driver_(driver) {}
  PrimaryContext(const PrimaryContext&) = delete;
  ~PrimaryContext();

  // Fills in the free memory.
  absl::Status Retain(DeviceInfo& info);

  template <typename Calls>
  Result Run(const Calls& calls) const {
    if (const Result pushed = driver_.cuCtxPushCurrent_v2(context_); Failed(pushed)) return pushed;
    const Result result = calls();
    Context popped = nullptr;
    driver_.cuCtxPopCurrent_v2(&popped);
    return result;
  }

 private:
  const Driver& driver_;
  int device_ = 0;
  Context context_ = nullptr;
};

}  // namespace lathe::cuda
