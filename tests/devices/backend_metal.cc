// Metal in the conformance suite, then its failures, then the stand-in's own checks.
#include <gmock/gmock.h>

#include <cstdlib>

#include "runtime/devices/metal/objc.h"
#include "support/status.h"
#include "tests/devices/conformance.h"
#include "tests/devices/simt_compiler.h"

namespace lathe {
namespace {

using absl::StatusCode;
using testing::HasSubstr;

void Set(const char* name, const std::string& value) {
  setenv(Cat("STAND_IN_METAL_", name).c_str(), value.c_str(), /*overwrite=*/1);
}

void UseStandIn() {
  setenv("LATHE_METAL_LIBRARY", StandIn("libmetal-shim.so").c_str(), /*overwrite=*/1);
}

BackendVariant Family(const char* name, const char* family, const char* target) {
  const auto open = [family] {
    UseStandIn();
    Set("FAMILY", family);
    return OpenMetalDevice(0);
  };
  return {name, open, target};
}

MATCHER_P2(Fails, code, text, "") {
  return arg.code() == code && Cat(arg.message()).find(text) != std::string::npos;
}

// out[id] = in[id]
const KernelText kCopy = {.name = "copy", .body = R"(
  %from = simt.advance %in, %id by 4
  %word = simt.load %from : i32
  %to = simt.advance %out, %id by 4
  simt.store %to, %word)"};

class MetalTest : public Conformance {
 protected:
  void TearDown() override {
    for (const char* name : {"FAMILY", "SYSTEM", "DEVICES", "MEMORY", "FAULT", "LOG"}) {
      unsetenv(Cat("STAND_IN_METAL_", name).c_str());
    }
  }

  void Reopen(const char* name, const std::string& value) {
    Set(name, value);
    device_ = Must(OpenMetalDevice(0));
  }

  Stage Compile(const std::string& body = "", const char* target = "metal") {
    return Must(SimtCompiler(EmitMsl)(
        "simt.kernel @k attributes {threads = 64, shared_bytes = 256} {\n^entry:\n" + body + "}",
        target));
  }

  absl::Status Try(const Dispatch& dispatch) {
    RETURN_IF_ERROR(device_->Launch(*Must(device_->Record({&dispatch, 1}))));
    return device_->Wait();
  }

