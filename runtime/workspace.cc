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
      journal_(program),
      arenas_(devices.size()),
      lanes_(1) {
  for (const Phase* phase : PhasesOf(program)) phase_devices_.emplace_back(program, *phase);
}

const PhaseDevices& Workspace::phase_devices() const {
  const auto phases = PhasesOf(program_);
  return phase_devices_[std::ranges::find(phases, shape().phase) - phases.begin()];
}

int64_t Workspace::ListBytes() const { return RoundUp(lane().capacity * 4, kAlignment); }

int64_t Workspace::AllListBytes() const {
  return (wanted().rows() > 0 ? 2 : 1) * kOfWanted * ListBytes();
}

int64_t Workspace::TableBytes() const {
  const int64_t pages = shape().span / kPagePositions * (has_ring_ ? 2 : 1);
  return (pages + static_cast<int>(TableEntry::kRing)) * sizeof(DeviceAddress);
}

int64_t Workspace::InputBytes(const Chunk& chunk) const {
  const int64_t tables = std::ssize(chunk.parts) + std::ssize(wanted().parts);
  return AllListBytes() + tables * TableBytes();
}

DeviceAddress Workspace::Inputs(int64_t device) const {
  return arenas_[device].inputs.address() + shape().input_start;
}

absl::Status Workspace::Reserve(const Phase& phase, std::span<const Chunk> sweep,
                                absl::FunctionRef<void()> before_moving) {
  const bool prefill = &phase == &program_.prefill;
  lanes_.resize(sweep.size());
  int64_t row_bytes = 0;
  int64_t input_bytes = 0;
  int64_t score_bytes = 0;
  int64_t result_bytes = 0;
  for (size_t i = 0; i < sweep.size(); ++i) {
    Select(i);
    const Chunk& chunk = sweep[i];
    Lane& own = lanes_[i];
    const bool every_row = !prefill && !chunk.wanted.empty();
    own.shape = {.phase = &phase,
                 .rows = chunk.rows(),
                 .result_rows = every_row ? chunk.rows() : std::ssize(chunk.wanted),
                 .span = chunk.span,
                 .row_start = RoundUp(row_bytes, kGpuAlignment),
                 .input_start = RoundUp(input_bytes, kGpuAlignment),
                 .journal = chunk.journal};
    // Decode writes every row's results, even if none is wanted.
    const ChunkBuffers needs(program_, phase, chunk.rows(), chunk.span, Rows(prefill));
    own.capacity = needs.capacity;
    own.wanted.Clear();
    if (prefill) {
      for (const Chunk::Row& row : chunk.wanted_rows) own.wanted.Add(row);
    }
    row_bytes = own.shape.row_start + needs.row_bytes;
    input_bytes = own.shape.input_start + InputBytes(chunk);
    score_bytes = std::max(score_bytes, needs.score_bytes);
    result_bytes = std::max(result_bytes, needs.result_bytes);
  }
  Select(0);

  for (int64_t device = 0; device < devices_.size(); ++device) {
    const auto reserve = [&](Buffer& arena, int64_t bytes, std::string_view name) -> absl::Status {
      if (bytes <= arena.bytes()) return absl::OkStatus();
      // The budget has no room to spare for several chunks.
      const int64_t roomy =
          sweep.size() > 1 ? 0 : std::min(arena.bytes() * 5 / 4, Buffer::Largest(devices_[device]));
      if (device > 0) before_moving();
      arena = {};
      ASSIGN_OR_RETURN(arena, Buffer::Allocate(devices_[device], std::max(bytes, roomy),
                                               {name, "pass a smaller --chunk"}));
      return absl::OkStatus();
    };
    Arenas& arenas = arenas_[device];
    if (device == 0 || device == phase_devices().results) {
      RETURN_IF_ERROR(reserve(arenas.results, result_bytes, "logits"));
    }
    if (!phase_devices().used[device]) continue;
    RETURN_IF_ERROR(reserve(arenas.rows, row_bytes, "activations"));
    RETURN_IF_ERROR(reserve(arenas.scores, score_bytes, "attention scores"));
    RETURN_IF_ERROR(reserve(arenas.inputs, std::max(input_bytes, kLeastInputBytes), "tokens"));
  }
  return absl::OkStatus();
}

