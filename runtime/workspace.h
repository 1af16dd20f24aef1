// The memory in which a chunk is computed, on every device, and what binds a launch to it.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "runtime/chunk.h"
#include "runtime/device_set.h"
#include "runtime/memory.h"
#include "runtime/phase.h"

namespace lathe {

// A kernel's stages, or its twin's, on their device.
struct LoadedKernel {
  static absl::StatusOr<LoadedKernel> Load(Device& device, std::span<const Stage> stages);

  std::span<const Stage> stages;
  std::vector<int64_t> handles;
};

// All that a phase's dispatches depend on, beside where the arenas lie.
struct ChunkShape {
  bool operator==(const ChunkShape&) const = default;

  const Phase* phase = nullptr;
  int64_t rows = 0;
  int64_t result_rows = 0;  // None if no row is wanted; else the wanted in prefill, all in decode.
  int64_t span = 0;
};

class Workspace {
 public:
  Workspace(const Program& program, DeviceSet& devices, std::span<const DeviceAddress> weights);

  // Makes room, and gives each of the phase's devices the chunk's inputs in one upload. An arena
  // grows to the most that was ever needed. `before_moving` is called before one is freed.
  absl::Status Prepare(const Phase& phase, const Chunk& chunk,
                       absl::FunctionRef<void()> before_moving);

  // These are for the chunk that was prepared last.
  const ChunkShape& shape() const { return shape_; }
  int64_t RowsOf(const Launch& launch) const {
    return launch.wanted_rows ? shape_.result_rows : shape_.rows;
  }
  // Prefill's wanted rows alone, which is what its launches on those see.
  const Chunk& wanted() const { return wanted_; }
  DeviceAddress Resolve(int64_t device, const Binding& binding) const;
  // Reuses the dispatch's memory.
  void Bind(const Launch& launch, const LoadedKernel& kernel, size_t stage,
            Dispatch& dispatch) const;
  // The logits or choices, in the host's memory.
  absl::StatusOr<const std::byte*> FetchResults();

 private:
  struct Arenas {
    Buffer inputs;  // Lists with an entry for each row, and then the page tables.
    Buffer rows;
    Buffer scores;
    Buffer results;
  };

  const PhaseDevices& phase_devices() const;
  int64_t ListBytes() const;
  int64_t AllListBytes() const;
  int64_t TableBytes() const;
  int64_t InputBytes(const Chunk& chunk) const;
  absl::Status UploadInputs(int64_t device, const Chunk& chunk);
  // Writes the rows' lists at `start`, and their page tables at `table`, which it moves on.
  void PutRows(int64_t device, const Chunk& chunk, int64_t start, int64_t& table);
  void Put(int64_t start, int64_t index, auto value);

  const Program& program_;
  DeviceSet& devices_;
  std::span<const DeviceAddress> weights_;
  bool has_ring_;
  std::vector<PhaseDevices> phase_devices_;  // In the order of PhasesOf.
  std::vector<Arenas> arenas_;
  ChunkShape shape_;
  Chunk wanted_;
  int64_t capacity_ = 0;
  std::vector<std::byte> inputs_;
};

}  // namespace lathe
