#include "support/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <mutex>
#include <new>
#include <random>
#include <system_error>
#include <utility>

#include "support/arithmetic.h"
#include "support/status.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

// Closes a file descriptor at the end of its scope.
struct Descriptor {
  explicit Descriptor(int number = -1) : number(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number >= 0) close(number);
  }
  int number;
};

absl::Status Failure(std::string_view action, const fs::path& path, int error = errno) {
  return {error == ENOENT ? absl::StatusCode::kNotFound : absl::StatusCode::kFailedPrecondition,
          Cat("cannot ", action, " ", path, ": ", std::generic_category().message(error))};
}

absl::Status RequireRegular(const struct stat& info, std::string_view action,
                            const fs::path& path) {
  if (S_ISREG(info.st_mode)) return absl::OkStatus();
  return Invalid("cannot ", action, " ", path, ": it is ",
                 S_ISDIR(info.st_mode) ? "a folder" : "a device, pipe or socket",
                 "; name a regular file");
}

fs::path FolderOf(const fs::path& path) {
  return path.has_parent_path() ? path.parent_path() : ".";
}

constexpr std::string_view kTemporaryPrefix = ".lathe-";
constexpr std::string_view kTemporarySuffix = ".tmp";

fs::path TemporaryBeside(const fs::path& path) {
  return FolderOf(path) /
         Cat(kTemporaryPrefix, getpid(), "-", std::random_device()(), kTemporarySuffix);
}

// Removes what killed writers have left. A living one locks its file before it writes a byte.
void RemoveAbandoned(const fs::path& folder) {
  std::error_code error;
  for (fs::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    const std::string name = entry->path().filename();
    if (!name.starts_with(kTemporaryPrefix) || !name.ends_with(kTemporarySuffix)) continue;
    const Descriptor file(
        open(entry->path().c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK));
    if (struct stat info; fstat(file.number, &info) == 0 && info.st_size > 0 &&
                          flock(file.number, LOCK_SH | LOCK_NB) == 0) {
      unlink(entry->path().c_str());
    }
  }
}

// The only name of a file that was opened without one.
std::string NameInProc(int descriptor) { return Cat("/proc/self/fd/", descriptor); }

bool Link(int descriptor, const fs::path& name) {
  return linkat(AT_FDCWD, NameInProc(descriptor).c_str(), AT_FDCWD, name.c_str(),
                AT_SYMLINK_FOLLOW) == 0;
}

}  // namespace

absl::StatusOr<std::string> ReadFile(const fs::path& path) try {
  // Well above any text or tokenizer, and it ends the reading of an endless pipe.
  constexpr size_t kLimit = size_t{1} << 30;
  const Descriptor file(open(path.c_str(), O_RDONLY | O_CLOEXEC));
  if (file.number < 0) return Failure("read", path);
  std::string content;
  std::array<char, 1 << 16> buffer;
  while (const ssize_t count = read(file.number, buffer.data(), buffer.size())) {
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return Failure("read", path);
    if (content.size() + count > kLimit) {
      return Invalid("cannot read ", path, ": it is larger than 1 GiB; is it the right file?");
    }
    content.append(buffer.data(), count);
  }
  return content;
} catch (const std::bad_alloc&) {
  return Failure("read", path, ENOMEM);
}

absl::Status RefuseLfsPointer(std::string_view content, std::string_view name) {
  if (!content.starts_with("version https://git-lfs")) return absl::OkStatus();
  return Invalid(name, " is a Git LFS pointer, not the file itself; run `git lfs pull` to get it");
}