absl::Status Workspace::ReserveJournal(std::span<Chunk> chunks,
                                       absl::FunctionRef<void()> before_moving) {
  int64_t bytes = 0;
  for (Chunk& chunk : chunks) {
    if (!chunk.journaled) continue;
    chunk.journal = {.start = bytes, .capacity = RoundUp(chunk.rows(), program_.row_multiple)};
    bytes += journal_.Bytes(chunk.rows());
  }
  for (int64_t device = 0; device < devices_.size(); ++device) {
    Buffer& arena = arenas_[device].journal;
    if (!journal_.LiesOn(device) || bytes <= arena.bytes()) continue;
    if (device > 0) before_moving();
    arena = {};
    ASSIGN_OR_RETURN(arena, Buffer::Allocate(devices_[device], bytes,
                                             {"rolling back drafts", "pass fewer --draft-tokens"}));
  }
  return absl::OkStatus();
}

absl::Status Workspace::Upload(const Chunk& chunk) {
  for (int64_t device = 0; device < devices_.size(); ++device) {
    if (phase_devices().used[device]) RETURN_IF_ERROR(UploadInputs(device, chunk));
  }
  if (chunk.journal.replays) return absl::OkStatus();
  for (const Port& port : shape().phase->features) RETURN_IF_ERROR(UploadFeatures(port, chunk));
  return absl::OkStatus();
}

absl::Status Workspace::UploadFeatures(const Port& port, const Chunk& chunk) {
  const int64_t stride = port.stride / 4;
  floats_.assign(chunk.rows() * stride, 0);
  for (int64_t row = 0; row < chunk.rows(); ++row) {
    if (chunk.features[row]) std::copy_n(chunk.features[row], port.width, &floats_[row * stride]);
  }
  return devices_[port.device].Upload(ResolveRows(port.device, port.offset),
                                      std::as_bytes(std::span(floats_)));
}

absl::Status Workspace::Prepare(const Phase& phase, const Chunk& chunk,
                                absl::FunctionRef<void()> before_moving) {
  RETURN_IF_ERROR(Reserve(phase, {&chunk, 1}, before_moving));
  return Upload(chunk);
}

void Workspace::Put(int64_t start, int64_t index, auto value) {
  std::memcpy(&inputs_[start + index * sizeof(value)], &value, sizeof(value));
}

absl::Status Workspace::UploadInputs(int64_t device, const Chunk& chunk) {
  inputs_.assign(InputBytes(chunk), std::byte{0});
  const int64_t list = ListBytes();
  for (int32_t row = 0; row < shape().result_rows; ++row) {
    Put(kWantedList * list, row, shape().phase == &program_.prefill ? chunk.wanted[row] : row);
  }
  int64_t table = AllListBytes();
  PutRows(device, chunk, 0, table);
  PutRows(device, wanted(), kOfWanted * list, table);
  return devices_[device].Upload(Inputs(device), inputs_);
}

// A kernel that reads a whole tile or span finds nothing wild: rows up to the capacity are token 0
// at position 0 of the last sequence, and a table has its last page wherever it lacks one.
void Workspace::PutRows(int64_t device, const Chunk& chunk, int64_t start, int64_t& table) {
  for (int64_t row = 0; row < chunk.rows(); ++row) {
    Put(start + kTokenList * ListBytes(), row, chunk.tokens[row]);
    Put(start + kPositionList * ListBytes(), row, chunk.positions[row]);
  }
  const DeviceAddress base = Inputs(device);
  const int64_t entries = shape().span / kPagePositions;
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
    for (; row < (&part == &chunk.parts.back() ? lane().capacity : end); ++row)
      Put(start, row, base + table);
    table += TableBytes();
  }
}

