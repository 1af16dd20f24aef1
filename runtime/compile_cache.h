// Keeps compiled programs between runs. Many processes may share it. See docs/artifact.md.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/program.h"

namespace lathe {

class CompileCache {
 public:
  static constexpr int64_t kDefaultCapacity = int64_t{256} << 20;

  // LATHE_CACHE_DIR, else `lathe` in the XDG cache folder. Empty if the environment names neither
  // and no home; such a cache holds nothing.
  static std::filesystem::path DefaultFolder();

  explicit CompileCache(std::filesystem::path folder = DefaultFolder(),
                        int64_t capacity = kDefaultCapacity)
      : folder_(std::move(folder)), capacity_(capacity) {}

  const std::filesystem::path& folder() const { return folder_; }

  // A damaged entry is a miss.
  std::optional<Program> Get(std::string_view key) const;

  // Evicts the least recently used entries beyond the capacity. An error is worth a notice at most.
  absl::Status Put(std::string_view key, const Program& program) const;

  struct Entry {
    std::filesystem::path path;
    int64_t bytes = 0;
    std::filesystem::file_time_type last_used;
    std::string target;  // This and the precision are empty if the entry is unusable.
    std::string precision;
  };
  // The most recently used first.
  absl::StatusOr<std::vector<Entry>> List() const;

  // Removes the entries and nothing else in the folder. Returns how many there were.
  absl::StatusOr<int64_t> Clear() const;

 private:
  std::filesystem::path folder_;
  int64_t capacity_;
};

}  // namespace lathe
