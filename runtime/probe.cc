#include "runtime/probe.h"

#include <algorithm>
#include <chrono>
#include <cmath>
#include <numeric>
#include <random>
#include <utility>

#include "runtime/experts/slot_cache.h"
#include "support/arithmetic.h"
#include "support/status.h"
#include "support/unaligned.h"

namespace lathe {
namespace {

// More than the tallest tile, and no multiple of any. Only a discrete GPU runs twins fast enough
// for that; others get more than one tile of a matrix unit.
constexpr int64_t kManyPrefillRows = 131;
constexpr int64_t kPrefillRows = 19;
constexpr int64_t kFewRows = 3;          // Those of decode, and the wanted ones of prefill.
constexpr int64_t kNoisePeriod = 16381;  // A prime, so that no two rows are alike.

// A kernel is timed until the count or the time is reached. One stall must not decide a race.
constexpr int kLeastTimings = 3;
constexpr int kMostTimings = 32;
constexpr double kTimingSeconds = 0.005;

int64_t WidestSelection(const Phase& phase) {
  int64_t widest = 0;
  for (const Launch& launch : phase.launches) {
    for (const Binding& binding : launch.bindings) {
      if (binding.content == Binding::Content::kSelection) widest = std::max(widest, binding.limit);
    }
  }
  return widest;
}

absl::StatusOr<std::unique_ptr<Recording>> Record(Device& device, const Workspace& workspace,
                                                  const Launch& launch,
                                                  const LoadedKernel& kernel) {
  std::vector<Dispatch> dispatches(kernel.stages.size());
  for (size_t i = 0; i < dispatches.size(); ++i) workspace.Bind(launch, kernel, i, dispatches[i]);
  return device.Record(dispatches);
}

absl::Status Run(Device& device, Recording& recording) {
  absl::Status status = device.Launch(recording);
  status.Update(device.Wait());
  return status;
}

}  // namespace

Probe::Probe(const Program& program, DeviceSet& devices, std::span<const DeviceAddress> weights,
             SlotCache* slots)
    : program_(program),
      devices_(devices),
      slots_(slots),
      cache_(program, devices, 3 * kPagePositions),
      workspace_(program, devices, weights) {
  std::mt19937 random(1);  // Verdicts must be repeatable.
  for (int64_t i = 0; i < 3 * kNoisePeriod; ++i) {
    const uint32_t bits = random();
    // Either sign, and a size from 1/4 to 2.
    f16_noise_.push_back((bits & 0x83FF) | (13 + (bits >> 16) % 3) << 10);
    f32_noise_.push_back(FromF16(f16_noise_.back()));
  }
}

// Most rows are of a sequence that crosses from one page to the next, so far on that a selection
// leaves out a third of it. The rest are of a short one.
absl::Status Probe::Prepare(const Phase& phase) {
  const int64_t skipped = RoundUp(WidestSelection(phase) * 3 / 2, kPagePositions);
  bool fast = skipped == 0;
  for (int64_t gpu = 1; gpu < devices_.size(); ++gpu) {
    fast &= !devices_[gpu].info().software && !devices_[gpu].info().integrated;
  }
  const int64_t most = &phase == &program_.prefill
                           ? (fast ? kManyPrefillRows : kPrefillRows)
                           : std::clamp<int64_t>(program_.decode_rows, 1, kFewRows);
  const int64_t rows = std::min(most, program_.max_context);
  const int64_t second = (rows + 5) / 8;
  const std::array counts = {rows - second, second};
  const std::array ends = {
      std::max(std::max(skipped, kPagePositions) + 1 + rows / 3, counts[0] + 1), second + 2};
  Chunk chunk;
  for (size_t i = 0; i < sequences_.size(); ++i) {
    const int64_t end = std::min(ends[i], program_.max_context);
    RETURN_IF_ERROR(cache_.Reserve(sequences_[i], end));
    RETURN_IF_ERROR(cache_.Open(sequences_[i], end));
    for (int64_t position = end - counts[i]; position < end; ++position) {
      chunk.Add({.token = static_cast<int32_t>((chunk.rows() + 1) * 7919 % program_.token_ids()),
                 .position = static_cast<int32_t>(position),
                 .sequence = &sequences_[i],
                 .wanted = (rows - 1 - chunk.rows()) % CeilDiv(rows, kFewRows) == 0});
    }
  }
  positions_ = chunk.positions;
  return workspace_.Prepare(phase, chunk, [] {});
}

Probe::Values Probe::MakeInput(const Binding& binding, int64_t rows) const {
  using enum Binding::Content;
  const int64_t width = binding.stride / 4;
  Values values(rows * width);
  std::mt19937 random(1);
  for (int64_t row = 0; row < rows; ++row) {
    const std::span own = std::span(values).subspan(row * width, width);
    if (binding.content == kSelection) {
      Values seen(std::max<int64_t>(positions_[row] + 1, binding.limit));
      std::iota(seen.begin(), seen.end(), 0.0F);
      std::ranges::sample(seen, own.begin(), binding.limit, random);
    } else if (binding.content == kIds) {
      for (float& id : own) id = static_cast<float>(random() % binding.limit);
      own[0] = static_cast<float>(binding.limit - 1);  // One matrix gets more than a tile's rows.
    } else {
      for (float& x : own) x = static_cast<float>(1 + random() % 1023) / 1024;
    }
  }
  return values;
}

void Probe::FindAreas(const Launch& launch, int64_t device) {
  using enum Binding::Kind;
  const ChunkShape& shape = workspace_.shape();
  const ChunkBuffers buffers(program_, *shape.phase, shape.rows, shape.span, shape.result_rows);
  filled_ = {{{workspace_.Resolve(device, {kRows})}, buffers.row_bytes / 4},
             {{workspace_.Resolve(device, {kScores})}, buffers.score_bytes / 4}};
  inputs_.clear();
  written_.clear();
  for (const Binding& binding : launch.bindings) {
    const DeviceAddress address = workspace_.Resolve(device, binding);
    const int64_t count = IsResult(binding) ? shape.result_rows : workspace_.RowsOf(launch);
    if (IsResult(binding)) filled_.push_back({{address}, buffers.result_bytes / 4});
    if (binding.kind == kChoices) {
      written_.push_back({{address}, 1, count, 1, kChoices});
    } else if (binding.kind == kScores && binding.written > 0) {
      written_.push_back(
          {.starts = {address}, .width = count * binding.written * shape.span, .kind = kScores});
    } else if (binding.kind == kRows || binding.kind == kLogits) {
      const bool special = binding.content != Binding::Content::kAny;
      if (binding.written > 0) {
        written_.push_back(
            {{address}, binding.written, count, binding.stride / 4, kRows, false, special});
      } else if (special) {
        inputs_.emplace_back(address, MakeInput(binding, count));
      }
    }
    if (binding.kind != kCache) continue;
    const CacheRegion& region = program_.caches[binding.value];
    Area area = {.width = region.bytes / (region.f16 ? 2 : 4), .kind = kCache, .f16 = region.f16};
    for (const CachedSequence& sequence : sequences_) {
      const std::array pools = {sequence.pages, sequence.ring,
                                std::vector{sequence.state, sequence.next_state}};
      for (const Page* page : pools[static_cast<size_t>(region.pool)]) {
        area.starts.push_back(page->addresses[device] + address);
      }
    }
    filled_.push_back(area);
    if (binding.written != 0) written_.push_back(area);
  }
}

absl::Status Probe::Fill(Device& device, int64_t draw) {
  int64_t shift = draw * 4999;
  for (const Area& area : filled_) {
    if (area.width == 0) continue;
    for (const DeviceAddress start : area.starts) {
      shift = (shift + 1237) % kNoisePeriod;
      const Bytes noise =
          area.f16 ? std::as_bytes(std::span(f16_noise_).subspan(shift, 2 * kNoisePeriod))
                   : std::as_bytes(std::span(f32_noise_).subspan(shift, kNoisePeriod));
      RETURN_IF_ERROR(Repeat(device, start, area.width * (area.f16 ? 2 : 4), noise));
    }
  }
  for (const auto& [start, values] : inputs_) {
    RETURN_IF_ERROR(device.Upload(start, std::as_bytes(std::span(values))));
  }
  return absl::OkStatus();
}

absl::Status Probe::InWaves(const Launch& launch, absl::FunctionRef<absl::Status()> run) {
  if (slots_ == nullptr || !ReadsTables(program_, launch)) return run();
  const Phase& phase = *workspace_.shape().phase;
  const int64_t index = &launch - phase.launches.data();
  const auto fetch = std::ranges::upper_bound(phase.fetches, index, {}, &Fetch::end);
  const auto binding =
      std::ranges::find(launch.bindings, Binding::Content::kIds, &Binding::content);
  if (fetch == phase.fetches.end() || binding == launch.bindings.end()) {
    return Invalid("it reads experts that no router chooses; compile the model again");
  }
  std::vector<int32_t> ids;
  RETURN_IF_ERROR(
      workspace_.AppendIds(launch, *binding, program_.expert_layers[fetch->ids.layer], ids));
  slots_->Fetch(fetch->ids.layer, ids);
  for (;;) {
    ASSIGN_OR_RETURN(const bool more, slots_->NextWave());
    if (!more) return absl::OkStatus();
    if (absl::Status status = run(); !status.ok()) {
      slots_->Abandon();
      return status;
    }
  }
}

absl::StatusOr<std::vector<Probe::Values>> Probe::Read(Device& device) {
  std::vector<Values> areas;
  for (const Area& area : written_) {
    Values& values = areas.emplace_back();
    std::vector<std::byte> bytes(area.rows * area.stride * (area.f16 ? 2 : 4));
    for (const DeviceAddress start : area.starts) {
      RETURN_IF_ERROR(device.Download(bytes, start));
      for (int64_t i = 0; i < area.rows * area.stride; ++i) {
        if (i % area.stride >= area.width) continue;
        values.push_back(area.kind == Binding::Kind::kChoices ? At<int32_t>(bytes, i)
                         : area.f16                           ? FromF16(At<uint16_t>(bytes, i))
                                                              : At<float>(bytes, i));
      }
    }
  }
  return areas;
}

absl::StatusOr<Verdict> Probe::Compare(const Phase& phase, const Launch& launch,
                                       const LoadedKernel& kernel, const LoadedKernel& twin) {
  const int64_t index = program_.kernels[launch.kernel].device;
  Device& device = devices_[index];
  if (workspace_.shape().phase != &phase) RETURN_IF_ERROR(Prepare(phase));
  FindAreas(launch, index);

  bool kernel_failed = false;  // Rather than a read.
  const auto run = [&](const LoadedKernel& which) -> absl::Status {
    kernel_failed = true;
    ASSIGN_OR_RETURN(const auto recording, Record(device, workspace_, launch, which));
    kernel_failed = false;
    return InWaves(launch, [&] {
      absl::Status status = Run(device, *recording);
      kernel_failed = !status.ok();
      return status;
    });
  };
  bool conclusive = !written_.empty();
  ChoiceJudge choices;
  for (int64_t draw = 0; draw == 0 || (conclusive && choices.WantsMore()); ++draw) {
    RETURN_IF_ERROR(Fill(device, draw));
    ASSIGN_OR_RETURN(const std::vector<Values> before, Read(device));
    RETURN_IF_ERROR(run(twin));
    ASSIGN_OR_RETURN(const std::vector<Values> expected, Read(device));
    RETURN_IF_ERROR(Fill(device, draw));
    if (absl::Status ran = run(kernel); !ran.ok()) {
      if (IsDeviceFault(ran) || !kernel_failed) return ran;
      return Verdict{Cat("it does not run: ", ran.message()), false};
    }
    ASSIGN_OR_RETURN(const std::vector<Values> found, Read(device));

    for (size_t i = 0; i < written_.size(); ++i) {
      using enum Binding::Kind;
      const Binding::Kind kind = written_[i].kind;
      Verdict verdict = kind == kChoices ? choices.Judge(found[i], expected[i], program_.vocabulary)
                        : kind != kRows
                            ? JudgeChanges(found[i], expected[i], before[i], kind == kScores)
                        : written_[i].exact ? JudgeIndices(found[i], expected[i])
                                            : JudgeRows(found[i], expected[i], written_[i].rows);
      if (!verdict.fault.empty()) return verdict;
      conclusive &= verdict.conclusive;
    }
  }
  return Verdict{.conclusive = conclusive};
}

absl::StatusOr<Probe::Trial> Probe::Time(const Phase& phase, const Launch& launch,
                                         const LoadedKernel& kernel) {
  const int64_t index = program_.kernels[launch.kernel].device;
  Device& device = devices_[index];
  if (workspace_.shape().phase != &phase) RETURN_IF_ERROR(Prepare(phase));
  FindAreas(launch, index);
  ASSIGN_OR_RETURN(const auto recording, Record(device, workspace_, launch, kernel));
  RETURN_IF_ERROR(Fill(device, 0));
  std::chrono::duration<double> taken{};  // Without the reads.
  const auto timed = [&] {
    const auto start = std::chrono::steady_clock::now();
    absl::Status status = Run(device, *recording);
    taken += std::chrono::steady_clock::now() - start;
    return status;
  };
  RETURN_IF_ERROR(InWaves(launch, timed));
  ASSIGN_OR_RETURN(const std::vector<Values> areas, Read(device));

  Trial trial = {.seconds = HUGE_VAL};
  for (const Values& values : areas) trial.written += AsText(std::as_bytes(std::span(values)));
  double spent = 0;
  for (int i = 0; i < kLeastTimings || (i < kMostTimings && spent < kTimingSeconds); ++i) {
    taken = {};
    RETURN_IF_ERROR(InWaves(launch, timed));
    trial.seconds = std::min(trial.seconds, taken.count());
    spent += taken.count();
  }
  return trial;
}

}  // namespace lathe
