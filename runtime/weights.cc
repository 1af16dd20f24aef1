#include "runtime/weights.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "support/arithmetic.h"
#include "support/cancellation.h"
#include "support/status.h"

namespace lathe {
namespace {

int64_t AlignmentOn(int64_t device) { return device == 0 ? kAlignment : kGpuAlignment; }

// Between the matrices of a weight that has been moved to its device.
int64_t Stride(const Program& program, size_t index) {
  const Weight& weight = program.weights[index];
  const int64_t bytes = weight.bytes / MatricesOf(program, index);
  return weight.streamed ? RoundUp(bytes, AlignmentOn(weight.device)) : bytes;
}

// Where each matrix lies, if all of them can be used there. Else nothing.
std::vector<FileSlice> InPlace(const Program& program, const WeightSources& sources, size_t index) {
  if (program.weights[index].device > 0 || sources.assemblies.contains(index)) return {};
  std::vector<FileSlice> matrices;
  for (int64_t matrix = 0, count = MatricesOf(program, index); matrix < count; ++matrix) {
    std::optional<FileSlice> ready = Packer(program, sources, index, matrix).Ready();
    if (!ready) return {};
    matrices.push_back(*std::move(ready));
  }
  return matrices;
}

void Evict(const Packer& packer) {
  for (const auto& [file, bytes] : packer.Extents()) {
    if (file) file->Evict(bytes);
  }
}

// Threads that first touch a huge page together would each clear one, and all but one in vain.
void Commit(const Buffer& buffer, ThreadPool& pool) {
  constexpr int64_t kHugePage = 2 << 20;
  pool.Run(CeilDiv(buffer.bytes(), kHugePage),
           [&](int64_t page, int) { PointerTo(buffer.address())[page * kHugePage] = {}; });
}

// Gives the weights of one device their addresses.
absl::Status Allocate(const Program& program, std::span<const size_t> indexes, Device& device,
                      LoadedWeights& loaded) {
  const bool cpu = device.info().api == Api::kCpu;
  const Purpose purpose = {
      "the weights",
      cpu ? "use a smaller model, --quantize it, or run it from a compiled .lathe file"
          : "use a smaller model, --quantize it, or pass --device cpu"};
  while (!indexes.empty()) {
    int64_t bytes = 0;
    size_t count = 0;
    for (; count < indexes.size(); ++count) {
      const size_t index = indexes[count];
      const int64_t start = RoundUp(bytes, AlignmentOn(program.weights[index].device));
      const int64_t end = start + MatricesOf(program, index) * Stride(program, index);
      if (!cpu && count > 0 && end > Buffer::Largest(device)) break;
      loaded.addresses[index] = start;
      bytes = end;
    }
    ASSIGN_OR_RETURN(Buffer buffer, Buffer::Allocate(device, bytes, purpose));
    for (const size_t index : indexes.first(count)) loaded.addresses[index] += buffer.address();
    loaded.buffers.push_back(std::move(buffer));
    indexes = indexes.subspan(count);
  }
  return absl::OkStatus();
}

// Puts the tables of a device's streamed weights in one buffer, and their addresses in `loaded`.
// `matrices` has each weight's entries, or none for a table of nulls.
absl::Status MakeTables(const Program& program, int64_t device,
                        std::span<const std::vector<DeviceAddress>> matrices, DeviceSet& devices,
                        LoadedWeights& loaded) {
  std::vector<DeviceAddress> tables;
  std::vector<std::pair<size_t, int64_t>> offsets;
  for (size_t i = 0; i < program.weights.size(); ++i) {
    if (!program.weights[i].streamed || program.weights[i].device != device) continue;
    const size_t start = tables.size();
    offsets.emplace_back(i, start * sizeof(DeviceAddress));
    tables.resize(start + RoundUp(MatricesOf(program, i), kGpuAlignment / sizeof(DeviceAddress)));
    std::ranges::copy(matrices[i], tables.data() + start);
  }
  if (tables.empty()) return absl::OkStatus();
  const Bytes bytes = std::as_bytes(std::span(tables));
  ASSIGN_OR_RETURN(Buffer buffer, Buffer::Allocate(devices[device], std::ssize(bytes),
                                                   {"the experts' tables", "use a smaller model"}));
  RETURN_IF_ERROR(devices[device].Upload(buffer.address(), bytes));
  for (const auto& [index, offset] : offsets) loaded.addresses[index] = buffer.address() + offset;
  loaded.buffers.push_back(std::move(buffer));
  return absl::OkStatus();
}

}  // namespace

bool FitsPageCache(const Program& program, const CpuDevice& cpu) {
  int64_t bytes = 0;
  for (const Weight& weight : program.weights) bytes += weight.source_bytes;
  return bytes <= cpu.info().free_bytes;
}

absl::Status CheckSources(const Program& program, const WeightSources& sources) {
  if (sources.slices.size() != program.weights.size()) {
    return Invalid("the program reads ", program.weights.size(), " tensors but was given ",
                   sources.slices.size(), "; compile it for this model");
  }
  for (size_t i = 0; i < program.weights.size(); ++i) {
    if (sources.borrowed.contains(i)) continue;
    const Weight& weight = program.weights[i];
    int64_t expected = sources.loaded ? weight.bytes : weight.source_bytes;
    if (const auto apart = sources.strides.find(i); apart != sources.strides.end()) {
      const int64_t matrices = MatricesOf(program, i);
      expected = (matrices - 1) * apart->second + expected / matrices;
    }
    int64_t found = std::ssize(sources.slices[i].bytes);
    if (const auto assembly = sources.assemblies.find(i); assembly != sources.assemblies.end()) {
      found = assembly->second->rows * assembly->second->row_bytes();
    }
    if (found != expected) {
      return Invalid("tensor ", weight.source, " has ", found, " bytes where the program expects ",
                     expected, "; compile it for this model");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<LoadedWeights> LoadWeights(const Program& program, const WeightSources& sources,
                                          DeviceSet& devices, Experts experts) {
  const bool streaming = experts == Experts::kStreamed;
  LoadedWeights loaded;
  loaded.addresses.resize(program.weights.size());
  std::vector<std::vector<DeviceAddress>> matrices(program.weights.size());
  std::vector<std::vector<size_t>> moved(devices.size());
  for (size_t i = 0; i < program.weights.size(); ++i) {
    const Weight& weight = program.weights[i];
    if ((streaming && weight.streamed) || sources.borrowed.contains(i)) continue;
    if (!streaming) {
      for (const FileSlice& matrix : InPlace(program, sources, i)) {
        matrices[i].push_back(AddressOf(matrix.bytes.data()));
      }
    }
    if (matrices[i].empty()) {
      moved[weight.device].push_back(i);
    } else {
      loaded.addresses[i] = matrices[i].front();
      loaded.in_place.push_back(sources.slices[i]);
    }
  }
  // The large allocations come first, so that too little memory shows before the slow part.
  for (int64_t device = 0; device < devices.size(); ++device) {
    RETURN_IF_ERROR(Allocate(program, moved[device], devices[device], loaded));
  }
  CpuDevice& cpu = devices.cpu();
  if (!moved[0].empty()) Commit(loaded.buffers.front(), cpu.pool());
  const bool evict = streaming && !FitsPageCache(program, cpu);
  for (int64_t device = 0; device < devices.size(); ++device) {
    for (const size_t i : moved[device]) {
      PackingRoom room;
      for (int64_t matrix = 0, count = MatricesOf(program, i); matrix < count; ++matrix) {
        RETURN_IF_ERROR(CheckCancelled());
        const Packer packer(program, sources, i, matrix);
        const DeviceAddress to = loaded.addresses[i] + matrix * Stride(program, i);
        RETURN_IF_ERROR(device == 0 ? packer.Fill(to, cpu, room)
                                    : packer.Upload(devices[device], to, cpu, room));
        if (evict) Evict(packer);
        matrices[i].push_back(to);
      }
    }
    RETURN_IF_ERROR(MakeTables(program, device, matrices, devices, loaded));
  }
  return loaded;
}

absl::Status StreamWeight(const Program& program, const WeightSources& sources, size_t index,
                          CpuDevice& device, absl::FunctionRef<absl::Status(Bytes)> write) {
  PackingRoom room;
  for (int64_t matrix = 0, count = MatricesOf(program, index); matrix < count; ++matrix) {
    RETURN_IF_ERROR(Packer(program, sources, index, matrix).Stream(device, room, write));
  }
  return absl::OkStatus();
}

}  // namespace lathe
