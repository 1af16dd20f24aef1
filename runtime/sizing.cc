#include "runtime/sizing.h"

#include <algorithm>

#include "runtime/device_set.h"
#include "runtime/devices/cpu_device.h"
#include "runtime/experts/slot_cache.h"
#include "runtime/packer.h"
#include "runtime/page_pool.h"
#include "runtime/phase.h"
#include "runtime/pools.h"
#include "support/arithmetic.h"

namespace lathe {
namespace {

// Loading holds a slice of a tensor up to three times: as stored, put together, and packed.
constexpr int64_t kLoadingCopies = 3;
// The heap's small change while a model runs, and the stack of each thread.
constexpr int64_t kSundryBytes = 8 << 20;
constexpr int64_t kStackBytes = 256 << 10;
// For each token of the vocabulary: its logit, score and candidate, and room for those to grow.
constexpr int64_t kSamplingBytes = 32;
// The most tapped rows that a drafter lets wait for its next step.
constexpr int64_t kWaitingRows = 256;
// The slots that stay in use during a sweep. With fewer, it would have many small waves.
constexpr int64_t kSweepSlots = 32;
// Tokens, positions, page tables and slack, for each chunk of a sweep.
constexpr int64_t kInputBytes = 256 << 10;

int64_t ThreadScratchBytes(const Program& program) {
  int64_t most = 0;
  for (const Kernel& kernel : program.kernels) {
    if (kernel.device > 0) continue;
    for (const Stage& stage : kernel.stages) most = std::max(most, CpuDevice::ScratchBytes(stage));
  }
  return most;
}

}  // namespace

Sizing::Sizing(const Program& program, const RunOptions& options, int threads, const Budget& budget)
    : program_(program),
      limits_(program, options),
      threads_(threads),
      layer_slots_(options.expert_slots),
      tentative_rows_(budget.tentative_rows),
      journal_(program) {
  if (!budget.drafter) return;
  drafter_ =
      std::make_unique<Sizing>(OfDrafter(*budget.drafter, options, threads, budget.borrowed));
  hosts_ = HostDevices(*budget.drafter, program).value_or(std::vector<int64_t>());
}

Sizing Sizing::OfDrafter(const Program& program, const RunOptions& options, int threads,
                         const BorrowedWeights& borrowed) {
  Sizing sizing(program, {.chunk = options.chunk}, threads);
  sizing.borrowed_ = borrowed;
  return sizing;
}

Sizes Sizing::Beside(const Sizes& target) const {
  return {std::min(target.context, program_.max_context), target.chunk};
}

std::vector<int64_t> Sizing::FewestSlots() const {
  if (layer_slots_ > 0) return MostSlots();
  std::vector<int64_t> slots(program_.gpus.size() + 1);
  for (const ExpertLayer& layer : program_.expert_layers) {
    slots[layer.device] = std::max(slots[layer.device], layer.used);
  }
  return slots;
}

std::vector<int64_t> Sizing::MostSlots() const {
  std::vector<int64_t> slots(program_.gpus.size() + 1);
  for (const ExpertLayer& layer : program_.expert_layers) {
    slots[layer.device] += layer_slots_ > 0 ? std::min(layer_slots_, layer.experts) : layer.experts;
  }
  return slots;
}

// Once one sequence has filled the context, a chunk at a time.
int64_t Sizing::ArenaBytes(int64_t device, const Sizes& sizes) const {
  const int64_t context = sizes.context;
  const int64_t span = RoundUp(context, kPagePositions);
  int64_t row_bytes = 0;
  int64_t score_bytes = 0;
  int64_t result_bytes = 0;
  for (const Phase* phase : PhasesOf(program_)) {
    const bool prefill = phase == &program_.prefill;
    const int64_t rows = std::min({sizes.chunk, context, prefill ? context : program_.decode_rows});
    const ChunkBuffers buffers(program_, *phase, rows, span, prefill ? 1 : rows);
    const PhaseDevices devices(program_, *phase);
    if (device == 0 || device == devices.results) {
      result_bytes = std::max(result_bytes, buffers.result_bytes);
    }
    if (!devices.used[device]) continue;
    row_bytes = std::max(row_bytes, buffers.row_bytes);
    score_bytes = std::max(score_bytes, prefill ? std::min(buffers.score_bytes, limits_.score_bytes)
                                                : buffers.score_bytes);
  }
  return row_bytes + score_bytes + result_bytes;
}

// Once all tentative rows are in as few chunks as they can be.
int64_t Sizing::JournalBytes(int64_t device, const Sizes& sizes) const {
  if (tentative_rows_ <= 1 || !journal_.LiesOn(device)) return 0;
  const int64_t rows =
      program_.phases_differ ? std::min(sizes.chunk, program_.decode_rows) : sizes.chunk;
  return CappedProduct(journal_.Bytes(rows), tentative_rows_ / rows) +
         journal_.Bytes(tentative_rows_ % rows);
}

int64_t Sizing::SlotsToLend(int64_t slots, int64_t chunk, int64_t row_bytes) const {
  if (layer_slots_ > 0 || slots <= kSweepSlots) return 0;
  const int64_t wanted = row_bytes - CappedProduct(program_.prefill.row_bytes, chunk);
  return std::clamp<int64_t>(CeilDiv(wanted, SlotBytes(0, 1)), 0, slots - kSweepSlots);
}

// For the chunks of a sweep after the first, as far as slots do not make room for them.
int64_t Sizing::SweepBytes(int64_t device, const Sizes& sizes) const {
  if (!sizes.streamed() || !PhaseDevices(program_, program_.prefill).used[device]) return 0;
  const int64_t all = CappedProduct(program_.prefill.row_bytes, sizes.sweep_rows);
  const int64_t lent = device == 0 ? SlotsToLend(sizes.slots[0], sizes.chunk, all) : 0;
  return std::max<int64_t>(
      all - CappedProduct(program_.prefill.row_bytes, sizes.chunk) - SlotBytes(0, 1) * lent, 0);
}

int64_t Sizing::PoolBytes(Pool pool, int64_t device, const Sizes& sizes) const {
  const bool whole_sweep = sizes.sweep_rows > sizes.chunk && CrossesWaves(program_, pool);
  const int64_t rows = std::max(whole_sweep ? sizes.sweep_rows : sizes.chunk, tentative_rows_);
  return CappedProduct(MostPages(pool, RingWindow(program_), sizes.context, rows),
                       PageBytes(program_, pool, device));
}

int64_t Sizing::SlotBytes(int64_t device, int64_t slots) const {
  int64_t largest = 0;
  int64_t by_layer = 0;
  for (int64_t i = 0; i < std::ssize(program_.expert_layers); ++i) {
    const ExpertLayer& layer = program_.expert_layers[i];
    if (layer.device != device) continue;
    const int64_t bytes = SlotCache::SlotBytes(program_, i);
    largest = std::max(largest, bytes);
    by_layer += CappedProduct(bytes, std::min(layer_slots_, layer.experts));
  }
  return layer_slots_ > 0 ? by_layer : CappedProduct(largest, slots);
}

Footprint::Memory Sizing::MemoryOn(int64_t device, const Sizes& sizes) const {
  Footprint::Memory memory = {
      .scratch_bytes =
          ArenaBytes(device, sizes) + SweepBytes(device, sizes) + JournalBytes(device, sizes),
      .ring_bytes = PoolBytes(Pool::kRing, device, sizes),
      .state_bytes = PoolBytes(Pool::kState, device, sizes),
      .snapshot_bytes = CappedProduct(TouchedPages(RingWindow(program_), sizes.context),
                                      PageBytes(program_, Pool::kRing, device)) +
                        PageBytes(program_, Pool::kState, device),
      .slot_bytes = sizes.streamed() ? SlotBytes(device, sizes.slots[device]) : 0};
  memory.kv_bytes = PoolBytes(Pool::kPages, device, sizes) + memory.ring_bytes + memory.state_bytes;
  if (device == 0) memory.scratch_bytes += threads_ * ThreadScratchBytes(program_);
  for (size_t i = 0; i < program_.weights.size(); ++i) {
    const Weight& weight = program_.weights[i];
    if (weight.device != device || (weight.streamed && sizes.streamed())) continue;
    if (!borrowed_.contains(i)) memory.weight_bytes += weight.bytes;
  }
  if (const auto own = std::ranges::find(hosts_, device); own != hosts_.end()) {
    memory.draft_bytes = drafter_->MemoryOn(own - hosts_.begin(), drafter_->Beside(sizes)).bytes();
  }
  return memory;
}

// Of a chunk in which every row wants them.
int64_t Sizing::LogitBytes(const Sizes& sizes) const {
  return CappedProduct(std::min({sizes.chunk, limits_.wanted_rows, sizes.context}),
                       ResultRowBytes(program_, program_.prefill));
}

// An arena grows by a quarter or more, and a pool by a slab.
int64_t Sizing::RoundingBytes(const Sizes& sizes) const {
  int64_t bytes = (ArenaBytes(0, sizes) + LogitBytes(sizes)) / 4 +
                  CeilDiv(sizes.sweep_rows, sizes.chunk) * kInputBytes;
  for (const Pool pool : kPools) {
    const int64_t slab = std::min(PoolBytes(pool, 0, sizes), PagePool::kSlabBytes);
    bytes += std::max<int64_t>(slab - PageBytes(program_, pool, 0), 0);
  }
  return bytes;
}

int64_t Sizing::GrowthBytes(const Sizes& sizes) const {
  return MemoryOn(0, sizes).kv_bytes + ArenaBytes(0, sizes) + SweepBytes(0, sizes) +
         JournalBytes(0, sizes) + LogitBytes(sizes) + RoundingBytes(sizes) +
         (drafter_ ? drafter_->GrowthBytes(drafter_->Beside(sizes)) : 0);
}

int64_t Sizing::LoadingBytes() const {
  int64_t slice_bytes = 0;
  for (const Weight& weight : program_.weights) {
    slice_bytes = std::max({slice_bytes, weight.source_bytes, weight.bytes});
  }
  return kLoadingCopies * std::min(slice_bytes, Packer::kSliceBytes);
}

// Taps and features cross a chunk at a time. The caller holds a sweep's taps, and the drafter
// appends them to those that wait, which moves these. The sampler keeps each verified row's logits.
int64_t Sizing::RunningBytes(const Sizes& sizes) const {
  const int64_t tapped = std::min(sizes.sweep_rows, sizes.context) + kWaitingRows;
  return LogitBytes(sizes) + RoundingBytes(sizes) +
         CappedProduct(4 * (program_.tap_width() + program_.feature_width()), sizes.chunk) +
         CappedProduct(4 * program_.tap_width(), 2 * tapped) +
         CappedProduct(4 * program_.vocabulary, tentative_rows_) +
         CappedProduct(program_.vocabulary, kSamplingBytes);
}

int64_t Sizing::BufferBytes(const Sizes& sizes) const {
  // Loading is over before the first step.
  const int64_t loading = std::max(LoadingBytes(), drafter_ ? drafter_->LoadingBytes() : 0);
  const int64_t running =
      RunningBytes(sizes) + (drafter_ ? drafter_->RunningBytes(drafter_->Beside(sizes)) : 0);
  return std::max(loading, running) + (sizes.streamed() ? SlotCache::ReaderBytes(program_) : 0) +
         kSundryBytes + threads_ * kStackBytes;
}

}  // namespace lathe
