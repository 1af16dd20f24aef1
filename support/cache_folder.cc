#include "support/cache_folder.h"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <system_error>

#include "support/files.h"
#include "support/hash.h"
#include "support/records.h"
#include "support/status.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMagic = "LATHECHE";
constexpr size_t kHashDigits = 32;

std::string EntryName(std::string_view kind, std::string_view key) {
  return Cat(HashHex(key), '.', kind);
}

bool IsEntryName(std::string_view name) {
  if (name.find_first_not_of("0123456789abcdef") != kHashDigits) return false;
  name.remove_prefix(kHashDigits);
  return name == ".program" || name == ".pipelines" || name == ".evidence" || name == ".int6.json";
}

bool IsBare(const fs::path& entry) { return entry.extension() == ".json"; }

// The time of the last change stands for the last use. In a read-only folder it just stays.
void MarkUsed(const fs::path& path) {
  std::error_code ignored;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
}

absl::Status Failure(std::string_view action, const fs::path& path, std::error_code error) {
  return absl::FailedPreconditionError(Cat("cannot ", action, " ", path, ": ", error.message()));
}

absl::Status Remove(const fs::path& path) {
  std::error_code error;
  fs::remove(path, error);
  return error ? Failure("remove", path, error) : absl::OkStatus();
}

absl::Status Store(const fs::path& folder, const std::string& name, std::string_view content) {
  if (folder.empty()) return absl::FailedPreconditionError("there is no home folder");
  std::error_code error;
  // Entries are code that will be run, so a folder of our making is private.
  if (fs::create_directories(folder, error)) fs::permissions(folder, fs::perms::owner_all, error);
  if (error) return Failure("create", folder, error);
  // An entry holds its own name, so that it cannot pass for another key's.
  std::string header(kMagic);
  AppendBlock(header, name);
  AppendInteger(header, Hash64(content));
  ASSIGN_OR_RETURN(AtomicFile file, AtomicFile::Create(folder / name));
  if (!IsBare(name)) RETURN_IF_ERROR(file.Append(AsBytes(header)));
  RETURN_IF_ERROR(file.Append(AsBytes(content)));
  RETURN_IF_ERROR(file.Commit());
  MarkUsed(folder / name);  // The file system's own clock is too coarse to order uses.
  return absl::OkStatus();
}

fs::path PathFromEnvironment(const char* variable) {
  const char* value = std::getenv(variable);
  return value ? value : "";
}

}  // namespace

fs::path CacheFolder::DefaultPath() {
  if (fs::path own = PathFromEnvironment("LATHE_CACHE_DIR"); !own.empty()) return own;
  if (fs::path xdg = PathFromEnvironment("XDG_CACHE_HOME"); xdg.is_absolute()) return xdg / "lathe";
  if (fs::path home = PathFromEnvironment("HOME"); !home.empty()) return home / ".cache/lathe";
  return {};
}

fs::path CacheFolder::PathOf(std::string_view kind, std::string_view key) const {
  return path / EntryName(kind, key);
}

std::optional<std::string> CacheFolder::Read(const fs::path& entry) {
  const auto file = MappedFile::Open(entry);
  if (!file.ok()) return std::nullopt;
  RecordReader reader(AsText((*file)->bytes()));
  if (IsBare(entry)) return std::string(reader.rest());
  if (reader.Take(kMagic.size()) != kMagic || reader.TakeBlock() != entry.filename().native()) {
    return std::nullopt;
  }
  const uint64_t checksum = reader.TakeInteger();
  if (checksum != Hash64(reader.rest())) return std::nullopt;
  return std::string(reader.rest());
}

std::optional<std::string> CacheFolder::Get(std::string_view kind, std::string_view key) const {
  if (path.empty()) return std::nullopt;
  const fs::path entry = PathOf(kind, key);
  std::optional<std::string> content = Read(entry);
  if (content) MarkUsed(entry);
  return content;
}

absl::Status CacheFolder::Put(std::string_view kind, std::string_view key,
                              std::string_view content) const {
  if (const absl::Status stored = Store(path, EntryName(kind, key), content); !stored.ok()) {
    return {stored.code(), Cat(stored.message(), "; set LATHE_CACHE_DIR to a writable folder")};
  }
  ASSIGN_OR_RETURN(const std::vector<Entry> entries, List());
  int64_t total = 0;
  for (const Entry& entry : entries) {
    total += entry.bytes;
    if (total > capacity) RETURN_IF_ERROR(Remove(entry.path));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<CacheFolder::Entry>> CacheFolder::List() const {
  std::vector<Entry> entries;
  std::error_code error;
  for (fs::directory_iterator file(path, error), end; !error && file != end;
       file.increment(error)) {
    if (!IsEntryName(file->path().filename().native())) continue;
    std::error_code gone;  // Another process may evict it at any time.
    const auto bytes = static_cast<int64_t>(file->file_size(gone));
    if (gone) continue;
    entries.push_back({file->path(), bytes, file->last_write_time(gone)});
    if (gone) entries.pop_back();
  }
  if (error && error != std::errc::no_such_file_or_directory) return Failure("read", path, error);
  std::ranges::sort(entries, std::greater(), &Entry::last_used);
  return entries;
}

absl::StatusOr<int64_t> CacheFolder::Clear() const {
  ASSIGN_OR_RETURN(const std::vector<Entry> entries, List());
  for (const Entry& entry : entries) RETURN_IF_ERROR(Remove(entry.path));
  return std::ssize(entries);
}

}  // namespace lathe
