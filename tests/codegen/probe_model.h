// A model whose logits are one matmul: its layer adds nothing, so the head sees the embedding.
#pragma once

#include <cstddef>
#include <string>
#include <vector>

#include "frontends/checkpoint.h"
#include "lathe/options.h"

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

  std::string Assembly(const std::string& target) const;
  // Whether the target's own instructions compile with no outside symbol, whatever the host.
  bool Links(const std::string& target) const;
  // The logits of tokens 0, 1, 2, ..., in steps of `chunk`.
  std::vector<float> Logits(const CompileOptions& options, int chunk) const;

 private:
  void Add(const std::string& name, std::vector<int64_t> shape, const Matrix& matrix);

  Checkpoint checkpoint_;
};

}  // namespace lathe
