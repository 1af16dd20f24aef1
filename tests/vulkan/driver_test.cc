// What only Vulkan has to get right. These tests are a part of vulkan_conformance_test.
#include <gmock/gmock.h>
#include <link.h>

#include <cstdlib>
#include <fstream>
#include <set>

#include "codegen/gpu/emitters.h"
#include "support/cache_folder.h"
#include "support/status.h"
#include "tests/devices/conformance.h"
#include "tests/vulkan/lavapipe.h"

namespace lathe {
namespace {

using absl::StatusCode;
using testing::HasSubstr;
using testing::Not;

MATCHER_P2(Fails, code, text, "") {
  return arg.code() == code && Cat(arg.message()).find(text) != std::string::npos;
}

// out[group] = group + the word at 2^20 * rows + 4 * group bytes into `in`
const KernelText kGather = {.name = "gather", .body = R"(
  %leads = arith.cmpi eq, %thread, %c0 : i32
  scf.if %leads {
    %far = simt.advance %in, %rows by 1048576
    %from = simt.advance %far, %group by 4
    %word = simt.load %from : i32
    %sum = arith.addi %word, %group : i32
    %to = simt.advance %out, %group by 4
    simt.store %to, %sum
  })"};

Words Gathered(Words in) {
  for (size_t i = 0; i < in.size(); ++i) in[i] += i;
  return in;
}

class VulkanTest : public Conformance {
 protected:
  void Reopen(const std::string& faults = "") {
    device_ = nullptr;
    device_ = Must(Lavapipe{.faults = faults}());
  }

  void ExpectThatItWorks() {
    const DeviceAddress out = Put(Words(9));
    Execute({{Load(kGather), 9, {0, 0, 0, out, Put(Pattern(9))}}});
    EXPECT_TRUE(Same(Get(out, 9), Gathered(Pattern(9))));
  }

