// Turns the tensors of a model's files into the weights that a program reads.
#pragma once

#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "runtime/devices/cpu_device.h"
#include "runtime/engine.h"
#include "runtime/memory.h"
#include "runtime/program.h"

namespace lathe {

// Whether there is a source of the right size for each weight. The functions below rely on it.
absl::Status CheckSources(const Program& program, const WeightSources& sources);

struct LoadedWeights {
  std::vector<const void*> addresses;  // Of each of Program::weights.
  Mapping packed;
  std::vector<FileSlice> in_place;
};

// Packs into one allocation, in the program's order, letting go of the sources as it goes.
absl::StatusOr<LoadedWeights> LoadWeights(const Program& program, const WeightSources& sources,
                                          CpuDevice& device, MemoryBudget& budget);

// Gives `write` the loaded bytes of one weight, in order, holding only a slice of them at a time.
absl::Status StreamWeight(const Program& program, const WeightSources& sources, size_t index,
                          CpuDevice& device, absl::FunctionRef<absl::Status(Bytes)> write);

}  // namespace lathe
