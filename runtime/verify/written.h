// What one launch of a step of one sequence wrote through one binding, as the host's numbers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/program.h"
#include "runtime/watcher.h"

namespace lathe {

struct Written {
  static absl::StatusOr<Written> Read(const WatchedLaunch& at, const Binding& binding);

  // Puts it in the place of the same value in a launch on the CPU, as far as they share rows.
  void Replace(const WatchedLaunch& at, const Binding& binding) const;

  // By position. Scores end at the row's own, head after head. A state is one row, the last.
  std::map<int32_t, std::vector<float>> rows;
  std::vector<std::vector<std::byte>> pages;  // Of a cache: those that hold the rows.
};

}  // namespace lathe
