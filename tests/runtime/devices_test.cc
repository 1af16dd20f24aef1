#include <sched.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <latch>
#include <thread>

#include "runtime/devices/cpu_features.h"
#include "runtime/devices/os.h"
#include "runtime/devices/registry.h"
#include "runtime/devices/thread_pool.h"
#include "runtime/memory.h"
#include "tests/runtime/fake_gpu.h"
#include "tests/runtime/fixtures.h"

namespace lathe {
namespace {

// Whether every thread but the caller is blocked.
bool OthersAreAsleep() {
  int running = 0;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    const std::string stat = ReadFile(task.path() / "stat").value_or("");
    running += stat.find(") R ") != std::string::npos;
  }
  return running == 1;
}

// For each thread, its id and how often it has gone to sleep.
std::vector<std::string> ContextSwitches() {
  std::vector<std::string> threads;
  for (const auto& task : std::filesystem::directory_iterator("/proc/self/task")) {
    const std::string status = ReadFile(task.path() / "status").value();
    threads.push_back(task.path().string() + status.substr(status.find("\nvoluntary_ctxt")));
  }
  return threads;
}

TEST(ThreadPoolTest, EachLoopRunsEachTaskOnceAndSeesThePreviousLoop) {
  for (const int threads : {1, 2, 3, 19}) {
    const auto pool = ThreadPool::Create(threads).value();
    std::vector<int> runs(40), expected(40);
    std::vector<int64_t> by_thread(threads);
    int64_t total = 0;
    for (int loop = 0; loop < 20000; ++loop) {
      const int tasks = loop % 41;
      pool->Run(tasks, [&](int64_t task, int thread) {
        ++runs[task];
        ++by_thread[thread];
      });
      for (int task = 0; task < tasks; ++task) ++expected[task];
      total += tasks;
      ASSERT_EQ(runs, expected);
    }
    for (const int64_t count : by_thread) total -= count;
    EXPECT_EQ(total, 0);
  }
}

TEST(ThreadPoolTest, IdleWorkersSleepAndThenWakeToTheirOwnTasks) {
  const auto pool = ThreadPool::Create(3).value();
  for (int round = 0; round < 3; ++round) {
    while (!OthersAreAsleep()) std::this_thread::yield();
    std::latch all_started(3);
    std::vector<int64_t> first_tasks(3, -1);
    pool->Run(30, [&](int64_t task, int thread) {
      if (first_tasks[thread] >= 0) return;
      first_tasks[thread] = task;
      all_started.arrive_and_wait();
    });
    EXPECT_THAT(first_tasks, ::testing::ElementsAre(0, 10, 20));
  }
}

TEST(ThreadPoolTest, OthersTakeOverFromAStalledThread) {
  const auto pool = ThreadPool::Create(2).value();
  std::atomic<int> done = 0;
  pool->Run(100, [&](int64_t task, int) {
    while (task == 0 && done < 99) std::this_thread::yield();
    ++done;
  });
  EXPECT_EQ(done, 100);
}

TEST(ThreadPoolTest, SixtyFourThreadsWakeEachOtherAndStartOnTheirOwnRuns) {
  const auto pool = ThreadPool::Create(64).value();
  while (!OthersAreAsleep()) std::this_thread::yield();
  std::latch all_started(64);
  std::vector<int64_t> first_tasks(64, -1);
  std::vector<int> runs(640);
  pool->Run(640, [&](int64_t task, int thread) {
    ++runs[task];
    if (first_tasks[thread] >= 0) return;
    first_tasks[thread] = task;
    all_started.arrive_and_wait();
  });
  for (int thread = 0; thread < 64; ++thread) EXPECT_EQ(first_tasks[thread], 10 * thread);
  EXPECT_THAT(runs, ::testing::Each(1));
}

TEST(ThreadPoolTest, SmallLoopsLeaveTheOtherThreadsAsleep) {
  const auto pool = ThreadPool::Create(64).value();
  while (!OthersAreAsleep()) std::this_thread::yield();
  const std::vector<std::string> before = ContextSwitches();
  for (int loop = 0; loop < 20; ++loop) {
    std::latch all_started(6);
    pool->Run(6, [&](int64_t task, int thread) {
      EXPECT_EQ(task, thread);
      all_started.arrive_and_wait();
    });
  }
  while (!OthersAreAsleep()) std::this_thread::yield();
  const auto never_ran = [&](const std::string& now) { return std::ranges::count(before, now); };
  // 58, less any that were still falling asleep when first counted.
  EXPECT_GT(std::ranges::count_if(ContextSwitches(), never_ran), 48);
}

TEST(ThreadPoolTest, SlowThreadsLoseTheirRunsToOtherTeams) {
  const auto pool = ThreadPool::Create(64).value();
  // One slow core, a whole team of them, and all but one.
  for (const auto [begin, end] : {std::pair(37, 38), {8, 16}, {1, 64}}) {
    std::atomic<int> started = 0;
    std::latch last_started(1);
    std::vector<int> by_thread(64);
    pool->Run(1000, [&, begin = begin, end = end](int64_t, int thread) {
      ++by_thread[thread];
      if (++started == 1000) last_started.count_down();
      if (thread >= begin && thread < end) last_started.wait();
    });
    EXPECT_EQ(started, 1000);
    for (int thread = begin; thread < end; ++thread) EXPECT_LE(by_thread[thread], 1);
  }
}

TEST(CoresTest, HyperthreadsAndVerySlowCoresDoNotCount) {
  const ScratchFolder root;
  const std::vector<int> cpus = {0, 1, 2, 3, 4, 5};
  EXPECT_EQ(CountCores(cpus, root.path()), 6);
  const char* siblings[] = {"0,2", "1,3", "0,2", "1,3", "4", "5"};
  const int capacities[] = {1024, 1024, 1024, 1024, 600, 250};
  for (const int cpu : cpus) {
    const std::string folder = "sys/devices/system/cpu/cpu" + std::to_string(cpu);
    root.Write(folder + "/topology/thread_siblings_list", siblings[cpu]);
    root.Write(folder + "/cpu_capacity", std::to_string(capacities[cpu]) + "\n");
  }
  EXPECT_EQ(CountCores(cpus, root.path()), 3);
  EXPECT_EQ(CountCores(std::array{0, 2}, root.path()), 1);
  EXPECT_EQ(CountCores(std::array{5}, root.path()), 1);
}

TEST(ThreadPoolTest, DefaultSizeFollowsAffinity) {
  std::thread([] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
    EXPECT_EQ(ChooseThreadCount(0).value().count, 1);
    EXPECT_EQ(ChooseThreadCount(5).value().count, 5);
  }).join();
}

