// Results go to stdout; progress, notices and timings go to stderr.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "lathe/options.h"
#include "support/byte_size.h"
#include "support/json.h"

namespace lathe::cli {

// Makes a failed write an error and not a signal. Call it first.
void PrepareConsole();

// std::cin takes an error for the end of the input. Call this at that end.
absl::Status CheckStdin();

// Unbuffered.
absl::Status Print(std::string_view text);
absl::Status PrintJson(const Json& value);
Json DecisionsAsJson(std::span<const Decision> decisions);
// Labels and values, in two columns.
using Table = std::vector<std::pair<std::string, std::string>>;
absl::Status PrintTable(const Table& table);
// Whether printing failed only because the reader has had enough, as `head` does.
bool IsClosedPipe(const absl::Status& status);

void Notify(std::string_view line);
// To stderr, as it is.
void PrintAside(std::string_view text);

// For LoadOptions::on_download.
class DownloadProgress {
 public:
  void operator()(std::string_view file, int64_t done, int64_t total);

 private:
  std::string shown_;
};

}  // namespace lathe::cli
