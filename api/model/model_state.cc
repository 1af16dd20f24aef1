// The part of ModelState that keeps sequences in the engine. Loading is in routes.cc.
#include "api/model/model_state.h"

#include <algorithm>
#include <utility>

#include "support/arithmetic.h"
#include "support/status.h"

namespace lathe {

int64_t ModelState::PromptRows(int64_t decoding) const {
  constexpr int64_t kRowsPerThread = 32;
  constexpr int64_t kKernelRows = 4;  // The CPU's steps cost by so many rows.
  const Footprint& plan = outline.footprint;
  if (plan.streamed) return decoding > 0 ? plan.chunk : plan.sweep_rows;
  if (outline.prefill.api != Api::kCpu) return plan.chunk;
  const int64_t share = kRowsPerThread * std::max(plan.threads, 2) * (decoding > 0 ? 1 : 4);
  const int64_t rows = std::min(share + RoundUp(decoding, kKernelRows), plan.chunk) - decoding;
  return std::max(rows, kRowsPerThread);
}

absl::Status ModelState::WithRoom(absl::FunctionRef<absl::Status()> work) {
  if (!keeper) return WithFallback(work);
  absl::Status shortage;
  RETURN_IF_ERROR(WithFallback([&] {
    absl::Status status = work();
    // One pool's free pages may be the memory that another lacks, even with nothing to reclaim.
    for (bool first = true; absl::IsResourceExhausted(status) && (first || keeper->Reclaim());
         first = false) {
      engine->Trim();
      status = work();
    }
    // A crowd is no fault of the device.
    if (absl::IsResourceExhausted(status) && keeper->Crowded()) std::swap(status, shortage);
    return status;
  }));
  return shortage;
}

absl::StatusOr<SequenceId> ModelState::Replay(const Sequence& sequence, int64_t length) {
  const auto [entry, added] = cached_.try_emplace(sequence.id_);
  if (added) entry->second = engine->NewSequence();
  const SequenceId id = entry->second;
  const std::vector<bool>& phases = sequence.generated_;
  for (int64_t at = 0; (at = engine->Length(id)) < length;) {
    const auto first = phases.begin();
    const int64_t end = std::find(first + at, first + length, !phases[at]) - first;
    const Extension lost = {id, sequence.tokens().subspan(at, end - at), 0, phases[at]};
    RETURN_IF_ERROR(engine->Step({&lost, 1}, nullptr));
  }
  return id;
}

int64_t ModelState::Held(const Sequence& sequence) const {
  return cached_.contains(sequence.id_) ? engine->Length(cached_.at(sequence.id_)) : 0;
}

int64_t ModelState::Reach(const Sequence& sequence, int64_t length) const {
  return cached_.contains(sequence.id_) ? engine->Reach(cached_.at(sequence.id_), length) : 0;
}

absl::Status ModelState::Restore(const Sequence& sequence, int64_t rows) {
  const int64_t length = Held(sequence) + rows;
  return WithRoom([&] { return Replay(sequence, length).status(); });
}

int64_t ModelState::CacheBytes(std::span<const Sequence* const> sequences) const {
  std::vector<SequenceId> ids;
  for (const Sequence* sequence : sequences) {
    if (cached_.contains(sequence->id_)) ids.push_back(cached_.at(sequence->id_));
  }
  return ids.empty() ? 0 : engine->CacheBytes(ids);
}

absl::Status ModelState::Extend(std::span<const StepInput> batch, Stepper step) {
  // Copies, since an input may point into the tokens of a sequence that is about to grow.
  std::vector<std::vector<int32_t>> tokens;
  for (const StepInput& input : batch) {
    if (input.sequence == nullptr || input.sequence->model_.lock().get() != this) {
      return Invalid("input ", tokens.size(),
                     " of the batch needs a sequence from this model's NewSequence");
    }
    tokens.emplace_back(input.tokens.begin(), input.tokens.end());
  }
  RETURN_IF_ERROR(WithRoom([&] {
    std::vector<Extension> extensions;
    for (size_t i = 0; i < batch.size(); ++i) {
      const Sequence& sequence = *batch[i].sequence;
      ASSIGN_OR_RETURN(const SequenceId id, Replay(sequence, sequence.length()));
      extensions.push_back({id, tokens[i], batch[i].logit_rows, batch[i].generated});
    }
    return step(extensions);
  }));
  for (size_t i = 0; i < batch.size(); ++i) {
    Sequence& sequence = *batch[i].sequence;
    std::ranges::copy(tokens[i], std::back_inserter(sequence.tokens_));
    sequence.generated_.resize(sequence.tokens_.size(), batch[i].generated);
  }
  return absl::OkStatus();
}

absl::Status ModelState::Commit(Sequence& sequence, int64_t rows, int64_t kept) {
  sequence.tokens_.resize(sequence.length() - rows + kept);
  sequence.generated_.resize(sequence.tokens_.size());
  return WithFallback([&] {
    // A new engine holds nothing, and will replay the tokens.
    const auto cached = cached_.find(sequence.id_);
    return cached == cached_.end() ? absl::OkStatus() : engine->Commit(cached->second, kept);
  });
}

int64_t ModelState::Fork(int64_t sequence) {
  if (cached_.contains(sequence)) {
    cached_.emplace(next_sequence, engine->Fork(cached_.at(sequence)));
  }
  speculator.Fork(sequence, next_sequence);
  return next_sequence++;
}

void ModelState::Truncate(int64_t sequence, int64_t length) {
  if (cached_.contains(sequence)) engine->Truncate(cached_.at(sequence), length);
  speculator.Truncate(sequence, length);
}

void ModelState::Drop(int64_t sequence) {
  if (const auto entry = cached_.extract(sequence)) engine->Drop(entry.mapped());
  speculator.Drop(sequence);
}

absl::Status CheckFitsContext(std::string_view what, int64_t tokens, int64_t context,
                              int64_t max_context) {
  if (tokens <= context) return absl::OkStatus();
  const bool could_fit = tokens <= max_context;
  return absl::OutOfRangeError(Cat(what, " has ", tokens, " tokens but the context holds ", context,
                                   "; shorten it",
                                   could_fit ? Cat(", or pass -c ", tokens, " or more") : ""));
}

}  // namespace lathe
