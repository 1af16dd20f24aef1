// What only the CUDA driver does: its errors, its choice of target, and its use of graphs.
#include <gmock/gmock.h>
#include <unistd.h>

#include <cstdlib>
#include <fstream>
#include <map>

#include "support/status.h"
#include "tests/devices/conformance.h"

namespace lathe {
namespace {

using testing::HasSubstr;
using Code = absl::StatusCode;

// Stores its first argument at its fourth.
Stage StoreStage(std::string_view version = "6.5") {
  return {.name = "store",
          .code = Cat(".version ", version, R"(
    .target sm_75
    .address_size 64
    .visible .entry lathe_kernel(.param .u32 rows, .param .u32 span, .param .u64 pages, .param .u64 out)
    {
      .reg .b32 %r<2>;
      .reg .b64 %rd<2>;
      ld.param.b32 %r1, [rows];
      ld.param.b64 %rd1, [out];
      st.global.b32 [%rd1], %r1;
      ret;
    })"),
          .threads = 1};
}

void ExpectError(const absl::Status& status, Code code, const std::string& text) {
  EXPECT_EQ(status.code(), code) << status;
  EXPECT_THAT(status.ToString(), HasSubstr(text));
}

class CudaDriverTest : public testing::Test {
 protected:
  CudaDriverTest() {
    setenv("LATHE_CUDA_LIBRARY", StandIn("libcuda.so.1").c_str(), /*overwrite=*/1);
    Set("LOG", log_);
  }
  ~CudaDriverTest() override {
    for (const std::string& name : set_) unsetenv(name.c_str());
    std::filesystem::remove(log_);
  }

  void Set(std::string_view name, const std::string& value) {
    setenv(set_.emplace_back(Cat("STAND_IN_CUDA_", name)).c_str(), value.c_str(), /*overwrite=*/1);
  }

  // How often each function has been called since this last was.
  std::map<std::string, int> Calls() {
    std::map<std::string, int> counts;
    std::ifstream log(log_);
    log.seekg(read_);
    for (std::string line; std::getline(log, line); read_ += line.size() + 1) {
      ++counts[line.substr(0, line.find(' '))];
    }
    return counts;
  }

  // Uses every function of api.h but the linker's.
  static absl::StatusOr<uint32_t> UseEverything() {
    ASSIGN_OR_RETURN(const auto device, OpenCudaDevice(0));
    ASSIGN_OR_RETURN(const DeviceAddress buffer, device->Allocate(8));
    ASSIGN_OR_RETURN(const int64_t kernel, device->Load(StoreStage()));
    const std::vector<Dispatch> dispatches(2, {kernel, 1, {7, 0, 0, buffer}});
    ASSIGN_OR_RETURN(const auto recording, device->Record(dispatches));
    uint32_t word = 1;
    RETURN_IF_ERROR(device->Upload(buffer, std::as_bytes(std::span(&word, 1))));
    RETURN_IF_ERROR(device->Launch(*recording));
    RETURN_IF_ERROR(device->Copy(buffer + 4, buffer, 4));
    RETURN_IF_ERROR(device->Download(std::as_writable_bytes(std::span(&word, 1)), buffer + 4));
    return word;
  }

