// A value of --draft.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace lathe {

enum class DraftKind : uint8_t { kOff, kAuto, kNgram, kMtp, kDFlash, kModel };

// As --draft and artifacts spell it.
std::string DraftName(DraftKind kind);

// The error for asking for both of these.
absl::Status TwoDrafters(std::string_view first, std::string_view second);

struct DrafterRequest {
  static absl::StatusOr<DrafterRequest> Parse(std::string_view text);

  DraftKind kind = DraftKind::kOff;
  std::string path;  // Of kDFlash or kModel. Empty means the one that an artifact holds.
};

}  // namespace lathe