  static absl::StatusOr<Stage> Compile(const std::string& body, const char* target,
                                       const std::string& arguments = "%x: i32") {
    return TheBackend().compile(
        Cat("simt.kernel @k attributes {threads = 32, shared_bytes = 1024} {\n^entry(", arguments,
            "):\n", body, "}"),
        target);
  }
};

INSTANTIATE_TEST_SUITE_P(Lavapipe, VulkanTest,
                         testing::Values(BackendVariant{"debian", Lavapipe{}}),
                         Conformance::NameOf);

TEST_P(VulkanTest, SaysWhatKindOfDeviceItIs) {
  EXPECT_TRUE(device_->info().software);
  EXPECT_EQ(device_->info().target, "vulkan:dot");
  Reopen("hardware;memory:1000000;hide:VK_KHR_shader_integer_dot_product");
  EXPECT_FALSE(device_->info().software || device_->info().integrated);
  EXPECT_EQ(device_->info().target, "vulkan");
  EXPECT_EQ(device_->info().free_bytes, 1000000);
  EXPECT_LT(device_->info().max_allocation, 1000000);
}

TEST_P(VulkanTest, ReadsTheEndOfMoreThanABufferRange) {
  constexpr int64_t kMebibytes = 130;  // Lavapipe's range is 128.
  const Words last = Pattern(100);
  const DeviceAddress in = Must(device_->Allocate((kMebibytes << 20) + 400));
  Must(device_->Upload(in + (kMebibytes << 20), std::as_bytes(std::span(last))));
  // The other two carry into, and borrow from, an address's upper half.
  for (const int64_t away : {0, 5000, -5000}) {
    const DeviceAddress out = Put(Words(100));
    const auto rows = static_cast<uint32_t>(kMebibytes + away);
    Execute({{Load(kGather), 100, {rows, 0, 0, out, in - away * (1 << 20)}}});
    EXPECT_TRUE(Same(Get(out, 100), Gathered(last)));
  }
}

TEST_P(VulkanTest, SmallAllocationsShareMemoryAndGiveItBack) {
  Reopen("memory:300000000");
  const int before = Logged("vkAllocateMemory");
  std::set<DeviceAddress> all;
  for (int i = 0; i < 5000; ++i) all.insert(Must(device_->Allocate(1000)));
  EXPECT_EQ(all.size(), 5000);
  EXPECT_EQ(Logged("vkAllocateMemory") - before, 1);
  EXPECT_THAT(device_->Copy(*all.begin() + 4, *all.rbegin(), 1000),
              Fails(StatusCode::kInvalidArgument, "outside"));
  EXPECT_THAT(device_->Allocate(290000000).status(),
              Fails(StatusCode::kResourceExhausted, "222 MiB left"));
  for (const DeviceAddress address : all) device_->Free(address);
  Must(device_->Allocate(290000000));
}

TEST_P(VulkanTest, SplitsWorkIntoShortSubmissions) {
  constexpr int kGroups = 140000;  // The pieces begin and end in the middle of the grid's rows.
  const Words words = Pattern(kGroups);
  const DeviceAddress in = Put(words);
  const DeviceAddress between = Put(Words(kGroups));
  const DeviceAddress out = Put(Words(kGroups));
  const int64_t kernel = Load(kGather);
  const auto submissions = [&](int64_t groups, int64_t work) {
    Must(device_->Wait());
    const int before = Logged("vkQueueSubmit");
    Execute({{kernel, groups, {0, 0, 0, between, in}, work},
             {kernel, groups, {0, 0, 0, out, between}, work}});
    return Logged("vkQueueSubmit") - before;
  };
  EXPECT_EQ(submissions(100, 1000), 1);
  EXPECT_EQ(submissions(3, INT64_MAX), 6);
  EXPECT_EQ(submissions(kGroups, (int64_t{1} << 32) / 100000), 3);
  EXPECT_TRUE(Same(Get(out, kGroups), Gathered(Gathered(words))));
}

TEST_P(VulkanTest, ReusesItsPipelinesUnlessTheyAreDamaged) {
  const auto run_and_reopen = [&] {
    ExpectThatItWorks();
    const int before = Logged("reuses pipelines");
    Reopen();
    return Logged("reuses pipelines") > before;
  };
  EXPECT_EQ(Logged("reuses pipelines"), 0);
  EXPECT_TRUE(run_and_reopen());
  const auto entries = Must(CacheFolder().List());
  ASSERT_EQ(entries.size(), 1);
  for (const bool cut : {true, false}) {
    device_ = nullptr;
    std::string bytes = Must(ReadFile(entries[0].path));
    cut ? bytes.pop_back() : void(bytes.back() ^= 1);
    std::ofstream(entries[0].path) << bytes;
    const int before = Logged("reuses pipelines");
    Reopen();
    EXPECT_EQ(Logged("reuses pipelines"), before);
    EXPECT_TRUE(run_and_reopen());
  }
  EXPECT_EQ(Must(CacheFolder().Clear()), 1);
  EXPECT_TRUE(std::filesystem::is_empty(PipelineFolder()));
}

TEST_P(VulkanTest, WorksWithoutAPipelineCache) {
  std::ofstream(PipelineFolder()) << "a file, where the folder should be";
  ExpectThatItWorks();
  Reopen("fail:vkCreatePipelineCache:1:-1");
  ExpectThatItWorks();
}

TEST_P(VulkanTest, NamesWhatIsMissingOrOld) {
  EXPECT_THAT(OpenVulkanDevice(1).status(), Fails(StatusCode::kNotFound, "no vulkan:1"));
  device_ = nullptr;
  Lavapipe{.faults = "old"}.Use();
  EXPECT_THAT(Must(ListVulkanDevices())[0].unusable, HasSubstr("update the driver"));
  EXPECT_THAT(OpenVulkanDevice(0).status(),
              Fails(StatusCode::kFailedPrecondition, "needs Vulkan 1.2, and has Vulkan 1.1"));
  for (const int call : {1, 2}) {
    Lavapipe{.faults = Cat("fail:vkEnumeratePhysicalDevices:", call, ":-3")}.Use();
    EXPECT_THAT(ListVulkanDevices().status(), Fails(StatusCode::kNotFound, "found a device"));
  }
  unsetenv("LATHE_VULKAN_LIBRARY");
  EXPECT_TRUE(Must(OpenVulkanDevice(0))->info().software);
  setenv("VK_DRIVER_FILES", "/nonexistent.json", 1);
  EXPECT_THAT(ListVulkanDevices().status(), Fails(StatusCode::kNotFound, "no Vulkan driver"));
  for (const char* library : {"/nonexistent.so", "libm.so.6"}) {
    setenv("LATHE_VULKAN_LIBRARY", library, 1);
    EXPECT_THAT(ListVulkanDevices().status(), Fails(StatusCode::kNotFound, "no Vulkan loader"));
  }
}

// The validation layer reports whatever a failure leaves behind.
TEST_P(VulkanTest, AnyCallMayRunOutOfMemory) {
  for (const char* call :
       {"vkCreateInstance:1", "vkCreateDevice:1", "vkCreateCommandPool:1", "vkMapMemory:1",
        "vkCreatePipelineLayout:1", "vkCreateBuffer:2+", "vkAllocateMemory:1",
        "vkAllocateMemory:2+", "vkCreateShaderModule:1", "vkCreateComputePipelines:1",
        "vkAllocateCommandBuffers:2", "vkBeginCommandBuffer:1", "vkBeginCommandBuffer:2",
        "vkEndCommandBuffer:1", "vkEndCommandBuffer:2", "vkQueueSubmit:2"}) {
    const auto run = [&] {
      Reopen(Cat("fail:", call, ":-2"));
      ExpectThatItWorks();
    };
    EXPECT_THAT(run, testing::ThrowsMessage<std::runtime_error>(HasSubstr("RESOURCE_EXHAUSTED")))
        << call;
  }
  // A block to share is not to be had, but the allocation alone is.
  Reopen("fail:vkAllocateMemory:2:-2");
  ExpectThatItWorks();
}

TEST_P(VulkanTest, ALostDeviceStaysLost) {
  for (const char* call : {"vkQueueSubmit:2", "vkQueueWaitIdle:1"}) {
    Reopen(Cat("fail:", call, ":-4"));
    const DeviceAddress out = Put(Words(1));
    const Dispatch gather = {Load(kGather), 1, {0, 0, 0, out, Put(Words(1))}};
    auto recording = Must(device_->Record({&gather, 1}));
    device_->Launch(*recording).IgnoreError();
    const auto lost = Fails(StatusCode::kUnavailable, "the device was lost");
    std::byte word[4] = {};
    EXPECT_THAT(device_->Wait(), lost);
    EXPECT_THAT(device_->Launch(*recording), lost);
    EXPECT_THAT(device_->Allocate(4).status(), lost);
    EXPECT_THAT(device_->Upload(out, word), lost);
    EXPECT_THAT(device_->Download(word, out), lost);
    EXPECT_THAT(device_->Copy(out, gather.arguments[4], 4), lost);
    EXPECT_THAT(device_->Load({}).status(), lost);
    EXPECT_THAT(device_->Record({}).status(), lost);
    recording = nullptr;
    device_->Free(out);
  }
}

TEST_P(VulkanTest, AsksForInfinitiesOnlyWhereTheyAreOffered) {
  ExpectThatItWorks();
  EXPECT_EQ(Logged("preserves NaN"), 1);
  Reopen("loose-floats");
  ExpectThatItWorks();
  EXPECT_EQ(Logged("preserves NaN"), 1);
}

constexpr const char* kProduct = R"(
  %a = simt.tile_load %x {stride = 32 : i32} : !simt.tile_a
  %b = simt.tile_load %x {stride = 32 : i32, transposed} : !simt.tile_b
  %zero = simt.tile_zero
  %c = simt.tile_multiply %a, %b, %zero
  simt.tile_store %x, %c {stride = 64 : i32})";

TEST_P(VulkanTest, RefusesWhatTheTargetOrTheDeviceLacks) {
  EXPECT_THAT(Compile(kProduct, "vulkan").status(),
              Fails(StatusCode::kInvalidArgument, "no matrix unit"));
  EXPECT_THAT(device_->Load(Must(Compile(kProduct, "vulkan:16x16x16/32"))).status(),
              Fails(StatusCode::kFailedPrecondition, "not SPIR-V for vulkan:dot"));
}

TEST_P(VulkanTest, UsesTheInstructionsThatMakeItFast) {
  const auto listing = [](const std::string& body, const char* target) {
    return Must(DisassembleSpirv(Must(Compile(body, target, "%x: i32, %p: !simt.pointer")).code));
  };
  const std::string dot = R"(
    %w:4 = simt.load %p : i32, i32, i32, i32
    %unused = arith.remui %x, %w#2 : i32
    %dot = simt.dot %w#0, %w#1, %x
    %real = arith.sitofp %dot : i32 to f32
    %square = arith.mulf %real, %real : f32
    %bits = arith.bitcast %square : f32 to i32
    simt.store %p, %bits)";
  EXPECT_THAT(listing(dot, "vulkan:dot"),
              AllOf(HasSubstr("OpSDot"), HasSubstr("Aligned 16"), HasSubstr("NoContraction"),
                    Not(HasSubstr("OpUMod")), Not(HasSubstr("Int64"))));
  EXPECT_THAT(listing(dot, "vulkan"), Not(HasSubstr("Dot")));
  EXPECT_THAT(listing(kProduct, "vulkan:16x8x16/32"),
              AllOf(HasSubstr("OpCapability CooperativeMatrixKHR"),
                    HasSubstr(" = OpCooperativeMatrixMulAddKHR %"), Not(HasSubstr("NV"))));
  EXPECT_THAT(DisassembleSpirv("text").status(), Fails(StatusCode::kInvalidArgument, "not SPIR-V"));
}

