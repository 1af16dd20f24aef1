// Keeps some of a model's routed experts in slots on their devices, and reads the others from the
// model's files when a layer needs them.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "lathe/options.h"
#include "lathe/telemetry.h"
#include "runtime/device_set.h"
#include "runtime/program.h"

namespace lathe {

struct WeightSources;

// For one thread at a time, the one that drives the devices. A `layer` is an index into
// Program::expert_layers.
//
//   cache.Fetch(layer, ids);
//   ...  // What needs no routed expert.
//   while (*cache.NextWave()) ...  // The launches that read the layer's tables.
class SlotCache {
 public:
  // What one slot for this layer takes on its device: as much as that device's largest expert.
  static int64_t SlotBytes(const Program& program, int64_t layer);
  // About the most main memory that reading takes, beside the slots.
  static int64_t ReaderBytes(const Program& program);

  // With RunOptions::expert_slots, each layer has that many slots, or one for each of its experts
  // if that is fewer. Else the layers of device d share shared_slots[d]. One slot is enough to run.
  // `weights` is LoadedWeights::addresses, of a load with Experts::kStreamed. The program and the
  // devices must outlive the cache, which keeps what it needs of `sources`.
  static absl::StatusOr<std::unique_ptr<SlotCache>> Create(const Program& program,
                                                           const WeightSources& sources,
                                                           DeviceSet& devices,
                                                           std::span<const DeviceAddress> weights,
                                                           const RunOptions& options,
                                                           std::span<const int64_t> shared_slots);
  ~SlotCache();

  // Starts to read those of `ids` that are in no slot, and ends any fetch before it. Ids may
  // repeat, and those that name no expert are left out.
  void Fetch(int64_t layer, std::span<const int32_t> ids);

  // Points the layer's tables at some of the fetched experts, hits first, and nulls their other
  // entries. It waits until there is at least one, and gives false once each has been in a wave.
  // The launches of the wave before must have been given to their device, as its slots may be
  // filled anew. After an error the fetch is over, and every slot is empty or right.
  absl::StatusOr<bool> NextWave();

  // Ends the fetch and drops all hints. For a step that fails part of the way through.
  void Abandon();

  // Reads the experts that `layer` will probably need, the likeliest first, while no fetch has a
  // read waiting and as far as buffers can be spared. It may be called during another layer's
  // fetch. The next Fetch drops those that it does not need, and no slot is the worse for them.
  void Hint(int64_t layer, std::span<const int32_t> ids);

  // Empties so many of the CPU's shared slots, and lets the CPU allocate their memory instead,
  // until the next call. Only between fetches, and at least one slot must remain.
  void Lend(int64_t count);

  // Of the hints whose reads had begun, those that the latest Fetch needed and did not need.
  struct HintOutcome {
    int64_t used = 0;
    int64_t wasted = 0;
  };
  HintOutcome hint_outcome() const;

  // What has been counted since the last Drain.
  ExpertTelemetry telemetry() const;
  ExpertTelemetry Drain();

  // How the files are read.
  const std::vector<Decision>& decisions() const;

 private:
  struct State;
  explicit SlotCache(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

}  // namespace lathe
