#include "tests/random/guard.h"

#include <cstring>
#include <deque>
#include <map>
#include <set>

#include "runtime/packer.h"
#include "runtime/pools.h"
#include "runtime/workspace.h"
#include "support/status.h"
#include "support/unaligned.h"
#include "tests/random/fence.h"

namespace lathe {
namespace {

using enum Binding::Kind;
using Image = std::vector<std::byte>;

Image Poison(int64_t bytes) {
  Image image(bytes);
  if (bytes > 0) std::memset(image.data(), static_cast<int>(kPoison), bytes);
  return image;
}

void PutAddress(Image& image, int64_t index, DeviceAddress address) {
  std::memcpy(&image[index * sizeof(address)], &address, sizeof(address));
}

// The part of a buffer that holds values: the start of each of its first rows.
struct Live {
  static Live All(const Image& image) { return {1, std::ssize(image), std::ssize(image)}; }
  int64_t end() const { return rows == 0 ? 0 : (rows - 1) * stride + bytes; }

  int64_t rows = 0;
  int64_t bytes = 0;
  int64_t stride = 0;
};

}  // namespace

// One kernel's run between fences.
class Guard::Repeat {
 public:
  Repeat(const Guard& guard, Device& device) : guard_(guard), device_(device) {}

  // In the end its `live` part must be as in `expected`.
  DeviceAddress Add(const std::string& name, Bytes content, Image expected, Live live,
                    Fence::Rules rules) {
    if (!guard_.shortened_.empty() && name.starts_with(guard_.shortened_)) {
      const int64_t end = live.rows > 0 ? live.end() : std::ssize(content);
      // By no more than the slack, so that only a page's overrun loses an emulated GPU.
      content = content.first(end - std::min(end / 2, kSlackBytes));
    }
    checks_.push_back({std::move(expected), live});
    return fences_.emplace_back(device_, name, content, rules).address();
  }
  DeviceAddress AddConstant(const std::string& name, const Image& content, Fence::Rules rules) {
    return Add(name, content, content, Live::All(content), rules);
  }
  DeviceAddress AddScratch(const std::string& name, int64_t bytes) {
    return Add(name, Poison(bytes), {}, {}, {kAlignment, kSlackBytes});
  }

  absl::Status Run(const Stage& stage, const Dispatch& dispatch) {
    if (device_.info().api == Api::kCpu) {
      const auto entry = reinterpret_cast<CpuKernel>(guard_.code_.data() + stage.entry);
      const std::vector<uint64_t>& words = dispatch.arguments;
      std::byte* const scratch = PointerTo(AddScratch("scratch", stage.scratch_bytes));
      // Backwards, and each with poison for scratch, since tasks must not count on each other.
      for (int64_t task = dispatch.groups - 1; task >= 0; --task) {
        std::memset(scratch, static_cast<int>(kPoison), fences_.back().bytes());
        entry(reinterpret_cast<void* const*>(words.data() + 3), task, scratch, words[0], words[1],
              std::bit_cast<std::byte* const* const*>(words[2]));
      }
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(const auto recording, device_.Record({&dispatch, 1}));
    absl::Status status = device_.Launch(*recording);
    status.Update(device_.Wait());
    return status;
  }

  absl::Status Check() const {
    absl::Status difference;  // An overrun is its likely cause, so that comes first.
    for (size_t i = 0; i < fences_.size(); ++i) {
      ASSIGN_OR_RETURN(const Image found, fences_[i].Read());
      const auto& [expected, live] = checks_[i];
      for (int64_t row = 0; row < live.rows; ++row) {
        int64_t at = row * live.stride;
        const int64_t bytes = std::min(live.bytes, std::ssize(found) - at);
        if (bytes <= 0 || std::memcmp(&found[at], &expected[at], bytes) == 0) continue;
        while (found[at] == expected[at]) ++at;
        difference.Update(Invalid("between poison it leaves other bits in ", fences_[i].name(),
                                  ", at byte ", at % live.stride, " of row ", row));
      }
    }
    return difference;
  }

 private:
  const Guard& guard_;
  Device& device_;
  std::deque<Fence> fences_;
  std::vector<std::pair<Image, Live>> checks_;
};

namespace {

// Moves the buffers of a launch that has just run into fences.
class Mover {
 public:
  Mover(const WatchedLaunch& at, Guard::Repeat& repeat)
      : at_(at),
        repeat_(repeat),
        kernel_(at.program.kernels[at.launch.kernel]),
        shape_(at.workspace.shape()),
        capacity_(RoundUp(shape_.rows, at.program.row_multiple)),
        on_gpu_(kernel_.device > 0) {}

  // Takes a dispatch's arguments, and gives them again.
  std::vector<uint64_t> Move(std::vector<uint64_t> arguments) {
    uint64_t* argument = &arguments[3];
    for (const Binding& binding : at_.launch.bindings) {
      *argument = Move(binding, *argument);
      ++argument;
    }
    arguments[2] = MoveTables(arguments[2]);
    return arguments;
  }

