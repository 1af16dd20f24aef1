// Checksummed files that are kept between runs, within a bound. Many processes may share them.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace lathe {

struct CacheFolder {
  static constexpr int64_t kDefaultCapacity = int64_t{256} << 20;

  // LATHE_CACHE_DIR, else `lathe` in the XDG cache folder. Empty if the environment names neither
  // and no home; such a cache holds nothing.
  static std::filesystem::path DefaultPath();

  // An entry's file is named HASH.KIND, and its kind is "program", "pipelines", "evidence" or
  // "int6.json". The last is for people too, so it is stored bare and its reader must check it.
  std::filesystem::path PathOf(std::string_view kind, std::string_view key) const;
  // A damaged entry is a miss.
  std::optional<std::string> Get(std::string_view kind, std::string_view key) const;
  // As Get, but it does not count as a use.
  static std::optional<std::string> Read(const std::filesystem::path& entry);

  // Evicts the least recently used entries beyond the capacity. An error is worth a notice at most.
  absl::Status Put(std::string_view kind, std::string_view key, std::string_view content) const;

  struct Entry {
    std::filesystem::path path;
    int64_t bytes = 0;
    std::filesystem::file_time_type last_used;
  };
  // Of every kind, the most recently used first.
  absl::StatusOr<std::vector<Entry>> List() const;

  // Removes the entries and nothing else in the folder. Returns how many there were.
  absl::StatusOr<int64_t> Clear() const;

  std::filesystem::path path = DefaultPath();
  int64_t capacity = kDefaultCapacity;
};

}  // namespace lathe
