#include "runtime/compile_cache.h"

#include <algorithm>
#include <cstdlib>
#include <functional>
#include <system_error>

#include "runtime/program_io.h"
#include "support/files.h"
#include "support/hash.h"
#include "support/records.h"
#include "support/status.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kMagic = "LATHEPRG";
constexpr std::string_view kSuffix = ".program";
constexpr size_t kHashDigits = 32;

std::string EntryName(std::string_view key) { return HashHex(key).append(kSuffix); }

bool IsEntryName(std::string_view name) {
  return name.find_first_not_of("0123456789abcdef") == kHashDigits &&
         name.substr(kHashDigits) == kSuffix;
}

// An entry holds its own name, so that it cannot pass for another key's.
std::string Encode(std::string_view name, const Program& program) {
  const std::string serialized = SerializeProgram(program);
  std::string entry(kMagic);
  AppendInteger(entry, kFormatVersion);
  AppendBlock(entry, name);
  AppendInteger(entry, Hash64(serialized));
  return entry.append(serialized);
}

std::optional<Program> ReadEntry(const fs::path& path) {
  const auto file = MappedFile::Open(path);
  if (!file.ok()) return std::nullopt;
  RecordReader entry(AsText((*file)->bytes()));
  if (entry.Take(kMagic.size()) != kMagic || entry.TakeInteger() != kFormatVersion ||
      entry.TakeBlock() != path.filename().native()) {
    return std::nullopt;
  }
  const uint64_t checksum = entry.TakeInteger();
  if (checksum != Hash64(entry.rest())) return std::nullopt;
  absl::StatusOr<Program> program = ParseProgram(entry.rest());
  return program.ok() ? std::optional(*std::move(program)) : std::nullopt;
}

// The time of the last change stands for the last use. In a read-only folder it just stays.
void MarkUsed(const fs::path& path) {
  std::error_code ignored;
  fs::last_write_time(path, fs::file_time_type::clock::now(), ignored);
}

absl::Status Failure(std::string_view action, const fs::path& path, std::error_code error) {
  return absl::FailedPreconditionError(Cat("cannot ", action, " ", path, ": ", error.message()));
}

// The entries, most recently used first, without reading them.
absl::StatusOr<std::vector<CompileCache::Entry>> Scan(const fs::path& folder) {
  std::vector<CompileCache::Entry> entries;
  std::error_code error;
  for (fs::directory_iterator file(folder, error), end; !error && file != end;
       file.increment(error)) {
    if (!IsEntryName(file->path().filename().native())) continue;
    std::error_code gone;  // Another process may evict it at any time.
    const auto bytes = static_cast<int64_t>(file->file_size(gone));
    if (gone) continue;
    entries.push_back({file->path(), bytes, file->last_write_time(gone)});
    if (gone) entries.pop_back();
  }
  if (error && error != std::errc::no_such_file_or_directory) return Failure("read", folder, error);
  std::ranges::sort(entries, std::greater(), &CompileCache::Entry::last_used);
  return entries;
}

absl::Status Remove(const fs::path& path) {
  std::error_code error;
  fs::remove(path, error);
  return error ? Failure("remove", path, error) : absl::OkStatus();
}

absl::Status Store(const fs::path& folder, const std::string& name, const Program& program) {
  if (folder.empty()) return absl::FailedPreconditionError("there is no home folder");
  std::error_code error;
  // Entries are code that will be run, so a folder of our making is private.
  if (fs::create_directories(folder, error)) fs::permissions(folder, fs::perms::owner_all, error);
  if (error) return Failure("create", folder, error);
  ASSIGN_OR_RETURN(AtomicFile file, AtomicFile::Create(folder / name));
  RETURN_IF_ERROR(file.Append(AsBytes(Encode(name, program))));
  RETURN_IF_ERROR(file.Commit());
  MarkUsed(folder / name);  // The file system's own clock is too coarse to order uses.
  return absl::OkStatus();
}

fs::path PathFromEnvironment(const char* variable) {
  const char* value = std::getenv(variable);
  return value ? value : "";
}

}  // namespace

fs::path CompileCache::DefaultFolder() {
  if (fs::path own = PathFromEnvironment("LATHE_CACHE_DIR"); !own.empty()) return own;
  if (fs::path xdg = PathFromEnvironment("XDG_CACHE_HOME"); xdg.is_absolute()) return xdg / "lathe";
  if (fs::path home = PathFromEnvironment("HOME"); !home.empty()) return home / ".cache/lathe";
  return {};
}

std::optional<Program> CompileCache::Get(std::string_view key) const {
  if (folder_.empty()) return std::nullopt;
  const fs::path path = folder_ / EntryName(key);
  std::optional<Program> program = ReadEntry(path);
  if (program) MarkUsed(path);
  return program;
}

absl::Status CompileCache::Put(std::string_view key, const Program& program) const {
  if (const absl::Status stored = Store(folder_, EntryName(key), program); !stored.ok()) {
    return {stored.code(), Cat(stored.message(), "; set LATHE_CACHE_DIR to a writable folder")};
  }
  ASSIGN_OR_RETURN(const std::vector<Entry> entries, Scan(folder_));
  int64_t total = 0;
  for (const Entry& entry : entries) {
    total += entry.bytes;
    if (total > capacity_) RETURN_IF_ERROR(Remove(entry.path));
  }
  return absl::OkStatus();
}

absl::StatusOr<std::vector<CompileCache::Entry>> CompileCache::List() const {
  ASSIGN_OR_RETURN(std::vector<Entry> entries, Scan(folder_));
  for (Entry& entry : entries) {
    if (const std::optional<Program> program = ReadEntry(entry.path)) {
      entry.target = program->target;
      entry.precision = program->precision;
    }
  }
  return entries;
}

absl::StatusOr<int64_t> CompileCache::Clear() const {
  ASSIGN_OR_RETURN(const std::vector<Entry> entries, Scan(folder_));
  for (const Entry& entry : entries) RETURN_IF_ERROR(Remove(entry.path));
  return std::ssize(entries);
}

}  // namespace lathe
