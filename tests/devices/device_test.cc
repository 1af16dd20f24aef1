// What runtime/devices/device.h promises. A CPU has no simt emitter, so its back end knows the two
// kernels here by their names.
#include <algorithm>
#include <thread>

#include "support/status.h"
#include "tests/devices/conformance.h"

namespace lathe {
namespace {

// out[group] = 3 * in[(group + 1) % rows] + span
KernelText StepKernel() {
  return {.name = "step", .body = R"(
    %leads = arith.cmpi eq, %thread, %c0 : i32
    scf.if %leads {
      %next = arith.addi %group, %c1 : i32
      %index = arith.remui %next, %rows : i32
      %from = simt.advance %in, %index by 4
      %word = simt.load %from : i32
      %tripled = arith.muli %word, %c3 : i32
      %sum = arith.addi %tripled, %span : i32
      %to = simt.advance %out, %group by 4
      simt.store %to, %sum
    })"};
}

Words Step(const Words& in, uint32_t span) {
  Words out(in.size());
  for (size_t i = 0; i < in.size(); ++i) out[i] = 3 * in[(i + 1) % in.size()] + span;
  return out;
}

// With more arguments than Vulkan's push constants hold:
// out = {rows, span, number, the first word of pages[1][2], the first word of each pointer}
constexpr int kEchoedPointers = 13;
KernelText EchoKernel() {
  KernelText kernel{.name = "echo", .bindings = "%out: !simt.pointer, %number: i32", .body = R"(
    %leads = arith.cmpi eq, %thread, %c0 : i32
    scf.if %leads {
      %row = simt.advance %pages, %c1 by 8
      %table = simt.load_pointer %row
      %slot = simt.advance %table, %c2 by 8
      %page = simt.load_pointer %slot
      %word = simt.load %page : i32
      simt.store %out, %rows, %span, %number, %word
  )"};
  for (int i = 0; i < kEchoedPointers; ++i) {
    kernel.bindings += Cat(", %p", i, ": !simt.pointer");
    kernel.body += Cat("%w", i, " = simt.load %p", i, " : i32\n%to", i, " = simt.advance %out, %c",
                       4 + i, " by 4\nsimt.store %to", i, ", %w", i, "\n");
  }
  kernel.body += "}";
  return kernel;
}

Dispatch StepDispatch(int64_t kernel, uint32_t count, uint32_t span, DeviceAddress out,
                      DeviceAddress in) {
  return {.kernel = kernel, .groups = count, .arguments = {count, span, 0, out, in}, .work = 1};
}

class DeviceTest : public Conformance {
 protected:
  void ExpectThatItWorks() {
    const Words in = Pattern(5);
    const DeviceAddress out = Put(Words(5));
    Execute({StepDispatch(Load(StepKernel()), 5, 7, out, Put(in))});
    EXPECT_TRUE(Same(Get(out, 5), Step(in, 7)));
  }
};

TEST_P(DeviceTest, DescribesItself) {
  const DeviceInfo& info = device_->info();
  EXPECT_NE(info.name, "");
  EXPECT_EQ(info.unusable, "");
  EXPECT_GT(info.free_bytes, 0);
  EXPECT_LE(info.free_bytes, info.total_bytes);
  EXPECT_GT(info.max_allocation, 0);
  if (info.api == Api::kCpu) return;
  EXPECT_NE(info.driver, "");
  const GpuTarget best = Must(GpuTarget::Parse(info.target));
  EXPECT_EQ(best.api, info.api);
  EXPECT_TRUE(best.Runs(Must(GpuTarget::Parse(Target()))));
  const DeviceInfo listed = Must(TheBackend().list()).at(info.index);
  EXPECT_EQ(listed.name, info.name);
  EXPECT_EQ(listed.target, info.target);
}

TEST_P(DeviceTest, AllocationsAreAlignedAndApart) {
  std::vector<std::pair<DeviceAddress, Words>> buffers;
  for (const size_t count : {1, 3, 64, 65, 1, 1025, 300'000, 2}) {
    const Words words = Pattern(count, buffers.size());
    buffers.emplace_back(Put(words), words);
  }
  device_->Free(buffers[3].first);
  buffers[3].first = Put(buffers[3].second);
  for (const auto& [address, words] : buffers) {
    EXPECT_EQ(address % 256, 0);
    EXPECT_TRUE(Same(Get(address, words.size()), words));
  }
}

TEST_P(DeviceTest, CopiesTouchOnlyTheirRange) {
  Words expected(100, kUntouched);
  const Words words = Pattern(20);
  const DeviceAddress buffer = Put(expected);
  Must(device_->Upload(buffer + 4 * 3, std::as_bytes(std::span(words))));
  std::ranges::copy(words, expected.begin() + 3);
  Must(device_->Copy(buffer + 4 * 41, Put(words) + 4, 4 * 7));
  std::copy_n(words.begin() + 1, 7, expected.begin() + 41);
  Must(device_->Copy(buffer + 4 * 95, buffer + 4 * 5, 4 * 5));
  std::copy_n(words.begin() + 2, 5, expected.begin() + 95);
  EXPECT_TRUE(Same(Get(buffer, 100), expected));
  EXPECT_TRUE(Same(Get(buffer + 4 * 3, 20), words));
}

TEST_P(DeviceTest, EmptyWorkDoesNothing) {
  const DeviceAddress buffer = Put({kUntouched});
  Must(device_->Wait());
  Must(device_->Upload(buffer, {}));
  Must(device_->Download({}, buffer));
  Must(device_->Copy(buffer, Put({1}), 0));
  Execute({});
  Execute({StepDispatch(Load(StepKernel()), 0, 0, buffer, Put({1}))});
  EXPECT_EQ(Get(buffer, 1)[0], kUntouched);
}

TEST_P(DeviceTest, CopiesMoreThanAStagingBufferHolds) {
  const Words words = Pattern((20 << 20) / 4 + 3);
  const DeviceAddress copy = Must(device_->Allocate(4 * std::ssize(words) + 4));
  Must(device_->Copy(copy + 4, Put(words), 4 * std::ssize(words)));
  EXPECT_TRUE(Same(Get(copy + 4, words.size()), words));
}

TEST_P(DeviceTest, HostMemoryIsFreeOnceUploadReturns) {
  constexpr int kUploads = 300;
  const DeviceAddress buffer = Put(Words(kUploads));
  const Words expected = Pattern(kUploads);
  for (int i = 0; i < kUploads; ++i) {
    uint32_t word = expected[i];
    Must(device_->Upload(buffer + 4 * i, std::as_bytes(std::span(&word, 1))));
    word = kUntouched;
  }
  EXPECT_TRUE(Same(Get(buffer, kUploads), expected));
}

TEST_P(DeviceTest, PassesArgumentsAndFollowsPageTables) {
  const auto table = [this](const std::vector<DeviceAddress>& addresses) {
    Words words;
    for (const uint64_t at : addresses)
      words.insert(words.end(), {uint32_t(at), uint32_t(at >> 32)});
    return Put(words);
  };
  const DeviceAddress pages = table({0, table({0, 0, Put({0, 0, 0, 0, 77}) + 16})});
  const DeviceAddress out = Put(Words(5 + kEchoedPointers, kUntouched));
  Dispatch dispatch{Load(EchoKernel()), 1, {3, 128, pages, out, 0x7654'3210}};
  Words expected = {3, 128, 0x7654'3210, 77};
  for (int i = 0; i < kEchoedPointers; ++i) {
    const Words words = Pattern(kEchoedPointers, i);
    dispatch.arguments.push_back(Put(words) + 4 * i);
    expected.push_back(words[i]);
  }
  expected.push_back(kUntouched);
  Execute({dispatch});
  EXPECT_TRUE(Same(Get(out, expected.size()), expected));
}

TEST_P(DeviceTest, KernelMayTakeOnlyTheFirstArguments) {
  const Words in = Pattern(9);
  const DeviceAddress out = Put(Words(9));
  Dispatch dispatch = StepDispatch(Load(StepKernel()), 9, 1, out, Put(in));
  dispatch.arguments.resize(16, out);
  Execute({dispatch});
  EXPECT_TRUE(Same(Get(out, 9), Step(in, 1)));
}

TEST_P(DeviceTest, EachDispatchSeesTheOnesBefore) {
  const int64_t kernel = Load(StepKernel());
  // Much work makes a driver cut the recording into several submissions.
  for (const int64_t work : {int64_t{1}, int64_t{1} << 31}) {
    Words expected = Pattern(12);
    DeviceAddress in = Put(expected), out = Put(expected);
    std::vector<Dispatch> dispatches;
    for (int i = 0; i < 20; ++i, std::swap(in, out)) {
      dispatches.push_back(StepDispatch(kernel, 12, i, out, in));
      dispatches.back().work = work;
      expected = Step(expected, i);
    }
    Execute(dispatches);
    EXPECT_TRUE(Same(Get(in, 12), expected));
  }
}

TEST_P(DeviceTest, RecordingsReplayInOrderWithCopiesAndNoWaiting) {
  const int64_t kernel = Load(StepKernel());
  Words expected = Pattern(16);
  const DeviceAddress a = Put(expected), b = Put(expected), c = Put(expected);
  // The dispatches are temporaries, so a recording must keep its own arguments.
  const auto there_and_back = Must(device_->Record(
      std::vector{StepDispatch(kernel, 16, 1, b, a), StepDispatch(kernel, 16, 2, a, b)}));
  const auto aside = Must(device_->Record(std::vector{StepDispatch(kernel, 16, 3, c, a)}));
  EXPECT_TRUE(Same(Get(a, 16), expected)) << "recording must run nothing";
  for (uint32_t round = 0; round < 4; ++round) {
    expected[round] = round;
    Must(device_->Upload(a + 4 * round, std::as_bytes(std::span(&round, 1))));
    for (int twice = 0; twice < 2; ++twice) {
      Must(device_->Launch(*there_and_back));
      expected = Step(Step(expected, 1), 2);
    }
    Must(device_->Launch(*aside));
    Must(device_->Copy(a, c, 4 * 16));
    expected = Step(expected, 3);
  }
  EXPECT_TRUE(Same(Get(a, 16), expected));
}

TEST_P(DeviceTest, DestroyingAndFreeingLetEarlierWorkFinish) {
  const Words words = Pattern(200);
  const DeviceAddress in = Put(words), out = Put(words);
  auto recording =
      Must(device_->Record(std::vector{StepDispatch(Load(StepKernel()), 200, 5, out, in)}));
  Must(device_->Launch(*recording));
  recording.reset();
  device_->Free(in);
  Put(Words(200, kUntouched));
  EXPECT_TRUE(Same(Get(out, 200), Step(words, 5)));
}

TEST_P(DeviceTest, RunsMoreGroupsThanOneAxisHolds) {
  constexpr int kGroups = 65537;  // A prime, so no grid of two axes fits exactly.
  const Words in = Pattern(kGroups);
  Words expected = Step(in, 9);
  expected.resize(2 * kGroups, kUntouched);
  const DeviceAddress out = Put(Words(expected.size(), kUntouched));
  Execute({StepDispatch(Load(StepKernel()), kGroups, 9, out, Put(in))});
  EXPECT_TRUE(Same(Get(out, expected.size()), expected));
}

TEST_P(DeviceTest, SurvivesRunningOutOfMemory) {
  const absl::Status status = device_->Allocate(int64_t{1} << 50).status();
  EXPECT_EQ(status.code(), absl::StatusCode::kResourceExhausted) << status;
  ExpectThatItWorks();
}

TEST_P(DeviceTest, RefusesBadCodeAndSurvives) {
  for (const char* code : {"", "odd", "sixteen letters, twice, not code"}) {
    const Stage stage{.name = "bad", .entry = int64_t{1} << 40, .code = code, .threads = 32};
    const absl::Status status = device_->Load(stage).status();
    EXPECT_FALSE(status.ok()) << code;
    EXPECT_NE(status.code(), absl::StatusCode::kUnavailable) << status;
  }
  ExpectThatItWorks();
}

TEST_P(DeviceTest, MovesBetweenThreads) {
  std::jthread([this] { EXPECT_NO_THROW(ExpectThatItWorks()); }).join();
  ExpectThatItWorks();
  std::jthread([this] { device_.reset(); }).join();
}

TEST_P(DeviceTest, OutlivesASecondOpening) {
  const Words words = Pattern(8);
  const DeviceAddress buffer = Put(words);
  Must(Must(GetParam().open())->Allocate(4096));
  EXPECT_TRUE(Same(Get(buffer, 8), words));
  ExpectThatItWorks();
}

INSTANTIATE_TEST_SUITE_P(All, DeviceTest, testing::ValuesIn(Conformance::Variants()),
                         Conformance::NameOf);

}  // namespace
}  // namespace lathe
