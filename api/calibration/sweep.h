// Runs a model over much text a launch at a time: each launch takes every token before the next
// one starts. So all of a matrix's inputs are seen together, and memory holds only one launch's
// weights, about one layer's cache, and the activations.
#pragma once

#include <cstdint>
#include <deque>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "api/loading/model_source.h"
#include "frontends/checkpoint.h"
#include "runtime/kv_cache.h"
#include "runtime/workspace.h"

namespace lathe {

// Tokens that run as a prompt, from an empty cache.
using Window = std::vector<int32_t>;

// A value with a row for each of a batch's tokens.
struct Activations {
  std::span<const float> operator[](int64_t row) const {
    return {data + row * stride, static_cast<size_t>(width)};
  }

  const float* data = nullptr;
  int64_t rows = 0;
  int64_t width = 0;
  int64_t stride = 0;  // In floats.
};

class Sweep {
 public:
  // The program must be for the CPU, and have no prologues, which would hide the matmuls' inputs.
  // Its experts must be plain stacks.
  static absl::StatusOr<std::unique_ptr<Sweep>> Create(CompiledModel model, int threads);

  // A batch is computed together, so some hundred tokens suit it. Batches count from 0.
  absl::Status AddBatch(std::span<const Window> windows);
  size_t batches() const { return batches_.size(); }
  std::span<const int32_t> Positions(size_t batch) const { return batches_[batch].chunk.positions; }

  // Runs all but the last launch, and calls `visit` before each, with the share that is done.
  absl::Status Run(absl::FunctionRef<absl::Status(double done)> visit);
  // After Run. They last until the next call.
  absl::StatusOr<Activations> Logits(size_t batch);

  // The rest is for `visit`, and speaks of the launch that is about to run.
  std::vector<std::string> Weights() const;
  bool Multiplies() const;
  // Of a launch that multiplies. There are no ids, and they have no width, without experts.
  Activations Input(size_t batch) const { return Find(batch, Binding::Content::kAny); }
  Activations Ids(size_t batch) const { return Find(batch, Binding::Content::kIds); }
  // Adds a batch that has come as far as this one, and returns its number.
  absl::StatusOr<size_t> Fork(size_t batch);
  // In this launch the batch meets `values`, in the same format, in place of a weight's own.
  absl::Status Substitute(size_t batch, const std::string& weight, const FileSlice& values);

  ThreadPool& pool() { return devices_.cpu().pool(); }

 private:
  struct Batch {
    std::vector<Window> windows;
    std::deque<CachedSequence> sequences;
    Chunk chunk;
    Workspace workspace;
  };

  Sweep() = default;
  const Launch& launch() const { return program_.prefill.launches[next_]; }
  Activations Find(size_t batch, Binding::Content content) const;
  absl::StatusOr<Buffer> Load(const WeightSources& sources, size_t weight);
  absl::Status Compute(size_t batch);

  Program program_;
  WeightSources sources_;
  int64_t logits_stride_ = 0;
  // Each of these must outlive the ones after it.
  DeviceSet devices_;
  std::vector<DeviceAddress> addresses_;  // Of weights, as the launch that runs is to see them.
  std::optional<KvCache> cache_;
  std::deque<Batch> batches_;
  std::map<int64_t, Buffer> loaded_;                          // By weight.
  std::map<std::pair<size_t, int64_t>, Buffer> substitutes_;  // By batch and weight.
  Buffer logits_;

  size_t next_ = 0;
  std::map<int64_t, Binding> writers_;  // The last one of each offset in the row arena.
};

}  // namespace lathe
