#include "runtime/engine.h"

#include <algorithm>
#include <array>
#include <bit>
#include <limits>
#include <optional>
#include <unordered_map>
#include <utility>

#include "absl/cleanup/cleanup.h"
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
#include "runtime/program_io.h"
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

// Several running maxima, so that the loop is vectorized.
int32_t FirstOfTheLargest(std::span<const float> values) {
  constexpr size_t kLanes = 32;
  std::array<float, kLanes> largest;
  largest.fill(values[0]);
  std::span<const float> rest = values;
  for (; rest.size() >= kLanes; rest = rest.subspan(kLanes)) {
    for (size_t i = 0; i < kLanes; ++i) largest[i] = rest[i] > largest[i] ? rest[i] : largest[i];
  }
  for (const float value : rest) largest[0] = std::max(largest[0], value);
  return std::find(values.begin(), values.end(), std::ranges::max(largest)) - values.begin();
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
  const auto packed = [&](const Weight& weight) {
    return NeedsPacking(weight, weights) &&
           !weights.borrowed.contains(&weight - program.weights.data());
  };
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
  State(Program compiled, Footprint plan, RunOptions run)
      : program(std::move(compiled)),
        options(std::move(run)),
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

  // `lent` has the addresses of the target's weights, if there is one.
  absl::Status Load(const WeightSources& sources, const CompileCache& verdicts,
                    std::span<const DeviceAddress> lent = {});
  absl::Status CheckPorts(const Extension& extension) const;
  absl::Status Check(const Extension& extension);
  absl::Status Check(std::span<const Extension> batch);
  absl::Status WithRoom(absl::FunctionRef<absl::Status()> allocate);
  const Phase& PhaseOf(const Chunk& first, Sinks sinks) const;
  size_t SweepLength(std::span<const Chunk> rest, Sinks sinks);
  int64_t SlotsToLend(const Phase& phase, std::span<const Chunk> sweep) const;
  absl::Status Deliver(const Phase& phase, const Chunk& chunk, const std::byte* results,
                       Sinks sinks) const;
  absl::Status ComputeSweep(std::span<const Chunk> sweep, Sinks sinks);
  absl::Status Open(const Chunk& chunk, const Phase& phase);
  size_t CutIntoChunks(std::span<const Extension> batch);
  absl::Status Compute(std::span<const Extension> batch, Sinks sinks);
  absl::Status Step(std::span<const Extension> batch, Sinks sinks);
  absl::Status Replay(CachedSequence& sequence, size_t extension, int64_t length);

  const Program program;
  const RunOptions options;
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
  // Not one of Abseil's tables, which a failed allocation leaves corrupt.
  std::unordered_map<SequenceId, CachedSequence> sequences;
  SequenceId next_id = 0;
  // What rings and states may still allocate on the CPU while there are snapshots.
  int64_t snapshot_room = std::numeric_limits<int64_t>::max();

  // Of the last step: its chunks, the phases of those that it used, and the tentative extensions
  // that Commit can still shorten, by their places in the batch.
  std::vector<Chunk> chunks;
  std::vector<const Phase*> phases;
  std::vector<std::pair<SequenceId, size_t>> uncommitted;

  // Kept between steps for their memory alone.
  Chunk replayed;
  std::vector<SequenceId> batch_ids;
};

absl::Status Engine::State::Load(const WeightSources& sources, const CompileCache& verdicts,
                                 std::span<const DeviceAddress> lent) {
  const Experts experts = footprint.streamed ? Experts::kStreamed : Experts::kResident;
  ASSIGN_OR_RETURN(weights, LoadWeights(program, sources, devices, experts));
  for (const auto& [own, other] : sources.borrowed) weights.addresses[own] = lent[other];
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
// last. A pool seldom shrinks, so they must not take what the budget holds for anything else.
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

absl::Status Engine::State::CheckPorts(const Extension& extension) const {
  const int64_t count = std::ssize(extension.tokens);
  if (const int64_t given = std::ssize(extension.features), width = program.feature_width();
      given > 0 && (given > count * width || given % width != 0)) {
    return Invalid(given, " features do not fit ", count, " tokens that take ", width, " each");
  }
  if (const int64_t room = std::ssize(extension.taps);
      room > 0 && room != count * program.tap_width()) {
    return Invalid("there is room for ", room, " tapped values, but ", count, " tokens give ",
                   program.tap_width(), " each");
  }
  return absl::OkStatus();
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
  return CheckPorts(extension);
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
  if (program.block.rows > 0 || !first.RunsDecode(program)) return program.prefill;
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
      if (sinks.choices) choice = FirstOfTheLargest(logits);
    }
    if (sinks.choices && *sinks.choices) (*sinks.choices)(row.extension, row.index, choice);
  }
  if (profile) profile->Lap({.name = "results"});
  return absl::OkStatus();
}

