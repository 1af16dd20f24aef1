#include "frontends/hub/download.h"

#include <openssl/evp.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <memory>
#include <random>
#include <thread>
#include <vector>

#include "absl/strings/escaping.h"
#include "support/cancellation.h"
#include "support/status.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;
using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

constexpr int kAttemptsWithoutProgress = 3;

absl::Status LastWriteError(const fs::path& path) {
  return CacheWriteError(path, {errno, std::generic_category()});
}

absl::StatusOr<File> OpenToAppend(const fs::path& path) {
  RETURN_IF_ERROR(CreateParentFolder(path));
  File file(std::fopen(path.c_str(), "a+e"), std::fclose);
  if (file == nullptr) return LastWriteError(path);
  return file;
}

// Held until the result is closed, and null if the file system has no locks. The Python client may
// delete a lock file as it lets go.
absl::StatusOr<File> TakeLock(const fs::path& path) {
  while (true) {
    ASSIGN_OR_RETURN(File file, OpenToAppend(path));
    while (flock(fileno(file.get()), LOCK_EX | LOCK_NB) != 0) {
      if (errno != EWOULDBLOCK && errno != EINTR) return File(nullptr, std::fclose);
      RETURN_IF_ERROR(CheckCancelled());
      std::this_thread::sleep_for(std::chrono::milliseconds(50));
    }
    struct stat info;
    if (fstat(fileno(file.get()), &info) != 0 || info.st_nlink > 0) return file;
  }
}

// A blob on its way, and the checksum of what it holds so far.
class PartialBlob {
 public:
  static absl::StatusOr<PartialBlob> Open(const fs::path& path, const HubFile& expected) {
    ASSIGN_OR_RETURN(File file, OpenToAppend(path));
    PartialBlob blob(path, std::move(file), expected);
    std::vector<char> buffer(1 << 20);
    while (const size_t size = std::fread(buffer.data(), 1, buffer.size(), blob.file_.get())) {
      blob.Count({buffer.data(), size});
    }
    // Else new bytes would follow some that the checksum has not seen.
    if (std::ferror(blob.file_.get()) != 0) RETURN_IF_ERROR(blob.Clear());
    return blob;
  }

  int64_t size() const { return size_; }

  absl::Status Write(int64_t position, std::string_view piece) {
    if (position != size_) RETURN_IF_ERROR(Clear());
    if (std::ssize(piece) > expected_.size - size_) {
      return absl::DataLossError("the server sent more than the file's size");
    }
    if (std::fwrite(piece.data(), 1, piece.size(), file_.get()) != piece.size())
      return LastWriteError(path_);
    Count(piece);
    return absl::OkStatus();
  }

  absl::Status Clear() {
    Start();
    const bool cleared =
        std::fseek(file_.get(), 0, SEEK_SET) == 0 && ftruncate(fileno(file_.get()), 0) == 0;
    return cleared ? absl::OkStatus() : LastWriteError(path_);
  }

  absl::Status VerifyAndRename(const fs::path& name) {
    std::array<unsigned char, EVP_MAX_MD_SIZE> sum{};
    unsigned length = 0;
    EVP_DigestFinal_ex(digest_.get(), sum.data(), &length);
    if (absl::BytesToHexString(std::string(sum.begin(), sum.begin() + length)) !=
        expected_.blob_name()) {
      return absl::DataLossError("its checksum is wrong");
    }
    const bool stored = std::fflush(file_.get()) == 0 && fsync(fileno(file_.get())) == 0 &&
                        std::rename(path_.c_str(), name.c_str()) == 0;
    return stored ? absl::OkStatus() : LastWriteError(path_);
  }

 private:
  PartialBlob(fs::path path, File file, HubFile expected)
      : path_(std::move(path)), file_(std::move(file)), expected_(std::move(expected)) {
    Start();
  }

  void Start() {
    const bool git = expected_.sha256.empty();
    EVP_DigestInit_ex(digest_.get(), git ? EVP_sha1() : EVP_sha256(), nullptr);
    if (git) Count(Cat("blob ", expected_.size, '\0'));
    size_ = 0;
  }

