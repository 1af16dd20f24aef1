#include "runtime/engine.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/strings/str_join.h"
#include "runtime/chunk.h"
#include "runtime/devices/cpu_features.h"
#include "runtime/evidence.h"
#include "runtime/executor.h"
#include "runtime/kv_cache.h"
#include "runtime/weights.h"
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
      : program(std::move(compiled)), footprint(std::move(plan)), limits(program, options) {}

  CachedSequence* Find(SequenceId id) {
    const auto found = sequences.find(id);
    return found == sequences.end() ? nullptr : &found->second;
  }

  SequenceId Adopt(CachedSequence sequence) {
    sequences[next_id] = std::move(sequence);
    return next_id++;
  }

  absl::Status Check(const Extension& extension);
  absl::Status Check(std::span<const Extension> batch);
  absl::Status WithRoom(absl::FunctionRef<absl::Status()> allocate);
  absl::Status ComputeChunk(Sinks sinks);
  absl::Status Compute(std::span<const Extension> batch, Sinks sinks);
  absl::Status Step(std::span<const Extension> batch, Sinks sinks);

  const Program program;
  const Footprint footprint;
  const ChunkLimits limits;
  // Each of these must outlive the ones after it.
  DeviceSet devices;
  LoadedWeights weights;
  std::optional<KvCache> cache;
  std::optional<Executor> executor;

  Profile* profile = nullptr;
  std::vector<Decision> evidence;
  absl::flat_hash_map<SequenceId, CachedSequence> sequences;
  SequenceId next_id = 0;

  // Kept between steps for their memory alone.
  Chunk chunk;
  std::vector<SequenceId> batch_ids;
};

// Snapshots only save time, so they give way when memory runs out.
absl::Status Engine::State::WithRoom(absl::FunctionRef<absl::Status()> allocate) {
  absl::Status status = allocate();
  const auto has_some = [](const auto& entry) { return !entry.second.snapshots.empty(); };
  if (!absl::IsResourceExhausted(status) || std::ranges::none_of(sequences, has_some))
    return status;
  for (auto& [id, sequence] : sequences) cache->DropSnapshots(sequence);
  return allocate();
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

absl::Status Engine::State::ComputeChunk(Sinks sinks) {
  const bool decode = chunk.RunsDecode(program);
  const bool greedy = decode && sinks.choices && !program.greedy.launches.empty();
  const Phase& phase = greedy ? program.greedy : decode ? program.decode : program.prefill;
  for (const Chunk::Part& part : chunk.parts) {
    RETURN_IF_ERROR(WithRoom([&] { return cache->Open(*part.sequence, part.end); }));
    RETURN_IF_ERROR(cache->HandOver(part, decode));
  }
  ASSIGN_OR_RETURN(const std::byte* const results, executor->Run(phase, chunk));
  for (const Chunk::Part& part : chunk.parts) cache->Advance(*part.sequence, part.end);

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
  chunk.Clear();
  if (profile) profile->Lap({.name = "results"});
  return absl::OkStatus();
}

absl::Status Engine::State::Compute(std::span<const Extension> batch, Sinks sinks) {
  chunk.Clear();
  for (size_t i = 0; i < batch.size(); ++i) {
    CachedSequence& sequence = *Find(batch[i].sequence);
    const int64_t count = std::ssize(batch[i].tokens);
    for (int64_t index = 0; index < count; ++index) {
      const Chunk::Row row = {.token = batch[i].tokens[index],
                              .position = static_cast<int32_t>(sequence.step_start + index),
                              .sequence = &sequence,
                              .wanted = index >= count - batch[i].wanted,
                              .generated = batch[i].generated,
                              .extension = i,
                              .index = index};
      if (!chunk.HasRoom(row, program, limits)) RETURN_IF_ERROR(ComputeChunk(sinks));
      chunk.Add(row);
    }
  }
  return chunk.rows() > 0 ? ComputeChunk(sinks) : absl::OkStatus();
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
                                                       const CompileCache& cache) {
  // Held until the weights are loaded. After that, a file stays mapped only if one lies in it.
  const WeightSources sources = std::move(weights);
  ASSIGN_OR_RETURN(Footprint footprint, PlanFootprint(program, options));
  RETURN_IF_ERROR(CheckHost(program, sources));
  RETURN_IF_ERROR(CheckSources(program, sources));
  auto state = std::make_unique<State>(std::move(program), std::move(footprint), options);
  DeviceSet& devices = state->devices;
  RETURN_IF_ERROR(devices.Open(state->program, state->footprint.threads, std::move(gpus)));
  ASSIGN_OR_RETURN(state->weights, LoadWeights(state->program, sources, devices));
  const std::span<const DeviceAddress> addresses = state->weights.addresses;
  ASSIGN_OR_RETURN(TrustedKernels trusted, LoadKernels(state->program, devices, addresses, cache));
  RETURN_IF_ERROR(devices.Wait());
  state->evidence = std::move(trusted.evidence);
  state->cache.emplace(state->program, devices, state->footprint.context);
  state->executor.emplace(state->program, devices, addresses, std::move(trusted.kernels));
  return std::unique_ptr<Engine>(new Engine(std::move(state)));
}

const Program& Engine::program() const { return state_->program; }
const Footprint& Engine::footprint() const { return state_->footprint; }
const std::vector<Decision>& Engine::evidence() const { return state_->evidence; }

void Engine::set_profile(Profile* profile) {
  state_->profile = profile;
  state_->executor->set_profile(profile);
}

void Engine::set_watcher(LaunchWatcher watcher) {
  state_->executor->set_watcher(std::move(watcher));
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