  absl::Status Try(const std::string& body) {
    SetUp();
    const int64_t kernel = Load({.name = "faulty", .shared_bytes = 256, .body = body});
    return Try({kernel, 1, {0, 0, 0, Put(Words(32)), Put(Words(32))}});
  }
};

INSTANTIATE_TEST_SUITE_P(StandIn, MetalTest, testing::Values(Family("metal", "7", "metal")),
                         Conformance::NameOf);

TEST_P(MetalTest, NoMetalOrNoGpuIsNotFound) {
  Set("DEVICES", "0");
  EXPECT_THAT(ListMetalDevices().status(), Fails(StatusCode::kNotFound, "no GPU"));
  Set("DEVICES", "1");
  EXPECT_THAT(OpenMetalDevice(1).status(), Fails(StatusCode::kNotFound, "no Metal device 1"));
  unsetenv("LATHE_METAL_LIBRARY");
  EXPECT_THAT(ListMetalDevices().status(), Fails(StatusCode::kNotFound, "macOS"));
  setenv("LATHE_METAL_LIBRARY", StandIn("absent.so").c_str(), /*overwrite=*/1);
  EXPECT_THAT(ListMetalDevices().status(), Fails(StatusCode::kNotFound, "LATHE_METAL_LIBRARY"));
  setenv("LATHE_METAL_LIBRARY", "libm.so.6", /*overwrite=*/1);
  EXPECT_THAT(ListMetalDevices().status(), Fails(StatusCode::kFailedPrecondition, "lacks"));
}

TEST_P(MetalTest, StatesWhatTheSystemAndTheGpuAllow) {
  EXPECT_EQ(device_->info().target, "metal");
  Reopen("FAMILY", "6");
  EXPECT_EQ(device_->info().target, "metal:basic");
  Set("FAMILY", "0");
  EXPECT_THAT(Must(ListMetalDevices())[0].unusable, HasSubstr("unified memory"));
  Set("SYSTEM", "12");
  EXPECT_THAT(Must(ListMetalDevices())[0].unusable, HasSubstr("macOS 13"));
  EXPECT_THAT(OpenMetalDevice(0).status(), Fails(StatusCode::kFailedPrecondition, "Version 12"));
}

TEST_P(MetalTest, StaysWithinTheWorkingSet) {
  Reopen("MEMORY", "1000000");
  const DeviceAddress first = Must(device_->Allocate(600000));
  const auto exhausted = Fails(StatusCode::kResourceExhausted, "out of memory");
  EXPECT_THAT(device_->Allocate(600000).status(), exhausted);
  device_->Free(first);
  Must(device_->Allocate(600000));
  Reopen("FAULT", "memory:1");
  EXPECT_THAT(device_->Allocate(4).status(), exhausted);
}

TEST_P(MetalTest, AlignsBuffersThatMetalDoesNot) {
  Reopen("FAULT", "offset:16");
  const DeviceAddress out = Put(Words(32));
  EXPECT_EQ(out % 256, 0);
  Execute({{Load(kCopy), 1, {0, 0, 0, out, Put(Pattern(32))}}});
  EXPECT_TRUE(Same(Get(out, 32), Pattern(32)));
  EXPECT_THAT(device_->Copy(out + 4, out, 128), Fails(StatusCode::kOutOfRange, "outside"));
}

TEST_P(MetalTest, RefusesKernelsThatItCannotRun) {
  Reopen("FAULT", "compile:lathe_kernel");
  EXPECT_THAT(device_->Load(Compile()).status(),
              Fails(StatusCode::kFailedPrecondition, "kernel k: it does not compile: error:"));
  Reopen("FAULT", "threads:32");
  EXPECT_THAT(device_->Load(Compile()).status(),
              Fails(StatusCode::kFailedPrecondition, "64 threads"));
  EXPECT_THROW(Compile("%zero = simt.tile_zero", "metal:basic"), std::runtime_error);
}

TEST_P(MetalTest, ALostDeviceStaysLost) {
  Reopen("FAULT", "lost:2");
  const DeviceAddress out = Put(Words(32));
  const Dispatch copy{Load(kCopy), 1, {0, 0, 0, out, Put(Words(32))}};
  Must(Try(copy));
  const auto lost = Fails(StatusCode::kUnavailable, "was lost: Caused GPU Hang");
  EXPECT_THAT(Try(copy), lost);
  EXPECT_THAT(device_->Allocate(4).status(), lost);
  EXPECT_THAT(device_->Upload(out, AsBytes("word")), lost);
  EXPECT_THAT(device_->Load(Compile()).status(), lost);
  EXPECT_THAT(device_->Record({}).status(), lost);
  device_->Free(out);
}

TEST_P(MetalTest, CutsLongWorkIntoCommandBuffers) {
  constexpr int kGroups = 200;
  const DeviceAddress out = Put(Words(32 * kGroups));
  const Words in = Pattern(32 * kGroups);
  const std::filesystem::path log = Cat(testing::TempDir(), "metal-messages-", getpid());
  Set("LOG", log);
  Execute({{Load(kCopy), kGroups, {0, 0, 0, out, Put(in)}, /*work=*/int64_t{1} << 32}});
  unsetenv("STAND_IN_METAL_LOG");
  const std::string messages = Must(ReadFile(log));
  std::filesystem::remove(log);
  int commits = 0;
  for (size_t at = 0; (at = messages.find("\ncommit\n", at + 1)) != std::string::npos;) ++commits;
  EXPECT_EQ(commits, kGroups / 2);
  EXPECT_TRUE(Same(Get(out, in.size()), in));
}

// The stand-in cannot show contraction, as it does not optimise.
TEST_P(MetalTest, ForbidsContraction) {
  EXPECT_THAT(Compile().code, HasSubstr("#pragma METAL fp contract(off)"));
}

TEST_P(MetalTest, TheStandInCorruptsChosenKernels) {
  const Words twos(32, std::bit_cast<uint32_t>(2.0f));
  const auto result = [&](const char* fault) {
    Reopen("FAULT", fault);
    const DeviceAddress out = Put(Words(32));
    Execute({{Load(kCopy), 1, {0, 0, 0, out, Put(twos)}}});
    return std::bit_cast<float>(Get(out, 32)[31]);
  };
  EXPECT_EQ(result("wrong:= dot4("), 2);
  EXPECT_EQ(result("wrong:// copy"), -0.75);
  EXPECT_THAT(result("nan:// copy"), testing::IsNan());
}

TEST_P(MetalTest, TheStandInCatchesFaultyKernels) {
  const std::pair<const char*, const char*> cases[] = {
      {"%at = simt.advance %out, %c32 by 4\nsimt.store %at, %id", "out of bounds access"},
      {"%at = simt.advance %out, %c1 by 4\nsimt.store %at, %id, %id", "misaligned access"},
      {"simt.shared_store %c256, %id", "out of bounds threadgroup"},
      {"simt.shared_store %c0, %id\n%word = simt.shared_load %c0 : i32", "race"},
      {"%odd = arith.cmpi eq, %id, %c1 : i32\nscf.if %odd { simt.barrier }", "divergent barrier"},
      {"%at = arith.andi %id, %c16 : i32\n%a = simt.tile_load %at {stride = 16 : i32} : "
       "!simt.tile_a",
       "divergent matrix"},
  };
  for (const auto& [body, fault] : cases) {
    EXPECT_THAT(Try(body), Fails(StatusCode::kUnavailable, fault));
  }
}

TEST_P(MetalTest, TheStandInCatchesBuffersThatAreNotResident) {
  const auto other = Must(OpenMetalDevice(0));
  EXPECT_THAT(Try({Load(kCopy), 1, {0, 0, 0, Put(Words(32)), Must(other->Allocate(128))}}),
              Fails(StatusCode::kUnavailable, "not resident"));
}

TEST_P(MetalTest, TheStandInCatchesMisusedObjects) {
  using metal::Send;
  device_ = nullptr;
  EXPECT_DEATH(metal::ToString("text"), "no autorelease pool");
  EXPECT_DEATH(std::exit(metal::Library().MTLCopyAllDevices() ? 0 : 1), "leaked");
  EXPECT_DEATH(
      {
        const metal::AutoreleasePool pool;
        Send(metal::ToString("text"), "release");
      },
      "after its last release");
  const metal::AutoreleasePool pool;
  EXPECT_DEATH(Send(metal::ToString("text"), "commit"), "unknown selector commit");
}

}  // namespace

Backend TheBackend() {
  return {SimtCompiler(EmitMsl),
          {Family("metal", "7", "metal"), Family("metal_basic", "6", "metal:basic")},
          ListMetalDevices,
          OpenMetalDevice};
}

}  // namespace lathe
