#include "runtime/weights.h"

#include <algorithm>
#include <array>
#include <utility>

#include "support/arithmetic.h"
#include "support/status.h"

namespace lathe {
namespace {

// How much of a source is resident at once.
constexpr int64_t kSliceBytes = 16 << 20;

void Release(const FileSlice& source, int64_t leading_bytes) {
  if (!source.file) return;
  source.file->Release(source.bytes.first(std::min<size_t>(leading_bytes, source.bytes.size())));
}

// Null for a source that lies in one piece.
const Assembly* AssemblyOf(const WeightSources& sources, size_t index) {
  const auto found = sources.assemblies.find(index);
  return found == sources.assemblies.end() ? nullptr : found->second.get();
}

bool IsReady(const Program& program, const WeightSources& sources, size_t index) {
  return !NeedsPacking(program.weights[index], sources) && AssemblyOf(sources, index) == nullptr;
}

// Makes one weight, a slice of its tasks at a time. It puts the source's rows together, or runs the
// load kernel, or does one after the other. With no kernel, a task is a row.
class Packer {
 public:
  Packer(const Program& program, const WeightSources& sources, size_t index)
      : weight_(program.weights[index]),
        source_(sources.slices[index]),
        assembly_(AssemblyOf(sources, index)),
        stage_(weight_.kernel < 0 ? nullptr : &program.kernels[weight_.kernel].stages.front()),
        task_rows_(stage_ == nullptr ? 1 : stage_->rows_per_task),
        tasks_(CeilDiv(weight_.rows, task_rows_)),
        source_task_bytes_(CappedProduct(CeilDiv(weight_.source_bytes, weight_.rows), task_rows_)),
        task_bytes_(stage_ == nullptr ? source_task_bytes_ : weight_.task_bytes),
        slice_tasks_(RoundUp(CeilDiv(kSliceBytes, std::max(source_task_bytes_, task_bytes_)), 4)) {}

  int64_t slices() const { return CeilDiv(tasks_, slice_tasks_); }

  // Where a slice starts in the packed weight.
  int64_t Offset(int64_t slice) const {
    return std::min(slice * slice_tasks_ * task_bytes_, weight_.bytes);
  }

  // `destination` is where the whole weight starts.
  absl::Status Pack(int64_t slice, DeviceAddress destination, CpuDevice& device) {
    const int64_t first = slice * slice_tasks_;
    const int64_t count = std::min(slice_tasks_, tasks_ - first);
    if (stage_ == nullptr) {
      Assemble(first, count, PointerTo(destination + Offset(slice)), device);
      return absl::OkStatus();
    }
    DeviceAddress source = AddressOf(source_.bytes.data());
    if (assembly_ != nullptr) {
      if (slice == 0) {
        ASSIGN_OR_RETURN(rows_, Room(count * source_task_bytes_));
      }
      Assemble(first, count, rows_.data(), device);
      source = AddressOf(rows_.data()) - first * source_task_bytes_;
    }
    ASSIGN_OR_RETURN(const int64_t kernel, device.Load(*stage_));
    const uint64_t rows = weight_.rows;
    device.Run({kernel, count, {rows, 0, 0, source, destination}}, first);
    Release(source_, CappedProduct(first + count, source_task_bytes_));
    return absl::OkStatus();
  }

  absl::StatusOr<Mapping> Room(int64_t bytes) const {
    absl::StatusOr<Mapping> memory = Mapping::ForData(bytes + kSlackBytes);
    RETURN_IF_ERROR(WithContext(memory.status(), "no memory to pack tensor ", weight_.source));
    return memory;
  }

 private:
  void Assemble(int64_t first_task, int64_t tasks, std::byte* out, CpuDevice& device) const {
    const int64_t first = first_task * task_rows_;
    const int64_t rows = std::min(tasks * task_rows_, weight_.rows - first);
    const int64_t passes = assembly_->Passes(kSliceBytes);
    for (int64_t pass = 0; pass < passes; ++pass) {
      device.pool().Run(CeilDiv(rows, Assembly::kTileRows), [&](int64_t tile, int /*thread*/) {
        const int64_t done = tile * Assembly::kTileRows;
        assembly_->Write(pass, passes, first + done, std::min(Assembly::kTileRows, rows - done),
                         out + done * assembly_->row_bytes());
      });
      assembly_->Release(first, rows);
    }
  }

