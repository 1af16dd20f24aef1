// All that the runtime asks of the operating system, beside files and threads.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace lathe {

// Page-aligned memory, which costs nothing until it is touched.
class Mapping {
 public:
  // Readable and writable. Each whole 2 MiB of it is a huge page where the system allows.
  static absl::StatusOr<Mapping> ForData(int64_t bytes);
  // A readable and executable copy.
  static absl::StatusOr<Mapping> ForCode(std::string_view code);

  std::byte* data() const { return start_.get(); }

 private:
  struct Unmap {
    void operator()(std::byte* start) const;
    int64_t bytes;
  };
  std::unique_ptr<std::byte, Unmap> start_;
};

// The CPUs in this thread's affinity mask.
std::vector<int> AllowedCpus();

// The cores that hold these CPUs, less any with under a third of the best one's capacity, whose
// last task would keep all the others waiting. `root` is the folder that holds sys/.
int CountCores(std::span<const int> cpus, const std::filesystem::path& root = "/");

// Tells the scheduler that this thread works in brief bursts, so that once woken it need not wait
// for the end of a computing thread's turn. Linux heeds it from 6.12 on.
void RunInShortTurns();

// Main memory and swap.
int64_t MachineMemoryBytes();

// The tightest limits of this process's control groups (version 1 or 2) and their ancestors.
struct ContainerLimits {
  std::optional<int64_t> cpus;  // Rounded down, and at least 1.
  std::optional<int64_t> memory_bytes;
  // The least room under any of the limits, also those that only throttle. Cached files give way.
  std::optional<int64_t> memory_left_bytes;
};
// `root` is the folder that holds proc/ and sys/.
ContainerLimits ReadContainerLimits(const std::filesystem::path& root = "/");

// What the machine could hand out without swapping, if the system says.
std::optional<int64_t> AvailableMemoryBytes(const std::filesystem::path& root = "/");

// What this process has in main memory. Zeros if the system does not say.
struct MemoryUse {
  int64_t resident_bytes = 0;
  int64_t anonymous_bytes = 0;  // The part that no file backs.
  int64_t peak_bytes = 0;
};
MemoryUse ReadMemoryUse(const std::filesystem::path& root = "/");

// Gives the heap's free pages back to the system.
void TrimHeap();
// Takes the code and constants of the library that holds `function` out of this process's resident
// memory. They come back as they are used.
void ReleaseLibrary(const void* function);

}  // namespace lathe
