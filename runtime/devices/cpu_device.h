// Runs a program's kernels on this machine's CPUs.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "runtime/devices/os.h"
#include "runtime/devices/thread_pool.h"
#include "runtime/program.h"

namespace lathe {

// What all tasks of a launch have in common. See CpuKernel.
struct KernelCall {
  void* const* arguments = nullptr;
  int64_t rows = 0;
  int64_t span = 0;
  std::byte* const* const* pages = nullptr;
};

class CpuDevice {
 public:
  // Does not ask whether the CPU has the program's features, as load kernels need none of them.
  static absl::StatusOr<CpuDevice> Create(const Program& program, int threads);

  // The scratch memory that each thread holds.
  static int64_t ScratchBytes(const Program& program);

  // Each returns when its work is done.
  void Run(const Kernel& kernel, const KernelCall& call);
  void RunTasks(const Stage& stage, int64_t first, int64_t count, const KernelCall& call);

 private:
  Mapping code_;
  Mapping scratch_;
  int64_t scratch_stride_ = 0;
  std::unique_ptr<ThreadPool> pool_;
};

}  // namespace lathe