DeviceAddress Workspace::ResolveRows(int64_t device, const int64_t& offset) const {
  const JournalPlace& place = shape().journal;
  if (const Journal::Buffer* buffer = place.capacity > 0 ? journal_.Find(offset) : nullptr) {
    return arenas_[device].journal.address() + place.start + buffer->offset * place.capacity +
           place.first_row * buffer->stride;
  }
  return arenas_[device].rows.address() + shape().row_start + offset * lane().capacity;
}

DeviceAddress Workspace::Resolve(int64_t device, const Binding& binding) const {
  const Arenas& arenas = arenas_[device];
  switch (binding.kind) {
    case Binding::Kind::kRows:
      return ResolveRows(device, binding.value);
    case Binding::Kind::kScores:
      return arenas.scores.address() + binding.value * lane().capacity * shape().span;
    case Binding::Kind::kWeight:
      return weights_[binding.value];
    case Binding::Kind::kCache:
      return PlaceOf(program_, *shape().phase, binding).offset;
    case Binding::Kind::kTokens:
      return Inputs(device) + kTokenList * ListBytes();
    case Binding::Kind::kPositions:
      return Inputs(device) + kPositionList * ListBytes();
    case Binding::Kind::kWanted:
      return Inputs(device) + kWantedList * ListBytes();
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
  dispatch.work = plan.work + CappedProduct(plan.work_per_position, shape().span);
  const int64_t lists = launch.wanted_rows && wanted().rows() > 0 ? kOfWanted * ListBytes() : 0;
  dispatch.arguments = {static_cast<uint64_t>(rows), static_cast<uint64_t>(shape().span),
                        Inputs(device) + lists};
  for (const Binding& binding : launch.bindings) {
    using enum Binding::Kind;
    const bool listed = binding.kind == kTokens || binding.kind == kPositions;
    dispatch.arguments.push_back(Resolve(device, binding) + (listed ? lists : 0));
  }
}

absl::Status Workspace::AppendIds(const Launch& launch, const Binding& binding,
                                  const ExpertLayer& layer, std::vector<int32_t>& ids) {
  const int64_t rows = RowsOf(launch);
  if (rows == 0) return absl::OkStatus();
  const int64_t device = program_.kernels[launch.kernel].device;
  const int64_t stride = binding.stride / 4;
  floats_.resize((rows - 1) * stride + layer.used);
  RETURN_IF_ERROR(devices_[device].Download(std::as_writable_bytes(std::span(floats_)),
                                            Resolve(device, binding)));
  for (int64_t row = 0; row < rows; ++row) {
    for (const float id : std::span(floats_).subspan(row * stride, layer.used)) {
      ids.push_back(static_cast<int32_t>(ExpertId(id, layer.experts)));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<const std::byte*> Workspace::FetchResults() {
  const int64_t device = phase_devices().results;
  const DeviceAddress host = arenas_[0].results.address();
  if (device > 0 && shape().result_rows > 0) {
    RETURN_IF_ERROR(devices_.Copy({0, host}, {device, arenas_[device].results.address()},
                                  shape().result_rows * ResultRowBytes(program_, *shape().phase)));
  }
  return PointerTo(host);
}

absl::Status Workspace::FetchTaps(const Chunk& chunk) {
  if (std::ranges::count(chunk.taps, nullptr) == chunk.rows()) return absl::OkStatus();
  int64_t column = 0;
  for (const Port& port : shape().phase->taps) {
    const int64_t stride = port.stride / 4;
    floats_.resize(chunk.rows() * stride);
    RETURN_IF_ERROR(devices_[port.device].Download(std::as_writable_bytes(std::span(floats_)),
                                                   ResolveRows(port.device, port.offset)));
    for (int64_t row = 0; row < chunk.rows(); ++row) {
      if (chunk.taps[row])
        std::copy_n(&floats_[row * stride], port.width, chunk.taps[row] + column);
    }
    column += port.width;
  }
  return absl::OkStatus();
}

}  // namespace lathe
