// What a program will take, known before anything is loaded, and how it is fitted to a budget.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lathe/options.h"
#include "runtime/program.h"

namespace lathe {

// For some of a drafter's weights, by index: the target's weight that serves in its place.
using BorrowedWeights = std::map<size_t, size_t>;

// The weights that both programs load alike, from tensors of one name, for the same device. The
// caller must know that equal names mean equal tensors.
BorrowedWeights CommonWeights(const Program& drafter, const Program& target);

// The memory that there is to plan with. The default has no limit but RunOptions::memory.
struct Budget {
  struct Gpu {
    int64_t bytes = 0;        // The most to take of it. Zero is no limit.
    bool integrated = false;  // What it takes also counts as main memory.
  };

  // Main memory for the whole process, unless RunOptions::memory is given. Zero is no limit.
  int64_t bytes = 0;
  std::string origin;         // Such as "what the machine leaves".
  int64_t hard_bytes = 0;     // Beyond these the system would end the process. Zero is unknown.
  int64_t process_bytes = 0;  // Held apart from the engine: code, heap, tokenizer and drivers.
  int64_t peak_bytes = 0;     // The most that compiling and the rest of loading have held.
  std::vector<Gpu> gpus;      // For each of Program::gpus, or empty.

  // What speculation takes of it: the most rows that one step leaves tentative, and a program for
  // Engine::CreateBeside, which need only last for the call that gets this budget.
  int64_t tentative_rows = 0;
  const Program* drafter = nullptr;
  BorrowedWeights borrowed;
};

// What the machine and the control group leave this process now, and what it holds. `root` is the
// folder that holds proc/ and sys/.
Budget MeasureBudget(const std::filesystem::path& root = "/");

struct Footprint {
  struct Memory {
    int64_t bytes() const {
      return weight_bytes + slot_bytes + kv_bytes + scratch_bytes + draft_bytes;
    }

    int64_t weight_bytes = 0;  // Without the experts that are streamed.
    int64_t kv_bytes = 0;      // One sequence at full context; pages are committed as it grows.
    int64_t scratch_bytes = 0;
    int64_t ring_bytes = 0;  // These two are parts of kv_bytes.
    int64_t state_bytes = 0;
    int64_t snapshot_bytes = 0;  // What each snapshot of a sequence may add.
    int64_t slot_bytes = 0;
    int64_t draft_bytes = 0;  // All that a drafter's engine takes.
  };
  Memory Total() const;

  // Main memory, in parts that add up to planned_bytes.
  struct Sums {
    int64_t budget_bytes = 0;  // Zero is no limit.
    int64_t planned_bytes = 0;
    int64_t process_bytes = 0;
    int64_t model_bytes = 0;   // Memory::bytes() of the CPU and of integrated GPUs.
    int64_t buffer_bytes = 0;  // For loading, reading and sampling, and what allocation rounds up.
    int64_t least_bytes = 0;   // The least budget that works with these options.
    int64_t resident_bytes = 0;  // The least with which nothing need be streamed.
    int64_t context = 0;         // The tokens whose cache is counted.
  };

  int threads = 0;
  int64_t context = 0;
  int64_t chunk = 0;
  std::vector<Memory> devices;  // As Kernel::device counts them.
  std::vector<Decision> decisions;

  bool streamed = false;
  int64_t sweep_rows = 0;      // At least `chunk`.
  std::vector<int64_t> slots;  // Of all layers together, by device. Zeros unless streamed.
  int64_t expert_bytes = 0;    // Of all the experts that can be streamed, once loaded.
  Sums sums;
  // Where the budget is enforced: what the CPU device may allocate beyond its weights and slots.
  std::optional<int64_t> growth_bytes;
  // What the caches of all sequences may take together, on all devices: those of one that the plan
  // counts, and what the budget has to spare.
  int64_t cache_room = 0;
};

// The tokens whose cache is set aside before anything else is sized.
int64_t ReservedContext(const RunOptions& options, int64_t max_context);

// Fails, by name, for options that are wrong or that conflict. If the budget is too small, the
// error is kResourceExhausted and gives the least that works.
absl::StatusOr<Footprint> PlanFootprint(const Program& program, const RunOptions& options,
                                        const Budget& budget = {});

// For a drafter's engine, beside a target's that has this footprint and these options.
Footprint FootprintBeside(const Program& drafter, const BorrowedWeights& borrowed,
                          const Footprint& target, const RunOptions& options);

}  // namespace lathe
