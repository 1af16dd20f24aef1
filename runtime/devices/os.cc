#include "runtime/devices/os.h"

#include <link.h>
#include <malloc.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cerrno>
#include <cstring>
#include <limits>
#include <map>
#include <sstream>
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

// The number after `key` in the text of a file such as memory.stat or meminfo.
std::optional<int64_t> FindCount(const std::string& text, std::string_view key) {
  std::istringstream words(text);
  int64_t count = 0;
  for (std::string word; words >> word;) {
    if (word == key && words >> word && absl::SimpleAtoi(word, &count)) return count;
  }
  return {};
}

// The names of a group's files about memory differ between the versions.
struct MemoryFiles {
  const char* limit;
  const char* usage;
  const char* statistic_prefix;
};

std::optional<int64_t> MemoryLeft(const fs::path& group, const MemoryFiles& files) {
  const std::optional<int64_t> limit = ReadLimit(group / files.limit);
  if (!limit) return {};
  const std::string statistics = ReadFile(group / "memory.stat").value_or("");
  int64_t held = ReadLimit(group / files.usage).value_or(0);
  for (const char* cached : {"active_file", "inactive_file"}) {
    held -= FindCount(statistics, Cat(files.statistic_prefix, cached)).value_or(0);
  }
  return *limit - std::clamp<int64_t>(held, 0, *limit);
}

// `controller` is empty in version 2, which has one hierarchy for all.
void ApplyGroup(std::string_view controller, const fs::path& group, ContainerLimits& limits) {
  if (controller.empty()) {
    Tighten(limits.cpus, WholeCpus(ReadLimit(group / "cpu.max"), ReadLimit(group / "cpu.max", 1)));
    Tighten(limits.memory_bytes, ReadLimit(group / "memory.max"));
    for (const char* limit : {"memory.max", "memory.high"}) {
      Tighten(limits.memory_left_bytes, MemoryLeft(group, {limit, "memory.current", ""}));
    }
  } else if (controller == "cpu") {
    Tighten(limits.cpus, WholeCpus(ReadLimit(group / "cpu.cfs_quota_us"),
                                   ReadLimit(group / "cpu.cfs_period_us")));
  } else if (controller == "memory") {
    Tighten(limits.memory_bytes, ReadLimit(group / "memory.limit_in_bytes"));
    Tighten(limits.memory_left_bytes,
            MemoryLeft(group, {"memory.limit_in_bytes", "memory.usage_in_bytes", "total_"}));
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

void RunInShortTurns() {
  // The kernel's sched_attr, which glibc declares only from 2.41 on.
  struct {
    uint32_t size, policy;
    uint64_t flags;
    int32_t nice;
    uint32_t priority;
    uint64_t turn_ns, deadline, period;
  } attributes = {};
  if (syscall(SYS_sched_getattr, 0, &attributes, sizeof(attributes), 0) != 0) return;
  attributes.turn_ns = 100'000;  // The shortest that it allows.
  if (attributes.policy == SCHED_OTHER) syscall(SYS_sched_setattr, 0, &attributes, 0);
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

std::optional<int64_t> AvailableMemoryBytes(const fs::path& root) {
  const auto kibibytes = FindCount(ReadFile(root / "proc/meminfo").value_or(""), "MemAvailable:");
  if (!kibibytes) return {};
  return *kibibytes << 10;
}

// Not from getrusage, whose peak starts at that of the process that started this one.
MemoryUse ReadMemoryUse(const fs::path& root) {
  const std::string status = ReadFile(root / "proc/self/status").value_or("");
  const auto bytes = [&](std::string_view key) { return FindCount(status, key).value_or(0) << 10; };
  return {bytes("VmRSS:"), bytes("RssAnon:"), bytes("VmHWM:")};
}

void TrimHeap() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

void ReleaseLibrary(const void* function) {
  const auto visit = [](dl_phdr_info* library, size_t, void* wanted) {
    const std::span segments(library->dlpi_phdr, library->dlpi_phnum);
    const auto holds = [&](const ElfW(Phdr) & segment) {
      const uintptr_t start = library->dlpi_addr + segment.p_vaddr;
      return segment.p_type == PT_LOAD &&
             *static_cast<uintptr_t*>(wanted) - start < segment.p_memsz;
    };
    if (std::ranges::none_of(segments, holds)) return 0;
    const int64_t page = sysconf(_SC_PAGESIZE);
    for (const ElfW(Phdr) & segment : segments) {
      // Nothing has written to such a segment, so its file has all of it.
      if (segment.p_type != PT_LOAD || (segment.p_flags & PF_W) != 0) continue;
      const auto start = static_cast<int64_t>(library->dlpi_addr + segment.p_vaddr);
      const int64_t first = RoundUp(start, page);
      const int64_t end = (start + static_cast<int64_t>(segment.p_filesz)) / page * page;
      if (end > first) madvise(std::bit_cast<void*>(first), end - first, MADV_DONTNEED);
    }
    return 1;
  };
  auto address = reinterpret_cast<uintptr_t>(function);
  dl_iterate_phdr(visit, &address);
}

}  // namespace lathe
