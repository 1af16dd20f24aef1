#include "runtime/footprint.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <numeric>
#include <tuple>

#include "absl/functional/function_ref.h"
#include "runtime/device_set.h"
#include "runtime/devices/os.h"
#include "runtime/devices/thread_pool.h"
#include "runtime/options_check.h"
#include "runtime/program_io.h"
#include "runtime/sizing.h"
#include "support/arithmetic.h"
#include "support/byte_size.h"
#include "support/status.h"

namespace lathe {
namespace {

// Kernels take positions as int32.
constexpr int64_t kMaxPositions = std::numeric_limits<int32_t>::max();
constexpr int64_t kUnlimited = int64_t{1} << 62;
constexpr int64_t kMebibyte = 1 << 20;
// With this many rows, reading a layer's experts takes a small part of the time to compute them.
constexpr int64_t kMostSweepRows = 4096;
// A tight budget halves the automatic chunk, down to this.
constexpr int64_t kFewestChunkRows = kPagePositions;
// By about this much, what the process holds differs from one run to the next.
constexpr int64_t kJitterBytes = 3 * kMebibyte;

std::string ChunkReason(const Program& program, const RunOptions& options,
                        const ChunkLimits& limits) {
  if (options.chunk > 0) return "as asked";
  std::string why = "enough rows to reuse each weight, with activations that stay small";
  if (program.prefill.score_bytes == 0) return why;
  return Cat(why, "; fewer where attention scores would pass ", limits.score_bytes >> 20, " MiB");
}

// The largest number up to `high` that fits, or else `low`.
int64_t Largest(int64_t low, int64_t high, absl::FunctionRef<bool(int64_t)> fits) {
  while (low < high) {
    const int64_t middle = high - (high - low) / 2;
    if (fits(middle)) {
      low = middle;
    } else {
      high = middle - 1;
    }
  }
  return low;
}

// Spends a budget: on the least that runs, then on the chunk, the sweep, the slots and the context.
class Planner {
 public:
  Planner(const Program& program, const RunOptions& options, const Budget& budget, int threads)
      : program_(program),
        options_(options),
        budget_(budget),
        sizing_(program, options, threads, budget),
        devices_(std::ssize(program.gpus) + 1),
        asked_(options.memory > 0),
        bytes_(asked_ ? options.memory : budget.bytes),
        origin_(asked_ ? "--memory" : budget.origin),
        context_(
            std::min(options.context > 0 ? options.context : program.max_context, kMaxPositions)) {}

  absl::Status Plan(Footprint& plan) const {
    const bool narrows = Binds() && options_.chunk == 0;
    const Sizes resident = {std::min(ReservedContext(options_, context_), context_),
                            narrows ? kFewestChunkRows : sizing_.limits().rows};
    Sizes streamed = resident;
    if (!program_.expert_layers.empty()) streamed.slots = sizing_.FewestSlots();
    const bool forced = options_.expert_slots > 0;
    // Streaming has buffers of its own, so it does not help a very small model.
    const Amounts room = AtLeast(Limits(), Needs(streamed));
    Sizes sizes = forced || !Fits(resident, room) ? streamed : resident;

    const int64_t least = std::min(MainBytes(sizes), MainBytes(streamed));
    plan.sums = {.budget_bytes = bytes_,
                 .process_bytes = budget_.process_bytes,
                 .least_bytes = AsBudget(least),
                 .resident_bytes = AsBudget(MainBytes(resident))};
    RETURN_IF_ERROR(CheckEnough(sizes, plan));
    WidenChunk(sizes, room);
    if (sizes.streamed()) {
      // A sweep leaves half of what is to spare for slots, and may then borrow theirs.
      WidenSweep(sizes, Halfway(Needs(sizes), room));
      AddSlots(sizes, room);
      WidenSweep(sizes, room);
    }
    // Unless memory is short or the user has set a bound, the cache just grows as it fills.
    const bool bounded = asked_ || sizes.streamed();
    if (bounded) LengthenContext(sizes, room[0]);
    plan.sums.context = sizes.context;
    plan.sums.planned_bytes = MainBytes(sizes);
    plan.sums.buffer_bytes = sizing_.BufferBytes(sizes);
    plan.sums.model_bytes = ModelBytes(sizes);
    if (const int64_t spare = bytes_ - plan.sums.planned_bytes; bounded && spare >= 0) {
      plan.growth_bytes = sizing_.GrowthBytes(sizes) + spare;
    }
    plan.cache_room = CacheRoom(sizes);
    if (!bounded) sizes.context = context_;
    Record(sizes, plan);
    return absl::OkStatus();
  }

