#include "runtime/engine.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <optional>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/str_join.h"
#include "lathe/telemetry.h"
#include "runtime/chunk.h"
#include "runtime/devices/cpu_features.h"
#include "runtime/evidence.h"
#include "runtime/executor.h"
#include "runtime/experts/look_ahead.h"
#include "runtime/experts/slot_cache.h"
#include "runtime/kv_cache.h"
#include "runtime/lockstep.h"
#include "runtime/sizing.h"
#include "runtime/weights.h"
#include "support/arithmetic.h"
#include "support/status.h"

namespace lathe {
namespace {

// Only an exponent of all ones carries into the sign. With no branch, the loop is vectorized.
bool AllFinite(std::span<const float> values) {
  uint32_t carries = 0;
  for (const float value : values) {
    carries |= (std::bit_cast<uint32_t>(value) & 0x7F800000) + 0x00800000;
  }
  return carries >> 31 == 0;
}

absl::Status NotFinite(const Chunk::Row& row) {
  return absl::OutOfRangeError(
      Cat("the logits at position ", row.position, " are NaN or infinite; the model's weights ",
          "may be damaged, or its values may overflow f16, which --kv f32 avoids"));
}

// A step has one or the other.
struct Sinks {
  const LogitsSink* logits = nullptr;
  const ChoiceSink* choices = nullptr;
};

}  // namespace

absl::Status CheckHost(const Program& program, const WeightSources& weights) {
  const auto on_cpu = [&](const Phase* phase) {
    return PhaseDevices(program, *phase).used.test(0);
  };
  const auto packed = [&](const Weight& weight) { return NeedsPacking(weight, weights); };
  const bool launches = std::ranges::any_of(PhasesOf(program), on_cpu);
  const std::string_view architecture = ArchitectureOf(program.cpu_features);
  if (architecture != HostArchitecture() &&
      (launches || std::ranges::any_of(program.weights, packed))) {
    return absl::FailedPreconditionError(
        Cat("the code for ", program.target, " needs an ", architecture,
            " CPU, and this machine is ", HostArchitecture(), "; compile the model with --target ",
            HostArchitecture(), " or a later one"));
  }
  const std::vector<std::string> lacking = HostLacks(program.cpu_features);
  if (!launches || lacking.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      Cat("the code for ", program.target, " needs ", absl::StrJoin(lacking, ", "),
          ", which this machine (", HostCpuName(),
          ") lacks; compile the model for this machine, or for an older target"));
}

struct Engine::State {
  State(Program compiled, Footprint plan, const RunOptions& options)
      : program(std::move(compiled)),
        footprint(std::move(plan)),
        sizing(program, options, footprint.threads),
        limits(program, options),
        sweeps(footprint.streamed && options.chunk == 0) {
    limits.rows = footprint.chunk;
  }

  CachedSequence* Find(SequenceId id) {
    const auto found = sequences.find(id);
    return found == sequences.end() ? nullptr : &found->second;
  }

  SequenceId Adopt(CachedSequence sequence) {
    sequences[next_id] = std::move(sequence);
    return next_id++;
  }

  absl::Status Load(const WeightSources& sources, const RunOptions& options,
                    const CompileCache& verdicts);
  absl::Status Check(const Extension& extension);
  absl::Status Check(std::span<const Extension> batch);
  absl::Status WithRoom(absl::FunctionRef<absl::Status()> allocate);
  const Phase& PhaseOf(const Chunk& first, Sinks sinks) const;
  size_t SweepLength(std::span<const Chunk> rest, Sinks sinks);
  int64_t SlotsToLend(const Phase& phase, std::span<const Chunk> sweep) const;
  absl::Status Deliver(const Phase& phase, const Chunk& chunk, const std::byte* results,
                       Sinks sinks) const;
  absl::Status ComputeSweep(std::span<const Chunk> sweep, Sinks sinks);
  absl::Status Compute(std::span<const Extension> batch, Sinks sinks);
  absl::Status Step(std::span<const Extension> batch, Sinks sinks);

