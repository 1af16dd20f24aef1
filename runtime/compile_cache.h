// Keeps compiled programs, and verdicts on their kernels, between runs. See docs/artifact.md.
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
#include "support/cache_folder.h"

namespace lathe {

// CacheFolder says what is a miss, what is evicted and what an error is worth.
class CompileCache {
 public:
  static std::filesystem::path DefaultFolder() { return CacheFolder::DefaultPath(); }

  explicit CompileCache(std::filesystem::path folder = DefaultFolder(),
                        int64_t capacity = CacheFolder::kDefaultCapacity)
      : files_{std::move(folder), capacity} {}

  const std::filesystem::path& folder() const { return files_.path; }

  std::optional<Program> Get(std::string_view key) const;
  absl::Status Put(std::string_view key, const Program& program) const;

  // A verdict is the kernel's fault in words, and empty if it has none.
  std::optional<std::string> GetVerdict(std::string_view key) const;
  absl::Status PutVerdict(std::string_view key, std::string_view verdict) const;

  struct Entry : CacheFolder::Entry {
    std::string target;  // This and the precision are empty if the entry is unusable.
    std::string precision;
  };
  // The programs, the most recently used first.
  absl::StatusOr<std::vector<Entry>> List() const;

  // Removes entries of every kind and nothing else in the folder. Returns how many there were.
  absl::StatusOr<int64_t> Clear() const { return files_.Clear(); }

 private:
  CacheFolder files_;
};

}  // namespace lathe
