// Makes the bytes that kernels read, from those that a model's files hold.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "runtime/devices/cpu_device.h"
#include "runtime/engine.h"
#include "runtime/program.h"
#include "support/assembly.h"

namespace lathe {

bool NeedsPacking(const Weight& weight, const WeightSources& sources);

// A streamed weight is packed expert by expert. Any other counts as one matrix.
int64_t MatricesOf(const Program& program, size_t weight);

// Memory for what is on its way, which is kept from one matrix to the next.
struct PackingRoom {
  class Area {
   public:
    // What it held is lost if it has to grow.
    absl::StatusOr<std::byte*> Reserve(int64_t bytes, std::string_view tensor);

   private:
    Mapping memory_;
    int64_t bytes_ = 0;
  };
  Area assembled;
  Area packed;
};

// Makes one matrix, a slice of its tasks at a time, on all of the CPU's threads. It copies the
// source or puts its rows together, or runs the load kernel, or does one after the other.
class Packer {
 public:
  // About how much of a source is resident at once.
  static constexpr int64_t kSliceBytes = 16 << 20;

  // The sources have passed CheckSources, and outlive the packer.
  Packer(const Program& program, const WeightSources& sources, size_t weight, int64_t matrix = 0);

  int64_t bytes() const { return bytes_; }
  // The matrix itself, if the source holds it in one piece that needs no packing.
  std::optional<FileSlice> Ready() const;
  // What the matrix is made of.
  std::vector<FileSlice> Extents() const;

  // Both read the extents from `copies` if that is given. Else they read the files' mappings, and
  // let go of them as they go.
  absl::Status Fill(DeviceAddress destination, CpuDevice& cpu, PackingRoom& room,
                    std::optional<Locator> copies = {}) const;
  // Gives `write` the bytes in order. Each slice but the last is a multiple of 4 bytes.
  absl::Status Stream(CpuDevice& cpu, PackingRoom& room,
                      absl::FunctionRef<absl::Status(Bytes)> write,
                      std::optional<Locator> copies = {}) const;
  // As Fill, for a GPU. It writes up to the next multiple of 4 bytes.
  absl::Status Upload(Device& gpu, DeviceAddress destination, CpuDevice& cpu, PackingRoom& room,
                      std::optional<Locator> copies = {}) const;

 private:
  int64_t slices() const;
  // Where a slice starts in the packed matrix.
  int64_t Offset(int64_t slice) const;
  absl::Status Pack(int64_t slice, DeviceAddress destination, CpuDevice& cpu, PackingRoom& room,
                    std::optional<Locator> copies) const;
  void Assemble(int64_t first_task, int64_t tasks, std::byte* out, CpuDevice& cpu,
                std::optional<Locator> copies) const;
  // Lets go of the source, as far as the tasks before `end` read it.
  void Release(int64_t end) const;

  const Weight& weight_;
  const FileSlice& stack_;              // The source of all the weight's matrices,
  const Assembly* assembly_ = nullptr;  // unless this is.
  std::optional<FileSlice> piece_;      // The matrix's source, if it need not be put together.
  const Stage* stage_ = nullptr;
  int64_t rows_ = 0;
  int64_t first_row_ = 0;
  int64_t bytes_ = 0;
  // With no kernel, a task is a row to put together, or else a run of bytes to copy.
  int64_t task_rows_ = 1;
  int64_t tasks_ = 0;
  int64_t source_task_bytes_ = 0;
  int64_t task_bytes_ = 0;
  int64_t slice_tasks_ = 0;
};

}  // namespace lathe
