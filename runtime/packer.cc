#include "runtime/packer.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "support/arithmetic.h"
#include "support/status.h"

namespace lathe {
namespace {

constexpr int64_t kCopyTaskBytes = 64 << 10;

}  // namespace

bool NeedsPacking(const Weight& weight, const WeightSources& sources) {
  return !sources.loaded && weight.kernel >= 0;
}

int64_t MatricesOf(const Program& program, size_t weight) {
  if (!program.weights[weight].streamed) return 1;
  for (const ExpertLayer& layer : program.expert_layers) {
    if (std::ranges::count(layer.weights, static_cast<int64_t>(weight)) > 0) return layer.experts;
  }
  return 1;
}

absl::StatusOr<std::byte*> PackingRoom::Area::Reserve(int64_t bytes, std::string_view tensor) {
  if (bytes > bytes_) {
    *this = {};
    absl::StatusOr<Mapping> memory = Mapping::ForData(bytes + kSlackBytes);
    RETURN_IF_ERROR(WithContext(memory.status(), "no memory to pack tensor ", tensor));
    memory_ = *std::move(memory);
    bytes_ = bytes;
  }
  return memory_.data();
}

Packer::Packer(const Program& program, const WeightSources& sources, size_t weight, int64_t matrix)
    : weight_(program.weights[weight]), stack_(sources.slices[weight]) {
  const int64_t matrices = MatricesOf(program, weight);
  rows_ = weight_.rows / matrices;
  first_row_ = matrix * rows_;
  bytes_ = weight_.bytes / matrices;
  const int64_t source_bytes = sources.loaded ? bytes_ : weight_.source_bytes / matrices;
  if (const auto found = sources.assemblies.find(weight); found != sources.assemblies.end()) {
    assembly_ = found->second.get();
    piece_ = assembly_->InOnePiece(first_row_, rows_);
  } else {
    const auto apart = sources.strides.find(weight);
    const int64_t stride = apart == sources.strides.end() ? source_bytes : apart->second;
    piece_ = FileSlice{stack_.file, stack_.bytes.subspan(matrix * stride, source_bytes)};
  }
  if (NeedsPacking(weight_, sources)) stage_ = &program.kernels[weight_.kernel].stages.front();

  if (stage_ == nullptr && piece_) {
    source_task_bytes_ = task_bytes_ = kCopyTaskBytes;
    tasks_ = CeilDiv(bytes_, kCopyTaskBytes);
  } else {
    if (stage_ != nullptr) task_rows_ = stage_->rows_per_task;
    tasks_ = CeilDiv(rows_, task_rows_);
    source_task_bytes_ = CappedProduct(CeilDiv(source_bytes, rows_), task_rows_);
    task_bytes_ = stage_ == nullptr ? source_task_bytes_ : weight_.task_bytes;
  }
  slice_tasks_ = RoundUp(CeilDiv(kSliceBytes, std::max(source_task_bytes_, task_bytes_)), 4);
}

std::optional<FileSlice> Packer::Ready() const { return stage_ == nullptr ? piece_ : std::nullopt; }

std::vector<FileSlice> Packer::Extents() const {
  return piece_ ? std::vector{*piece_} : assembly_->Extents(first_row_, rows_);
}

absl::Status Packer::Fill(DeviceAddress destination, CpuDevice& cpu, PackingRoom& room,
                          std::optional<Locator> copies) const {
  for (int64_t slice = 0; slice < slices(); ++slice) {
    RETURN_IF_ERROR(Pack(slice, destination, cpu, room, copies));
  }
  return absl::OkStatus();
}

absl::Status Packer::Stream(CpuDevice& cpu, PackingRoom& room,
                            absl::FunctionRef<absl::Status(Bytes)> write,
                            std::optional<Locator> copies) const {
  for (int64_t slice = 0; slice < slices(); ++slice) {
    const int64_t offset = Offset(slice);
    const int64_t size = Offset(slice + 1) - offset;
    if (stage_ == nullptr && piece_) {
      RETURN_IF_ERROR(write(Bytes(copies.value_or(InMapping)(piece_->bytes) + offset, size)));
      if (!copies) Release((slice + 1) * slice_tasks_);
      continue;
    }
    ASSIGN_OR_RETURN(std::byte * start, room.packed.Reserve(Offset(1), weight_.source));
    // The kernel adds the slice's offset to its destination, which must stay aligned.
    start += offset % kAlignment;
    RETURN_IF_ERROR(Pack(slice, AddressOf(start) - offset, cpu, room, copies));
    RETURN_IF_ERROR(write(Bytes(start, size)));
  }
  return absl::OkStatus();
}

absl::Status Packer::Upload(Device& gpu, DeviceAddress destination, CpuDevice& cpu,
                            PackingRoom& room, std::optional<Locator> copies) const {
  const auto write = [&](Bytes slice) {
    std::array<std::byte, 4> tail{};
    const size_t whole = slice.size() - slice.size() % tail.size();
    if (whole > 0) RETURN_IF_ERROR(gpu.Upload(destination, slice.first(whole)));
    destination += whole;
    std::ranges::copy(slice.subspan(whole), tail.begin());
    return whole == slice.size() ? absl::OkStatus() : gpu.Upload(destination, tail);
  };
  return Stream(cpu, room, write, copies);
}

int64_t Packer::slices() const { return CeilDiv(tasks_, slice_tasks_); }

int64_t Packer::Offset(int64_t slice) const {
  return std::min(slice * slice_tasks_ * task_bytes_, bytes_);
}

// `destination` is where the whole matrix starts.
absl::Status Packer::Pack(int64_t slice, DeviceAddress destination, CpuDevice& cpu,
                          PackingRoom& room, std::optional<Locator> copies) const {
  const int64_t first = slice * slice_tasks_;
  const int64_t count = std::min(slice_tasks_, tasks_ - first);
  if (stage_ == nullptr && !piece_) {
    Assemble(first, count, PointerTo(destination + Offset(slice)), cpu, copies);
    return absl::OkStatus();
  }
  DeviceAddress source = 0;
  if (piece_) {
    source = AddressOf(copies.value_or(InMapping)(piece_->bytes));
  } else {
    ASSIGN_OR_RETURN(std::byte* const rows,
                     room.assembled.Reserve(count * source_task_bytes_, weight_.source));
    Assemble(first, count, rows, cpu, copies);
    source = AddressOf(rows) - first * source_task_bytes_;
  }
  if (stage_ == nullptr) {
    cpu.pool().Run(count, [&](int64_t task, int /*thread*/) {
      const int64_t offset = (first + task) * task_bytes_;
      std::memcpy(PointerTo(destination + offset), PointerTo(source + offset),
                  std::min(task_bytes_, bytes_ - offset));
    });
  } else {
    ASSIGN_OR_RETURN(const int64_t kernel, cpu.Load(*stage_));
    cpu.Run({kernel, count, {static_cast<uint64_t>(rows_), 0, 0, source, destination}}, first);
  }
  if (piece_ && !copies) Release(first + count);
  return absl::OkStatus();
}

void Packer::Assemble(int64_t first_task, int64_t tasks, std::byte* out, CpuDevice& cpu,
                      std::optional<Locator> copies) const {
  const int64_t first = first_row_ + first_task * task_rows_;
  const int64_t rows = std::min(tasks * task_rows_, first_row_ + rows_ - first);
  const int64_t passes = copies ? 1 : assembly_->Passes(kSliceBytes);
  for (int64_t pass = 0; pass < passes; ++pass) {
    cpu.pool().Run(CeilDiv(rows, Assembly::kTileRows), [&](int64_t tile, int /*thread*/) {
      const int64_t done = tile * Assembly::kTileRows;
      assembly_->Write(pass, passes, first + done, std::min(Assembly::kTileRows, rows - done),
                       out + done * assembly_->row_bytes(), copies.value_or(InMapping));
    });
    if (!copies) assembly_->Release(first, rows);
  }
}

void Packer::Release(int64_t end) const {
  if (assembly_ != nullptr) return assembly_->Release(first_row_, rows_);
  if (!stack_.file) return;
  // From the very start, as a fault may have mapped earlier pages again.
  const int64_t done = std::min(CappedProduct(end, source_task_bytes_), std::ssize(piece_->bytes));
  stack_.file->Release(Bytes(stack_.bytes.data(), piece_->bytes.data() + done));
}

}  // namespace lathe
