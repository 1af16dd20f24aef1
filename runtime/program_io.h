// A program as bytes, for artifacts and the compile cache.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "runtime/program.h"

namespace lathe {

// Of artifacts and cache entries. Raise it when their layout or the meaning of a Program changes.
inline constexpr uint64_t kFormatVersion = 1;

// Whether every index, offset and size is in range. What the code itself does cannot be checked.
absl::Status CheckProgram(const Program& program);

std::string SerializeProgram(const Program& program);
// The result has passed CheckProgram.
absl::StatusOr<Program> ParseProgram(std::string_view bytes);

}  // namespace lathe