 private:
  const std::string log_ = Cat(testing::TempDir(), "cuda-calls-", getpid());
  size_t read_ = 0;
  std::vector<std::string> set_;
};

TEST_F(CudaDriverTest, SaysWhatIsAbsent) {
  ExpectError(OpenCudaDevice(1).status(), Code::kNotFound, "no CUDA device 1");
  Set("FAULT", "fail:cuInit:1:34");
  ExpectError(ListCudaDevices().status(), Code::kNotFound, "the toolkit's stub");
  Set("FAULT", "");
  Set("DEVICES", "0");
  ExpectError(ListCudaDevices().status(), Code::kNotFound, "no NVIDIA GPU");
  setenv("LATHE_CUDA_LIBRARY", StandIn("absent.so").c_str(), /*overwrite=*/1);
  ExpectError(ListCudaDevices().status(), Code::kNotFound, "install NVIDIA's driver");
  ExpectError(OpenCudaDevice(0).status(), Code::kNotFound, "absent.so");
}

TEST_F(CudaDriverTest, NamesTheDriverThatItNeeds) {
  Set("VERSION", "11020");
  ExpectError(ListCudaDevices().status(), Code::kFailedPrecondition,
              "is for CUDA 11.2; update NVIDIA's driver to one for CUDA 11.4");
  Set("VERSION", "11040");
  ExpectError(Must(OpenCudaDevice(0))->Load(StoreStage("8.7")).status(), Code::kFailedPrecondition,
              "too old for this code");
  setenv("LATHE_CUDA_LIBRARY", "libm.so.6", /*overwrite=*/1);
  ExpectError(ListCudaDevices().status(), Code::kFailedPrecondition, "libm.so.6 has no cu");
}

TEST_F(CudaDriverTest, StatesTheBestTargetThatGpuAndDriverShare) {
  const auto targets = [] {
    std::string names;
    for (const DeviceInfo& info : Must(ListCudaDevices())) names += Cat(info.target, ";");
    return names;
  };
  Set("DEVICES", "5");
  Set("SM", "70,75,89,103,121");
  EXPECT_EQ(targets(), ";cuda:sm_75;cuda:sm_89;cuda:sm_100;cuda:sm_120;");
  Set("VERSION", "12000");
  EXPECT_EQ(targets(), ";cuda:sm_75;cuda:sm_89;cuda:sm_90;cuda:sm_90;");
  EXPECT_THAT(Must(ListCudaDevices())[0].unusable, HasSubstr("need sm_75 or later"));
  ExpectError(OpenCudaDevice(0).status(), Code::kFailedPrecondition, "is sm_70");
}

TEST_F(CudaDriverTest, ListsTheGpusBesideOneThatIsTaken) {
  Set("DEVICES", "2");
  Set("FAULT", "fail:cuDevicePrimaryCtxRetain:1:46");
  const std::vector<DeviceInfo> devices = Must(ListCudaDevices());
  EXPECT_THAT(devices.at(0).unusable, HasSubstr("another program"));
  EXPECT_EQ(devices.at(1).unusable, "");
  EXPECT_GT(devices.at(1).free_bytes, 0);
}

TEST_F(CudaDriverTest, KnowsThatTheStandInIsNoGpu) {
  EXPECT_TRUE(Must(ListCudaDevices()).at(0).emulated);
}

TEST_F(CudaDriverTest, ALinkThatFailsIsDestroyedAndLeavesTheDeviceUsable) {
  const auto device = Must(OpenCudaDevice(0));
  ExpectError(device->MachineCode(StoreStage()).status(), Code::kFailedPrecondition,
              "ptxjitcompiler is missing");
  auto calls = Calls();
  EXPECT_EQ(calls["cuLinkCreate"], 1);
  EXPECT_EQ(calls["cuLinkDestroy"], 1);
  EXPECT_TRUE(device->Load(StoreStage()).ok());
}

TEST_F(CudaDriverTest, FreedMemoryCanBeUsedAgain) {
  Set("MEMORY", Cat(3 << 20));
  const auto device = Must(OpenCudaDevice(0));
  const DeviceAddress first = Must(device->Allocate(2 << 20));
  ExpectError(device->Allocate(2 << 20).status(), Code::kResourceExhausted, "allocate 2 MiB");
  device->Free(first);
  EXPECT_TRUE(device->Allocate(2 << 20).ok());
}

TEST_F(CudaDriverTest, AStepIsOneLaunchAndOneWait) {
  const auto device = Must(OpenCudaDevice(0));
  const DeviceAddress buffer = Must(device->Allocate(4));
  const std::vector<Dispatch> dispatches(50,
                                         {Must(device->Load(StoreStage())), 1, {7, 0, 0, buffer}});
  const auto recording = Must(device->Record(dispatches));
  Calls();
  uint32_t word = 0;
  for (int i = 0; i < 3; ++i) Must(device->Upload(buffer, std::as_bytes(std::span(&word, 1))));
  Must(device->Launch(*recording));
  Must(device->Download(std::as_writable_bytes(std::span(&word, 1)), buffer));
  EXPECT_EQ(word, 7);
  auto calls = Calls();
  EXPECT_EQ(calls["kernel"], 50);
  EXPECT_EQ(calls["cuGraphLaunch"], 1);
  EXPECT_EQ(calls["cuStreamSynchronize"], 1);
}

TEST_F(CudaDriverTest, AFaultingKernelLosesTheDeviceForGood) {
  const auto device = Must(OpenCudaDevice(0));
  const DeviceAddress buffer = Must(device->Allocate(4));
  const auto recording = Must(device->Record(
      std::vector<Dispatch>{{Must(device->Load(StoreStage())), 1, {7, 0, 0, /*out=*/0}}}));
  Must(device->Launch(*recording));
  std::byte bytes[4] = {};
  for (const absl::Status& status :
       {device->Wait(), device->Allocate(4).status(), device->Upload(buffer, bytes),
        device->Download(bytes, buffer), device->Copy(buffer, buffer, 0),
        device->Load(StoreStage()).status(), device->Record({}).status(),
        device->Launch(*recording)}) {
    ExpectError(status, Code::kUnavailable, "the device is lost");
  }
  device->Free(buffer);
}

TEST_F(CudaDriverTest, ReportsEachFailingCallAndLeaksNothing) {
  EXPECT_EQ(Must(UseEverything()), 7);
  for (const std::string function : {"cuInit",
                                     "cuDriverGetVersion",
                                     "cuDeviceGetCount",
                                     "cuDeviceGetAttribute",
                                     "cuDevicePrimaryCtxRetain",
                                     "cuCtxPushCurrent",
                                     "cuMemGetInfo",
                                     "cuStreamCreate",
                                     "cuMemAllocHost",
                                     "cuMemAlloc",
                                     "cuModuleLoadDataEx",
                                     "cuModuleGetFunction",
                                     "cuGraphCreate",
                                     "cuGraphAddKernelNode",
                                     "cuGraphInstantiateWithFlags",
                                     "cuMemcpyHtoDAsync",
                                     "cuGraphLaunch",
                                     "cuMemcpyDtoDAsync",
                                     "cuMemcpyDtoHAsync",
                                     "cuStreamSynchronize"}) {
    SCOPED_TRACE(function);
    Set("FAULT", Cat("fail:", function, ":1:2"));
    Calls();
    ExpectError(UseEverything().status(), Code::kResourceExhausted, "out of memory");
    auto calls = Calls();
    --calls[function];
    for (const auto& [take, give] :
         {std::pair("cuDevicePrimaryCtxRetain", "cuDevicePrimaryCtxRelease"),
          {"cuCtxPushCurrent", "cuCtxPopCurrent"},
          {"cuStreamCreate", "cuStreamDestroy"},
          {"cuMemAllocHost", "cuMemFreeHost"},
          {"cuMemAlloc", "cuMemFree"},
          {"cuModuleLoadDataEx", "cuModuleUnload"},
          {"cuGraphCreate", "cuGraphDestroy"},
          {"cuGraphInstantiateWithFlags", "cuGraphExecDestroy"}}) {
      EXPECT_EQ(calls[take], calls[give]) << take;
    }
  }
}

}  // namespace
}  // namespace lathe
