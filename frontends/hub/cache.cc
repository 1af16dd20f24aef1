#include "frontends/hub/cache.h"

#include <nlohmann/json.hpp>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "frontends/model_file.h"
#include "frontends/settings.h"
#include "support/status.h"
#include "support/text_file.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

constexpr int kTreeVersion = 1;

absl::Status Write(const fs::path& path, std::string_view text) {
  RETURN_IF_ERROR(CreateParentFolder(path));
  return WriteTextFile(path, text);
}

}  // namespace

bool IsHex(std::string_view text, size_t digits) {
  return text.size() == digits && text.find_first_not_of("0123456789abcdef") == text.npos;
}

bool HasSize(const fs::path& path, int64_t size) {
  std::error_code error;
  return std::cmp_equal(fs::file_size(path, error), size) && !error;
}

absl::Status CacheWriteError(const fs::path& path, std::error_code error) {
  return Invalid("cannot write ", path, ": ", error.message(),
                 "; set HF_HOME to a writable folder with room for the model");
}

absl::Status CreateParentFolder(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path.parent_path(), error);
  return error ? CacheWriteError(path.parent_path(), error) : absl::OkStatus();
}

RepoCache::RepoCache(const fs::path& cache, const std::string& repo)
    : folder_(cache / ("models--" + absl::StrReplaceAll(repo, {{"/", "--"}}))),
      locks_(cache / ".locks" / folder_.filename()) {}

std::optional<std::string> RepoCache::MainCommit() const {
  std::string commit = ReadTextFile(folder_ / "refs/main").value_or("");
  absl::StripAsciiWhitespace(&commit);
  return IsHex(commit, 40) ? std::optional(commit) : std::nullopt;
}

std::optional<HubListing> RepoCache::RecordedFiles(const std::string& commit) const {
  const auto tree = Settings::Read(folder_ / "trees" / (commit + ".json"));
  if (!tree.ok()) return std::nullopt;
  tree->Integer("format_version", kTreeVersion, kTreeVersion);
  const Settings entries = tree->Object("files");
  HubListing files;
  for (const std::string& name : entries.Keys()) {
    if (StaysInside(name)) files[name].size = entries.Object(name).Integer("size", 0, INT64_MAX);
  }
  return tree->status().ok() ? std::optional(files) : std::nullopt;
}

HubListing RepoCache::PresentFiles(const std::string& commit) const {
  const fs::path snapshot = Snapshot(commit);
  HubListing files;
  std::error_code error;
  for (fs::recursive_directory_iterator it(snapshot, error); !error && it != end(it);
       it.increment(error)) {
    std::error_code not_a_file;
    const auto size = static_cast<int64_t>(it->file_size(not_a_file));
    if (!not_a_file) files[it->path().lexically_relative(snapshot)].size = size;
  }
  return files;
}

bool RepoCache::KnownAbsent(const std::string& commit, std::string_view name) const {
  return IsPresent(folder_ / ".no_exist" / commit / name);
}

absl::Status RepoCache::Link(const std::string& commit, const std::string& name,
                             const HubFile& file) const {
  const fs::path link = Snapshot(commit) / name;
  RETURN_IF_ERROR(CreateParentFolder(link));
  std::error_code error;
  // Where there are no locks, another process may have just put the file there.
  if (HasSize(link, file.size)) return absl::OkStatus();
  fs::remove(link, error);
  fs::create_symlink(Blob(file).lexically_relative(link.parent_path()), link, error);
  if (error) fs::rename(Blob(file), link, error);  // Some file systems have no links.
  return error && !HasSize(link, file.size) ? CacheWriteError(link, error) : absl::OkStatus();
}

absl::Status RepoCache::Record(const std::string& commit, const HubListing& files) const {
  SortedJson tree = {{"format_version", kTreeVersion}};
  for (const auto& [name, file] : files) {
    SortedJson& entry = tree["files"][name];
    entry = {{"size", file.size}, {"blob_id", file.git_id}};
    if (!file.sha256.empty()) entry.update({{"lfs_sha256", file.sha256}, {"lfs_size", file.size}});
  }
  // Another client's record of this commit may say more than ours.
  if (!RecordedFiles(commit))
    RETURN_IF_ERROR(Write(folder_ / "trees" / (commit + ".json"), tree.dump(1)));
  return Write(folder_ / "refs/main", commit);
}

}  // namespace lathe