 private:
  // Bytes of main memory, and then of each GPU's.
  using Amounts = std::vector<int64_t>;

  static Amounts AtLeast(Amounts amounts, const Amounts& floor) {
    for (size_t i = 0; i < amounts.size(); ++i) amounts[i] = std::max(amounts[i], floor[i]);
    return amounts;
  }

  static Amounts Halfway(Amounts amounts, const Amounts& to) {
    for (size_t i = 0; i < amounts.size(); ++i) amounts[i] = std::midpoint(amounts[i], to[i]);
    return amounts;
  }

  // Without experts there is nothing for the machine's budget to decide.
  bool Binds() const { return asked_ || !program_.expert_layers.empty(); }

  Budget::Gpu GpuOf(int64_t device) const {
    return budget_.gpus.empty() ? Budget::Gpu() : budget_.gpus[device - 1];
  }
  bool InMainMemory(int64_t device) const { return device == 0 || GpuOf(device).integrated; }

  Amounts Limits() const {
    Amounts limits = {bytes_};
    for (int64_t device = 1; device < devices_; ++device) limits.push_back(GpuOf(device).bytes);
    std::ranges::replace(limits, 0, kUnlimited);
    return limits;
  }

  int64_t ModelBytes(const Sizes& sizes) const {
    int64_t bytes = 0;
    for (int64_t device = 0; device < devices_; ++device) {
      if (InMainMemory(device)) bytes += sizing_.MemoryOn(device, sizes).bytes();
    }
    return bytes;
  }

  int64_t MainBytes(const Sizes& sizes) const {
    return budget_.process_bytes + ModelBytes(sizes) + sizing_.BufferBytes(sizes);
  }

  Amounts Needs(const Sizes& sizes) const {
    Amounts needs = {MainBytes(sizes)};
    for (int64_t device = 1; device < devices_; ++device) {
      needs.push_back(sizing_.MemoryOn(device, sizes).bytes());
    }
    return needs;
  }

  bool Fits(const Sizes& sizes, const Amounts& room) const {
    return std::ranges::equal(Needs(sizes), room, std::less_equal());
  }

  // One that will hold these bytes in the next run too.
  int64_t AsBudget(int64_t bytes) const {
    return RoundUp(std::max(bytes, budget_.peak_bytes) + kJitterBytes, kMebibyte);
  }

  // The machine's budget is no promise: swap or other programs may make room.
  absl::Status CheckEnough(const Sizes& sizes, Footprint& plan) const {
    const int64_t needed = MainBytes(sizes);
    const int64_t peak = std::max(needed, asked_ ? budget_.peak_bytes : 0);
    if (!Binds() || bytes_ == 0 || peak <= bytes_) return absl::OkStatus();
    const std::string why =
        Cat(origin_, asked_ ? " is " : " is only ", FormatBytes(bytes_),
            ", and the least that works is ", plan.sums.least_bytes / kMebibyte, "MiB");
    if (!asked_ && (budget_.hard_bytes == 0 || needed <= budget_.hard_bytes)) {
      plan.decisions.push_back({"budget", "exceeded", why, /*fallback=*/true});
      return absl::OkStatus();
    }
    if (asked_ && budget_.peak_bytes > needed) {
      return absl::ResourceExhaustedError(
          Cat(why, ", which compiling and loading take; pass that, or run an artifact from ",
              "`lathe compile` with lathe-run"));
    }
    return absl::ResourceExhaustedError(
        Cat(why, ", with a context of ", sizes.context, " tokens; ", asked_ ? "pass" : "allow",
            " that much, or take less with a smaller -c", options_.chunk > 0 ? " or --chunk" : "",
            options_.expert_slots > 0 ? " or fewer --expert-slots" : ""));
  }

  void WidenChunk(Sizes& sizes, const Amounts& room) const {
    for (int64_t rows = sizing_.limits().rows; rows > sizes.chunk; rows /= 2) {
      if (const Sizes wider = {sizes.context, rows, rows, sizes.slots}; Fits(wider, room))
        sizes = wider;
    }
  }

  void WidenSweep(Sizes& sizes, const Amounts& room) const {
    if (options_.chunk > 0) return;
    const int64_t most = CeilDiv(std::min(kMostSweepRows, sizes.context), sizes.chunk);
    const auto give = [&](int64_t chunks) {
      sizes.sweep_rows = chunks * sizes.chunk;
      return Fits(sizes, room);
    };
    give(Largest(sizes.sweep_rows / sizes.chunk, most, give));
  }

