// File descriptors, and a flag that can be waited for beside them.
#pragma once

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <limits>
#include <span>
#include <system_error>
#include <utility>

#include "absl/status/statusor.h"

namespace lathe::server {

using Deadline = std::chrono::steady_clock::time_point;

inline Deadline After(double seconds) {
  return std::chrono::steady_clock::now() +
         std::chrono::duration_cast<Deadline::duration>(std::chrono::duration<double>(seconds));
}

// Whether any of them became ready in time.
inline bool Poll(std::span<pollfd> watched, Deadline deadline) {
  while (true) {
    const auto left = std::chrono::ceil<std::chrono::milliseconds>(deadline - After(0)).count();
    const int ready = poll(watched.data(), watched.size(),
                           std::clamp<int64_t>(left, 0, std::numeric_limits<int>::max()));
    if (ready > 0) return true;
    if (left <= 0 || (ready < 0 && errno != EINTR)) return false;
  }
}

// Owns one, and makes it non-blocking.
class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {
    if (!valid()) return;
    fcntl(number, F_SETFD, FD_CLOEXEC);
    fcntl(number, F_SETFL, O_NONBLOCK);
  }
  Descriptor(Descriptor&& other) noexcept : number_(std::exchange(other.number_, -1)) {}
  ~Descriptor() { Close(); }

  bool valid() const { return number_ >= 0; }
  int get() const { return number_; }
  void Close() {
    if (valid()) close(std::exchange(number_, -1));
  }

 private:
  int number_;
};

// Once set, it stays set. Any thread or signal handler may set it.
class Latch {
 public:
  static absl::StatusOr<Latch> Create() {
    int ends[2];
    if (pipe(ends) == 0) return Latch(ends[0], ends[1]);
    return absl::ResourceExhaustedError("cannot make a pipe: " +
                                        std::generic_category().message(errno));
  }

  void Set() const {
    const int saved = errno;
    // Only a full pipe can fail, and that one is set.
    [[maybe_unused]] const ssize_t written = write(writer_.get(), "", 1);
    errno = saved;
  }
  pollfd watch() const { return {reader_.get(), POLLIN}; }
  bool Wait(Deadline deadline) const {
    pollfd watched[] = {watch()};
    return Poll(watched, deadline);
  }
  bool is_set() const { return Wait(After(0)); }

 private:
  Latch(int reader, int writer) : reader_(reader), writer_(writer) {}

  Descriptor reader_;
  Descriptor writer_;
};

}  // namespace lathe::server
