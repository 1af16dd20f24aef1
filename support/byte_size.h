#pragma once

#include <cstdint>
#include <string>

#include "absl/strings/str_format.h"

namespace lathe {

// Such as "1.5 GiB".
inline std::string FormatBytes(int64_t bytes) {
  if (bytes < 1 << 10) return absl::StrFormat("%d B", bytes);
  if (bytes < 1 << 20) return absl::StrFormat("%.1f KiB", bytes * 0x1p-10);
  if (bytes < 1 << 30) return absl::StrFormat("%.1f MiB", bytes * 0x1p-20);
  return absl::StrFormat("%.2f GiB", bytes * 0x1p-30);
}

}  // namespace lathe
