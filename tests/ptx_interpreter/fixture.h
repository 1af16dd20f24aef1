// Runs hand-written PTX through the stand-in's exports.
#pragma once

#include <gmock/gmock.h>

#include <bit>
#include <cstdlib>
#include <string>
#include <vector>

#include "tests/ptx_interpreter/driver.h"
#include "tests/ptx_interpreter/memory.h"

namespace lathe::cuda {

using Words = std::vector<uint32_t>;

#define EXPECT_DONE(call) EXPECT_EQ(call, Result::kSuccess)

class StandInTest : public testing::Test {
 protected:
  static constexpr size_t kWords = 256;

  void SetUp() override { Open({}); }

  void TearDown() override {
    EXPECT_DONE(cuCtxPopCurrent_v2(nullptr));
    EXPECT_DONE(cuDevicePrimaryCtxRelease_v2(0));
  }

  // Starts again, with these STAND_IN_CUDA_ variables.
  void Open(const std::vector<std::pair<std::string, std::string>>& variables) {
    if (context_) TearDown();
    for (const std::string name : {"DEVICES", "MEMORY", "VERSION", "LOG", "FAULT"}) {
      unsetenv(("STAND_IN_CUDA_" + name).c_str());
    }
    setenv("STAND_IN_CUDA_SM", "120", 1);
    for (const auto& [name, value] : variables) {
      setenv(("STAND_IN_CUDA_" + name).c_str(), value.c_str(), 1);
    }
    EXPECT_DONE(cuInit(0));
    EXPECT_DONE(cuDevicePrimaryCtxRetain(&context_, 0));
    EXPECT_DONE(cuCtxPushCurrent_v2(context_));
    EXPECT_DONE(cuMemAlloc_v2(&data_, 4 * kWords));
  }

  // The body starts with the thread's number in %t, the address of the data in %data and of its own
  // word in %mine, and that of its own word of `tile` in %slot.
  std::string Wrap(const std::string& body) const {
    return header_ + "\n.address_size 64\n" + variables_ + R"(
      .visible .entry k(.param .u64 .ptr .global .align 1 k_data) .maxntid 128, 1, 1 {
        .reg .pred %p<4>; .reg .b16 %h<4>; .reg .b32 %r<16>, %t, %slot; .reg .b64 %d<4>, %data, %mine;
        .shared .align 16 .b8 tile[1024];
        mov.u32 %t, %tid.x; ld.param.b64 %data, [k_data]; mad.wide.u32 %mine, %t, 4, %data;
        mad.lo.s32 %slot, %t, 4, tile;
    )" + body +
           "\nret; }";
  }

  // Leaves the JIT's log in message_.
  Result Load(const std::string& text) {
    char log[200] = "";
    JitOption options[] = {JitOption::kErrorLogBuffer, JitOption::kErrorLogBufferSizeBytes};
    void* values[] = {log, std::bit_cast<void*>(sizeof log)};
    testing::internal::CaptureStderr();
    const Result result = cuModuleLoadDataEx(&module_, text.c_str(), 2, options, values);
    testing::internal::GetCapturedStderr();
    message_ = log;
    return result;
  }

  KernelNodeParams Node(const std::string& body, unsigned threads = 1, unsigned groups = 1) {
    KernelNodeParams node{nullptr, {groups, 1, 1}, {threads, 1, 1}, 0, &argument_};
    EXPECT_DONE(Load(Wrap(body))) << message_;
    EXPECT_DONE(cuModuleGetFunction(&node.function, module_, "k"));
    return node;
  }

  static Graph NewGraph() {
    Graph graph = nullptr;
    EXPECT_DONE(cuGraphCreate(&graph, 0));
    return graph;
  }

  static void Start(Graph graph) {
    GraphExec exec = nullptr;
    EXPECT_DONE(cuGraphInstantiateWithFlags(&exec, graph, 0));
    EXPECT_DONE(cuGraphDestroy(graph));
    EXPECT_DONE(cuGraphLaunch(exec, nullptr));
    EXPECT_DONE(cuGraphExecDestroy(exec));
  }

  // Leaves what the stand-in prints in message_.
  Result Try(const std::string& body, unsigned threads = 1, unsigned groups = 1) {
    const KernelNodeParams params = Node(body, threads, groups);
    const Graph graph = NewGraph();
    GraphNode node = nullptr;
    EXPECT_DONE(cuGraphAddKernelNode(&node, graph, nullptr, 0, &params));
    Start(graph);
    testing::internal::CaptureStderr();
    const Result result = cuStreamSynchronize(nullptr);
    message_ = testing::internal::GetCapturedStderr();
    return result;
  }

  // Each thread's %r0 at the end.
  Words Compute(const std::string& body, unsigned threads = 1) {
    EXPECT_DONE(Try(body + "\nst.global.b32 [%mine], %r0;", threads)) << message_;
    return Read(threads);
  }

  Words Read(size_t count) const {
    Words words(count);
    EXPECT_DONE(cuMemcpyDtoHAsync_v2(words.data(), data_, 4 * count, nullptr));
    return words;
  }

  void Write(const Words& words) const {
    EXPECT_DONE(cuMemcpyHtoDAsync_v2(data_, words.data(), 4 * words.size(), nullptr));
  }

  std::string header_ = ".version 8.7\n.target sm_120", variables_, message_;
  Context context_ = nullptr;
  Module module_ = nullptr;
  Pointer data_ = 0;
  void* argument_ = &data_;
};

}  // namespace lathe::cuda