absl::Status Engine::State::Open(const Chunk& chunk, const Phase& phase) {
  for (const Chunk::Part& part : chunk.parts) {
    RETURN_IF_ERROR(WithRoom([&] { return cache->Open(*part.sequence, part.end); }));
    RETURN_IF_ERROR(cache->HandOver(part, &phase != &program.prefill));
  }
  return absl::OkStatus();
}

absl::Status Engine::State::ComputeSweep(std::span<const Chunk> sweep, Sinks sinks) {
  const Phase& phase = PhaseOf(sweep.front(), sinks);
  phases.insert(phases.end(), sweep.size(), &phase);
  if (sweeps) slots->Lend(SlotsToLend(phase, sweep));
  const absl::Cleanup settle = [&] { cache->Settle(); };
  const auto advance = [&](const Chunk& chunk) {
    for (const Chunk::Part& part : chunk.parts) cache->Advance(*part.sequence, part.end);
  };
  const auto open = [&](size_t index) -> absl::Status {
    if (index > 0) advance(sweep[index - 1]);
    return Open(sweep[index], phase);
  };
  return lockstep->Run(phase, sweep, open, [&](const Chunk& chunk, const std::byte* results) {
    if (&chunk == &sweep.back()) advance(chunk);
    return Deliver(phase, chunk, results, sinks);
  });
}

// Gives how many of `chunks` the step has.
size_t Engine::State::CutIntoChunks(std::span<const Extension> batch) {
  // Of one token, Commit keeps all or nothing.
  const auto may_replay = [](const Extension& e) { return e.tentative && e.tokens.size() > 1; };
  const bool journals = cache->has_state() && std::ranges::any_of(batch, may_replay);
  const int64_t feature_width = program.feature_width();
  const int64_t tap_width = program.tap_width();
  size_t count = 0;
  for (size_t i = 0; i < batch.size(); ++i) {
    const Extension& extension = batch[i];
    CachedSequence& sequence = *Find(extension.sequence);
    const int64_t tokens = std::ssize(extension.tokens);
    const int64_t first_wanted = tokens - extension.wanted;
    for (int64_t index = 0; index < tokens; ++index) {
      const bool featured = index * feature_width < std::ssize(extension.features);
      const Chunk::Row row = {
          .token = extension.tokens[index],
          .position = static_cast<int32_t>(sequence.step_start + index),
          .sequence = &sequence,
          .wanted = index >= first_wanted,
          .generated = extension.generated && !extension.whole,
          .extension = i,
          .index = index,
          .whole = extension.whole,
          // Plain decoding shares the drafts' pass over the weights. A prompt's rows are too many.
          .journaled = journals && (extension.tentative || extension.generated),
          .features = featured ? &extension.features[index * feature_width] : nullptr,
          .taps = extension.taps.empty() ? nullptr : &extension.taps[index * tap_width]};
      const bool in_block = extension.whole && row.wanted;
      const bool follows = in_block && index > first_wanted;
      if (count == 0 || !(follows || chunks[count - 1].HasRoom(row, in_block ? extension.wanted : 1,
                                                               program, limits))) {
        if (count == chunks.size()) chunks.emplace_back();
        chunks[count++].Clear();
      }
      chunks[count - 1].Add(row);
    }
  }
  return count;
}

absl::Status Engine::State::Compute(std::span<const Extension> batch, Sinks sinks) {
  const size_t count = CutIntoChunks(batch);
  phases.clear();
  RETURN_IF_ERROR(executor->ReserveJournal(std::span(chunks).first(count)));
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
  uncommitted.clear();
  for (const Extension& extension : batch)
    cache->Begin(*Find(extension.sequence), extension.tentative);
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
  for (size_t i = 0; i < batch.size(); ++i) {
    if (batch[i].tentative) uncommitted.emplace_back(batch[i].sequence, i);
  }
  if (profile) {
    Profile::Span step = {Profile::Span::Kind::kStep, "step"};
    for (const Extension& extension : batch) step.amount += std::ssize(extension.tokens);
    profile->Enclose(begin, step);
  }
  return absl::OkStatus();
}