// Silence means something only if a mistake breaks it. This one is a workgroup beyond the limit.
TEST_P(VulkanTest, BothValidationLayersAreHeard) {
  Stage stage = Must(Compile("", "vulkan"));
  const uint32_t size[] = {32, 1, 1};
  stage.code[stage.code.find(AsText(std::as_bytes(std::span(size)))) + 1] = 16;
  for (const bool conda : {false, true}) {
    device_ = nullptr;
    device_ = Must(Lavapipe{.conda = conda}());
    device_->Load(stage).IgnoreError();
    EXPECT_THAT(TakeValidationMessages(), HasSubstr("VUID-RuntimeSpirv-x-"));
  }
}

TEST_P(VulkanTest, TheStandInSpoilsDotProducts) {
  const KernelText kernel = {.name = "dot", .body = R"(
    %dot = simt.dot %rows, %span, %c0
    simt.store %out, %dot)"};
  for (const auto& [faults, product] : {std::pair("", 15U), {"wrong-dot", 9U}}) {
    Reopen(faults);
    const DeviceAddress out = Put({0});
    Execute({{Load(kernel), 1, {3, 5, 0, out, 0}}});
    EXPECT_EQ(Get(out, 1)[0], product);
  }
}

TEST_P(VulkanTest, MesasLlvmLivesBesideOurs) {
  for (const bool conda : {false, true}) {
    device_ = nullptr;
    device_ = Must(Lavapipe{.conda = conda}());
    ExpectThatItWorks();
    int copies = 0;
    dl_iterate_phdr(
        [](dl_phdr_info* library, size_t, void* count) {
          *static_cast<int*>(count) += Cat(library->dlpi_name).find("libLLVM") != std::string::npos;
          return 0;
        },
        &copies);
    EXPECT_GE(copies, 2);
    Must(Compile("", "vulkan"));
  }
}

}  // namespace
}  // namespace lathe