struct MappedFile::Source {
  // Reads at least `needed` bytes, and at most `room`.
  absl::Status Read(const Descriptor& from, int64_t offset, int64_t needed, int64_t room,
                    std::byte* to) const {
    int64_t done = 0;
    int error = 0;
    while (done < needed && error == 0) {
      const ssize_t count = pread(from.number, to + done, room - done, offset + done);
      if (count == 0) break;
      if (count > 0) done += count;
      if (count < 0 && errno != EINTR) error = errno;
    }
    // A write sets the time before it changes any byte, so a check after the read misses none.
    struct stat now = opened;
    if (fstat(file.number, &now) != 0) error = errno;
    if (now.st_size != opened.st_size || now.st_mtim.tv_sec != opened.st_mtim.tv_sec ||
        now.st_mtim.tv_nsec != opened.st_mtim.tv_nsec) {
      return absl::DataLossError(Cat(path,
                                     now.st_size < opened.st_size ? " was cut short" : " changed",
                                     " while it was in use; load the model again"));
    }
    if (done >= needed && error == 0) return absl::OkStatus();
    return absl::DataLossError(
        Cat("cannot read ", path, " at byte ", offset + done, ": ",
            error == 0 ? "it ends too soon" : std::generic_category().message(error),
            "; check its disk, and try again"));
  }

  fs::path path;
  Descriptor file;
  struct stat opened;
  std::once_flag direct_tried;
  Descriptor direct;
};

MappedFile::MappedFile(Bytes bytes, std::unique_ptr<Source> source)
    : bytes_(bytes), source_(std::move(source)) {}

absl::StatusOr<std::shared_ptr<const MappedFile>> MappedFile::Open(const fs::path& path) {
  auto source = std::make_unique<Source>();
  source->path = path;
  Descriptor& file = source->file;
  struct stat& info = source->opened;
  // Without O_NONBLOCK, opening a pipe would wait for its writer.
  file.number = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);
  if (file.number < 0 || fstat(file.number, &info) != 0) return Failure("read", path);
  RETURN_IF_ERROR(RequireRegular(info, "read", path));
  Bytes bytes;
  if (info.st_size > 0) {
    void* start = mmap(nullptr, info.st_size, PROT_READ, MAP_SHARED, file.number, 0);
    if (start == MAP_FAILED) return Failure("map", path);
    bytes = Bytes(static_cast<const std::byte*>(start), info.st_size);
  }
  return std::shared_ptr<const MappedFile>(new MappedFile(bytes, std::move(source)));
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<std::byte*>(bytes_.data()), bytes_.size());
}

void MappedFile::Release(Bytes part) const {
  // Whole pages, and those around them that Linux maps with a fault, which would add up over a
  // model's many experts. A neighbour that is still in use just faults in again.
  constexpr int64_t kAround = 64 << 10;
  const int64_t page = sysconf(_SC_PAGESIZE);
  const int64_t offset = OffsetOf(part);
  const int64_t begin = std::max<int64_t>(offset - kAround, 0) / page * page;
  const int64_t end = std::min(offset + std::ssize(part) + kAround, std::ssize(bytes_));
  if (part.empty() || begin >= end) return;
  madvise(const_cast<std::byte*>(bytes_.data()) + begin, RoundUp(end - begin, page), MADV_DONTNEED);
}

absl::Status MappedFile::Read(Bytes part, std::byte* to) const {
  return source_->Read(source_->file, OffsetOf(part), std::ssize(part), std::ssize(part), to);
}

absl::Status MappedFile::ReadDirectly(Bytes part, std::byte* to) const {
  if (!AllowsDirectReads()) return Failure("read", source_->path, EOPNOTSUPP);
  return source_->Read(source_->direct, OffsetOf(part), std::ssize(part),
                       RoundUp(std::ssize(part), kBlockBytes), to);
}

bool MappedFile::AllowsDirectReads() const {
  std::call_once(source_->direct_tried, [&] {
    // By now the path may name another file.
    Descriptor direct(
        open(NameInProc(source_->file.number).c_str(), O_RDONLY | O_CLOEXEC | O_DIRECT));
    // Some file systems take the flag and refuse the read, or want larger blocks.
    alignas(kBlockBytes) std::array<std::byte, kBlockBytes> block;
    if (pread(direct.number, block.data(), block.size(), kBlockBytes) < 0) return;
    std::swap(source_->direct.number, direct.number);
  });
  return source_->direct.number >= 0;
}

