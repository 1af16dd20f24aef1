// Turns the tensors of a model's files into the weights that a program reads.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "runtime/device_set.h"
#include "runtime/engine.h"
#include "runtime/memory.h"
#include "runtime/program.h"

namespace lathe {

// Whether there is a source of the right size for each weight. The functions below rely on it.
absl::Status CheckSources(const Program& program, const WeightSources& sources);

bool NeedsPacking(const Weight& weight, const WeightSources& sources);

struct LoadedWeights {
  std::vector<DeviceAddress> addresses;  // Of each of Program::weights, on its device.
  std::vector<Buffer> buffers;
  std::vector<FileSlice> in_place;
};

// Fills as few allocations as each device allows, in the program's order, letting go of the sources
// as it goes. The CPU's weights that are in one piece and need no packing stay where they lie.
absl::StatusOr<LoadedWeights> LoadWeights(const Program& program, const WeightSources& sources,
                                          DeviceSet& devices);

// Gives `write` the loaded bytes of one weight, in order, holding only a slice of them at a time.
// Each slice but the last is a multiple of 4 bytes.
absl::Status StreamWeight(const Program& program, const WeightSources& sources, size_t index,
                          CpuDevice& device, absl::FunctionRef<absl::Status(Bytes)> write);

}  // namespace lathe