  // Devices that share main memory get equal counts, as far as each can use them.
  void AddSlots(Sizes& sizes, const Amounts& room) const {
    const std::vector<int64_t> fewest = sizes.slots;
    std::vector<int64_t> most = sizing_.MostSlots();
    for (int64_t device = 1; device < devices_; ++device) {
      most[device] = Largest(fewest[device], most[device], [&](int64_t count) {
        sizes.slots[device] = count;
        return sizing_.MemoryOn(device, sizes).bytes() <= room[device];
      });
    }
    const auto give = [&](int64_t count) {
      for (int64_t device = 0; device < devices_; ++device) {
        sizes.slots[device] =
            InMainMemory(device) ? std::clamp(count, fewest[device], most[device]) : most[device];
      }
      return MainBytes(sizes) <= room[0];
    };
    give(Largest(0, std::ranges::max(most), give));
  }

  void LengthenContext(Sizes& sizes, int64_t room) const {
    const int64_t reserved = sizes.context;
    const auto give = [&](int64_t pages) {
      sizes.context = std::min(reserved + pages * kPagePositions, context_);
      return MainBytes(sizes) <= room;
    };
    give(Largest(0, CeilDiv(context_ - reserved, kPagePositions), give));
  }

  // Caches grow on all devices in step, a drafter's too, so the device that fills first decides.
  int64_t CacheRoom(const Sizes& sizes) const {
    Sizes shortest = sizes;
    shortest.context = 1;
    Amounts growing(devices_);
    int64_t own = 0;
    for (int64_t device = 0; device < devices_; ++device) {
      const Footprint::Memory memory = sizing_.MemoryOn(device, sizes);
      const int64_t bytes =
          memory.kv_bytes + memory.draft_bytes - sizing_.MemoryOn(device, shortest).draft_bytes;
      own += memory.kv_bytes;
      if (device > 0) growing[device] = bytes;
      if (InMainMemory(device)) growing[0] += bytes;
    }
    const Amounts limits = Limits();
    const Amounts needs = Needs(sizes);
    double room = kUnlimited;
    for (int64_t i = 0; i < devices_; ++i) {
      const double spare = std::max<int64_t>(limits[i] - needs[i], 0);
      if (growing[i] > 0) room = std::min(room, own * (1 + spare / growing[i]));
    }
    return static_cast<int64_t>(room);
  }

  std::string ContextReason(int64_t context) const {
    if (options_.context > 0) return "as asked";
    if (context == context_) return "the model's own; the KV cache takes memory only as it fills";
    return Cat("the budget has room for no more of the model's ", context_, "; -c asks for more");
  }

  std::vector<Decision> StreamingDecisions(const Footprint& plan) const {
    const auto sum = [](const std::vector<int64_t>& v) { return std::reduce(v.begin(), v.end()); };
    const std::string experts = FormatBytes(plan.expert_bytes);
    if (!plan.streamed) return {{"expert weights", "resident", Cat("all ", experts, " fit")}};
    const bool forced = options_.expert_slots > 0;
    const bool main_is_short = bytes_ > 0 && bytes_ < plan.sums.resident_bytes;
    const std::string slots = FormatBytes(plan.Total().slot_bytes);
    return {{"expert weights", "streamed",
             forced ? "--expert-slots asked for it"
                    : Cat(main_is_short ? origin_ : "the GPU", " has no room for all ", experts)},
            {"expert slots", Cat(sum(plan.slots)),
             forced ? Cat("up to ", options_.expert_slots, " for each layer, as asked, in ", slots)
                    : Cat("as many as fit, shared by all layers, in ", slots)},
            {"sweep", Cat(plan.sweep_rows),
             options_.chunk > 0
                 ? "--chunk asked for it"
                 : "the rows of a prompt that share one reading of the experts, as memory allows"}};
  }

  void Record(const Sizes& sizes, Footprint& plan) const {
    plan.context = sizes.context;
    plan.chunk = sizes.chunk;
    plan.streamed = sizes.streamed();
    plan.sweep_rows = sizes.sweep_rows;
    plan.slots = sizes.slots;
    plan.slots.resize(devices_);
    for (int64_t device = 0; device < devices_; ++device) {
      plan.devices.push_back(sizing_.MemoryOn(device, sizes));
    }
    for (const Weight& weight : program_.weights) {
      if (weight.streamed) plan.expert_bytes += weight.bytes;
    }
    plan.decisions.push_back({"context", Cat(plan.context), ContextReason(plan.context)});
    plan.decisions.push_back({"chunk", Cat(plan.chunk),
                              plan.chunk < sizing_.limits().rows
                                  ? "the budget has room for no more rows"
                                  : ChunkReason(program_, options_, sizing_.limits())});
    if (program_.expert_layers.empty()) return;
    std::ranges::move(StreamingDecisions(plan), std::back_inserter(plan.decisions));
  }

