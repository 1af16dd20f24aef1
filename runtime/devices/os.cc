#include "runtime/devices/os.h"

#include <sched.h>
#include <sys/mman.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <limits>
#include <map>
#include <string>
#include <system_error>
#include <thread>
#include <vector>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "support/arithmetic.h"
#include "support/files.h"
#include "support/status.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

constexpr int64_t kHugePageBytes = 2 << 20;

// A control file's number. Absent files, "max" and -1 all mean that there is no limit.
std::optional<int64_t> ReadLimit(const fs::path& file, size_t word = 0) {
  const std::vector<std::string> words = absl::StrSplit(ReadFile(file).value_or(""), ' ');
  int64_t limit = 0;
  if (word >= words.size() || !absl::SimpleAtoi(words[word], &limit) || limit <= 0) return {};
  return limit;
}

std::optional<int64_t> WholeCpus(std::optional<int64_t> quota, std::optional<int64_t> period) {
  if (!quota || !period) return {};
  return std::max<int64_t>(1, *quota / *period);
}

void Tighten(std::optional<int64_t>& limit, std::optional<int64_t> other) {
  if (other) limit = std::min(limit.value_or(*other), *other);
}

// `controller` is empty in version 2, which has one hierarchy for all.
void ApplyGroup(std::string_view controller, const fs::path& group, ContainerLimits& limits) {
  if (controller.empty()) {
    Tighten(limits.cpus, WholeCpus(ReadLimit(group / "cpu.max"), ReadLimit(group / "cpu.max", 1)));
    Tighten(limits.memory_bytes, ReadLimit(group / "memory.max"));
  } else if (controller == "cpu") {
    Tighten(limits.cpus, WholeCpus(ReadLimit(group / "cpu.cfs_quota_us"),
                                   ReadLimit(group / "cpu.cfs_period_us")));
  } else if (controller == "memory") {
    Tighten(limits.memory_bytes, ReadLimit(group / "memory.limit_in_bytes"));
  }
}

}  // namespace

void Mapping::Unmap::operator()(std::byte* start) const { munmap(start, bytes); }

absl::StatusOr<Mapping> Mapping::ForData(int64_t bytes) {
  const int64_t size = RoundUp(std::max<int64_t>(bytes, 1), sysconf(_SC_PAGESIZE));
  // A huge page starts at a multiple of its size, so map more and trim both ends.
  const int64_t spare = size >= kHugePageBytes ? kHugePageBytes : 0;
  void* mapped =
      mmap(nullptr, size + spare, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) {
    return absl::ResourceExhaustedError(std::generic_category().message(errno));
  }
  auto* start = static_cast<std::byte*>(mapped);
  if (spare > 0) {
    const int64_t lead = -reinterpret_cast<uintptr_t>(start) % kHugePageBytes;
    if (lead > 0) munmap(start, lead);
    start += lead;
    munmap(start + size, spare - lead);
    madvise(start, size, MADV_HUGEPAGE);
  }
  Mapping mapping;
  mapping.start_ = {start, Unmap{size}};
  return mapping;
}

absl::StatusOr<Mapping> Mapping::ForCode(std::string_view code) {
  absl::StatusOr<Mapping> mapping = ForData(std::ssize(code));
  RETURN_IF_ERROR(WithContext(mapping.status(), "cannot map the compiled code"));
  char* start = reinterpret_cast<char*>(mapping->data());
  std::ranges::copy(code, start);
  if (mprotect(start, code.size(), PROT_READ | PROT_EXEC) != 0) {
    return absl::PermissionDeniedError(
        Cat("cannot make the compiled code executable: ", std::generic_category().message(errno),
            "; the system's security policy must allow generated code"));
  }
  __builtin___clear_cache(start, start + code.size());
  return mapping;
}

std::vector<int> AllowedCpus() {
  std::array<cpu_set_t, 8> mask{};  // One set ends at 1,024 CPUs.
  const bool known = sched_getaffinity(0, sizeof(mask), mask.data()) == 0;
  const size_t end = known ? 8 * sizeof(mask) : std::max(1U, std::thread::hardware_concurrency());
  std::vector<int> cpus;
  for (size_t cpu = 0; cpu < end; ++cpu) {
    if (!known || CPU_ISSET_S(cpu, sizeof(mask), mask.data()))
      cpus.push_back(static_cast<int>(cpu));
  }
  return cpus;
}

int CountCores(std::span<const int> cpus, const fs::path& root) {
  std::map<std::string, int64_t> capacities;  // By the list of a core's CPUs.
  int64_t best = 0;
  for (const int cpu : cpus) {
    const fs::path folder = root / "sys/devices/system/cpu" / Cat("cpu", cpu);
    const std::string core = ReadFile(folder / "topology/thread_siblings_list").value_or(Cat(cpu));
    capacities[core] = ReadLimit(folder / "cpu_capacity").value_or(1024);
    best = std::max(best, capacities[core]);
  }
  return std::ranges::count_if(capacities,
                               [&](const auto& core) { return core.second >= best / 3; });
}

int64_t MachineMemoryBytes() {
  struct sysinfo info;
  if (sysinfo(&info) != 0) return std::numeric_limits<int64_t>::max();
  return (info.totalram + info.totalswap) * info.mem_unit;
}

ContainerLimits ReadContainerLimits(const fs::path& root) {
  ContainerLimits limits;
  const std::string groups = ReadFile(root / "proc/self/cgroup").value_or("");
  for (const auto line : absl::StrSplit(groups, '\n')) {
    // Such as "4:cpu,cpuacct:/docker/1f2e".
    const std::vector<std::string> fields = absl::StrSplit(line, absl::MaxSplits(':', 2));
    if (fields.size() != 3) continue;
    const std::vector<std::string> controllers = absl::StrSplit(fields[1], ',');
    for (const std::string& controller : controllers) {
      // In a container the top of the hierarchy is its own group, and the rest of the path is
      // absent.
      fs::path group = root / "sys/fs/cgroup" / controller;
      ApplyGroup(controller, group, limits);
      for (const fs::path& child : fs::path(fields[2]).relative_path()) {
        ApplyGroup(controller, group /= child, limits);
      }
    }
  }
  return limits;
}

}  // namespace lathe