TEST(ContainerLimitsTest, Version2TakesTheTightestAncestor) {
  const ScratchFolder root;
  EXPECT_EQ(ReadContainerLimits(root.path()).cpus, std::nullopt);
  root.Write("proc/self/cgroup", "0::/a/b\n");
  root.Write("sys/fs/cgroup/a/b/cpu.max", "max 100000\n");
  root.Write("sys/fs/cgroup/a/b/memory.max", "max\n");
  EXPECT_EQ(ReadContainerLimits(root.path()).cpus, std::nullopt);
  EXPECT_EQ(ReadContainerLimits(root.path()).memory_bytes, std::nullopt);
  root.Write("sys/fs/cgroup/cpu.max", "800000 100000\n");
  root.Write("sys/fs/cgroup/a/cpu.max", "290000 100000\n");
  root.Write("sys/fs/cgroup/a/memory.max", "8589934592\n");
  EXPECT_EQ(ReadContainerLimits(root.path()).cpus, 2);
  EXPECT_EQ(ReadContainerLimits(root.path()).memory_bytes, int64_t{8} << 30);
}

TEST(ContainerLimitsTest, Version1InsideAContainer) {
  const ScratchFolder root;
  root.Write("proc/self/cgroup", "5:memory:/docker/1f\n4:cpu,cpuacct:/docker/1f\n0::/\n");
  root.Write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  root.Write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(ReadContainerLimits(root.path()).cpus, std::nullopt);
  root.Write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "50000\n");
  root.Write("sys/fs/cgroup/memory/memory.limit_in_bytes", "1048576\n");
  EXPECT_EQ(ReadContainerLimits(root.path()).cpus, 1);
  EXPECT_EQ(ReadContainerLimits(root.path()).memory_bytes, 1 << 20);
}

