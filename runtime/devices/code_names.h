// Gives generated functions their names in debuggers and profilers.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "absl/status/statusor.h"
#include "runtime/program.h"

namespace lathe {

class CodeNames {
 public:
  CodeNames();
  ~CodeNames();

  // gdb knows the functions until this object's end. With LATHE_PERF_MAP set, perf does too, from
  // /tmp/perf-PID.map, which stays for its report. Call it once.
  absl::Status Publish(std::span<const std::byte> code, const Functions& functions);

 private:
  struct Entry;
  std::unique_ptr<Entry> entry_;
};

}  // namespace lathe
