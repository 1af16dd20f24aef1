#include "tools/cli/console.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>
#include <cstdio>
#include <nlohmann/json.hpp>
#include <system_error>

#include "absl/strings/str_format.h"
#include "support/printable.h"
#include "support/status.h"

namespace lathe::cli {
namespace {

// Returns 0 or an errno.
int WriteAll(int descriptor, std::string_view text) {
  while (!text.empty()) {
    if (const ssize_t count = write(descriptor, text.data(), text.size()); count >= 0) {
      text.remove_prefix(count);
    } else if (errno == EAGAIN) {  // The parent left the pipe non-blocking.
      pollfd writable = {descriptor, POLLOUT};
      poll(&writable, 1, -1);
    } else if (errno != EINTR) {
      return errno;
    }
  }
  return 0;
}

bool progress_is_showing = false;

}  // namespace

void PrepareConsole() {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  // Else an output file could take a closed stream's number, and receive what is printed.
  for (const int stream : {STDIN_FILENO, STDOUT_FILENO, STDERR_FILENO}) {
    if (fcntl(stream, F_GETFD) < 0) open("/dev/null", O_RDONLY);
  }
}

absl::Status CheckStdin() {
  if (std::ferror(stdin) == 0) return absl::OkStatus();
  return Invalid("cannot read stdin: ", std::generic_category().message(errno));
}

absl::Status Print(std::string_view text) {
  const int error = WriteAll(STDOUT_FILENO, text);
  if (error == 0) return absl::OkStatus();
  if (error == EPIPE) return absl::CancelledError();
  return absl::DataLossError("cannot write to stdout: " + std::generic_category().message(error));
}

bool IsClosedPipe(const absl::Status& status) { return status == absl::CancelledError(); }

absl::Status PrintJson(const Json& value) {
  // A path need not be UTF-8.
  return Print(value.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n");
}

Json DecisionsAsJson(std::span<const Decision> decisions) {
  Json list = Json::array();
  for (const Decision& decision : decisions) {
    list.push_back({{"what", decision.what}, {"choice", decision.choice}, {"why", decision.why}});
  }
  return list;
}

absl::Status PrintTable(const Table& table) {
  int width = 0;
  for (const auto& [label, value] : table) width = std::max<int>(width, label.size());
  std::string text;
  for (const auto& [label, value] : table)
    text += absl::StrFormat("%-*s  %s\n", width, label, value);
  return Print(text);
}

void Notify(std::string_view line) {
  const bool interrupts = std::exchange(progress_is_showing, false);
  WriteAll(STDERR_FILENO, Cat(interrupts ? "\n" : "", "lathe: ", Printable(line), "\n"));
}

void PrintAside(std::string_view text) { WriteAll(STDERR_FILENO, text); }

void DownloadProgress::operator()(std::string_view file, int64_t done, int64_t total) {
  // A terminal's line is redrawn, where a log gets a new one.
  const bool redraw = isatty(STDERR_FILENO) == 1;
  const int64_t step = redraw ? 1 : 25;
  const int64_t percent = total > 0 ? static_cast<int64_t>(100.0 * done / total) / step * step : 0;
  const std::string line =
      Cat("lathe: downloading ", file, ": ", percent, "% of ", FormatBytes(total));
  if (std::exchange(shown_, line) == line) return;
  progress_is_showing = redraw && done != total;
  WriteAll(STDERR_FILENO, Cat(redraw ? "\r" : "", line, progress_is_showing ? "" : "\n"));
}

}  // namespace lathe::cli