void MappedFile::Advise(Bytes part) const {
  // Linux reads no more than its read-ahead window for one call, by default this much.
  constexpr int64_t kWindow = 128 << 10;
  for (int64_t done = 0; done < std::ssize(part); done += kWindow) {
    posix_fadvise(source_->file.number, OffsetOf(part) + done,
                  std::min(kWindow, std::ssize(part) - done), POSIX_FADV_WILLNEED);
  }
}

void MappedFile::Evict(Bytes part) const {
  if (part.empty()) return;  // To the system, that means all the rest.
  posix_fadvise(source_->file.number, OffsetOf(part), std::ssize(part), POSIX_FADV_DONTNEED);
}

struct AtomicFile::State {
  ~State() {
    if (!temporary.empty()) unlink(temporary.c_str());
  }

  fs::path path;       // As the user gave it.
  fs::path target;     // With links followed.
  fs::path temporary;  // Empty while the file has no name.
  Descriptor file;
  int64_t size = 0;
};

AtomicFile::AtomicFile(std::unique_ptr<State> state) : state_(std::move(state)) {}
AtomicFile::AtomicFile(AtomicFile&&) noexcept = default;
AtomicFile& AtomicFile::operator=(AtomicFile&&) noexcept = default;
AtomicFile::~AtomicFile() = default;

absl::StatusOr<AtomicFile> AtomicFile::Create(const fs::path& path) {
  if (path.empty()) return Invalid("cannot write a file with an empty name");
  auto state = std::make_unique<State>();
  state->path = state->target = path;
  if (struct stat info; stat(path.c_str(), &info) == 0) {
    RETURN_IF_ERROR(RequireRegular(info, "write", path));
    std::error_code error;
    state->target = fs::canonical(path, error);
    if (error) return Failure("write", path, error.value());
  } else if (errno != ENOENT) {
    return Failure("write", path);
  }

  RemoveAbandoned(FolderOf(state->target));

  // A file without a name vanishes with the process, even if that is killed.
  int& file = state->file.number;
  file = open(FolderOf(state->target).c_str(), O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
  // Some file systems have no such files, and without /proc one could never be named.
  if (file < 0 || access(NameInProc(file).c_str(), F_OK) != 0) {
    if (file >= 0) close(std::exchange(file, -1));
    fs::path temporary = TemporaryBeside(state->target);
    file = open(temporary.c_str(), O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
    if (file < 0) return Failure("write", path);
    state->temporary = std::move(temporary);
  }
  flock(file, LOCK_EX | LOCK_NB);  // Where there are no locks, RemoveAbandoned gets none either.
  return AtomicFile(std::move(state));
}

absl::Status AtomicFile::Append(Bytes bytes) {
  while (!bytes.empty()) {
    const ssize_t count = write(state_->file.number, bytes.data(), bytes.size());
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return Failure("write", state_->path);
    bytes = bytes.subspan(count);
    state_->size += count;
  }
  return absl::OkStatus();
}

int64_t AtomicFile::size() const { return state_->size; }

absl::Status AtomicFile::Commit() {
  State& state = *state_;
  // Else a power cut could leave the name on a file of the right size that lacks its data.
  if (fdatasync(state.file.number) != 0 && errno != EINVAL) return Failure("write", state.path);
  if (state.temporary.empty()) {
    if (Link(state.file.number, state.target)) return absl::OkStatus();
    if (errno != EEXIST) return Failure("write", state.path);
    // Only a rename replaces a file.
    fs::path temporary = TemporaryBeside(state.target);
    if (!Link(state.file.number, temporary)) return Failure("write", state.path);
    state.temporary = std::move(temporary);
  }
  if (struct stat info; stat(state.target.c_str(), &info) == 0) {
    RETURN_IF_ERROR(RequireRegular(info, "write", state.path));
  }
  if (rename(state.temporary.c_str(), state.target.c_str()) != 0) {
    return Failure("write", state.path);
  }
  state.temporary.clear();
  return absl::OkStatus();
}

}  // namespace lathe
