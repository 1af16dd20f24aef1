// A random model, compiled for a target with random options and also at -O0.
#pragma once

#include <memory>
#include <optional>
#include <string>

#include "absl/status/statusor.h"
#include "frontends/checkpoint.h"
#include "runtime/engine.h"
#include "runtime/verify/verify.h"
#include "tests/random/dice.h"
#include "tests/random/shared_gpu.h"

namespace lathe {

class Trial {
 public:
  // `target` is a CPU's or a GPU's. It prints what it draws.
  static absl::StatusOr<Trial> Draw(Dice& dice, const std::string& target);

  const Checkpoint& checkpoint() const { return checkpoint_; }
  const Program& program() const { return tuned_; }
  // Of the longest text.
  int64_t length() const { return length_; }

  // The tuned program with these weights, on one thread and with resident experts.
  absl::StatusOr<std::unique_ptr<Engine>> StartSimply(const Checkpoint& weights) const;
  // With random threads, chunks, slots and look-ahead, which it prints.
  absl::StatusOr<std::unique_ptr<Engine>> StartRandomly(Dice& dice) const;
  // Compares each launch of an engine from StartSimply with -O0 on the CPU.
  absl::StatusOr<Verification> Compare(Engine& tuned, std::span<const int32_t> tokens) const;

 private:
  absl::StatusOr<std::unique_ptr<Engine>> Start(const Program& program, const Checkpoint& weights,
                                                RunOptions options) const;

  int64_t length_ = 0;
  int64_t chunk_ = 0;
  Checkpoint checkpoint_;
  std::optional<SharedGpu> gpu_;
  Program tuned_;
  Program plain_;
};

}  // namespace lathe