TEST(MemoryTest, OneBudgetCoversAllAllocations) {
  const auto cpu = CpuDevice::Open("", 1, 10 << 20).value();
  ASSERT_OK(Buffer::Allocate(*cpu, 4 << 20, {}).status());
  const Buffer buffer = Buffer::Allocate(*cpu, 8 << 20, {}).value();
  EXPECT_EQ(buffer.address() % (2 << 20), 0U);
  std::fill_n(PointerTo(buffer.address()) + (8 << 20), kSlackBytes, std::byte{1});
  EXPECT_THAT(Buffer::Allocate(*cpu, 3 << 20, {"pages", "drop some"}).status(),
              FailsWith("3 MiB for pages (the limit is 10 MiB, and 8 MiB are in use); drop some"));
}

TEST(MemoryTest, AGpusBufferAndItsSlackStartAsZeros) {
  GpuBench bench;
  const auto gpus = FakeGpus({&bench, 1});
  const Buffer buffer = Buffer::Allocate(*gpus[0], 1'000'001, {}).value();
  const std::byte* start = PointerTo(buffer.address());
  const int64_t bytes = buffer.bytes() + kSlackBytes;
  EXPECT_EQ(std::count(start, start + bytes, std::byte{0}), bytes);
  EXPECT_LT(bench.uploaded, 100'000);
}

TEST(RegistryTest, WithoutDriversItListsTheCpuAndSaysWhy) {
  const ScratchFolder folder;
  for (const char* name : {"LATHE_CUDA_LIBRARY", "LATHE_VULKAN_LIBRARY", "LATHE_METAL_LIBRARY"}) {
    setenv(name, (folder / "absent.so").c_str(), 1);
  }
  const DeviceList list = ListDevices();
  ASSERT_EQ(list.devices.size(), 1U);
  EXPECT_EQ(list.devices[0].name, HostCpuName());
  ASSERT_EQ(list.absent.size(), 3U);
  for (const auto& [api, why] : list.absent) {
    EXPECT_TRUE(absl::IsNotFound(why)) << why;
    EXPECT_FALSE(OpenGpu(api, 0).ok());
  }
  EXPECT_THAT(OpenGpu(Api::kCpu, 0).status(), FailsWith("not a GPU"));
}

TEST(CpuFeaturesTest, AgreeWithTheCompilersOwnDetection) {
#define EXPECT_FEATURE(name) EXPECT_EQ(HostHas(name), __builtin_cpu_supports(name) != 0) << name
  EXPECT_FEATURE("sse4.2");
  EXPECT_FEATURE("avx2");
  EXPECT_FEATURE("fma");
  EXPECT_FEATURE("bmi");
  EXPECT_FEATURE("bmi2");
  EXPECT_FEATURE("avx512f");
  EXPECT_FEATURE("avx512bw");
  EXPECT_FEATURE("avx512dq");
  EXPECT_FEATURE("avx512vl");
  EXPECT_FEATURE("avx512vnni");
  EXPECT_FEATURE("avx512bf16");
  EXPECT_FEATURE("avx512vbmi");
  EXPECT_FEATURE("gfni");
  EXPECT_FALSE(HostHas("neon"));
  EXPECT_FALSE(HostHas("avx9000"));
  EXPECT_FALSE(HostCpuName().empty());
}

}  // namespace
}  // namespace lathe