 private:
  // A cache that the launch uses, and where it starts in a page before and after the move.
  struct Region {
    const CacheRegion& cache;
    int64_t from;
    int64_t to;
    bool written;
  };

  static constexpr Fence::Rules kUsual = {kAlignment, kSlackBytes};

  Image Read(DeviceAddress address, int64_t bytes) { return Download(at_.device, address, bytes); }

  DeviceAddress Move(const Binding& binding, DeviceAddress address) {
    const std::string number = Cat(" (binding ", &binding - at_.launch.bindings.data(), ")");
    if (kernel_.workspace > 0 && &binding == &at_.launch.bindings.back()) {
      return repeat_.AddScratch("workspace", kernel_.workspace * capacity_);
    }
    switch (binding.kind) {
      case kWeight:
        return MoveWeight(binding.value, address);
      case kCache:
        return AddRegion(binding, address);
      case kTokens:
      case kPositions:
      case kWanted:
        return repeat_.AddConstant("list" + number, Read(address, 4 * capacity_), kUsual);
      default:
        return MoveRows(binding, address, number);
    }
  }

  // The last launch up to this one that wrote the buffer, which knows its size.
  std::pair<const Launch*, const Binding*> WriterOf(const Binding& buffer) const {
    for (const Launch* launch = &at_.launch;; --launch) {
      for (const Binding& own : launch->bindings) {
        if (own.written > 0 && own.kind == buffer.kind && own.value == buffer.value) {
          return {launch, &own};
        }
      }
    }
  }

  DeviceAddress MoveRows(const Binding& binding, DeviceAddress address, const std::string& number) {
    const auto [writer, own] = WriterOf(binding);
    const int64_t span = binding.kind == kScores ? shape_.span : 1;
    const Live live = {at_.workspace.RowsOf(*writer), 4 * own->written * span, own->stride * span};
    const Image real = Read(address, live.stride * (IsResult(binding) ? live.rows : capacity_));
    const bool output = binding.written > 0;
    // Absent experts, idle rows and the positions that a row does not see are left as they were.
    const bool partial = ReadsTables(at_.program, at_.launch) || kernel_.cost.idle_positions > 0 ||
                         binding.kind == kScores;
    Image content = Poison(std::ssize(real));
    for (int64_t row = 0; row < live.rows && (!output || partial); ++row) {
      std::memcpy(&content[row * live.stride], &real[row * live.stride], live.bytes);
    }
    if (output) return repeat_.Add("output" + number, content, real, live, kUsual);
    return repeat_.AddConstant("input" + number, content, kUsual);
  }

  DeviceAddress MoveWeight(int64_t index, DeviceAddress address) {
    const Weight& weight = at_.program.weights[index];
    const std::string name = "weight " + weight.source;
    // One that needs no packing may be read where it lies, at the very end of its file.
    const Fence::Rules rules = on_gpu_             ? Fence::Rules{kGpuAlignment, kSlackBytes}
                               : weight.kernel < 0 ? Fence::Rules{1, 0}
                                                   : kUsual;
    if (!weight.streamed) return repeat_.AddConstant(name, Read(address, weight.bytes), rules);
    const int64_t count = MatricesOf(at_.program, index);
    Image table = Read(address, count * sizeof(DeviceAddress));
    for (int64_t i = 0; i < count; ++i) {
      const auto matrix = At<DeviceAddress>(table, i);
      if (matrix == 0) continue;
      PutAddress(table, i, repeat_.AddConstant(name, Read(matrix, weight.bytes / count), rules));
    }
    return repeat_.AddConstant("table of " + name, table, {8, kSlackBytes});
  }

  // A kernel adds one offset to every page, so a page's regions share a fence, with poison between.
  int64_t AddRegion(const Binding& binding, int64_t offset) {
    const CacheRegion& cache = at_.program.caches[binding.value];
    std::vector<Region>& all = regions_[cache.pool];
    for (Region& region : all) {
      if (&region.cache != &cache) continue;
      region.written |= binding.written > 0;
      return region.to;
    }
    const int64_t to = all.empty() ? 0 : RoundUp(End(all), kAlignment) + kSlackBytes;
    all.push_back({cache, offset, to, binding.written > 0});
    return to;
  }

  static int64_t End(const std::vector<Region>& all) {
    return all.back().to + all.back().cache.bytes;
  }

