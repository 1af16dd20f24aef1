// A compiled model: all that the compiler hands to the runtime. It holds no weight values.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "lathe/options.h"

namespace lathe {

// Positions in one page of the KV cache, which is also one block of attention.
inline constexpr int64_t kPagePositions = 64;

// A sequence's table has 8 bytes an entry. First come the span / kPagePositions pages of the caches
// that keep every position, and then these.
enum class TableEntry : uint8_t {
  kFirstRow,  // The sequence's rows in the launch.
  kEndRow,
  kStateBefore,  // The block of state to read, and the one to write.
  kStateAfter,
  kRing,  // From here on, as many pages of the caches that have a window.
};

// One task of a CPU kernel's stage.
//   arguments  the launch's bindings, resolved
//   scratch    private to the thread, 64-byte aligned
//   rows       the launch's row count
//   span       one more than the step's largest position, rounded up to kPagePositions
//   pages      pages[row] is the table of that row's sequence
using CpuKernel = void (*)(void* const* arguments, int64_t task, void* scratch, int64_t rows,
                           int64_t span, std::byte* const* const* pages);

// Independent tasks, numbered from 0 to units * ceil(rows / rows_per_task). Neighbouring numbers
// read neighbouring memory, so a CPU thread should take a run of them.
//
// On a GPU, tasks_per_group tasks make a workgroup, and the kernel's arguments are rows, span and
// pages, as for a CpuKernel but in the device's memory, and then the launch's bindings.
struct Stage {
  std::string name;
  int64_t entry = 0;  // Offset of a CpuKernel in Program::code.
  int64_t units = 1;
  int64_t rows_per_task = 1;
  int64_t scratch_bytes = 0;  // Per thread on a CPU; a workgroup's shared memory on a GPU.

