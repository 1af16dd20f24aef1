// Runs workgroups one at a time, and in each, warps one at a time from barrier to barrier.
#include <limits>

#include "absl/strings/str_cat.h"
#include "tests/ptx_interpreter/warp.h"

namespace lathe::ptx {
namespace {

constexpr int32_t kNowhere = std::numeric_limits<int32_t>::max();
constexpr int kMaxLoops = 1 << 24;  // Backward branches of a warp, before a watchdog ends it.

uint32_t Guard(const Instruction& in, const Warp& warp) {
  using Words [[clang::ext_vector_type(kLanes)]] = uint32_t;
  using Bits [[clang::ext_vector_type(kLanes)]] = bool;
  const Words words = __builtin_bit_cast(Words, warp.rows[in.rows[Instruction::kGuard]]);
  const auto lanes = __builtin_bit_cast(uint32_t, __builtin_convertvector(words, Bits));
  return in.negated ? ~lanes : lanes;
}

// Keeps the paths in order, and joins those that meet.
void Park(Warp& warp, int32_t next, uint32_t lanes) {
  if (!lanes) return;
  const auto place = std::ranges::lower_bound(warp.paths, next, {}, &Warp::Path::next);
  if (place != warp.paths.end() && place->next == next) {
    place->lanes |= lanes;
  } else {
    warp.paths.insert(place, {next, lanes});
  }
}

// Gives the barrier that the warp has come to, or null if it has ended. The lanes that are furthest
// behind run first, so that they catch up with the others where the branches join.
const Instruction* RunToBarrier(Warp& warp) {
  const Instruction* code = warp.group->kernel.code.data();
  const auto must_wait = [&](Warp::Path path) {
    return code[path.next].flow >= Flow::kWholeWarp && path.lanes != warp.lanes;
  };
  while (!warp.paths.empty()) {
    auto path = std::ranges::find_if_not(warp.paths, must_wait);
    if (path == warp.paths.end()) {
      const auto [next, lanes] = warp.paths[0];
      warp.Fail(code[next], std::countr_zero(warp.lanes & ~lanes), kIllegalInstruction,
                code[next].flow == Flow::kBarrier ? "divergent barrier: the thread never comes"
                                                  : "divergent warp: the thread never comes");
    }
    auto [next, lanes] = *path;
    path = warp.paths.erase(path);
    const int32_t join = path == warp.paths.end() ? kNowhere : path->next;
    for (; next != join; ++next) {
      const Instruction& in = code[next];
      warp.active = in.guarded ? lanes & Guard(in, warp) : lanes;
      if (!warp.active) continue;
      if (in.flow == Flow::kNext) [[likely]] {
        in.run(in, warp);
      } else if (in.flow < Flow::kWholeWarp) {
        if (in.flow == Flow::kBranch) {
          if (in.offsets[0] <= next && --warp.loops_left < 0) {
            warp.Fail(in, std::countr_zero(lanes), kLaunchTimeout, "endless loop");
          }
          Park(warp, in.offsets[0], warp.active);
        }
        lanes &= ~warp.active;
        ++next;
        break;
      } else if (lanes != warp.lanes) {
        break;
      } else if (warp.active != (in.flow == Flow::kBarrier ? warp.lanes : kAllLanes)) {
        warp.Fail(in, std::countr_one(warp.active), kIllegalInstruction,
                  in.flow == Flow::kBarrier ? "divergent barrier: the thread skips it"
                                            : "divergent warp: the thread skips it");
      } else if (in.flow == Flow::kBarrier) {
        Park(warp, next + 1, lanes);
        return &in;
      } else {
        in.run(in, warp);
      }
    }
    Park(warp, next, lanes);
  }
  return nullptr;
}

void RunWorkgroup(Workgroup& group, std::span<Warp> warps) {
  std::ranges::fill(group.shared, kPoison);
  for (Warp& warp : warps) {
    warp.paths.assign(1, {0, warp.lanes});
    warp.copies.clear();
    warp.loops_left = kMaxLoops;
  }
  const Instruction* barrier = nullptr;
  do {
    std::ranges::fill(group.readers, 0);
    std::ranges::fill(group.writers, 0);
    barrier = RunToBarrier(warps[0]);
    for (Warp& warp : warps.subspan(1)) {
      const Instruction* other = RunToBarrier(warp);
      if (other == barrier) continue;
      (barrier ? warp : warps[0])
          .Fail(barrier ? *barrier : *other, 0, kIllegalInstruction,
                "divergent barrier: the thread never comes");
    }
  } while (barrier);
}

Extent Coordinates(uint64_t number, Extent extent) {
  return {static_cast<uint32_t>(number % extent[0]),
          static_cast<uint32_t>(number / extent[0] % extent[1]),
          static_cast<uint32_t>(number / extent[0] / extent[1])};
}

}  // namespace

void Merge(Row& to, const Row& from, uint32_t lanes) {
  for (int lane = 0; lane < kLanes; ++lane) {
    const uint32_t mask = -(lanes >> lane & 1);
    to[lane] = (from[lane] & mask) | (to[lane] & ~mask);
  }
}

void Warp::Fail(const Instruction& at, int lane, cuda::Result code, std::string_view what) const {
  throw Error{code,
              absl::StrCat(std::string(what), " (kernel ", group->kernel.title, ", line ", at.line,
                           ", workgroup ", group->number, ", thread ", first_thread + lane, ")")};
}

void Launch(const Kernel& kernel, Extent grid, Extent block, std::span<const uint8_t> parameters,
            Memory& memory) {
  enum { kThread = 0, kBlock = 3, kGroup = 6, kGrid = 9, kLane = 12 };  // See kSpecialRegisters.
  Workgroup group{kernel, parameters, memory, memory.NextSerial()};
  group.shared.resize(kernel.shared_bytes);
  group.readers.resize((kernel.shared_bytes + 3) / 4);
  group.writers = group.readers;

  const int threads = block[0] * block[1] * block[2];
  std::vector<Warp> warps((threads + kLanes - 1) / kLanes);
  Row poison;
  poison.fill(kPoison * 0x01010101U);
  static thread_local std::vector<Row>
      rows;  // Kept, since fresh pages cost more than most launches.
  rows.assign(warps.size() * kernel.rows, poison);
  for (int first = 0; first < threads; first += kLanes) {
    Warp& warp = warps[first / kLanes];
    warp.rows = &rows[first / kLanes * kernel.rows];
    warp.lanes = kAllLanes >> std::max(0, first + kLanes - threads);
    warp.first_thread = first;
    warp.group = &group;
    for (const auto& [row, value] : kernel.constants) warp.rows[row].fill(value);
    for (int lane = 0; lane < kLanes; ++lane) {
      const Extent thread = Coordinates(first + lane, block);
      warp.rows[kLane][lane] = lane;
      for (int axis = 0; axis < 3; ++axis) {
        warp.rows[kThread + axis][lane] = thread[axis];
        warp.rows[kBlock + axis][lane] = block[axis];
        warp.rows[kGrid + axis][lane] = grid[axis];
      }
    }
  }

  // Backwards, since a GPU promises no order.
  for (uint64_t number = uint64_t{grid[0]} * grid[1] * grid[2]; number-- > 0;) {
    group.serial = memory.NextSerial();
    group.number = number;
    const Extent place = Coordinates(number, grid);
    for (Warp& warp : warps) {
      for (int axis = 0; axis < 3; ++axis) warp.rows[kGroup + axis].fill(place[axis]);
    }
    RunWorkgroup(group, warps);
  }
}

}  // namespace lathe::ptx
