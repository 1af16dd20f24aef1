#include "runtime/workspace.h"

#include <algorithm>
#include <cstring>

#include "runtime/kv_cache.h"
#include "runtime/pools.h"
#include "support/arithmetic.h"
#include "support/status.h"

namespace lathe {
namespace {

// Where the parts of the inputs start, in lists of one int32 per row. First come the addresses of
// the rows' page tables, which take two. If prefill has wanted rows, all lists follow again for
// those.
enum InputList : uint8_t { kTokenList = 2, kPositionList, kWantedList, kOfWanted };

// So that the inputs of small steps never move.
constexpr int64_t kLeastInputBytes = 64 << 10;

}  // namespace

absl::StatusOr<LoadedKernel> LoadedKernel::Load(Device& device, std::span<const Stage> stages) {
  LoadedKernel kernel = {stages};
  for (const Stage& stage : stages) {
    ASSIGN_OR_RETURN(const int64_t handle, device.Load(stage));
    kernel.handles.push_back(handle);
  }
  return kernel;
}

Workspace::Workspace(const Program& program, DeviceSet& devices,
                     std::span<const DeviceAddress> weights)
    : program_(program),
      devices_(devices),
      weights_(weights),
      has_ring_(RingWindow(program) > 0),
      arenas_(devices.size()) {
  for (const Phase* phase : PhasesOf(program)) phase_devices_.emplace_back(program, *phase);
}

const PhaseDevices& Workspace::phase_devices() const {
  const auto phases = PhasesOf(program_);
  return phase_devices_[std::ranges::find(phases, shape_.phase) - phases.begin()];
}

int64_t Workspace::ListBytes() const { return RoundUp(capacity_ * 4, kAlignment); }

int64_t Workspace::AllListBytes() const {
  return (wanted_.rows() > 0 ? 2 : 1) * kOfWanted * ListBytes();
}

int64_t Workspace::TableBytes() const {
  const int64_t pages = shape_.span / kPagePositions * (has_ring_ ? 2 : 1);
  return (pages + static_cast<int>(TableEntry::kRing)) * sizeof(DeviceAddress);
}

int64_t Workspace::InputBytes(const Chunk& chunk) const {
  const int64_t tables = std::ssize(chunk.parts) + std::ssize(wanted_.parts);
  return AllListBytes() + tables * TableBytes();
}

absl::Status Workspace::Prepare(const Phase& phase, const Chunk& chunk,
                                absl::FunctionRef<void()> before_moving) {
  const bool every_row = &phase != &program_.prefill && !chunk.wanted.empty();
  shape_ = {&phase, chunk.rows(), every_row ? chunk.rows() : std::ssize(chunk.wanted), chunk.span};
  // Decode writes every row's results, even if none is wanted.
  const int64_t written = &phase == &program_.prefill ? shape_.result_rows : shape_.rows;
  const ChunkBuffers needs(program_, phase, shape_.rows, shape_.span, written);
  capacity_ = needs.capacity;
  wanted_.Clear();
  if (&phase == &program_.prefill) {
    for (const Chunk::Row& row : chunk.wanted_rows) wanted_.Add(row);
  }

  for (int64_t device = 0; device < devices_.size(); ++device) {
    const auto reserve = [&](Buffer& arena, int64_t bytes, std::string_view name) -> absl::Status {
      if (bytes <= arena.bytes()) return absl::OkStatus();
      const int64_t roomy = std::min(arena.bytes() * 5 / 4, Buffer::Largest(devices_[device]));
      if (device > 0) before_moving();
      arena = {};
      ASSIGN_OR_RETURN(arena, Buffer::Allocate(devices_[device], std::max(bytes, roomy),
                                               {name, "pass a smaller --chunk"}));
      return absl::OkStatus();
    };
    Arenas& arenas = arenas_[device];
    if (device == 0 || device == phase_devices().results) {
      RETURN_IF_ERROR(reserve(arenas.results, needs.result_bytes, "logits"));
    }
    if (!phase_devices().used[device]) continue;
    RETURN_IF_ERROR(reserve(arenas.rows, needs.row_bytes, "activations"));
    RETURN_IF_ERROR(reserve(arenas.scores, needs.score_bytes, "attention scores"));
    RETURN_IF_ERROR(
        reserve(arenas.inputs, std::max(InputBytes(chunk), kLeastInputBytes), "tokens"));
    RETURN_IF_ERROR(UploadInputs(device, chunk));
  }
  return absl::OkStatus();
}

void Workspace::Put(int64_t start, int64_t index, auto value) {
  std::memcpy(&inputs_[start + index * sizeof(value)], &value, sizeof(value));
}

absl::Status Workspace::UploadInputs(int64_t device, const Chunk& chunk) {
  inputs_.assign(InputBytes(chunk), std::byte{0});
  const int64_t list = ListBytes();
  for (int32_t row = 0; row < shape_.result_rows; ++row) {
    Put(kWantedList * list, row, shape_.phase == &program_.prefill ? chunk.wanted[row] : row);
  }
  int64_t table = AllListBytes();
  PutRows(device, chunk, 0, table);
  PutRows(device, wanted_, kOfWanted * list, table);
  return devices_[device].Upload(arenas_[device].inputs.address(), inputs_);
}

// A kernel that reads a whole tile or span finds nothing wild: rows up to the capacity are token 0
// at position 0 of the last sequence, and a table has its last page wherever it lacks one.
void Workspace::PutRows(int64_t device, const Chunk& chunk, int64_t start, int64_t& table) {
  for (int64_t row = 0; row < chunk.rows(); ++row) {
    Put(start + kTokenList * ListBytes(), row, chunk.tokens[row]);
    Put(start + kPositionList * ListBytes(), row, chunk.positions[row]);
  }
  const DeviceAddress base = arenas_[device].inputs.address();
  const int64_t entries = shape_.span / kPagePositions;
  int64_t row = 0;
  for (const Chunk::Part& part : chunk.parts) {
    using enum TableEntry;
    const auto index = [&](TableEntry entry) { return entries + static_cast<int>(entry); };
    const auto put_pages = [&](int64_t first, const std::vector<Page*>& pages) {
      const int64_t last = (part.end - 1) / kPagePositions;
      for (int64_t i = 0; i < entries && !pages.empty(); ++i) {
        Put(table, first + i, pages[i < last && pages[i] ? i : last]->addresses[device]);
      }
    };
    const CachedSequence& sequence = *part.sequence;
    put_pages(0, sequence.pages);
    put_pages(index(kRing), sequence.ring);
    if (sequence.next_state) {
      Put(table, index(kStateBefore), sequence.state->addresses[device]);
      Put(table, index(kStateAfter), sequence.next_state->addresses[device]);
    }
    const int64_t end = row + part.end - part.begin;
    Put(table, index(kFirstRow), row);
    Put(table, index(kEndRow), end);
    for (; row < (&part == &chunk.parts.back() ? capacity_ : end); ++row)
      Put(start, row, base + table);
    table += TableBytes();
  }
}

DeviceAddress Workspace::Resolve(int64_t device, const Binding& binding) const {
  const Arenas& arenas = arenas_[device];
  switch (binding.kind) {
    case Binding::Kind::kRows:
      return arenas.rows.address() + binding.value * capacity_;
    case Binding::Kind::kScores:
      return arenas.scores.address() + binding.value * capacity_ * shape_.span;
    case Binding::Kind::kWeight:
      return weights_[binding.value];
    case Binding::Kind::kCache:
      return PlaceOf(program_, *shape_.phase, binding).offset;
    case Binding::Kind::kTokens:
      return arenas.inputs.address() + kTokenList * ListBytes();
    case Binding::Kind::kPositions:
      return arenas.inputs.address() + kPositionList * ListBytes();
    case Binding::Kind::kWanted:
      return arenas.inputs.address() + kWantedList * ListBytes();
    case Binding::Kind::kLogits:
    case Binding::Kind::kChoices:
      return arenas.results.address();
  }
  return 0;
}

void Workspace::Bind(const Launch& launch, const LoadedKernel& kernel, size_t stage,
                     Dispatch& dispatch) const {
  const Stage& plan = kernel.stages[stage];
  const int64_t device = program_.kernels[launch.kernel].device;
  const int64_t rows = RowsOf(launch);
  dispatch.kernel = kernel.handles[stage];
  dispatch.groups = CeilDiv(plan.units * CeilDiv(rows, plan.rows_per_task), plan.tasks_per_group);
  dispatch.work = plan.work + CappedProduct(plan.work_per_position, shape_.span);
  const int64_t lists = launch.wanted_rows && wanted_.rows() > 0 ? kOfWanted * ListBytes() : 0;
  dispatch.arguments = {static_cast<uint64_t>(rows), static_cast<uint64_t>(shape_.span),
                        arenas_[device].inputs.address() + lists};
  for (const Binding& binding : launch.bindings) {
    using enum Binding::Kind;
    const bool listed = binding.kind == kTokens || binding.kind == kPositions;
    dispatch.arguments.push_back(Resolve(device, binding) + (listed ? lists : 0));
  }
}

absl::StatusOr<const std::byte*> Workspace::FetchResults() {
  const int64_t device = phase_devices().results;
  const DeviceAddress host = arenas_[0].results.address();
  if (device > 0 && shape_.result_rows > 0) {
    RETURN_IF_ERROR(devices_.Copy({0, host}, {device, arenas_[device].results.address()},
                                  shape_.result_rows * ResultRowBytes(program_, *shape_.phase)));
  }
  return PointerTo(host);
}

}  // namespace lathe