  const Program& program_;
  const RunOptions& options_;
  const Budget& budget_;
  const Sizing sizing_;
  const int64_t devices_;
  const bool asked_;  // The user has set the budget.
  const int64_t bytes_;
  const std::string origin_;
  const int64_t context_;  // The longest that the options allow.
};

}  // namespace

BorrowedWeights CommonWeights(const Program& drafter, const Program& target) {
  const absl::StatusOr<std::vector<int64_t>> hosts = HostDevices(drafter, target);
  if (!hosts.ok()) return {};  // Planning names the cause.
  const auto form = [](const Weight& w) {
    return std::tie(w.source, w.rows, w.source_bytes, w.bytes, w.format, w.panel, w.streamed);
  };
  BorrowedWeights common;
  for (size_t i = 0; i < drafter.weights.size(); ++i) {
    const Weight& own = drafter.weights[i];
    const auto same = std::ranges::find_if(target.weights, [&](const Weight& other) {
      return form(other) == form(own) && other.device == hosts->at(own.device);
    });
    if (same != target.weights.end() && !own.streamed) common[i] = same - target.weights.begin();
  }
  return common;
}

Budget MeasureBudget(const std::filesystem::path& root) {
  const MemoryUse process = ReadMemoryUse(root);
  const ContainerLimits container = ReadContainerLimits(root);
  const int64_t machine = MachineMemoryBytes();
  const int64_t available = AvailableMemoryBytes(root).value_or(machine);
  const int64_t left = std::min(available, container.memory_left_bytes.value_or(available));
  // For the kernel's tables, the page cache and other programs.
  const int64_t margin = std::min(left / 16, 768 * kMebibyte);
  return {.bytes = std::max<int64_t>(process.anonymous_bytes + left - margin, 1),
          .origin = left < available ? "what the control group leaves" : "what the machine leaves",
          .hard_bytes = std::min(machine, container.memory_bytes.value_or(machine)),
          .process_bytes = process.resident_bytes,
          .peak_bytes = process.peak_bytes};
}

Footprint::Memory Footprint::Total() const {
  Memory total;
  for (const Memory& device : devices) {
    total.weight_bytes += device.weight_bytes;
    total.kv_bytes += device.kv_bytes;
    total.scratch_bytes += device.scratch_bytes;
    total.ring_bytes += device.ring_bytes;
    total.state_bytes += device.state_bytes;
    total.snapshot_bytes += device.snapshot_bytes;
    total.slot_bytes += device.slot_bytes;
    total.draft_bytes += device.draft_bytes;
  }
  return total;
}

int64_t ReservedContext(const RunOptions& options, int64_t max_context) {
  // Room for all of a model's own context, which few runs fill, would push out its weights.
  constexpr int64_t kLikelyContext = 8192;
  return options.context > 0 ? options.context : std::min(max_context, kLikelyContext);
}

absl::StatusOr<Footprint> PlanFootprint(const Program& program, const RunOptions& options,
                                        const Budget& budget) {
  RETURN_IF_ERROR(CheckProgram(program));
  RETURN_IF_ERROR(CheckRunOptions(program, options));
  if (budget.drafter) {
    RETURN_IF_ERROR(WithContext(CheckProgram(*budget.drafter), "the drafter"));
    RETURN_IF_ERROR(HostDevices(*budget.drafter, program).status());
  }
  ASSIGN_OR_RETURN(const ThreadCount threads, ChooseThreadCount(options.threads));
  Footprint plan = {.threads = threads.count, .decisions = {threads.decision}};
  RETURN_IF_ERROR(Planner(program, options, budget, threads.count).Plan(plan));
  return plan;
}

Footprint FootprintBeside(const Program& drafter, const BorrowedWeights& borrowed,
                          const Footprint& target, const RunOptions& options) {
  const Sizing sizing = Sizing::OfDrafter(drafter, options, target.threads, borrowed);
  const Sizes sizes = sizing.Beside({target.context, target.chunk});
  Footprint plan = {.threads = target.threads,
                    .context = sizes.context,
                    .chunk = sizes.chunk,
                    .sweep_rows = sizes.chunk,
                    .slots = std::vector<int64_t>(drafter.gpus.size() + 1)};
  for (int64_t device = 0; device < std::ssize(plan.slots); ++device) {
    plan.devices.push_back(sizing.MemoryOn(device, sizes));
  }
  return plan;
}

}  // namespace lathe