  std::string code;  // PTX, SPIR-V or MSL, with one entry point named kGpuEntry.
  int64_t threads = 0;
  int64_t tasks_per_group = 1;
  int64_t work = 0;               // About how many multiply-adds a workgroup does, and
  int64_t work_per_position = 0;  // how many more for each position of the span.
};

inline constexpr const char* kGpuEntry = "lathe_kernel";

// The least that one launch must do, for profiles. A multiply-add is two operations.
struct Cost {
  std::string arithmetic;  // As in Program::arithmetic.
  int64_t weight_bytes = 0;
  int64_t row_bytes = 0;  // Read or written, for each row.
  int64_t row_operations = 0;
  int64_t page_bytes = 0;           // Read from each page that some row sees.
  int64_t position_operations = 0;  // For each row and each position that it sees,
  int64_t window = 0;               // which are at most so many, unless this is 0.
  int64_t idle_positions = 0;       // A row that sees no more than this costs nothing for them.
  int64_t state_bytes = 0;          // Read or written, for each sequence.
};

struct Rival {
  std::string form;  // Such as "two-pass".
  std::vector<Stage> stages;
};

// Each stage ends before the next one starts.
struct Kernel {
  std::string name;
  std::vector<Stage> stages;
  int64_t device = 0;  // 0 is the CPU, and i + 1 is Program::gpus[i].
  // On a GPU: the same results from the same bindings, by plain f32 loops. Plain kernels have none.
  std::vector<Stage> twin;
  Cost cost;
  int64_t workspace = 0;  // If not 0, a launch's last binding has so many bytes a row for its use.
  std::string label;      // Those of all its launches, or of the weights that it loads, in one.
  // On a GPU: other ways to the very bits of `stages`. Each device runs its fastest.
  std::vector<Rival> rivals;
  std::string form;  // What tells `stages` from those.
};

// Pointers to a kernel's own stages, its rivals' and then its twin's.
auto AllStages(auto& kernel) {
  std::vector<decltype(kernel.stages.data())> all;
  for (auto& stage : kernel.stages) all.push_back(&stage);
  for (auto& rival : kernel.rivals) {
    for (auto& stage : rival.stages) all.push_back(&stage);
  }
  for (auto& stage : kernel.twin) all.push_back(&stage);
  return all;
}

// Where each stage and each subroutine starts in Program::code, by name.
using Functions = std::map<std::string, int64_t>;

// One argument of a launch. `capacity` is the step's row count, rounded up to
// Program::row_multiple, so one plan serves every step and small steps stay in the CPU's caches.
struct Binding {
  enum class Kind : uint8_t {
    kRows,       // The row arena, plus value * capacity bytes.
    kScores,     // The score arena, plus value * capacity * span bytes.
    kWeight,     // Program::weights[value], loaded; of a streamed one, its table.
    kCache,      // Where Program::caches[value] starts in the device's pages.
    kTokens,     // int32 per row.
    kPositions,  // int32 per row.
    kWanted,     // int32 per wanted row: its index among the step's rows.
    kLogits,     // Program::logits_stride floats per row of the launch.
    kChoices,    // int32 per row: the first of its largest logits, or -1 if any is not finite.
  };
  Kind kind = Kind::kRows;
  int64_t value = 0;
  // For comparing a kernel with its twin. Of rows and logits that are the launch's results, this
  // many floats per row, `stride` bytes apart; of such scores, the heads. Of a cache, not 0 if the
  // launch writes to it.
  int64_t written = 0;
  int64_t stride = 0;
  // What rows hold, where not every number makes sense. Such rows also have their `stride`.
  enum class Content : uint8_t {
    kAny,
    kFractions,  // From 0 to 1.
    kIds,        // Whole numbers below `limit`, if the launch reads them.
    kSelection,  // `limit` of the positions that the row sees, in ascending order.
  };
  Content content = Content::kAny;
  int64_t limit = 0;
  // Of what is written: the same for the same value in every program of a model, however it is
  // fused. 0 if the value cannot be told from another.
  int64_t identity = 0;
};

// Every device has arenas of its own, all laid out alike. This copies a buffer to its place in the
// launch's device: `bytes` per row, from `offset` * capacity on in the row arena.
struct Transfer {
  int64_t from_device = 0;
  int64_t offset = 0;
  int64_t bytes = 0;
};

// How a layer's routing is guessed, one layer ahead. Who wants a form wants those before it too.
enum class GuessForm : uint8_t {
  kNone,
  kOneStep,  // From the residual after attention.
  kTwoStep,  // From that and the shared expert's output.
};

struct Launch {
  int64_t kernel = 0;
  bool wanted_rows = false;  // Runs over the rows that want logits, so not at all if none does.
  std::vector<Binding> bindings;
  std::vector<Transfer> transfers;  // Done first, for the launch's rows.
  std::string label;                // What it computes, as support/labels.h spells it.
  // Unless kNone, it serves only guesses of this form or a later one. It can then be left out,
  // with its transfers.
  GuessForm guess = GuessForm::kNone;
};

// Where the host finds ids of experts: in one of a launch's bindings, on that launch's device and
// for its rows, until the next launch runs. A row has ExpertLayer::used floats, best first, which
// kernels read as ExpertId does.
struct ExpertIds {
  int64_t layer = 0;  // In Program::expert_layers.
  int64_t launch = 0;
  int64_t binding = 0;
};

// Whatever the float holds, the result is from 0 to `experts` - 1.
inline int64_t ExpertId(float id, int64_t experts) {
  return id >= static_cast<float>(experts) ? experts - 1 : id > 0 ? static_cast<int64_t>(id) : 0;
}

// Brings in the experts that a layer's rows have chosen. The launches between the router's and
// `first` need none of them. Those from `first` to before `end` are a loop that runs once for each
// wave, with some of the experts in the layer's tables. Each chosen expert must be in some wave.
//
// A loop's launches have the same rows as the router's, run on the layer's device, and touch no
// cache. Only the first has transfers, which need not be repeated.
struct Fetch {
  ExpertIds ids;
  int64_t first = 0;
  int64_t end = 0;
};

// What a later layer will probably choose. In prefill, that layer may run on the wanted rows alone.
struct Guess {
  ExpertIds ids;
  GuessForm form = GuessForm::kOneStep;
};

// Rows that the host writes or reads, one for each of a step's rows: `width` floats, `stride` bytes
// apart, from `offset` * capacity on in a device's row arena.
struct Port {
  int64_t device = 0;
  int64_t offset = 0;
  int64_t stride = 0;
  int64_t width = 0;
};

// Prefill gives logits for the wanted rows, in their order; decode gives them for every row.
struct Phase {
  int64_t row_bytes = 0;  // The row arena holds this much per row of capacity.
  int64_t score_bytes =
      0;  // The score arena, per row and position. Only unfused attention has one.
  std::vector<Launch> launches;
  std::vector<Fetch> fetches;  // In order. Each loop ends before the next router runs.
  std::vector<Guess> guesses;  // In order, and outside the loops.
  std::vector<Port> features;  // Written before the first launch: the same rows, on each device.
  std::vector<Port> taps;      // Read after the last launch. A row's taps are joined in this order.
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
  int64_t device = 0;  // Where it is kept. The kernel runs on the CPU in any case.
  std::string format;  // Once loaded, with this many rows interleaved; 0 is as files store it.
  int64_t panel = 0;
  // A streamed weight is a stack of ExpertLayer::experts matrices, each with an equal part of
  // `rows`, `source_bytes` and `bytes`. Given one matrix's rows, the kernel loads that one alone.
  // Launches get a table on the weight's device: 8 bytes a matrix, its address there or null.
  // They write nothing for a slot whose matrix is null. On a GPU, addresses are multiples of 16.
  bool streamed = false;
};

// One layer's routed experts on one device. An expert is the same matrix of each weight, and is in
// all of their tables or in none.
struct ExpertLayer {
  int64_t layer = 0;  // The model's number for it. Phases on different devices have one each.
  int64_t device = 0;
  int64_t experts = 0;
  int64_t used = 0;              // By each row.
  std::vector<int64_t> weights;  // In Program::weights, in the order of their use.
};

// Each kind of cache lies in pages of its own.
enum class Pool : uint8_t {
  kPages,  // Keys or values of every position.
  kRing,   // Those of a window. A sequence gives back the pages that lie behind it.
  kState,  // A page is a sequence's whole recurrent state.
};

// One layer's keys, values or state. Its bytes are laid out alike on every device.
struct CacheRegion {
  struct Place {
    int64_t device = 0;
    int64_t offset = 0;  // In that device's pages.
  };
  int64_t bytes = 0;  // Per page.
  bool f16 = true;    // Else f32.
  Place prefill;      // Where these two differ, the runtime hands the content over.
  Place decode;
  Pool pool = Pool::kPages;
  int64_t window = 0;  // In positions, for a ring.
  std::string name;
  // For reading it on the host. codegen/cache.h has the layout.
  int64_t heads = 0;
  int64_t head_size = 0;
  bool keys = false;
  bool int8 = false;
};

// How a drafter fills a block. An extension's wanted rows are the last token and then masks, and
// see each other. Its other rows only bring the target's states, as features. It never runs decode.
struct DraftBlock {
  int64_t rows = 0;  // The most. 0 in any other program.
  int64_t mask_token = 0;
  // If not 0, a selector chooses among so many of a row's largest logits. The row's state for it
  // follows the logits, from Program::token_ids on.
  int64_t candidates = 0;
  // The selector's tables for the token before and for a candidate, in Program::weights. They have
  // a row of floats for each token, and only the host reads them.
  std::vector<int64_t> codebooks;
};

struct Program {
  int64_t token_ids() const { return token_limit > 0 ? token_limit : vocabulary; }
  // The floats that a row takes beside its token, and those that it gives. All phases agree.
  int64_t feature_width() const { return decode.features.empty() ? 0 : decode.features[0].width; }
  int64_t tap_width() const {
    int64_t width = 0;
    for (const Port& tap : decode.taps) width += tap.width;
    return width;
  }

