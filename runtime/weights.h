// Turns the tensors of a model's files into the weights that a program reads.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "runtime/device_set.h"
#include "runtime/engine.h"
#include "runtime/memory.h"
#include "runtime/packer.h"
#include "runtime/program.h"

namespace lathe {

// Whether there is a source of the right size for each weight. The functions below rely on it.
absl::Status CheckSources(const Program& program, const WeightSources& sources);

// Whether the page cache could keep the model's files beside all that `cpu` has allocated. If not,
// what has been read is better dropped at once than left to push out the process's own memory.
bool FitsPageCache(const Program& program, const CpuDevice& cpu);

enum class Experts : uint8_t { kResident, kStreamed };

struct LoadedWeights {
  // Of each of Program::weights, on its device. Of a streamed weight, that of its table.
  std::vector<DeviceAddress> addresses;
  std::vector<Buffer> buffers;
  std::vector<FileSlice> in_place;
};

// Fills as few allocations as each device allows, in the program's order, letting go of the sources
// as it goes. The CPU's weights that are in one piece and need no packing stay where they lie.
// Borrowed weights are left without an address.
//
// With kStreamed, the tables are left null for a SlotCache, and no weight stays in its file: reads
// could push it out of memory, and a change to the file would go unnoticed.
absl::StatusOr<LoadedWeights> LoadWeights(const Program& program, const WeightSources& sources,
                                          DeviceSet& devices, Experts experts = Experts::kResident);

// Gives `write` the loaded bytes of one weight, in order, holding only a slice of them at a time.
// A streamed weight's matrices follow each other with no gap.
absl::Status StreamWeight(const Program& program, const WeightSources& sources, size_t index,
                          CpuDevice& device, absl::FunctionRef<absl::Status(Bytes)> write);

}  // namespace lathe
