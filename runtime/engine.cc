#include "runtime/engine.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_join.h"
#include "runtime/chunk.h"
#include "runtime/devices/cpu_features.h"
#include "runtime/executor.h"
#include "runtime/kv_cache.h"
#include "runtime/memory.h"
#include "runtime/weights.h"
#include "support/status.h"

namespace lathe {
namespace {

absl::Status CheckHost(const Program& program) {
  const std::vector<std::string> lacking = HostLacks(program.cpu_features);
  if (lacking.empty()) return absl::OkStatus();
  return absl::FailedPreconditionError(
      Cat("the code for ", program.target, " needs ", absl::StrJoin(lacking, ", "),
          ", which this machine (", HostCpuName(),
          ") lacks; compile the model for this machine, or for an older target"));
}

}  // namespace

struct Engine::State {
  State(Program compiled, Footprint plan, const RunOptions& options)
      : program(std::move(compiled)),
        footprint(std::move(plan)),
        limits(program, options),
        budget(MemoryLimit()),
        cache(program.page_bytes, budget) {}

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
  absl::Status Compute(std::span<const Extension> batch, const LogitsSink& sink);

  const Program program;
  const Footprint footprint;
  const ChunkLimits limits;
  MemoryBudget budget;
  KvCache cache;
  std::optional<Executor> executor;
  absl::flat_hash_map<SequenceId, CachedSequence> sequences;
  SequenceId next_id = 0;

  // Kept between steps for their memory alone.
  Chunk chunk;
  std::vector<SequenceId> batch_ids;
};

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
    if (token < 0 || token >= program.vocabulary) {
      return Invalid("token id ", token, " is outside the model's vocabulary of ",
                     program.vocabulary, "; ids run from 0 to ", program.vocabulary - 1);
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

absl::Status Engine::State::Compute(std::span<const Extension> batch, const LogitsSink& sink) {
  chunk.Clear();
  for (size_t i = 0; i < batch.size(); ++i) {
    const CachedSequence& sequence = *Find(batch[i].sequence);
    const int64_t count = std::ssize(batch[i].tokens);
    for (int64_t index = 0; index < count; ++index) {
      const Chunk::Row row = {.token = batch[i].tokens[index],
                              .position = static_cast<int32_t>(sequence.length + index),
                              .pages = sequence.pages.data(),
                              .wanted = index >= count - batch[i].wanted,
                              .extension = i,
                              .index = index};
      if (!chunk.HasRoom(row, program, limits)) {
        RETURN_IF_ERROR(executor->Run(chunk, sink));
        chunk.Clear();
      }
      chunk.Add(row);
    }
  }
  return chunk.rows() > 0 ? executor->Run(chunk, sink) : absl::OkStatus();
}

Engine::Engine(std::unique_ptr<State> state) : state_(std::move(state)) {}
Engine::~Engine() = default;

absl::StatusOr<std::unique_ptr<Engine>> Engine::Create(Program program, WeightSources weights,
                                                       const RunOptions& options) {
  // Held until the weights are loaded. After that, a file stays mapped only if one lies in it.
  const WeightSources sources = std::move(weights);
  ASSIGN_OR_RETURN(Footprint footprint, PlanFootprint(program, options));
  RETURN_IF_ERROR(CheckHost(program));
  RETURN_IF_ERROR(CheckSources(program, sources));
  ASSIGN_OR_RETURN(CpuDevice device, CpuDevice::Create(program, footprint.threads));
  auto state = std::make_unique<State>(std::move(program), std::move(footprint), options);
  ASSIGN_OR_RETURN(LoadedWeights loaded,
                   LoadWeights(state->program, sources, device, state->budget));
  state->executor.emplace(state->program, std::move(device), std::move(loaded), state->budget);
  return std::unique_ptr<Engine>(new Engine(std::move(state)));
}

const Program& Engine::program() const { return state_->program; }
const Footprint& Engine::footprint() const { return state_->footprint; }

SequenceId Engine::NewSequence() { return state_->Adopt({}); }

SequenceId Engine::Fork(SequenceId sequence) {
  const CachedSequence* original = state_->Find(sequence);
  return original ? state_->Adopt(state_->cache.Fork(*original)) : state_->next_id++;
}

void Engine::Truncate(SequenceId sequence, int64_t length) {
  if (CachedSequence* found = state_->Find(sequence)) state_->cache.Truncate(*found, length);
}

void Engine::Drop(SequenceId sequence) {
  Truncate(sequence, 0);
  state_->sequences.erase(sequence);
}

int64_t Engine::Length(SequenceId sequence) const {
  const CachedSequence* found = state_->Find(sequence);
  return found ? found->length : 0;
}

absl::Status Engine::Step(std::span<const Extension> batch, const LogitsSink& sink) {
  State& state = *state_;
  RETURN_IF_ERROR(state.Check(batch));
  // Lengths grow only on success, so on any other way out this frees what was reserved.
  const absl::Cleanup trim = [&] {
    for (const Extension& extension : batch)
      Truncate(extension.sequence, Length(extension.sequence));
  };
  for (const auto& [id, tokens, wanted] : batch) {
    RETURN_IF_ERROR(state.cache.Reserve(*state.Find(id), std::ssize(tokens)));
  }
  RETURN_IF_ERROR(state.Compute(batch, sink));
  for (const auto& [id, tokens, wanted] : batch) state.Find(id)->length += std::ssize(tokens);
  return absl::OkStatus();
}

}  // namespace lathe
