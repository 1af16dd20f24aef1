#include "tools/cli/ceilings.h"

#ifdef __x86_64__
#include <immintrin.h>
#define LATHE_IN_VECTOR "+x"
#else
#include <arm_neon.h>
#define LATHE_IN_VECTOR "+w"
#endif

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <random>
#include <vector>

#include "runtime/devices/cpu_features.h"
#include "runtime/devices/registry.h"
#include "runtime/devices/thread_pool.h"
#include "runtime/memory.h"
#include "support/status.h"
#include "support/stopwatch.h"

namespace lathe::cli {
namespace {

// Noise only ever slows a run, so the best of several is the ceiling.
double MostTasksPerSecond(ThreadPool& pool, int64_t tasks, ThreadPool::Body body) {
  double best = 0;
  for (int trial = 0; trial < 12; ++trial) {
    const Stopwatch watch;
    pool.Run(tasks, body);
    best = std::max(best, tasks / watch.seconds());
  }
  return best;
}

// What a test may allocate. The rest is for its threads, or its driver.
int64_t SpareBytes(int64_t budget) {
  TrimHeap();
  return std::max<int64_t>(budget - ReadMemoryUse().resident_bytes, 0) / 8 * 7;
}

// Reading one byte moves its whole cache line.
void ReadLines(const std::byte* start, int64_t bytes) {
  constexpr int64_t kLine = 64;
  constexpr int64_t kAhead = 3072;
  for (int64_t at = 0; at < bytes; at += kLine) {
    if (at + kAhead < bytes) __builtin_prefetch(start + at + kAhead);
    [[maybe_unused]] const std::byte read = *static_cast<const volatile std::byte*>(start + at);
  }
}

// Defines a function that runs `update` on enough independent sums to hide its latency, and returns
// the operations done. The empty asm statements keep the compiler from sharing or dropping any.
#define LATHE_DOT_LOOP(name, attributes, Vector, products, update) \
  attributes int64_t name() {                                      \
    constexpr int64_t kRounds = 1 << 16;                           \
    Vector sums[12] = {};                                          \
    Vector a = {};                                                 \
    Vector b = {};                                                 \
    for (int64_t round = 0; round < kRounds; ++round) {            \
      _Pragma("unroll") for (Vector& sum : sums) {                 \
        asm volatile("" : LATHE_IN_VECTOR(a), LATHE_IN_VECTOR(b)); \
        sum = update;                                              \
        asm volatile("" : LATHE_IN_VECTOR(sum));                   \
      }                                                            \
    }                                                              \
    return kRounds * std::ssize(sums) * (products) * 2;            \
  }

using Floats = float __attribute__((vector_size(16)));
LATHE_DOT_LOOP(PortableLoop, , Floats, 4, sum + a * b)

#ifdef __x86_64__
LATHE_DOT_LOOP(VnniLoop, [[gnu::target("avx512vnni")]], __m512i, 64, _mm512_dpbusd_epi32(sum, a, b))
LATHE_DOT_LOOP(Vnni256Loop, [[gnu::target("avxvnni")]], __m256i, 32,
               _mm256_dpbusd_avx_epi32(sum, a, b))
LATHE_DOT_LOOP(MaddLoop, [[gnu::target("avx2")]], __m256i, 32,
               _mm256_add_epi16(sum, _mm256_maddubs_epi16(a, b)))
LATHE_DOT_LOOP(Bf16Loop, [[gnu::target("avx512bf16")]], __m512, 32,
               _mm512_dpbf16_ps(sum, (__m512bh)a, (__m512bh)b))
LATHE_DOT_LOOP(Fma512Loop, [[gnu::target("avx512f")]], __m512, 16, _mm512_fmadd_ps(a, b, sum))
LATHE_DOT_LOOP(Fma256Loop, [[gnu::target("avx2,fma")]], __m256, 8, _mm256_fmadd_ps(a, b, sum))
#else
LATHE_DOT_LOOP(SdotLoop, [[gnu::target("dotprod")]], int32x4_t, 16,
               vdotq_s32(sum, (int8x16_t)a, (int8x16_t)b))
#endif

auto DotLoop(std::string_view arithmetic) {
#ifdef __x86_64__
  if (arithmetic == "int8" && HostHas("avx512vnni")) return VnniLoop;
  if (arithmetic == "int8" && HostHas("avxvnni")) return Vnni256Loop;
  if (arithmetic == "int8" && HostHas("avx2")) return MaddLoop;
  if (arithmetic == "bf16" && HostHas("avx512bf16")) return Bf16Loop;
  if (HostHas("avx512f")) return Fma512Loop;
  if (HostHas("avx2") && HostHas("fma")) return Fma256Loop;
#else
  if (arithmetic == "int8" && HostHas("dotprod")) return SdotLoop;
#endif
  return PortableLoop;
}

}  // namespace

absl::StatusOr<double> MeasureReadBandwidth(int threads, int64_t budget) {
  constexpr int64_t kHugePage = 2 << 20;
  const int64_t pages = std::clamp<int64_t>(SpareBytes(budget) / kHugePage, 1, 256);
  ASSIGN_OR_RETURN(const auto pool, ThreadPool::Create(threads));
  ASSIGN_OR_RETURN(const auto cpu, CpuDevice::Open("", 1));
  ASSIGN_OR_RETURN(
      const Buffer buffer,
      Buffer::Allocate(*cpu, pages * kHugePage, {"the bandwidth test", "pass -n 0 to skip it"}));
  const auto page = [&](int64_t index) { return PointerTo(buffer.address()) + index * kHugePage; };
  // Untouched pages would all be one page of zeros.
  pool->Run(pages, [&](int64_t task, int) { std::memset(page(task), 1, kHugePage); });
  return kHugePage * MostTasksPerSecond(*pool, pages, [&](int64_t task, int) {
           ReadLines(page(task), kHugePage);
         });
}

absl::StatusOr<double> MeasureCopyBandwidth(const DeviceInfo& gpu, int64_t budget) {
  constexpr int kCopies = 4;  // For each wait, which takes time of its own.
  ASSIGN_OR_RETURN(const auto device, OpenGpu(gpu.api, gpu.index));
  // An integrated GPU has both buffers in main memory, beside the noise and its staged copy.
  const int64_t room = std::min(gpu.free_bytes / 16, SpareBytes(budget) / 4);
  const int64_t bytes = std::clamp<int64_t>(room / 4 * 4, 4, 256 << 20);
  ASSIGN_OR_RETURN(const DeviceAddress from, device->Allocate(bytes));
  ASSIGN_OR_RETURN(const DeviceAddress to, device->Allocate(bytes));
  std::vector<uint32_t> noise(bytes / 4);  // A GPU may compress zeros.
  std::ranges::generate(noise, std::minstd_rand(bytes));
  RETURN_IF_ERROR(device->Upload(from, std::as_bytes(std::span(noise))));
  double best = 0;
  for (int trial = 0; trial < 4; ++trial) {
    const Stopwatch watch;
    for (int copy = 0; copy < kCopies; ++copy) RETURN_IF_ERROR(device->Copy(to, from, bytes));
    RETURN_IF_ERROR(device->Wait());
    best = std::max(best, 2.0 * kCopies * bytes / watch.seconds());
  }
  return best;
}

absl::StatusOr<double> MeasureDotPeak(std::string_view arithmetic, int threads) {
  ASSIGN_OR_RETURN(const auto pool, ThreadPool::Create(threads));
  const auto loop = DotLoop(arithmetic);
  return loop() * MostTasksPerSecond(*pool, 128 * threads, [&](int64_t, int) { loop(); });
}

}  // namespace lathe::cli
