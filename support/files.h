// Reading, mapping and safely writing files. Errors name the path and the cause.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace lathe {

using Bytes = std::span<const std::byte>;

inline Bytes AsBytes(std::string_view text) { return std::as_bytes(std::span(text)); }
inline std::string_view AsText(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

// The whole content; pipes work too.
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path);

// Fails, with the remedy, if the file called `name` holds a Git LFS pointer for its content.
absl::Status RefuseLfsPointer(std::string_view content, std::string_view name);

// A regular file, mapped read-only. Any thread may call its methods.
class MappedFile {
 public:
  // What a direct read needs of its place in the file, its size and its destination.
  static constexpr int64_t kBlockBytes = 4096;

  static absl::StatusOr<std::shared_ptr<const MappedFile>> Open(const std::filesystem::path& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  Bytes bytes() const { return bytes_; }

  // Takes a part of the mapping out of this process's resident memory. It stays readable.
  void Release(Bytes part) const;

  // Copies a part from the file itself. So an I/O error, or a file that has changed since Open, is
  // an error here, where the mapping would end the process or give other bytes.
  absl::Status Read(Bytes part, std::byte* to) const;
  // The same, past the page cache. `part` and `to` start at a block, and whole blocks are written.
  absl::Status ReadDirectly(Bytes part, std::byte* to) const;
  bool AllowsDirectReads() const;

  // Ask the system to start reading a part into the page cache, or to drop it from there.
  void Advise(Bytes part) const;
  void Evict(Bytes part) const;

 private:
  struct Source;
  MappedFile(Bytes bytes, std::unique_ptr<Source> source);
  int64_t OffsetOf(Bytes part) const { return part.data() - bytes_.data(); }

  Bytes bytes_;
  std::unique_ptr<Source> source_;
};

// A part of a mapped file, which it keeps alive.
struct FileSlice {
  std::shared_ptr<const MappedFile> file;
  Bytes bytes;
};

// A file that appears under its name, whole, at Commit, or not at all. It replaces only a regular
// file, and is written through a symbolic link to one.
class AtomicFile {
 public:
  static absl::StatusOr<AtomicFile> Create(const std::filesystem::path& path);
  AtomicFile(AtomicFile&&) noexcept;
  AtomicFile& operator=(AtomicFile&&) noexcept;
  ~AtomicFile();

  absl::Status Append(Bytes bytes);
  int64_t size() const;
  absl::Status Commit();

 private:
  struct State;
  explicit AtomicFile(std::unique_ptr<State> state);
  std::unique_ptr<State> state_;
};

}  // namespace lathe
