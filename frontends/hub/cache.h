// One repository's folder in the cache, laid out as huggingface_hub does it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/status.h"

namespace lathe {

struct HubFile {
  int64_t size = 0;
  std::string git_id;  // The SHA-1 of the git blob.
  std::string sha256;  // Only of a large file, whose git blob is a pointer.

  const std::string& blob_name() const { return sha256.empty() ? git_id : sha256; }
};
using HubListing = std::map<std::string, HubFile>;  // By path in the repository.

// Ids become file names, so each is checked first.
bool IsHex(std::string_view text, size_t digits);

class RepoCache {
 public:
  RepoCache(const std::filesystem::path& cache, const std::string& repo);

  std::filesystem::path Snapshot(const std::string& commit) const {
    return folder_ / "snapshots" / commit;
  }
  std::filesystem::path Blob(const HubFile& file) const {
    return folder_ / "blobs" / file.blob_name();
  }
  std::filesystem::path Lock(const HubFile& file) const {
    return locks_ / (file.blob_name() + ".lock");
  }

  // The main branch's commit when it was last seen.
  std::optional<std::string> MainCommit() const;
  // The names and sizes of all a commit's files, if a client recorded them.
  std::optional<HubListing> RecordedFiles(const std::string& commit) const;
  // The names and sizes of those that are here.
  HubListing PresentFiles(const std::string& commit) const;
  bool KnownAbsent(const std::string& commit, std::string_view name) const;

  // Makes a downloaded blob appear in the snapshot.
  absl::Status Link(const std::string& commit, const std::string& name, const HubFile& file) const;
  // Records the commit's files, and that it is the main branch's.
  absl::Status Record(const std::string& commit, const HubListing& files) const;

 private:
  std::filesystem::path folder_;
  std::filesystem::path locks_;
};

bool HasSize(const std::filesystem::path& path, int64_t size);
absl::Status CreateParentFolder(const std::filesystem::path& path);
absl::Status CacheWriteError(const std::filesystem::path& path, std::error_code error);

}  // namespace lathe