  const Weight& weight_;
  const FileSlice& source_;
  const Assembly* assembly_;
  const Stage* stage_;
  int64_t task_rows_;
  int64_t tasks_;
  int64_t source_task_bytes_;
  int64_t task_bytes_;
  int64_t slice_tasks_;
  Mapping rows_;  // A slice of the source, put together.
};

// Fills the place of one weight.
absl::Status Place(const Program& program, const WeightSources& sources, size_t index,
                   DeviceSet& devices, DeviceAddress to) {
  const Weight& weight = program.weights[index];
  if (weight.device == 0) {
    Packer packer(program, sources, index);
    for (int64_t slice = 0; slice < packer.slices(); ++slice) {
      RETURN_IF_ERROR(packer.Pack(slice, to, devices.cpu()));
    }
    return absl::OkStatus();
  }
  Device& gpu = devices[weight.device];
  return StreamWeight(program, sources, index, devices.cpu(), [&](Bytes slice) {
    std::array<std::byte, 4> tail{};
    const size_t whole = slice.size() - slice.size() % tail.size();
    if (whole > 0) RETURN_IF_ERROR(gpu.Upload(to, slice.first(whole)));
    to += whole;
    std::ranges::copy(slice.subspan(whole), tail.begin());
    return whole == slice.size() ? absl::OkStatus() : gpu.Upload(to, tail);
  });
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
      const int64_t start = RoundUp(bytes, cpu ? kAlignment : kGpuAlignment);
      const int64_t end = start + program.weights[indexes[count]].bytes;
      if (!cpu && count > 0 && end > Buffer::Largest(device)) break;
      loaded.addresses[indexes[count]] = start;
      bytes = end;
    }
    ASSIGN_OR_RETURN(Buffer buffer, Buffer::Allocate(device, bytes, purpose));
    for (const size_t index : indexes.first(count)) loaded.addresses[index] += buffer.address();
    loaded.buffers.push_back(std::move(buffer));
    indexes = indexes.subspan(count);
  }
  return absl::OkStatus();
}

}  // namespace

bool NeedsPacking(const Weight& weight, const WeightSources& sources) {
  return !sources.loaded && weight.kernel >= 0;
}

absl::Status CheckSources(const Program& program, const WeightSources& sources) {
  if (sources.slices.size() != program.weights.size()) {
    return Invalid("the program reads ", program.weights.size(), " tensors but was given ",
                   sources.slices.size(), "; compile it for this model");
  }
  for (size_t i = 0; i < program.weights.size(); ++i) {
    const Weight& weight = program.weights[i];
    const int64_t expected = sources.loaded ? weight.bytes : weight.source_bytes;
    const Assembly* assembly = AssemblyOf(sources, i);
    const int64_t found = assembly == nullptr ? std::ssize(sources.slices[i].bytes)
                                              : assembly->rows * assembly->row_bytes();
    if (found != expected) {
      return Invalid("tensor ", weight.source, " has ", found, " bytes where the program expects ",
                     expected, "; compile it for this model");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<LoadedWeights> LoadWeights(const Program& program, const WeightSources& sources,
                                          DeviceSet& devices) {
  LoadedWeights loaded;
  loaded.addresses.resize(program.weights.size());
  std::vector<std::vector<size_t>> moved(devices.size());
  for (size_t i = 0; i < program.weights.size(); ++i) {
    const Weight& weight = program.weights[i];
    if (weight.device > 0 || !IsReady(program, sources, i)) {
      moved[weight.device].push_back(i);
    } else {
      loaded.addresses[i] = AddressOf(sources.slices[i].bytes.data());
      loaded.in_place.push_back(sources.slices[i]);
    }
  }
  // All allocations come first, so that too little memory shows before the slow part.
  for (int64_t device = 0; device < devices.size(); ++device) {
    RETURN_IF_ERROR(Allocate(program, moved[device], devices[device], loaded));
  }
  if (!moved[0].empty()) Commit(loaded.buffers.front(), devices.cpu().pool());
  for (const std::vector<size_t>& indexes : moved) {
    for (const size_t i : indexes) {
      RETURN_IF_ERROR(Place(program, sources, i, devices, loaded.addresses[i]));
    }
  }
  return loaded;
}

absl::Status StreamWeight(const Program& program, const WeightSources& sources, size_t index,
                          CpuDevice& device, absl::FunctionRef<absl::Status(Bytes)> write) {
  const Weight& weight = program.weights[index];
  const FileSlice& source = sources.slices[index];
  if (IsReady(program, sources, index)) {
    for (int64_t offset = 0; offset < weight.bytes; offset += kSliceBytes) {
      const int64_t size = std::min(kSliceBytes, weight.bytes - offset);
      RETURN_IF_ERROR(write(source.bytes.subspan(offset, size)));
      Release(source, offset + size);
    }
    return absl::OkStatus();
  }

  Packer packer(program, sources, index);
  ASSIGN_OR_RETURN(const Mapping buffer, packer.Room(packer.Offset(1)));
  for (int64_t slice = 0; slice < packer.slices(); ++slice) {
    // The kernel adds the slice's offset to its destination, which must stay aligned.
    const int64_t offset = packer.Offset(slice);
    std::byte* start = buffer.data() + offset % kAlignment;
    RETURN_IF_ERROR(packer.Pack(slice, AddressOf(start) - offset, device));
    RETURN_IF_ERROR(write(Bytes(start, packer.Offset(slice + 1) - offset)));
  }
  return absl::OkStatus();
}

}  // namespace lathe