  // A pool that the launch does not use gets null. `blank` is for a state that must be all written.
  DeviceAddress MovePage(Pool pool, DeviceAddress page, bool blank = false) {
    if (!regions_.contains(pool)) return 0;
    DeviceAddress& moved = moved_[page];
    if (moved != 0) return moved;
    const std::vector<Region>& all = regions_.at(pool);
    Image real = Poison(End(all));
    Image content = real;
    for (const Region& region : all) {
      const Image own = Read(page + region.from, region.cache.bytes);
      std::memcpy(&real[region.to], own.data(), own.size());
      if (!blank || !region.written) std::memcpy(&content[region.to], own.data(), own.size());
    }
    return moved = repeat_.Add("page of " + all.back().cache.name, content, real, Live::All(real),
                               {kAlignment, on_gpu_ ? 0 : kSlackBytes});
  }

  DeviceAddress MoveTable(DeviceAddress address) {
    DeviceAddress& moved = moved_[address];
    if (moved != 0) return moved;
    using enum TableEntry;
    const int64_t pages = shape_.span / kPagePositions;
    const auto index = [&](TableEntry entry) { return pages + static_cast<int>(entry); };
    const int64_t entries = index(kRing) + (RingWindow(at_.program) > 0 ? pages : 0);
    Image table = Read(address, entries * sizeof(DeviceAddress));
    for (int64_t i = 0; i < entries; ++i) {
      if (i == index(kFirstRow) || i == index(kEndRow)) continue;
      const Pool pool = i < pages ? Pool::kPages : i < index(kRing) ? Pool::kState : Pool::kRing;
      PutAddress(table, i, MovePage(pool, At<DeviceAddress>(table, i), i == index(kStateAfter)));
    }
    return moved = repeat_.AddConstant("table of pages", table, {8, kSlackBytes});
  }

  DeviceAddress MoveTables(DeviceAddress address) {
    Image list = Read(address, capacity_ * sizeof(DeviceAddress));
    for (int64_t row = 0; row < capacity_; ++row) {
      PutAddress(list, row, MoveTable(At<DeviceAddress>(list, row)));
    }
    return repeat_.AddConstant("list of tables", list, kUsual);
  }

  const WatchedLaunch& at_;
  Guard::Repeat& repeat_;
  const Kernel& kernel_;
  const ChunkShape& shape_;
  int64_t capacity_;
  bool on_gpu_;
  std::map<Pool, std::vector<Region>> regions_;
  std::map<DeviceAddress, DeviceAddress> moved_;  // Pages and their tables.
};

}  // namespace

Guard::Guard(const Program& program)
    : program_(program), code_(Mapping::ForCode(program.code).value()) {}

absl::Status Guard::Watch(const WatchedLaunch& at, absl::FunctionRef<absl::Status()> run) {
  const Kernel& kernel = at.program.kernels[at.launch.kernel];
  const auto repeat_launch = [&]() -> absl::Status {
    RETURN_IF_ERROR(run());
    ASSIGN_OR_RETURN(const LoadedKernel loaded, LoadedKernel::Load(at.device, kernel.stages));
    Repeat repeat(*this, at.device);
    std::vector<uint64_t> arguments;
    for (size_t stage = 0; stage < kernel.stages.size(); ++stage) {
      Dispatch dispatch;
      at.workspace.Bind(at.launch, loaded, stage, dispatch);
      if (stage == 0) arguments = Mover(at, repeat).Move(dispatch.arguments);
      dispatch.arguments = arguments;
      RETURN_IF_ERROR(repeat.Run(kernel.stages[stage], dispatch));
    }
    ++launches_;
    return repeat.Check();
  };
  return WithContext(repeat_launch(), "kernel ", kernel.name, " (", at.launch.label, ") on ",
                     ApiName(at.device.info().api), ", with ", at.chunk.rows(), " rows");
}

absl::Status Guard::CheckLoads() {
  ASSIGN_OR_RETURN(const auto cpu, CpuDevice::Open(program_.code, 1));
  std::set<std::pair<int64_t, int64_t>> done;
  for (size_t i = 0; i < program_.weights.size(); ++i) {
    const Weight& weight = program_.weights[i];
    const int64_t count = MatricesOf(program_, i);
    const int64_t rows = weight.rows / count;
    if (weight.kernel < 0 || !done.emplace(weight.kernel, rows).second) continue;
    const Kernel& kernel = program_.kernels[weight.kernel];
    Repeat repeat(*this, *cpu);
    const DeviceAddress source =
        repeat.AddConstant("source", Image(weight.source_bytes / count), {1, 0});
    const Dispatch dispatch = {
        .groups = CeilDiv(rows, kernel.stages[0].rows_per_task),
        .arguments = {static_cast<uint64_t>(rows), 0, 0, source,
                      repeat.AddScratch("destination", weight.bytes / count)}};
    RETURN_IF_ERROR(repeat.Run(kernel.stages[0], dispatch));
    RETURN_IF_ERROR(WithContext(repeat.Check(), "kernel ", kernel.name, " (", weight.source, ")"));
  }
  return absl::OkStatus();
}

}  // namespace lathe
