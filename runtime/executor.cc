#include "runtime/executor.h"

#include <bit>
#include <numeric>
#include <utility>

#include "support/status.h"

namespace lathe {
namespace {

constexpr std::string_view kSmallerChunk = "pass a smaller --chunk";

// Only an exponent of all ones carries into the sign. With no branch, the loop is vectorized.
bool AllFinite(std::span<const float> values) {
  uint32_t carries = 0;
  for (const float value : values) {
    carries |= (std::bit_cast<uint32_t>(value) & 0x7F800000) + 0x00800000;
  }
  return carries >> 31 == 0;
}

}  // namespace

Executor::Executor(const Program& program, CpuDevice device, LoadedWeights weights,
                   MemoryBudget& budget)
    : program_(program),
      device_(std::move(device)),
      weights_(std::move(weights)),
      budget_(budget),
      rows_({"activations", kSmallerChunk}),
      scores_({"attention scores", kSmallerChunk}),
      logits_({"logits", kSmallerChunk}),
      every_row_(program.decode_rows) {
  std::iota(every_row_.begin(), every_row_.end(), 0);
}

absl::Status Executor::Run(const Chunk& chunk, const LogitsSink& sink) {
  const bool decode = chunk.rows() <= program_.decode_rows;
  RETURN_IF_ERROR(decode
                      ? RunPhase(program_.decode, chunk, {every_row_.data(), chunk.tokens.size()})
                      : RunPhase(program_.prefill, chunk, chunk.wanted));

  const auto* all_logits = reinterpret_cast<const float*>(logits_.data());
  for (size_t i = 0; i < chunk.wanted.size(); ++i) {
    const Chunk::Row& row = chunk.wanted_rows[i];
    const int64_t slot = decode ? chunk.wanted[i] : i;
    const std::span logits(all_logits + slot * program_.logits_stride, program_.vocabulary);
    if (!AllFinite(logits)) {
      return absl::OutOfRangeError(
          Cat("the logits at position ", row.position, " are NaN or infinite; the model's weights ",
              "may be damaged, or its values may overflow f16, which --kv f32 avoids"));
    }
    if (sink) sink(row.extension, row.index, logits);
  }
  return absl::OkStatus();
}

absl::Status Executor::RunPhase(const Phase& phase, const Chunk& chunk,
                                std::span<const int32_t> logit_rows) {
  const ChunkBuffers buffers(program_, phase, chunk.rows(), chunk.span, std::ssize(logit_rows));
  RETURN_IF_ERROR(rows_.Reserve(buffers.row_bytes, budget_));
  RETURN_IF_ERROR(scores_.Reserve(buffers.score_bytes, budget_));
  RETURN_IF_ERROR(logits_.Reserve(buffers.logit_bytes, budget_));

  for (const Launch& launch : phase.launches) {
    if (launch.wanted_rows && chunk.wanted.empty()) continue;
    arguments_.clear();
    for (const Binding& binding : launch.bindings) {
      const void* address = Resolve(binding, chunk, buffers.capacity, logit_rows.data());
      arguments_.push_back(const_cast<void*>(address));
    }
    device_.Run(program_.kernels[launch.kernel],
                {.arguments = arguments_.data(),
                 .rows = launch.wanted_rows ? std::ssize(logit_rows) : chunk.rows(),
                 .span = chunk.span,
                 .pages = chunk.pages.data()});
  }
  return absl::OkStatus();
}

const void* Executor::Resolve(const Binding& binding, const Chunk& chunk, int64_t capacity,
                              const int32_t* logit_rows) const {
  switch (binding.kind) {
    case Binding::Kind::kRows:
      return rows_.data() + binding.value * capacity;
    case Binding::Kind::kScores:
      return scores_.data() + binding.value * capacity * chunk.span;
    case Binding::Kind::kWeight:
      return weights_.addresses[binding.value];
    case Binding::Kind::kCache:
      return std::bit_cast<const void*>(binding.value);
    case Binding::Kind::kTokens:
      return chunk.tokens.data();
    case Binding::Kind::kPositions:
      return chunk.positions.data();
    case Binding::Kind::kWanted:
      return logit_rows;
    case Binding::Kind::kLogits:
      return logits_.data();
  }
  return nullptr;
}

}  // namespace lathe
