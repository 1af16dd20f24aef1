// DFlash's second version makes a block's tokens agree, by scoring each row's likeliest again in
// view of the token that was chosen before.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/engine.h"

namespace lathe {

class Selector {
 public:
  // For an engine whose program has DraftBlock::candidates. It must outlive this.
  static absl::StatusOr<Selector> Create(const Engine& engine);

  // From a row of the program's results, a score for each token, valid until the next call. That of
  // a candidate is its logit plus the sum of predecessor[before] * state * successor[candidate].
  // All others are minus infinity.
  std::span<const float> Score(std::span<const float> row, int32_t before);

 private:
  struct Codebook {
    Bytes bytes;
    float (*read)(Bytes, int64_t index) = nullptr;
  };

  Selector(const Program& program, Codebook predecessors, Codebook successors);

  Codebook predecessors_;
  Codebook successors_;
  std::vector<int32_t> candidates_;
  std::vector<float> query_;
  std::vector<float> scores_;
};

}  // namespace lathe
