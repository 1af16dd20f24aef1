#include "runtime/weights.h"

#include <algorithm>
#include <array>

#include "support/arithmetic.h"
#include "support/status.h"

namespace lathe {
namespace {

// How much of a source is resident at once.
constexpr int64_t kSliceBytes = 16 << 20;

bool NeedsPacking(const Weight& weight, const WeightSources& sources) {
  return !sources.loaded && weight.kernel >= 0;
}

void Release(const FileSlice& source, int64_t leading_bytes) {
  if (!source.file) return;
  source.file->Release(source.bytes.first(std::min<size_t>(leading_bytes, source.bytes.size())));
}

// Runs one weight's load kernel, a slice of its tasks at a time.
class Packer {
 public:
  Packer(const Program& program, const Weight& weight, const FileSlice& source)
      : weight_(weight),
        source_(source),
        stage_(program.kernels[weight.kernel].stages.front()),
        tasks_(CeilDiv(weight.rows, stage_.rows_per_task)),
        source_task_bytes_(
            CappedProduct(CeilDiv(weight.source_bytes, weight.rows), stage_.rows_per_task)),
        slice_tasks_(CeilDiv(kSliceBytes, std::max(source_task_bytes_, weight.task_bytes))) {}

  int64_t slices() const { return CeilDiv(tasks_, slice_tasks_); }

  // Where a slice starts in the packed weight.
  int64_t Offset(int64_t slice) const {
    return std::min(slice * slice_tasks_ * weight_.task_bytes, weight_.bytes);
  }

  // `destination` is where the whole weight starts.
  void Pack(int64_t slice, std::byte* destination, CpuDevice& device) const {
    const int64_t first = slice * slice_tasks_;
    const int64_t count = std::min(slice_tasks_, tasks_ - first);
    const std::array<void*, 2> arguments = {const_cast<std::byte*>(source_.bytes.data()),
                                            destination};
    device.RunTasks(stage_, first, count, {.arguments = arguments.data(), .rows = weight_.rows});
    Release(source_, (first + count) * source_task_bytes_);
  }

 private:
  const Weight& weight_;
  const FileSlice& source_;
  const Stage& stage_;
  int64_t tasks_;
  int64_t source_task_bytes_;
  int64_t slice_tasks_;
};

}  // namespace

absl::Status CheckSources(const Program& program, const WeightSources& sources) {
  if (sources.slices.size() != program.weights.size()) {
    return Invalid("the program reads ", program.weights.size(), " tensors but was given ",
                   sources.slices.size(), "; compile it for this model");
  }
  for (size_t i = 0; i < program.weights.size(); ++i) {
    const Weight& weight = program.weights[i];
    const int64_t expected = sources.loaded ? weight.bytes : weight.source_bytes;
    if (const int64_t found = std::ssize(sources.slices[i].bytes); found != expected) {
      return Invalid("tensor ", weight.source, " has ", found, " bytes where the program expects ",
                     expected, "; compile it for this model");
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<LoadedWeights> LoadWeights(const Program& program, const WeightSources& sources,
                                          CpuDevice& device, MemoryBudget& budget) {
  constexpr Purpose kPurpose = {
      "the weights", "use a smaller model, --quantize it, or run it from a compiled .lathe file"};
  int64_t total = 0;
  for (const Weight& weight : program.weights) {
    if (NeedsPacking(weight, sources)) total += RoundUp(weight.bytes, kAlignment);
  }
  LoadedWeights loaded;
  ASSIGN_OR_RETURN(loaded.packed, budget.Allocate(total, kPurpose));

  std::byte* next = loaded.packed.data();
  for (size_t i = 0; i < program.weights.size(); ++i) {
    const Weight& weight = program.weights[i];
    const FileSlice& source = sources.slices[i];
    if (!NeedsPacking(weight, sources)) {
      loaded.addresses.push_back(source.bytes.data());
      loaded.in_place.push_back(source);
      continue;
    }
    const Packer packer(program, weight, source);
    for (int64_t slice = 0; slice < packer.slices(); ++slice) packer.Pack(slice, next, device);
    loaded.addresses.push_back(next);
    next += RoundUp(weight.bytes, kAlignment);
  }
  return loaded;
}

absl::Status StreamWeight(const Program& program, const WeightSources& sources, size_t index,
                          CpuDevice& device, absl::FunctionRef<absl::Status(Bytes)> write) {
  const Weight& weight = program.weights[index];
  const FileSlice& source = sources.slices[index];
  if (!NeedsPacking(weight, sources)) {
    for (int64_t offset = 0; offset < weight.bytes; offset += kSliceBytes) {
      const int64_t size = std::min(kSliceBytes, weight.bytes - offset);
      RETURN_IF_ERROR(write(source.bytes.subspan(offset, size)));
      Release(source, offset + size);
    }
    return absl::OkStatus();
  }

  const Packer packer(program, weight, source);
  const absl::StatusOr<Mapping> buffer = Mapping::ForData(packer.Offset(1) + kSlackBytes);
  RETURN_IF_ERROR(WithContext(buffer.status(), "no memory to pack tensor ", weight.source));
  for (int64_t slice = 0; slice < packer.slices(); ++slice) {
    // The kernel adds the slice's offset to its destination, which must stay aligned.
    const int64_t offset = packer.Offset(slice);
    std::byte* start = buffer->data() + offset % kAlignment;
    packer.Pack(slice, start - offset, device);
    RETURN_IF_ERROR(write(Bytes(start, packer.Offset(slice + 1) - offset)));
  }
  return absl::OkStatus();
}

}  // namespace lathe
