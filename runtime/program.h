// A compiled model: all that the compiler hands to the runtime. It holds no weight values.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "lathe/options.h"

namespace lathe {

// Positions in one page of the KV cache, which is also one block of attention.
inline constexpr int64_t kPagePositions = 64;

// One task of a CPU kernel's stage.
//   arguments  the launch's bindings, resolved
//   scratch    private to the thread, 64-byte aligned
//   rows       the launch's row count
//   span       one more than the step's largest position, rounded up to kPagePositions
//   pages      pages[row][position / kPagePositions] is a page of that row's sequence
using CpuKernel = void (*)(void* const* arguments, int64_t task, void* scratch, int64_t rows,
                           int64_t span, std::byte* const* const* pages);

// Independent tasks, numbered from 0 to units * ceil(rows / rows_per_task). Neighbouring numbers
// read neighbouring memory, so a thread should take a run of them.
struct Stage {
  std::string name;
  int64_t entry = 0;  // Offset of a CpuKernel in Program::code.
  int64_t units = 1;
  int64_t rows_per_task = 1;
  int64_t scratch_bytes = 0;
};

// Each stage ends before the next one starts.
struct Kernel {
  std::string name;
  std::vector<Stage> stages;
};

// One argument of a launch. `capacity` is the step's row count, rounded up to
// Program::row_multiple, so one plan serves every step and small steps stay in the CPU's caches.
struct Binding {
  enum class Kind : uint8_t {
    kRows,       // The row arena, plus value * capacity bytes.
    kScores,     // The score arena, plus value * capacity * span bytes.
    kWeight,     // Program::weights[value], loaded.
    kCache,      // `value` itself: where one layer's keys or values start in every page.
    kTokens,     // int32 per row.
    kPositions,  // int32 per row.
    kWanted,     // int32 per wanted row: its index among the step's rows.
    kLogits,     // Program::logits_stride floats per row of the launch.
  };
  Kind kind = Kind::kRows;
  int64_t value = 0;
};

struct Launch {
  int64_t kernel = 0;
  bool wanted_rows = false;  // Runs over the rows that want logits, so not at all if none does.
  std::vector<Binding> bindings;
};

// Prefill gives logits for the wanted rows, in their order; decode gives them for every row.
struct Phase {
  int64_t row_bytes = 0;  // The row arena holds this much per row of capacity.
  int64_t score_bytes =
      0;  // The score arena, per row and position. Only unfused attention has one.
  std::vector<Launch> launches;
};

// How one tensor of the model's files becomes a weight.
struct Weight {
  std::string source;  // The tensor's name.
  int64_t rows = 0;
  int64_t source_bytes = 0;
  int64_t bytes = 0;  // Once loaded.
  // Of one stage, with one unit, and runs on any CPU of the architecture. Its arguments are the
  // source and the destination. Task t reads only its rows_per_task rows and writes all of
  // the next task_bytes bytes, up to `bytes`. With -1, the source is used as it lies.
  int64_t kernel = -1;
  int64_t task_bytes = 0;
};

struct Program {
  std::string target;                     // Such as "x86-64-v3".
  std::vector<std::string> cpu_features;  // What the code needs, in LLVM's spelling.
  std::string code;  // Position independent, constants included; to be mapped at a page boundary.
  std::vector<Kernel> kernels;
  std::vector<Weight> weights;
  Phase prefill;
  Phase decode;
  int64_t decode_rows = 1;  // Steps of more rows are faster on the prefill phase.
  int64_t row_multiple = 1;
  int64_t page_bytes = 0;  // One page holds every layer's keys and values.
  int64_t vocabulary = 0;
  int64_t logits_stride = 0;
  int64_t max_context = 0;  // What the model was trained for.
  std::string precision;    // The format that holds most of the weights.

  // The work of one token, for comparing speed with the machine's ceilings.
  int64_t layer_weights = 0;          // Matmul weights that every row meets.
  int64_t head_weights = 0;           // Those that only wanted rows meet in prefill.
  int64_t streamed_weight_bytes = 0;  // Bytes of all of them, in their formats' own block size.
  std::string arithmetic;             // "int8", "bf16" or "f32": what multiplies most of them.

  std::vector<Decision> decisions;
};

}  // namespace lathe