// Each part runs in the phase that it had, so on the devices that have its rows, to the same bits.
absl::Status Engine::State::Replay(CachedSequence& sequence, size_t extension, int64_t length) {
  for (size_t i = 0; sequence.length < length; ++i) {
    const Chunk& chunk = chunks[i];
    int64_t row = 0;
    auto part = chunk.parts.begin();
    for (; part != chunk.parts.end() && part->extension != extension; ++part) {
      row += part->end - part->begin;
    }
    if (part == chunk.parts.end()) continue;
    const int64_t end = std::min(part->end, length);
    replayed.Clear();
    replayed.journal = {chunk.journal.start, chunk.journal.capacity, /*replays=*/true, row};
    for (; replayed.rows() < end - part->begin; ++row) {
      replayed.Add({chunk.tokens[row], chunk.positions[row], &sequence});
    }
    RETURN_IF_ERROR(Open(replayed, *phases[i]));
    RETURN_IF_ERROR(executor->Replay(*phases[i], replayed));
    cache->Advance(sequence, end);
    cache->Settle();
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
  if (!sources.borrowed.empty()) return Invalid("only a drafter can borrow weights");
  auto state = std::make_unique<State>(std::move(program), std::move(footprint), options);
  RETURN_IF_ERROR(state->devices.Open(state->program, state->footprint.threads, std::move(gpus)));
  RETURN_IF_ERROR(state->Load(sources, cache));
  return std::unique_ptr<Engine>(new Engine(std::move(state)));
}

absl::StatusOr<std::unique_ptr<Engine>> Engine::CreateBeside(Engine& target, Program program,
                                                             WeightSources weights,
                                                             const CompileCache& cache) {
  const WeightSources sources = std::move(weights);
  State& host = *target.state_;
  RETURN_IF_ERROR(CheckProgram(program));
  ASSIGN_OR_RETURN(const std::vector<int64_t> hosts, HostDevices(program, host.program));
  RETURN_IF_ERROR(CheckHost(program, sources));
  RETURN_IF_ERROR(CheckSources(program, sources));
  if (!std::ranges::includes(CommonWeights(program, host.program), sources.borrowed)) {
    return Invalid("the drafter borrows a weight that the model does not hold in that form; ",
                   "compile both together");
  }
  Footprint footprint = FootprintBeside(program, sources.borrowed, host.footprint, host.options);
  auto state = std::make_unique<State>(std::move(program), std::move(footprint),
                                       RunOptions{.chunk = host.options.chunk, .pilot = "off"});
  state->devices.OpenBeside(state->program, host.devices, hosts);

  // The target's limit is on what steps allocate. The budget has counted these weights apart.
  CpuDevice& cpu = host.devices.cpu();
  const int64_t growth = cpu.info().free_bytes;
  const bool limited = host.footprint.growth_bytes.has_value();
  if (limited) cpu.LimitGrowth(CpuDevice::Describe().total_bytes);
  const absl::Status loaded = state->Load(sources, cache, host.weights.addresses);
  if (!loaded.ok()) state.reset();
  if (limited) cpu.LimitGrowth(growth);
  RETURN_IF_ERROR(loaded);
  return std::unique_ptr<Engine>(new Engine(std::move(state)));
}

const Program& Engine::program() const { return state_->program; }
const Footprint& Engine::footprint() const { return state_->footprint; }
const std::vector<Decision>& Engine::evidence() const { return state_->evidence; }

Bytes Engine::HostWeight(int64_t index) const {
  return {PointerTo(state_->weights.addresses[index]),
          static_cast<size_t>(program().weights[index].bytes)};
}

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
  CachedSequence* found = state_->Find(sequence);
  if (!found) return;
  if (length < found->length) {
    std::erase_if(state_->uncommitted, [&](const auto& entry) { return entry.first == sequence; });
  }
  state_->cache->Truncate(*found, length);
}

absl::Status Engine::Commit(SequenceId sequence, int64_t count) {
  auto& uncommitted = state_->uncommitted;
  const auto entry =
      std::ranges::find(uncommitted, sequence, &std::pair<SequenceId, size_t>::first);
  CachedSequence* found = state_->Find(sequence);
  if (!found || entry == uncommitted.end()) {
    return Invalid("sequence ", sequence, " has no tentative tokens from the last step");
  }
  const int64_t tokens = found->length - found->step_start;
  if (count < 0 || count > tokens) {
    return Invalid("cannot keep ", count, " of ", tokens, " tentative tokens");
  }
  const size_t extension = entry->second;
  uncommitted.erase(entry);
  if (count == tokens) return absl::OkStatus();
  if (state_->profile) state_->profile->Start();
  const int64_t length = found->step_start + count;
  state_->cache->Rewind(*found, length);
  absl::Status status = state_->Replay(*found, extension, length);
  if (!status.ok()) state_->cache->Truncate(*found, found->step_start);
  return status;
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

int64_t Engine::Reach(SequenceId sequence, int64_t length) const {
  const CachedSequence* found = state_->Find(sequence);
  return found ? state_->cache->Reach(*found, length) : 0;
}

int64_t Engine::CacheBytes() const { return state_->cache->Bytes(); }

int64_t Engine::CacheBytes(std::span<const SequenceId> sequences) const {
  std::vector<const CachedSequence*> known;
  for (const SequenceId id : sequences) {
    if (const CachedSequence* found = state_->Find(id)) known.push_back(found);
  }
  return state_->cache->Bytes(known);
}

void Engine::Trim() {
  state_->cache->TrimPages();
  const DeviceInfo& cpu = state_->devices.cpu().info();
  const int64_t before = cpu.free_bytes;
  state_->cache->TrimMoments();
  state_->snapshot_room += cpu.free_bytes - before;
}

void Engine::RunTasks(int64_t count, absl::FunctionRef<void(int64_t task)> body) {
  state_->devices.cpu().pool().Run(count, [&](int64_t task, int) { body(task); });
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
