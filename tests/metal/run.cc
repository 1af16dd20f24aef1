// Runs a dispatch. A threadgroup's threads are fibers, which take turns from barrier to barrier.
#include <sys/mman.h>

#include <array>
#include <cmath>
#include <cstring>
#include <vector>

#include "support/status.h"
#include "tests/metal/gpu.h"

namespace stand_in {
namespace {

constexpr unsigned kSimdWidth = 32;
constexpr unsigned kMaxThreads = 1024;
// An unoptimised kernel has a slot for every value. The odd part spreads stacks over the cache.
constexpr size_t kStackBytes = (8 << 20) + 4096 + 320;
constexpr int kSeveral = -1;

struct Fiber {
  Inputs inputs;
  void* stack = nullptr;
  const void* barrier = nullptr;  // Where it waits, or null at its end.
  uint64_t tile_calls = 0;        // A hash of them.
};

// Who has touched a word of threadgroup memory, and between which barriers.
struct Touch {
  uint64_t interval = 0;
  int thread = 0;
};

struct Machine {
  Entry entry;
  std::span<const Region> memory;
  bool logs_stores;
  std::vector<std::pair<std::byte*, unsigned>> stores;
  std::vector<std::byte> shared;
  std::vector<std::array<Touch, 2>> touches;  // Loads, and stores.
  uint64_t interval = 0;
  Fiber* fiber = nullptr;
  void* scheduler = nullptr;
  absl::Status fault;
} machine;

// swapcontext would make a system call each time.
[[gnu::naked]] void Switch(void** save, void* resume) {
  asm(R"(.irp r, rbp, rbx, r12, r13, r14, r15
           push %\r
         .endr
         mov %rsp, (%rdi)
         mov %rsi, %rsp
         .irp r, r15, r14, r13, r12, rbx, rbp
           pop %\r
         .endr
         ret)");
}

void Start() {
  machine.entry(machine.fiber->inputs);
  Barrier(nullptr);
}

// As Switch leaves one: six registers, then where to go, at an address that is a multiple of 16.
void* NewStack(unsigned index) {
  static auto* const stacks =
      static_cast<std::byte*>(mmap(nullptr, kMaxThreads * kStackBytes, PROT_READ | PROT_WRITE,
                                   MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0));
  auto** top = reinterpret_cast<void**>(stacks + (index + 1) * kStackBytes);
  top[-2] = reinterpret_cast<void*>(Start);
  return static_cast<void*>(top - 8);
}

int Thread() { return machine.fiber->inputs.thread_index_in_threadgroup; }

// The fiber is never resumed.
[[gnu::noinline]] void Fault(const char* what, Address address) {
  machine.fault = absl::InternalError(
      lathe::Cat(what, " at 0x", std::hex, address, std::dec, " in thread ", Thread(), " of group ",
                 machine.fiber->inputs.threadgroup_position_in_grid));
  Barrier(nullptr);
}

// Notes a call that the whole SIMD group must make, and tells whether this thread does the work.
bool Leads(uint64_t call) {
  machine.fiber->tile_calls = machine.fiber->tile_calls * 1000003 + call + 1;
  return Thread() % kSimdWidth == 0;
}

absl::Status RunGroup(std::span<Fiber> fibers) {
  do {
    ++machine.interval;
    unsigned waiting = 0;  // A thread that meets no barrier leaves its stack to the next.
    for (Fiber& fiber : fibers) {
      machine.fiber = &fiber;
      Switch(&machine.scheduler, fiber.stack ? fiber.stack : NewStack(waiting));
      RETURN_IF_ERROR(machine.fault);
      waiting += fiber.barrier != nullptr;
      if (fiber.barrier != fibers[0].barrier) {
        return absl::InternalError(lathe::Cat("divergent barrier in thread ", Thread()));
      }
      if (fiber.tile_calls != fibers[Thread() / kSimdWidth * kSimdWidth].tile_calls) {
        return absl::InternalError(lathe::Cat("divergent matrix operation in thread ", Thread()));
      }
    }
  } while (fibers[0].barrier);
  return absl::OkStatus();
}

// Small integers look like denormals, and are spared, since later kernels may index with them.
template <typename Float>
void Corrupt(std::byte* at, Corruption corruption) {
  Float value;
  std::memcpy(&value, at, sizeof(value));
  if (!std::isnormal(static_cast<float>(value))) return;
  value = corruption == Corruption::kNan ? NAN : 0.25f - 0.5f * static_cast<float>(value);
  std::memcpy(at, &value, sizeof(value));
}

}  // namespace

void Barrier(const void* site) {
  machine.fiber->barrier = site;
  Switch(&machine.fiber->stack, machine.scheduler);
}

Address ReachDevice(Address address, unsigned bytes, bool store) {
  const uint64_t index = address >> kOffsetBits;
  if (index >= machine.memory.size() || !machine.memory[index].host) {
    Fault("out of bounds access, outside any buffer,", address);
  }
  const Region& region = machine.memory[index];
  const uint64_t offset = address - (index << kOffsetBits) - region.first;
  if (offset >= region.bytes || offset + bytes > region.bytes) {
    Fault("out of bounds access", address);
  }
  if (address & (bytes - 1)) Fault("misaligned access", address);
  if (!(region.usage & (store ? 2 : 1))) Fault("access to a buffer that is not resident", address);
  if (store && machine.logs_stores) machine.stores.emplace_back(region.host + offset, bytes);
  return reinterpret_cast<Address>(region.host + offset);
}

Address ReachShared(Address offset, unsigned bytes, bool store) {
  if (offset + bytes > machine.shared.size()) Fault("out of bounds threadgroup access", offset);
  if (offset & (bytes - 1)) Fault("misaligned threadgroup access", offset);
  for (auto& touches : std::span(machine.touches).subspan(offset / 4, bytes / 4)) {
    const auto by_another = [](const Touch& touch) {
      return touch.interval == machine.interval && touch.thread != Thread();
    };
    if (by_another(touches[!store])) Fault("race in threadgroup memory", offset);
    touches[store] = {machine.interval, by_another(touches[store]) ? kSeveral : Thread()};
  }
  return reinterpret_cast<Address>(machine.shared.data() + offset);
}

void FillTile(Tile& tile, float value) {
  if (!Leads(0)) return;
  for (auto& row : tile.at) std::ranges::fill(row, value);
}

void LoadTile(Tile& tile, Address offset, Address elements_per_row, bool transpose) {
  if (!Leads(offset)) return;
  for (int i = 0; i < 8; ++i, offset += elements_per_row * 2) {
    _Float16 line[8];
    ReachShared(offset, sizeof(line), /*store=*/false);
    std::memcpy(line, &machine.shared[offset], sizeof(line));
    for (int j = 0; j < 8; ++j) (transpose ? tile.at[j][i] : tile.at[i][j]) = line[j];
  }
}

void StoreTile(const Tile& tile, Address offset, Address elements_per_row) {
  if (!Leads(offset)) return;
  for (int i = 0; i < 8; ++i, offset += elements_per_row * 4) {
    for (const int half : {0, 16}) ReachShared(offset + half, 16, /*store=*/true);
    std::memcpy(&machine.shared[offset], tile.at[i], sizeof(tile.at[i]));
  }
}

// Backwards, since hardware promises no order.
void MultiplyTiles(Tile& d, const Tile& a, const Tile& b, const Tile& c) {
  if (!Leads(0)) return;
  Tile sum = c;
  for (int i = 0; i < 8; ++i) {
    for (int k = 7; k >= 0; --k) {
      for (int j = 0; j < 8; ++j) sum.at[i][j] += a.at[i][k] * b.at[k][j];
    }
  }
  d = sum;
}

absl::Status Run(Entry entry, const Grid& grid, std::span<const Region> memory,
                 Corruption corruption) {
  machine = {entry, memory, corruption != Corruption::kNone};
  machine.touches.resize(grid.shared_bytes / 4);
  std::vector<Fiber> fibers(grid.threads);
  for (unsigned group = 0; group < grid.groups; ++group) {
    machine.shared.assign(grid.shared_bytes, std::byte{0xFF});  // NaN, as f32 or f16.
    for (unsigned thread = 0; thread < grid.threads; ++thread) {
      fibers[thread] = {{grid.bytes.data(), 0, thread, thread / kSimdWidth, group}};
    }
    RETURN_IF_ERROR(RunGroup(fibers));
  }
  for (const auto& [at, bytes] : machine.stores) {
    if (bytes == 2) Corrupt<_Float16>(at, corruption);
    for (unsigned word = 0; word < bytes / 4; ++word) Corrupt<float>(at + 4 * word, corruption);
  }
  return absl::OkStatus();
}

}  // namespace stand_in
