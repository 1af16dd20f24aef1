// A scratch folder, matchers for errors, and a made-up model whose kernels are C++ functions.
#pragma once

#include <gmock/gmock.h>

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "runtime/engine.h"
#include "support/status.h"

#define ASSERT_OK(expression) ASSERT_EQ(expression, absl::OkStatus())

namespace lathe {

inline absl::Status StatusOf(const absl::Status& status) { return status; }
template <typename T>
absl::Status StatusOf(const absl::StatusOr<T>& result) {
  return result.status();
}

MATCHER_P(FailsWith, text, "") {
  *result_listener << StatusOf(arg);
  return Cat(StatusOf(arg).message()).find(text) != std::string::npos;
}

// Its name has a space and a letter outside ASCII, so every test of files covers those.
class ScratchFolder {
 public:
  ScratchFolder();
  ~ScratchFolder();

  const std::filesystem::path& path() const { return path_; }
  std::filesystem::path operator/(std::string_view name) const { return path_ / name; }
  std::filesystem::path Write(std::string_view name, std::string_view content) const;
  FileSlice Map(std::string_view name, std::string_view content) const;
  std::vector<std::string> Names() const;

 private:
  std::filesystem::path path_;
};

// A line of /proc/self/status, such as "VmHWM", in bytes.
int64_t ProcessMemory(std::string_view field);
void ResetPeakMemory();
int64_t AllocationsSoFar();

using Tokens = std::vector<int32_t>;
using Logits = std::vector<float>;

// A row's logits come from a hash of its sequence so far, as read back from the KV cache, and from
// two weights: one packed, by inverting its bytes, and one used where it lies.
inline constexpr int64_t kToyVocabulary = 50;
inline constexpr int32_t kPoisonToken = 49;  // Its last logit is `poison`.
extern float poison;
extern int64_t toy_stride;  // As Program::logits_stride, for the kernels.
Program ToyProgram();
WeightSources ToyWeights(const ScratchFolder& folder);
Logits ToyLogits(const Tokens& history);

// The devices of the toy's two launches, in each phase. Each device has weights of its own.
struct ToyPlacement {
  int64_t prefill_layer = 1;
  int64_t prefill_head = 1;
  int64_t decode_layer = 1;
  int64_t decode_head = 1;
};
inline constexpr int64_t kToyCacheBytes = 4 * kPagePositions;
// Its greedy phase chooses ToyChoice, which is not the largest logit, so tests can tell them apart.
Program PlacedToyProgram(const ToyPlacement& placement, WeightSources& weights);
int32_t ToyChoice(const Tokens& history);

Stage JumpTo(CpuKernel function, Program& program, int64_t rows_per_task = 1);

// Adds a weight that is packed as the toy's is. Each row is kToyRowBytes long.
inline constexpr int64_t kToyRowBytes = 10;
void AddPackedWeight(Program& program, int64_t rows);

// What the toy's kernels saw in one chunk.
struct ToyChunk {
  int64_t rows = 0;
  int64_t span = 0;
  int64_t row_offset = 0;  // Between the first two buffers of the arena.
  int64_t score_offset = 0;
  const std::byte* first_page = nullptr;  // Of the first row.
  bool aligned = false;
  int64_t prefill_logits = 0;
  int64_t decode_logits = 0;
};
extern std::vector<ToyChunk> toy_chunks;

Tokens SomeTokens(int64_t count, int seed = 0);
Tokens Join(Tokens first, const Tokens& second);
// The logits of the last token.
absl::StatusOr<Logits> Feed(Engine& engine, SequenceId sequence, const Tokens& tokens,
                            bool generated = false);

}  // namespace lathe
