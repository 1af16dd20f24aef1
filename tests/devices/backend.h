// How a driver joins the conformance suite: backend_NAME.cc defines TheBackend, and becomes the
// program NAME_conformance_test. A GPU's also runs the tests of the simt ops.
#pragma once

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/devices/device.h"

namespace lathe {

// One way to run without the hardware. Every test runs on each, with a device of its own.
struct BackendVariant {
  std::string name;  // Letters, digits and underscores, such as "vulkan_matrix".
  std::function<absl::StatusOr<std::unique_ptr<Device>>()> open;  // Sets the environment, too.
  std::string target;  // What to compile for, if not the best that the device states.
};

struct Backend {
  // From the text of one simt.kernel. For a GPU, see SimtCompiler.
  std::function<absl::StatusOr<Stage>(std::string_view kernel, std::string_view target)> compile;
  std::vector<BackendVariant> variants;

  // A GPU's. With LATHE_TEST_HARDWARE set, the real devices among these replace the variants.
  absl::StatusOr<std::vector<DeviceInfo>> (*list)() = nullptr;
  absl::StatusOr<std::unique_ptr<Device>> (*open)(int index) = nullptr;
};

Backend TheBackend();

// The path of a library in the build's stand-ins folder.
inline std::string StandIn(std::string_view library) {
  return std::filesystem::canonical("/proc/self/exe").parent_path() / "../stand-ins" / library;
}

}  // namespace lathe