  std::string target;                     // Such as "x86-64-v3"; with GPUs, theirs joined by "+".
  std::vector<std::string> cpu_features;  // What the code needs, in LLVM's spelling.
  std::string code;  // Position independent, constants included; to be mapped at a page boundary.
  std::vector<Kernel> kernels;
  std::vector<Weight> weights;
  Phase prefill;
  Phase decode;
  Phase greedy;  // Decode that gives choices and writes no logits. It may have no launches.
  // Whether the phases round differently. If so, prompt rows always run prefill and generated rows
  // decode. If not, steps of up to decode_rows rows run decode, whatever they are.
  bool phases_differ = false;
  int64_t decode_rows = 1;  // The most rows that decode takes at once.
  int64_t row_multiple = 1;
  std::vector<std::string> gpus;  // The target of each GPU that it uses, decode's first.
  std::vector<CacheRegion> caches;
  int64_t vocabulary = 0;
  int64_t token_limit = 0;  // Token ids are below it. 0 means the vocabulary.
  int64_t logits_stride = 0;
  int64_t max_context = 0;  // What the model was trained for.
  std::string precision;    // The format that holds most of the weights.

  // The work of one token, for comparing speed with the machine's ceilings.
  int64_t layer_weights = 0;          // Matmul weights that every row meets.
  int64_t head_weights = 0;           // Those that only wanted rows meet in prefill.
  int64_t streamed_weight_bytes = 0;  // Bytes of all of them, in their formats' own block size.
  std::string arithmetic;             // "int8", "bf16" or "f32": what multiplies most of them.

  std::vector<Decision> decisions;
  Functions functions;                     // For debuggers and profilers.
  std::vector<ExpertLayer> expert_layers;  // Each streamed weight is in exactly one.
  DraftBlock block;
};

}  // namespace lathe
