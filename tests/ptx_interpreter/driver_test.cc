#include <unistd.h>

#include <fstream>
#include <thread>

#include "tests/ptx_interpreter/fixture.h"

namespace lathe::cuda {
namespace {

using Driver = StandInTest;
using enum Result;
using testing::HasSubstr;

TEST_F(Driver, NeedsInitAndACurrentContext) {
  Pointer address = 0;
  std::thread([&] { EXPECT_EQ(cuMemAlloc_v2(&address, 4), ptx::kInvalidContext); }).join();
  setenv("STAND_IN_CUDA_DEVICES", "0", 1);
  EXPECT_EQ(cuInit(0), kNoDevice);
  EXPECT_EQ(cuMemAlloc_v2(&address, 4), ptx::kNotInitialized);
  unsetenv("STAND_IN_CUDA_DEVICES");
  EXPECT_DONE(cuInit(0));
}

TEST_F(Driver, DescribesEachDevice) {
  Open({{"DEVICES", "3"}, {"SM", "75,86"}});
  char name[32];
  int minor = 0;
  EXPECT_DONE(cuDeviceGetName(name, sizeof name, 2));
  EXPECT_STREQ(name, "Stand-in sm_86");
  EXPECT_DONE(cuDeviceGetAttribute(&minor, Attribute::kComputeCapabilityMinor, 0));
  EXPECT_EQ(minor, 5);
  EXPECT_EQ(cuDeviceGetName(name, sizeof name, 3), ptx::kInvalidDevice);
}

TEST_F(Driver, RefusesPtxThatIsTooNew) {
  Open({{"VERSION", "12060"}, {"SM", "86"}});
  const auto load = [&](const std::string& version, const std::string& target) {
    return Load(".version " + version + "\n.target " + target + "\n.address_size 64");
  };
  EXPECT_DONE(load("8.5", "sm_80"));
  EXPECT_EQ(load("8.6", "sm_80"), kUnsupportedPtxVersion);
  EXPECT_EQ(load("8.5", "sm_89"), kInvalidPtx);
  EXPECT_THAT(message_, HasSubstr("sm_89 is newer than the device's sm_86"));
  EXPECT_EQ(load("7.0", "sm_86"), kInvalidPtx);
  EXPECT_THAT(message_, HasSubstr("sm_86 needs .version 7.1"));
}

TEST_F(Driver, CountsAndChecksMemory) {
  Open({{"MEMORY", "4096"}});
  Pointer address = 0;
  EXPECT_EQ(cuMemAlloc_v2(&address, 3073), kOutOfMemory);
  EXPECT_EQ(cuMemAlloc_v2(&address, 0), kInvalidValue);
  EXPECT_DONE(cuMemAlloc_v2(&address, 3072));
  EXPECT_EQ(cuMemcpyDtoDAsync_v2(data_, address, 1025, nullptr), kInvalidValue);
  EXPECT_EQ(cuMemFree_v2(address + 4), kInvalidValue);
  EXPECT_DONE(cuMemFree_v2(data_));
  EXPECT_EQ(cuMemFree_v2(data_), kInvalidValue);
  EXPECT_DONE(cuMemAlloc_v2(&address, 1024));
  EXPECT_EQ(Try("st.global.b32 [%data], 0;"), ptx::kIllegalAddress);
}

TEST_F(Driver, CopiesPinnedMemoryOnlyWhenWaitedFor) {
  void* block = nullptr;
  EXPECT_DONE(cuMemAllocHost_v2(&block, 8));
  auto* pinned = static_cast<uint32_t*>(block);
  uint32_t pageable = pinned[0] = pinned[1] = 1;
  EXPECT_DONE(cuMemcpyHtoDAsync_v2(data_, pinned, 4, nullptr));
  EXPECT_DONE(cuMemcpyHtoDAsync_v2(data_ + 4, &pageable, 4, nullptr));
  EXPECT_DONE(cuMemcpyDtoHAsync_v2(pinned + 1, data_, 4, nullptr));
  pageable = pinned[0] = 2;
  EXPECT_EQ(pinned[1], 1U);
  EXPECT_EQ(Read(2), (Words{2, 1}));
  EXPECT_EQ(pinned[1], pageable);
}

TEST_F(Driver, GraphsKeepOnlyTheOrderDeclared) {
  for (const size_t dependencies : {0, 1}) {
    const KernelNodeParams first = Node("st.global.b32 [%data], 1;");
    const KernelNodeParams second = Node("st.global.b32 [%data], 2;");
    const Graph graph = NewGraph();
    GraphNode nodes[2];
    EXPECT_DONE(cuGraphAddKernelNode(&nodes[0], graph, nullptr, 0, &first));
    EXPECT_DONE(cuGraphAddKernelNode(&nodes[1], graph, nodes, dependencies, &second));
    const Pointer copied = std::exchange(data_, 0);
    Start(graph);
    EXPECT_DONE(cuStreamSynchronize(nullptr));
    data_ = copied;
    EXPECT_EQ(Read(1)[0], 1 + dependencies);
  }
}

TEST_F(Driver, RefusesLaunchesBeyondTheLimits) {
  const auto add = [](const KernelNodeParams& params) {
    GraphNode node = nullptr;
    return cuGraphAddKernelNode(&node, NewGraph(), nullptr, 0, &params);
  };
  EXPECT_EQ(add(Node("", 129)), kInvalidValue);
  EXPECT_EQ(add(Node("", 1, 0)), kInvalidValue);
  KernelNodeParams params = Node("", 128, 1 << 30);
  EXPECT_DONE(add(params));
  params.grid[1] = 65536;
  EXPECT_EQ(add(params), kInvalidValue);
  EXPECT_DONE(cuModuleUnload(module_));
  EXPECT_EQ(add(params), ptx::kInvalidHandle);
}

TEST_F(Driver, FailsTheChosenCalls) {
  Open({{"FAULT", "fail:cuMemAlloc:2:2;fail:cuGraphCreate:1+:2;fail:cuStreamSynchronize:2:719"}});
  Pointer address = 0;
  Graph graph = nullptr;
  EXPECT_EQ(cuMemAlloc_v2(&address, 4), kOutOfMemory);
  EXPECT_DONE(cuMemAlloc_v2(&address, 4));
  for (int i = 0; i < 2; ++i) EXPECT_EQ(cuGraphCreate(&graph, 0), kOutOfMemory);
  EXPECT_DONE(cuStreamSynchronize(nullptr));
  EXPECT_EQ(cuStreamSynchronize(nullptr), ptx::kLaunchFailed);
  EXPECT_EQ(cuMemAlloc_v2(&address, 4), ptx::kLaunchFailed);

  setenv("STAND_IN_CUDA_FAULT", "fail:cuMemAloc:1:2", 1);
  EXPECT_EQ(cuInit(0), ptx::kUnknown);
}

TEST_F(Driver, SpoilsTheChosenKernels) {
  Open({{"FAULT", "wrong:dp4a;nan:sqrt"}});
  EXPECT_EQ(Compute("mov.b32 %r0, 0f3F800000;")[0], 0x3F800000U);
  EXPECT_EQ(std::bit_cast<float>(Compute("dp4a.s32.s32 %r0, 0, 0, 0f3F800000;")[0]), -1.5F);
  EXPECT_THAT(std::bit_cast<float>(Compute("sqrt.rn.f32 %r0, 0f3F800000;")[0]), testing::IsNan());
  header_ = "// sqrt\n" + header_;
  EXPECT_THAT(std::bit_cast<float>(Compute("mov.b32 %r0, 0;")[0]), testing::IsNan());
}

TEST_F(Driver, LogsCallsAndKernels) {
  const std::string path = testing::TempDir() + "stand-in-cuda-" + std::to_string(getpid());
  Open({{"LOG", path}});
  header_ = "// matmul.twin\n" + header_;
  Compute("");
  std::string log;
  std::getline(std::ifstream(path), log, '\0');
  std::remove(path.c_str());
  EXPECT_THAT(log, HasSubstr("cuMemAlloc 1024\n"));
  EXPECT_THAT(log, HasSubstr("cuStreamSynchronize\nkernel matmul.twin\n"));
}

}  // namespace
}  // namespace lathe::cuda
