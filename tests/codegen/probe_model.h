// A model whose logits are one matmul: it has no layers, so the head sees the embedding.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "frontends/checkpoint.h"
#include "runtime/engine.h"

namespace lathe {

class ProbeModel {
 public:
  static constexpr int kWidth = 512;
  static constexpr int kVocabulary = 45;  // Fills no panel.

  struct Matrix {
    const Format* format;
    std::vector<std::byte> bytes;
  };
  static Matrix Floats(const std::vector<float>& values);

  ProbeModel(const Matrix& embedding, const Matrix& head);
  // With one layer, whose attention adds nothing. The embedding, the head, the router and the
  // experts are left to Add.
  explicit ProbeModel(const ExpertsConfig& experts);
  void Add(const std::string& name, std::vector<int64_t> shape, const Matrix& matrix);

  // From now on, experts are streamed through so many slots.
  ProbeModel& Stream(int64_t slots) {
    slots_ = slots;
    return *this;
  }

  Program Compile(const CompileOptions& options) const;
  std::string Assembly(const std::string& target) const;
  // Whether the target's own instructions compile with no outside symbol, whatever the host.
  bool Links(const std::string& target) const;
  // The logits of tokens 0, 1, 2, ..., `rounds` times over, in steps of `chunk`.
  std::vector<float> Logits(const CompileOptions& options, int chunk, int rounds = 1) const;
  // On the CUDA stand-in or lavapipe, as the code for `target`. Every kernel must agree with its
  // twin. A kernel that has rivals runs in the `form`, if one is named.
  std::vector<float> GpuLogits(const CompileOptions& options, const std::string& target,
                               bool generated, const std::string& form = "") const;
  // Those of the fused head, for the first `tokens` tokens. With a `target`, as GpuLogits.
  absl::StatusOr<std::vector<int32_t>> Choices(int tokens, const std::string& target = "") const;

 private:
  ProbeModel();
  std::unique_ptr<Engine> Start(const CompileOptions& options, int chunk,
                                const std::string& gpu = "", const std::string& form = "") const;

  Checkpoint checkpoint_;
  int64_t slots_ = 0;
};

}  // namespace lathe
