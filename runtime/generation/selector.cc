#include "runtime/generation/selector.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <numeric>
#include <string_view>

#include "support/status.h"
#include "support/unaligned.h"

namespace lathe {
namespace {

constexpr float kExcluded = -std::numeric_limits<float>::infinity();

struct FloatFormat {
  std::string_view name;
  int64_t bytes;
  float (*read)(Bytes, int64_t index);
};

constexpr FloatFormat kFloatFormats[] = {
    {"f32", 4, At<float>},
    {"f16", 2, [](Bytes bytes, int64_t i) { return FromF16(At<uint16_t>(bytes, i)); }},
    {"bf16", 2, [](Bytes bytes, int64_t i) {
       return std::bit_cast<float>(uint32_t{At<uint16_t>(bytes, i)} << 16);
     }}};

}  // namespace

absl::StatusOr<Selector> Selector::Create(const Engine& engine) {
  const Program& program = engine.program();
  const int64_t values = program.token_ids() * (program.vocabulary - program.token_ids());
  std::vector<Codebook> codebooks;
  for (const int64_t index : program.block.codebooks) {
    const Weight& weight = program.weights[index];
    for (const auto& [name, bytes, read] : kFloatFormats) {
      if (weight.format != name || weight.bytes / bytes != values) continue;
      codebooks.push_back({engine.HostWeight(index), read});
    }
  }
  if (codebooks.size() == 2) return Selector(program, codebooks[0], codebooks[1]);
  return Invalid("the drafter's selector needs two codebooks of F32, F16 or BF16, with a row for ",
                 "each token; use the drafter's original weights");
}

Selector::Selector(const Program& program, Codebook predecessors, Codebook successors)
    : predecessors_(predecessors),
      successors_(successors),
      candidates_(program.block.candidates),
      query_(program.vocabulary - program.token_ids()),
      scores_(program.token_ids(), kExcluded) {}

// A heap with the worst on top, which few logits pass. Ties go to the lower id.
void Selector::FindCandidates(std::span<const float> logits) {
  const auto better = [&](int32_t a, int32_t b) {
    return logits[a] > logits[b] || (logits[a] == logits[b] && a < b);
  };
  std::iota(candidates_.begin(), candidates_.end(), 0);
  std::ranges::make_heap(candidates_, better);
  float worst = logits[candidates_.front()];
  for (size_t token = candidates_.size(); token < logits.size(); ++token) {
    if (logits[token] <= worst) continue;
    std::ranges::pop_heap(candidates_, better);
    candidates_.back() = static_cast<int32_t>(token);
    std::ranges::push_heap(candidates_, better);
    worst = logits[candidates_.front()];
  }
}

std::span<const float> Selector::Score(std::span<const float> row, int32_t before) {
  for (const int32_t token : candidates_) scores_[token] = kExcluded;
  FindCandidates(row.first(scores_.size()));
  const std::span<const float> state = row.subspan(scores_.size());
  const int64_t rank = std::ssize(query_);
  for (int64_t i = 0; i < rank; ++i) {
    query_[i] = predecessors_.read(predecessors_.bytes, before * rank + i) * state[i];
  }
  for (const int32_t token : candidates_) {
    float sum = 0;
    for (int64_t i = 0; i < rank; ++i) {
      sum += query_[i] * successors_.read(successors_.bytes, token * rank + i);
    }
    scores_[token] = row[token] + sum;
  }
  return scores_;
}

}  // namespace lathe
