#include "tests/vulkan/lavapipe.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>

#include "support/status.h"
#include "tests/devices/backend.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;

fs::path Folder() { return Cat(testing::TempDir(), "lathe-vulkan-", getpid()); }
fs::path LogPath() { return Folder() / "log"; }

void Set(const char* name, const std::string& value) { setenv(name, value.c_str(), 1); }

// It looks only after the fixture has gone, as leaks are reported with the device's end.
class Auditor : public testing::EmptyTestEventListener {
  void OnTestStart(const testing::TestInfo&) override { fs::create_directories(Folder()); }
  void OnTestEnd(const testing::TestInfo&) override {
    EXPECT_EQ(TakeValidationMessages(), "");
    fs::remove_all(Folder());
  }
};

const bool kAuditing = (testing::UnitTest::GetInstance()->listeners().Append(new Auditor), true);

}  // namespace

void Lavapipe::Use() const {
  const std::string share = Cat(conda ? LATHE_CONDA_LAVAPIPE : "/usr", "/share/vulkan/");
  Set("VK_DRIVER_FILES", share + "icd.d/lvp_icd." LATHE_MACHINE ".json");
  Set("VK_LAYER_PATH", share + "explicit_layer.d");
  Set("LP_NATIVE_VECTOR_WIDTH", Cat(32 * subgroup));
  Set("MESA_SHADER_CACHE_DISABLE", "true");
  Set("LATHE_VULKAN_LIBRARY", StandIn("libvulkan-stand-in.so"));
  Set("LATHE_CACHE_DIR", PipelineFolder());
  Set("STAND_IN_VULKAN_LOG", LogPath());
  Set("STAND_IN_VULKAN_FAULT", faults);
}

absl::StatusOr<std::unique_ptr<Device>> Lavapipe::operator()() const {
  Use();
  ASSIGN_OR_RETURN(auto device, OpenVulkanDevice(0));
  EXPECT_GT(Logged("validating"), 0);
  EXPECT_GT(Logged(Cat("subgroup ", subgroup)), 0);
  return device;
}

fs::path PipelineFolder() { return Folder() / "cache"; }

int Logged(const std::string& line) {
  std::ifstream log(LogPath());
  int count = 0;
  for (std::string one; std::getline(log, one);) count += one == line;
  return count;
}

std::string TakeValidationMessages() {
  const std::string log = ReadFile(LogPath()).value_or("");
  fs::remove(LogPath());
  return log.substr(std::min(log.find("validation: "), log.size()), 3000);
}

}  // namespace lathe
