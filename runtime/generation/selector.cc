#include "runtime/generation/selector.h"

#include <bit>
#include <limits>
#include <string_view>

#include "runtime/generation/sampler.h"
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

std::span<const float> Selector::Score(std::span<const float> row, int32_t before) {
  for (const int32_t token : candidates_) scores_[token] = kExcluded;
  candidates_ = TopTokens(row.first(scores_.size()), std::ssize(candidates_));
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
