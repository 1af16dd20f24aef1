// SPIRV-Tools, from the version in Debian 12 on. That one knows cooperative matrices only in their
// NV form, which differs from the KHR form in little but its numbers. So a module is written,
// optimised and validated in the first, and translated last.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "codegen/vulkan/writer.h"

namespace lathe::spirv {

// Zero where a module has no such tile.
struct TileTypes {
  Id a = 0;
  Id b = 0;
  Id c = 0;
  bool any() const { return a || b || c; }
};

absl::StatusOr<std::string> OptimizeAndValidate(const Words& module, TileTypes tiles);

}  // namespace lathe::spirv
