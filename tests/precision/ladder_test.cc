// The ladder and its gate, with no model and no device.
#include <gmock/gmock.h>

#include <cmath>
#include <fstream>
#include <nlohmann/json.hpp>

#include "api/loading/int6_report.h"
#include "api/loading/precision.h"
#include "support/files.h"
#include "support/status.h"

namespace lathe {
namespace {

namespace fs = std::filesystem;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

const DeviceInfo kCuda = {.api = Api::kCuda, .name = "A100", .driver = "12.8"};
const Variant kB = {"bf16", 0.0};
const Variant k4 = {"int4-sparse", 0.2};
const Variant k6 = {"int6-bridge", 0.1, std::string(kInt6Kernel)};
const Int6Measurement kGood = {
    .exact = true, .imma_sp_seen = true, .two_pass_tops = 90, .single_pass_tops = 150};

class LadderTest : public ::testing::Test {
 protected:
  LadderTest() { fs::create_directories(cache_.path); }
  ~LadderTest() override { fs::remove_all(cache_.path); }

  std::string Write(const std::string& name, std::string_view content) const {
    std::ofstream(cache_.path / name) << content;
    return cache_.path / name;
  }

  // Why the gate is closed, or nothing.
  std::string Gate(const RunOptions& run, const DeviceInfo& device = kCuda) const {
    return Cat(Int6Gate(run, device, kInt6Kernel, cache_).message());
  }
  std::string GateOf(std::string_view content, double min_tops = 100) const {
    return Gate({.int6_report = Write("report", content), .min_tops = min_tops});
  }

  absl::StatusOr<PrecisionChoice> Choose(const RunOptions& run, const DeviceInfo& device,
                                         const std::vector<Variant>& variants) const {
    return ChoosePrecision(run, device, variants, [&](const Variant& variant) {
      return Int6Gate(run, device, variant.kernel, cache_);
    });
  }

  // The choice as b, 4 or 6, and how many steps down were said. "--" is an error.
  std::string Outcome(const RunOptions& run, const DeviceInfo& device,
                      const std::vector<Variant>& variants) const {
    const auto choice = Choose(run, device, variants);
    if (!choice.ok()) return "--";
    const std::string& name = variants[choice->variant].precision;
    EXPECT_EQ(choice->decisions[0].choice, name);
    return Cat(name == "bf16" ? 'b' : name[3],
               std::ranges::count(choice->decisions, true, &Decision::fallback));
  }

  std::vector<std::string> Steps(const RunOptions& run, const DeviceInfo& device,
                                 const std::vector<Variant>& variants) const {
    const PrecisionChoice choice = Choose(run, device, variants).value();
    std::vector<std::string> steps;
    for (const Decision& step : choice.decisions) {
      if (step.fallback) steps.push_back(Cat(step.choice, ": ", step.why));
    }
    return steps;
  }