  const Program program;
  const Footprint footprint;
  const Sizing sizing;
  ChunkLimits limits;
  const bool sweeps;  // Of more than one chunk.
  // Each of these must outlive the ones after it.
  DeviceSet devices;
  LoadedWeights weights;
  std::unique_ptr<SlotCache> slots;  // Null if the experts are resident.
  std::unique_ptr<LookAhead> look_ahead;
  std::optional<KvCache> cache;
  std::optional<Executor> executor;
  std::optional<Lockstep> lockstep;

  Profile* profile = nullptr;
  std::vector<Decision> evidence;
  absl::flat_hash_map<SequenceId, CachedSequence> sequences;
  SequenceId next_id = 0;
  // What rings and states may still allocate on the CPU while there are snapshots.
  int64_t snapshot_room = std::numeric_limits<int64_t>::max();

  // Kept between steps for their memory alone.
  std::vector<Chunk> chunks;
  std::vector<SequenceId> batch_ids;
};

absl::Status Engine::State::Load(const WeightSources& sources, const RunOptions& options,
                                 const CompileCache& verdicts) {
  const Experts experts = footprint.streamed ? Experts::kStreamed : Experts::kResident;
  ASSIGN_OR_RETURN(weights, LoadWeights(program, sources, devices, experts));
  if (footprint.streamed) {
    ASSIGN_OR_RETURN(slots, SlotCache::Create(program, sources, devices, weights.addresses, options,
                                              footprint.slots));
  }
  ASSIGN_OR_RETURN(TrustedKernels trusted,
                   LoadKernels(program, devices, weights.addresses, slots.get(), verdicts));
  RETURN_IF_ERROR(devices.Wait());
  evidence = std::move(trusted.evidence);
  if (slots) {
    evidence.insert(evidence.end(), slots->decisions().begin(), slots->decisions().end());
    slots->Drain();  // What the checks have read belongs to no turn.
  }
  look_ahead = LookAhead::Create(program, options, footprint.streamed);
  cache.emplace(program, devices, footprint.context);
  executor.emplace(program, devices, weights.addresses, std::move(trusted.kernels));
  lockstep.emplace(program, devices, *executor, slots.get(), look_ahead.get());
  if (footprint.growth_bytes) {
    const Footprint::Memory& own = footprint.devices[0];
    snapshot_room = own.ring_bytes + own.state_bytes + footprint.sums.budget_bytes -
                    footprint.sums.planned_bytes;
    CpuDevice& cpu = devices.cpu();
    cpu.LimitGrowth(std::min(*footprint.growth_bytes, cpu.info().free_bytes));
  }
  return absl::OkStatus();
}

// Snapshots only save time, so they give way when memory runs out: first all but each sequence's
// last. A pool never shrinks, so they must not take what the budget holds for anything else.
absl::Status Engine::State::WithRoom(absl::FunctionRef<absl::Status()> allocate) {
  CpuDevice& cpu = devices.cpu();
  const auto attempt = [&](int64_t most) {
    const int64_t room = std::min(most, cpu.info().free_bytes);
    const int64_t withheld = cpu.info().free_bytes - room;
    cpu.LimitGrowth(room);
    absl::Status status = allocate();
    snapshot_room -= room - cpu.info().free_bytes;
    cpu.LimitGrowth(cpu.info().free_bytes + withheld);
    return status;
  };
  const auto has_some = [](const auto& entry) { return !entry.second.snapshots.empty(); };
  for (const int64_t keep : {1, 0}) {
    if (std::ranges::none_of(sequences, has_some)) break;
    if (absl::Status status = attempt(snapshot_room); !absl::IsResourceExhausted(status))
      return status;
    for (auto& [id, sequence] : sequences) {
      std::vector<Moment>& all = sequence.snapshots;
      std::vector<Moment> kept(all.end() - std::min(keep, std::ssize(all)), all.end());
      all.resize(all.size() - kept.size());
      cache->DropSnapshots(sequence);
      all = std::move(kept);
    }
  }
  return attempt(cpu.info().free_bytes);
}

absl::Status Engine::State::Check(const Extension& extension) {
  const CachedSequence* sequence = Find(extension.sequence);
  if (!sequence) return Invalid("sequence ", extension.sequence, " does not exist, or was dropped");
  const int64_t count = std::ssize(extension.tokens);
  if (extension.wanted < 0 || extension.wanted > count) {
    return Invalid("cannot give logits for the last ", extension.wanted, " of ", count, " tokens");
  }
  if (const int64_t total = sequence->length + count; total > footprint.context) {
    return Invalid(total, " tokens do not fit the context of ", footprint.context,
                   "; shorten the text",
                   total <= program.max_context ? ", or pass a larger -c" : "");
  }
  for (const int32_t token : extension.tokens) {
    if (token < 0 || token >= program.token_ids()) {
      return Invalid("token id ", token, " is outside the model's vocabulary of ",
                     program.token_ids(), "; ids run from 0 to ", program.token_ids() - 1);
    }
  }
  return absl::OkStatus();
}

absl::Status Engine::State::Check(std::span<const Extension> batch) {
  batch_ids.clear();
  for (const Extension& extension : batch) {
    RETURN_IF_ERROR(Check(extension));
    batch_ids.push_back(extension.sequence);
  }
  std::ranges::sort(batch_ids);
  if (const auto twice = std::ranges::adjacent_find(batch_ids); twice != batch_ids.end()) {
    return Invalid("sequence ", *twice, " is in the batch twice; join its tokens in one extension");
  }
  return absl::OkStatus();
}

const Phase& Engine::State::PhaseOf(const Chunk& first, Sinks sinks) const {
  if (!first.RunsDecode(program)) return program.prefill;
  return sinks.choices && !program.greedy.launches.empty() ? program.greedy : program.decode;
}

// How many of the chunks go through the plan together: as many of one phase as the budget allows.
size_t Engine::State::SweepLength(std::span<const Chunk> rest, Sinks sinks) {
  if (!sweeps || lockstep->watched()) return 1;
  const Phase& phase = PhaseOf(rest.front(), sinks);
  // Where the phases round alike, a prompt's short last chunk need not read the experts again.
  const bool takes_any = &phase == &program.prefill && !program.phases_differ;
  const int64_t planned = CappedProduct(program.prefill.row_bytes, footprint.sweep_rows);
  int64_t rows = 0;
  size_t length = 0;
  for (const Chunk& chunk : rest) {
    rows += RoundUp(chunk.rows(), program.row_multiple);
    const int64_t bytes = CappedProduct(phase.row_bytes, rows);
    bool fits = rows <= footprint.sweep_rows && bytes <= planned;
    for (int64_t gpu = 1; gpu < devices.size(); ++gpu) {
      fits &= bytes + static_cast<int64_t>(length) * kGpuAlignment <= Buffer::Largest(devices[gpu]);
    }
    if (!fits || !(takes_any || &PhaseOf(chunk, sinks) == &phase)) break;
    ++length;
  }
  return std::max<size_t>(length, 1);
}

int64_t Engine::State::SlotsToLend(const Phase& phase, std::span<const Chunk> sweep) const {
  if (sweep.size() == 1) return 0;
  int64_t rows = 0;
  for (const Chunk& chunk : sweep) rows += RoundUp(chunk.rows(), program.row_multiple);
  return sizing.SlotsToLend(footprint.slots[0], limits.rows, CappedProduct(phase.row_bytes, rows));
}

absl::Status Engine::State::Deliver(const Phase& phase, const Chunk& chunk,
                                    const std::byte* results, Sinks sinks) const {
  const bool decode = &phase != &program.prefill;
  const bool greedy = &phase == &program.greedy;
  for (size_t i = 0; i < chunk.wanted.size(); ++i) {
    const Chunk::Row& row = chunk.wanted_rows[i];
    const std::byte* result =
        results + (decode ? chunk.wanted[i] : i) * ResultRowBytes(program, phase);
    int32_t choice = 0;
    if (greedy) {
      choice = *reinterpret_cast<const int32_t*>(result);
      if (choice < 0 || choice >= program.vocabulary) return NotFinite(row);
    } else {
      const std::span logits(reinterpret_cast<const float*>(result), program.vocabulary);
      if (!AllFinite(logits)) return NotFinite(row);
      if (sinks.logits && *sinks.logits) (*sinks.logits)(row.extension, row.index, logits);
      if (sinks.choices) choice = std::ranges::max_element(logits) - logits.begin();
    }
    if (sinks.choices && *sinks.choices) (*sinks.choices)(row.extension, row.index, choice);
  }
  if (profile) profile->Lap({.name = "results"});
  return absl::OkStatus();
}

absl::Status Engine::State::ComputeSweep(std::span<const Chunk> sweep, Sinks sinks) {
  const Phase& phase = PhaseOf(sweep.front(), sinks);
  if (sweeps) slots->Lend(SlotsToLend(phase, sweep));
  const absl::Cleanup settle = [&] { cache->Settle(); };
  const auto advance = [&](const Chunk& chunk) {
    for (const Chunk::Part& part : chunk.parts) cache->Advance(*part.sequence, part.end);
  };
  const auto open = [&](size_t index) -> absl::Status {
    if (index > 0) advance(sweep[index - 1]);
    for (const Chunk::Part& part : sweep[index].parts) {
      RETURN_IF_ERROR(WithRoom([&] { return cache->Open(*part.sequence, part.end); }));
      RETURN_IF_ERROR(cache->HandOver(part, &phase != &program.prefill));
    }
    return absl::OkStatus();
  };
  return lockstep->Run(phase, sweep, open, [&](const Chunk& chunk, const std::byte* results) {
    if (&chunk == &sweep.back()) advance(chunk);
    return Deliver(phase, chunk, results, sinks);
  });
}

absl::Status Engine::State::Compute(std::span<const Extension> batch, Sinks sinks) {
  size_t count = 0;  // Of all the step's chunks.
  for (size_t i = 0; i < batch.size(); ++i) {
    CachedSequence& sequence = *Find(batch[i].sequence);
    const int64_t tokens = std::ssize(batch[i].tokens);
    for (int64_t index = 0; index < tokens; ++index) {
      const Chunk::Row row = {.token = batch[i].tokens[index],
                              .position = static_cast<int32_t>(sequence.step_start + index),
                              .sequence = &sequence,
                              .wanted = index >= tokens - batch[i].wanted,
                              .generated = batch[i].generated,
                              .extension = i,
                              .index = index};
      if (count == 0 || !chunks[count - 1].HasRoom(row, program, limits)) {
        if (count == chunks.size()) chunks.emplace_back();
        chunks[count++].Clear();
      }
      chunks[count - 1].Add(row);
    }
  }
  for (std::span<const Chunk> rest = std::span(chunks).first(count); !rest.empty();) {
    const size_t length = SweepLength(rest, sinks);
    RETURN_IF_ERROR(ComputeSweep(rest.first(length), sinks));
    rest = rest.subspan(length);
  }
  return absl::OkStatus();
}

absl::Status Engine::State::Step(std::span<const Extension> batch, Sinks sinks) {
  const auto begin = profile ? profile->Start() : Profile::Clock::time_point();
  RETURN_IF_ERROR(Check(batch));
  for (const Extension& extension : batch) cache->Begin(*Find(extension.sequence));
  absl::Cleanup undo = [&] {
    for (const Extension& extension : batch) {
      CachedSequence& sequence = *Find(extension.sequence);
      cache->Truncate(sequence, sequence.step_start);
    }
  };
  for (const Extension& extension : batch) {
    RETURN_IF_ERROR(cache->Reserve(*Find(extension.sequence), std::ssize(extension.tokens)));
  }
  RETURN_IF_ERROR(Compute(batch, sinks));
  std::move(undo).Cancel();
  if (profile) {
    Profile::Span step = {Profile::Span::Kind::kStep, "step"};
    for (const Extension& extension : batch) step.amount += std::ssize(extension.tokens);
    profile->Enclose(begin, step);
  }
  return absl::OkStatus();
}

Engine::Engine(std::unique_ptr<State> state) : state_(std::move(state)) {}
Engine::~Engine() = default;

absl::StatusOr<std::unique_ptr<Engine>> Engine::Create(Program program, WeightSources weights,
                                                       const RunOptions& options,
                                                       std::vector<std::unique_ptr<Device>> gpus,
                                                       const CompileCache& cache,
                                                       const Budget& budget) {
  // Held until the weights are loaded. After that, a file stays mapped only if one lies in it or
  // is streamed from it.
  const WeightSources sources = std::move(weights);
  ASSIGN_OR_RETURN(Footprint footprint, PlanFootprint(program, options, budget));
  RETURN_IF_ERROR(CheckHost(program, sources));
  RETURN_IF_ERROR(CheckSources(program, sources));
  auto state = std::make_unique<State>(std::move(program), std::move(footprint), options);
  RETURN_IF_ERROR(state->devices.Open(state->program, state->footprint.threads, std::move(gpus)));
  RETURN_IF_ERROR(state->Load(sources, options, cache));
  return std::unique_ptr<Engine>(new Engine(std::move(state)));
}

const Program& Engine::program() const { return state_->program; }
const Footprint& Engine::footprint() const { return state_->footprint; }
const std::vector<Decision>& Engine::evidence() const { return state_->evidence; }

Telemetry Engine::DrainTelemetry() {
  Telemetry telemetry;
  if (state_->slots) telemetry.experts = state_->slots->Drain();
  if (state_->look_ahead) telemetry.pilot = state_->look_ahead->Drain();
  return telemetry;
}

void Engine::set_profile(Profile* profile) {
  state_->profile = profile;
  state_->executor->set_profile(profile);
}

void Engine::set_watcher(LaunchWatcher watcher) {
  state_->lockstep->set_watcher(std::move(watcher));
}

SequenceId Engine::NewSequence() { return state_->Adopt({}); }

SequenceId Engine::Fork(SequenceId sequence) {
  const CachedSequence* original = state_->Find(sequence);
  return original ? state_->Adopt(state_->cache->Fork(*original)) : state_->next_id++;
}

void Engine::Truncate(SequenceId sequence, int64_t length) {
  if (CachedSequence* found = state_->Find(sequence)) state_->cache->Truncate(*found, length);
}

void Engine::Snapshot(SequenceId sequence) {
  if (CachedSequence* found = state_->Find(sequence)) state_->cache->Snapshot(*found);
}

void Engine::Drop(SequenceId sequence) {
  Truncate(sequence, 0);
  state_->sequences.erase(sequence);
}

int64_t Engine::Length(SequenceId sequence) const {
  const CachedSequence* found = state_->Find(sequence);
  return found ? found->length : 0;
}

absl::StatusOr<std::vector<StateMagnitude>> Engine::StateMagnitudes(SequenceId sequence) {
  const CachedSequence* found = state_->Find(sequence);
  const Page* page = found ? found->state : nullptr;
  std::vector<StateMagnitude> magnitudes;
  for (const CacheRegion& region : program().caches) {
    if (region.pool != Pool::kState) continue;
    std::vector<uint32_t> values(region.bytes / 4);
    if (page) {
      const auto [device, address] =
          page->At(page->stale == Page::Stale::kDecode ? region.prefill : region.decode);
      RETURN_IF_ERROR(
          state_->devices[device].Download(std::as_writable_bytes(std::span(values)), address));
    }
    // Without their signs, floats order as their bits do, and NaN comes last.
    uint32_t largest = 0;
    for (const uint32_t bits : values) largest = std::max(largest, bits & 0x7FFFFFFF);
    magnitudes.push_back({region.name, std::bit_cast<float>(largest)});
  }
  return magnitudes;
}

absl::Status Engine::Step(std::span<const Extension> batch, const LogitsSink& sink) {
  return state_->Step(batch, {.logits = &sink});
}

absl::Status Engine::StepGreedily(std::span<const Extension> batch, const ChoiceSink& sink) {
  return state_->Step(batch, {.choices = &sink});
}

}  // namespace lathe
