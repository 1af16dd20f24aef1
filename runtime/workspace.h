// The memory in which a sweep of chunks is computed, on every device, and what binds a launch to
// it.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "runtime/chunk.h"
#include "runtime/device_set.h"
#include "runtime/journal.h"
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
  int64_t row_start = 0;  // Where the chunk's own parts of the arenas begin, in a sweep.
  int64_t input_start = 0;
  JournalPlace journal;
};

class Workspace {
 public:
  Workspace(const Program& program, DeviceSet& devices, std::span<const DeviceAddress> weights);

  // Makes room for chunks that are computed in lockstep. Each has rows and inputs of its own, and
  // they take turns with the scores and the results. An arena grows to the most that was ever
  // needed. `before_moving` is called before one is freed.
  absl::Status Reserve(const Phase& phase, std::span<const Chunk> sweep,
                       absl::FunctionRef<void()> before_moving);
  // Likewise gives the journaled ones among a step's chunks their places. What they write there
  // lasts until the next call.
  absl::Status ReserveJournal(std::span<Chunk> chunks, absl::FunctionRef<void()> before_moving);
  void FreeCpuRows() { arenas_[0].rows = {}; }
  void Select(size_t chunk) { selected_ = chunk; }
  // Gives each of the phase's devices the selected chunk's inputs in one upload, and its features
  // in another. The page tables are those that its sequences have now.
  absl::Status Upload(const Chunk& chunk);
  // All three, for a chunk on its own.
  absl::Status Prepare(const Phase& phase, const Chunk& chunk,
                       absl::FunctionRef<void()> before_moving);

  // These are for the selected chunk.
  const ChunkShape& shape() const { return lane().shape; }
  int64_t Rows(bool wanted) const { return wanted ? shape().result_rows : shape().rows; }
  int64_t RowsOf(const Launch& launch) const { return Rows(launch.wanted_rows); }
  // Prefill's wanted rows alone, which is what its launches on those see.
  const Chunk& wanted() const { return lane().wanted; }
  // In a journaled chunk, these two take the program's own binding or offset. See Journal::Find.
  DeviceAddress Resolve(int64_t device, const Binding& binding) const;
  DeviceAddress ResolveRows(int64_t device, const int64_t& offset) const;
  // Reuses the dispatch's memory.
  void Bind(const Launch& launch, const LoadedKernel& kernel, size_t stage,
            Dispatch& dispatch) const;
  // Reads the experts that each of the launch's rows has in one of its bindings.
  absl::Status AppendIds(const Launch& launch, const Binding& binding, const ExpertLayer& layer,
                         std::vector<int32_t>& ids);
  // The logits or choices, in the host's memory.
  absl::StatusOr<const std::byte*> FetchResults();
  // For the rows that have a place for them.
  absl::Status FetchTaps(const Chunk& chunk);

 private:
  struct Arenas {
    Buffer inputs;  // Lists with an entry for each row, and then the page tables.
    Buffer rows;
    Buffer scores;
    Buffer results;
    Buffer journal;
  };

  // One chunk of the sweep.
  struct Lane {
    ChunkShape shape;
    Chunk wanted;
    int64_t capacity = 0;
  };

  const Lane& lane() const { return lanes_[selected_]; }
  const PhaseDevices& phase_devices() const;
  DeviceAddress Inputs(int64_t device) const;
  int64_t ListBytes() const;
  int64_t AllListBytes() const;
  int64_t TableBytes() const;
  int64_t InputBytes(const Chunk& chunk) const;
  absl::Status UploadFeatures(const Port& port, const Chunk& chunk);
  absl::Status UploadInputs(int64_t device, const Chunk& chunk);
  // Writes the rows' lists at `start`, and their page tables at `table`, which it moves on.
  void PutRows(int64_t device, const Chunk& chunk, int64_t start, int64_t& table);
  void Put(int64_t start, int64_t index, auto value);

  const Program& program_;
  DeviceSet& devices_;
  std::span<const DeviceAddress> weights_;
  bool has_ring_;
  Journal journal_;
  std::vector<PhaseDevices> phase_devices_;  // In the order of PhasesOf.
  std::vector<Arenas> arenas_;
  std::vector<Lane> lanes_;
  size_t selected_ = 0;
  std::vector<std::byte> inputs_;
  std::vector<float> floats_;  // On their way to or from a device.
};

}  // namespace lathe