  void Count(std::string_view piece) {
    EVP_DigestUpdate(digest_.get(), piece.data(), piece.size());
    size_ += std::ssize(piece);
  }

  fs::path path_;
  File file_;
  HubFile expected_;
  std::unique_ptr<EVP_MD_CTX, void (*)(EVP_MD_CTX*)> digest_{EVP_MD_CTX_new(), EVP_MD_CTX_free};
  int64_t size_ = 0;
};

// Goes on through dropped connections for as long as they bring something new.
absl::Status Complete(PartialBlob& blob, const Download& download, HttpClient& http,
                      const HubOptions& options) {
  const int64_t total = download.file.size;
  const auto sink = [&](int64_t position, std::string_view piece) {
    RETURN_IF_ERROR(blob.Write(position, piece));
    if (options.progress) options.progress(download.name, blob.size(), total);
    return absl::OkStatus();
  };
  int64_t furthest = blob.size();
  for (int failures = 0; blob.size() < total;) {
    std::this_thread::sleep_for(std::chrono::milliseconds(250) * failures * failures);
    absl::Status status = http.Get(download.url, blob.size(), download.timeout_s, sink);
    if (!status.ok() && !absl::IsUnavailable(status)) return status;
    failures = blob.size() > furthest ? 0 : failures + 1;
    furthest = std::max(furthest, blob.size());
    if (failures == kAttemptsWithoutProgress) {
      return status.ok() ? absl::UnavailableError("the server sent too little") : status;
    }
  }
  return absl::OkStatus();
}

// What killed processes left of their own files. A live one would have written within the hour.
void RemoveAbandonedParts(const fs::path& blob) {
  const auto abandoned_by = fs::file_time_type::clock::now() - std::chrono::hours(1);
  std::error_code error, ignored;
  for (fs::directory_iterator entry(blob.parent_path(), error), end; !error && entry != end;
       entry.increment(error)) {
    const fs::path& part = entry->path();
    if (part.extension() == ".incomplete" && part.stem().has_extension() &&
        part.stem().stem() == blob.filename() && entry->last_write_time(ignored) < abandoned_by) {
      fs::remove(part, ignored);
    }
  }
}

// The checksum is of what this process writes. So without a lock it writes a file of its own, which
// nobody will resume.
absl::Status FetchBlob(const Download& download, HttpClient& http, const fs::path& name,
                       bool locked, const HubOptions& options) {
  RemoveAbandonedParts(name);
  const fs::path path = Cat(name, locked ? "" : Cat(".", std::random_device()()), ".incomplete");
  ASSIGN_OR_RETURN(PartialBlob blob, PartialBlob::Open(path, download.file));
  const auto attempt = [&] {
    RETURN_IF_ERROR(Complete(blob, download, http, options));
    return blob.VerifyAndRename(name);
  };
  const bool resumed = blob.size() > 0;
  absl::Status status = attempt();
  if (resumed && absl::IsDataLoss(status)) {  // The fault may lie in what was there before.
    RETURN_IF_ERROR(blob.Clear());
    status = attempt();
  }
  std::error_code ignored;
  if (absl::IsDataLoss(status) || blob.size() == 0 || !locked) fs::remove(path, ignored);
  return status;
}

}  // namespace

absl::Status DownloadFile(const Download& download, HttpClient& http, const RepoCache& cache,
                          const HubOptions& options) {
  const auto done = [&] {
    return HasSize(cache.Snapshot(download.commit) / download.name, download.file.size);
  };
  if (done()) return absl::OkStatus();
  ASSIGN_OR_RETURN(const File lock, TakeLock(cache.Lock(download.file)));
  if (done()) return absl::OkStatus();
  if (const fs::path blob = cache.Blob(download.file); !HasSize(blob, download.file.size)) {
    RETURN_IF_ERROR(FetchBlob(download, http, blob, lock != nullptr, options));
  }
  return cache.Link(download.commit, download.name, download.file);
}

}  // namespace lathe