  CacheFolder cache_ = {fs::temp_directory_path() / Cat("lathe-ladder-", getpid())};
};

TEST_F(LadderTest, EveryModeDeviceVariantAndReport) {
  const std::vector<std::vector<Variant>> artifacts = {{kB}, {kB, k4}, {kB, k6}, {kB, k4, k6},
                                                       {k4}, {k6},     {k4, k6}};
  struct Row {
    std::string mode;
    std::string open;    // On CUDA with a passing report: an outcome for each artifact.
    std::string closed;  // On CUDA with any other.
    std::string no_cuda;
  };
  const Row table[] = {
      {"auto", "b0 40 60 60 40 60 60", "b0 40 b1 41 40 -- 41", "b0 b1 b1 b2 -- -- --"},
      {"int6-bridge", "b2 41 60 60 41 60 60", "b2 41 b2 41 41 -- 41", "b2 b2 b2 b2 -- -- --"},
      {"int4-sparse", "b1 40 b1 40 40 -- 40", "b1 40 b1 40 40 -- 40", "b1 b1 b1 b1 -- -- --"},
      {"bf16", "b0 b0 b0 b0 -- -- --", "b0 b0 b0 b0 -- -- --", "b0 b0 b0 b0 -- -- --"}};
  const std::string passing = Write("passing", Int6Report(kCuda, kGood).dump());
  const std::string reports[] = {
      passing,
      "",
      cache_.path / "absent",
      Write("malformed", "{"),
      Write("other", Int6Report({.name = "H100"}, kGood).dump()),
      Write("slow", Int6Report(kCuda, {false, true, true, 99, 99}).dump()),
      Write("emulated", Int6Report(kCuda, {true, true, true, 999, 999}).dump())};

  for (const Row& row : table) {
    for (const Api api : {Api::kCuda, Api::kCpu, Api::kVulkan, Api::kMetal}) {
      for (const std::string& report : reports) {
        std::string outcomes;
        for (const std::vector<Variant>& variants : artifacts) {
          outcomes += " " + Outcome({.precision = row.mode, .int6_report = report},
                                    {.api = api, .name = kCuda.name}, variants);
        }
        const std::string& on_cuda = report == passing ? row.open : row.closed;
        EXPECT_EQ(outcomes.substr(1), api == Api::kCuda ? on_cuda : row.no_cuda)
            << row.mode << " on " << ApiName(api) << " with " << report;
      }
    }
  }
}

TEST_F(LadderTest, OnlyAutoHeedsKl) {
  ASSERT_TRUE(CacheInt6Report(kCuda, Int6Report(kCuda, kGood), cache_).ok());
  for (const auto& [limit, outcome] : {std::pair(0.25, "60"), {0.1, "60"}, {0.09, "b2"}}) {
    EXPECT_EQ(Outcome({.max_kl = limit}, kCuda, {kB, k4, k6}), outcome) << limit;
  }
  const Variant unmeasured = {k6.precision, std::nullopt, k6.kernel};
  EXPECT_THAT(Steps({.max_kl = 0.15}, kCuda, {kB, k4, unmeasured}),
              ElementsAre(HasSubstr("bf16 in place of int6-bridge: its KL was not measured"),
                          "bf16 in place of int4-sparse: its KL of 0.2 is above --max-kl 0.15"));
  EXPECT_EQ(Outcome({.max_kl = HUGE_VAL}, kCuda, {kB, k4, unmeasured}), "41");
  EXPECT_EQ(Outcome({.precision = "int6-bridge"}, kCuda, {kB, unmeasured}), "60");
  EXPECT_EQ(Outcome({.precision = "int4-sparse", .max_kl = 0}, kCuda, {kB, k4}), "40");
}

TEST_F(LadderTest, EachStepHasItsReason) {
  EXPECT_THAT(Steps({.precision = "INT6_BRIDGE_IMMA_FAST"}, {}, {kB, k4}),
              ElementsAre("bf16 in place of int6-bridge: the artifact has no such variant",
                          HasSubstr("int4-sparse: it needs a CUDA device")));
  EXPECT_THAT(Steps({}, kCuda, {k4, k6}), ElementsAre(HasSubstr("`lathe devices --check`")));
  EXPECT_THAT(Cat(Choose({}, {}, {k4}).status().message()), HasSubstr("bf16 in --precision"));
}

TEST_F(LadderTest, AModelWithoutVariantsRunsAsStored) {
  EXPECT_FALSE(AsStored({}, "q4_0").fallback);
  EXPECT_FALSE(AsStored({.precision = "bf16_quality"}, "f32").fallback);
  EXPECT_FALSE(AsStored({.precision = "int4_sparse_fast"}, "int4-sparse").fallback);
  EXPECT_TRUE(AsStored({.precision = "bf16"}, "q4_0").fallback);
  EXPECT_EQ(AsStored({.precision = "int6-bridge"}, "f16").choice, "f16 in place of int6-bridge");
}

TEST_F(LadderTest, BadOptionsAreRefused) {
  EXPECT_TRUE(CheckPrecisionOptions({}).ok());
  EXPECT_FALSE(CheckPrecisionOptions({.precision = "int5"}).ok());
  EXPECT_FALSE(CheckPrecisionOptions({.max_kl = NAN}).ok());
  EXPECT_FALSE(CheckPrecisionOptions({.min_tops = -1}).ok());
}

TEST_F(LadderTest, AReportPassesOnlyAsItIs) {
  const Json least = Json::parse(R"({
      "claim_gate": {"fused_two_pass_kernel_measured": true, "imma_sp_sass_observed": true},
      "metrics": {"avg_hardware_imma_tops": 100}})");
  const auto with = [&](const std::string& pointer, const Json& value) {
    Json edited = least;
    edited[Json::json_pointer(pointer)] = value;
    return GateOf(edited.dump());
  };
  EXPECT_EQ(GateOf(least.dump()), "");
  EXPECT_THAT(GateOf(least.dump(), 100.5), HasSubstr("is 100, below --min-tops 100.5"));
  for (const std::string key : {"fused_two_pass_kernel_measured", "imma_sp_sass_observed"}) {
    for (const Json& value : Json::parse(R"([false, 1, 1.0, "true", [true], {}, null])")) {
      EXPECT_THAT(with("/claim_gate/" + key, value), HasSubstr(key)) << value;
    }
  }
  for (const Json& value : Json::parse(R"([99.999, -200, "200", true, [200], null])")) {
    EXPECT_THAT(with("/metrics/avg_hardware_imma_tops", value), HasSubstr("imma_tops")) << value;
  }
  for (const char* rate : {"NaN", "Infinity"}) {
    std::string text = least.dump();
    EXPECT_THAT(GateOf(text.replace(text.find("100"), 3, rate)), HasSubstr("not finite"));
  }
  EXPECT_THAT(with("/claim_gate", true), HasSubstr("is missing"));
  EXPECT_THAT(with("/metrics", 200), HasSubstr("is missing"));
  EXPECT_EQ(with("/device", "A100"), "");
  EXPECT_EQ(with("/device/name", "A100"), "");
  EXPECT_THAT(with("/device/name", "H100"), HasSubstr("another device, \"H100\" and not \"A100\""));
  EXPECT_THAT(with("/device", 0), HasSubstr("another device"));
  EXPECT_THAT(with("/kernel", "lathe-int6-bridge-0"), HasSubstr("another kernel"));
  EXPECT_THAT(with("/emulated", true), HasSubstr("emulation"));
  EXPECT_THAT(with("/report_version", 2), HasSubstr("version 2"));
  for (const char* text : {"", "true", "[]", "{\"claim_gate\":"}) {
    EXPECT_THAT(GateOf(text), HasSubstr("malformed")) << text;
  }
  EXPECT_THAT(GateOf("\x80"), HasSubstr("not valid UTF-8"));
  EXPECT_THAT(Gate({.int6_report = cache_.path}), HasSubstr("cannot be read"));
}

TEST_F(LadderTest, AReportMayComeFromAnyShell) {
  const Json report = Int6Report(kCuda, kGood);
  std::string little = "\xFF\xFE";
  std::string big = "\xFE\xFF";
  for (const char c : report.dump() + "\r\n") {
    little += {c, '\0'};
    big += {'\0', c};
  }
  for (const std::string& text : {"\xEF\xBB\xBF" + report.dump(), little, big}) {
    EXPECT_EQ(GateOf(text), "");
  }
  EXPECT_THAT(GateOf(little + "x"), HasSubstr("UTF-16"));

  Json printed;
  printed["devices"][0]["device"] = "cpu";
  printed["devices"][1]["int6_report"] = Int6Report({.name = "H100"}, kGood);
  EXPECT_THAT(GateOf(printed.dump()), HasSubstr("another device"));
  printed["devices"][2]["int6_report"] = report;
  EXPECT_EQ(GateOf(printed.dump()), "");
}

TEST_F(LadderTest, ACachedReportIsForOneDeviceAndDriver) {
  const fs::path path = CacheInt6Report(kCuda, Int6Report(kCuda, kGood), cache_).value();
  EXPECT_EQ(Json::parse(ReadFile(path).value())["metrics"]["avg_hardware_imma_tops"], 150);
  EXPECT_EQ(Gate({}), "");
  EXPECT_THAT(Gate({}, {.name = "A100", .driver = "13.0"}), HasSubstr("no int6 report"));
  EXPECT_THAT(Gate({}, {.name = "H100", .driver = "12.8"}), HasSubstr("no int6 report"));
  EXPECT_THAT(GateOf("{}"), HasSubstr("is missing"));  // A named one has no stand-by.
  EXPECT_EQ(cache_.Clear().value(), 1);
  EXPECT_THAT(Gate({}), HasSubstr("no int6 report"));
}

TEST_F(LadderTest, NoThresholdLetsABadMeasurementPass) {
  for (const Int6Measurement& bad :
       {Int6Measurement{true, true, true, 999, 999}, Int6Measurement{false, false, true, 999, 999},
        Int6Measurement{false, true, false, 999, 999}}) {
    Json report = Int6Report(kCuda, bad);
    report.erase("emulated");
    EXPECT_THAT(GateOf(report.dump(), 0), HasSubstr("is false, and not true"));
  }
}

}  // namespace
}  // namespace lathe
