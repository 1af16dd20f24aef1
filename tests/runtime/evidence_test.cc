// Tuned kernels against their twins, on a made-up model whose tuned kernels round to int8.
#include <algorithm>
#include <array>
#include <cmath>
#include <random>

#include "tests/runtime/fake_gpu.h"
#include "tests/runtime/fixtures.h"

namespace lathe {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;
using Arguments = void* const*;
using Pages = std::byte* const* const*;

constexpr int kWidth = 32;
constexpr int kVocabulary = 300;
constexpr int kF32Cache = 1024;  // The f16 cache lies before it.

enum class Defect : uint8_t {
  kNone,
  kTooLarge,
  kNan,
  kSkipsLastRow,
  kOneValue,
  kFirstPageOnly,
  kFirstSequenceOnly,
  kStrayCacheWrite,
  kOneLogit,
  kHalfTheVocabulary,
  kNoChoice,
  kOneNearTie,
  kNeighbouringId,
  kDenseSelection,
  kOneScore,
};
Defect defect = Defect::kNone;

template <bool kTuned>
bool Has(Defect kind) {
  return kTuned && defect == kind;
}

float* Floats(void* pointer) { return static_cast<float*>(pointer); }

template <bool kTuned>
std::vector<float> Product(Arguments arguments, int64_t row, int outputs) {
  std::vector<float> x(Floats(arguments[0]) + row * kWidth,
                       Floats(arguments[0]) + (row + 1) * kWidth);
  const float step = std::max({-std::ranges::min(x), std::ranges::max(x), 1e-9F}) / 127;
  for (float& value : x) value = kTuned ? std::round(value / step) * step : value;
  std::vector<float> y(outputs);
  const float* weight = Floats(arguments[1]);
  for (float& sum : y) {
    for (const float value : x) sum += value * *weight++;
  }
  return y;
}

void Embed(Arguments arguments, int64_t row, void*, int64_t, int64_t, Pages) {
  const int32_t token = static_cast<const int32_t*>(arguments[2])[row];
  std::copy_n(Floats(arguments[1]) + token * kWidth, kWidth, Floats(arguments[0]) + row * kWidth);
}

template <bool kTuned>
void Layer(Arguments arguments, int64_t row, void*, int64_t rows, int64_t, Pages pages) {
  std::vector<float> y = Product<kTuned>(arguments, row, kWidth);
  const int32_t position = static_cast<const int32_t*>(arguments[3])[row];
  std::byte* page = pages[Has<kTuned>(Defect::kFirstSequenceOnly) ? 0 : row]
                         [Has<kTuned>(Defect::kFirstPageOnly) ? 0 : position / kPagePositions];
  for (int i = 0; i < 4; ++i) {
    Floats(page + kF32Cache)[position % kPagePositions * 4 + i] = y[i];
    reinterpret_cast<_Float16*>(page)[position % kPagePositions * 4 + i] = y[i];
  }
  if (Has<kTuned>(Defect::kStrayCacheWrite)) reinterpret_cast<_Float16*>(page)[30 * 4] = 9;
  for (float& value : y) value *= Has<kTuned>(Defect::kTooLarge) ? 1.1F : 1;
  if (row == rows - 1) {
    if (Has<kTuned>(Defect::kSkipsLastRow)) return;
    if (Has<kTuned>(Defect::kNan)) y[5] = NAN;
    if (Has<kTuned>(Defect::kOneValue)) y[5] += 8;
  }
  y.back() = kTuned ? NAN : 0;  // Padding, which no one compares.
  std::ranges::copy(y, Floats(arguments[2]) + row * kWidth);
}

template <bool kTuned>
void Head(Arguments arguments, int64_t row, void*, int64_t, int64_t, Pages) {
  std::vector<float> y = Product<kTuned>(arguments, row, kVocabulary);
  if (Has<kTuned>(Defect::kOneLogit)) y.back() += 3;  // 3% of the row's norm.
  std::ranges::copy(y, Floats(arguments[2]) + row * kVocabulary);
}

template <bool kTuned>
void Choose(Arguments arguments, int64_t row, void*, int64_t, int64_t, Pages) {
  const int outputs = Has<kTuned>(Defect::kHalfTheVocabulary) ? kVocabulary / 2 : kVocabulary;
  std::vector<float> y = Product<kTuned>(arguments, row, outputs);
  if (Has<kTuned>(Defect::kOneNearTie)) {
    *std::ranges::max_element(y) = 0;
    defect = Defect::kNone;
  }
  const bool none = Has<kTuned>(Defect::kNoChoice) || std::isnan(y[0]);
  static_cast<int32_t*>(arguments[2])[row] = none ? -1 : std::ranges::max_element(y) - y.begin();
}

constexpr int kIdLimit = 1000;
constexpr int kSelected = 100;

// Reads ids, fractions and a selection, and writes ids, a row and scores.
template <bool kTuned>
void Select(Arguments arguments, int64_t row, void*, int64_t, int64_t span, Pages) {
  const auto at = [&](int argument) { return Floats(arguments[argument]) + row * kSelected; };
  const int32_t position = static_cast<const int32_t*>(arguments[3])[row];
  const std::span selection(at(2), kSelected);
  EXPECT_TRUE(std::ranges::is_sorted(selection, std::less_equal()));
  EXPECT_LE(selection.back(), std::max(position, kSelected - 1));
  for (int i = 0; i < kSelected; ++i) {
    EXPECT_TRUE(at(0)[i] == std::floor(at(0)[i]) && at(0)[i] >= 0 && at(0)[i] < kIdLimit);
    EXPECT_GT(at(1)[i], 0);
    EXPECT_LT(at(1)[i], 1);
    at(4)[i] = at(0)[i] + (Has<kTuned>(Defect::kNeighbouringId) && i == 7 ? 1 : 0);
    at(5)[i] = Has<kTuned>(Defect::kDenseSelection) ? i : selection[i];
  }
  float* scores = Floats(arguments[6]) + row * span;
  std::fill_n(scores, kTuned ? span : position + 1, 3);  // No one reads past the position.
  if (Has<kTuned>(Defect::kOneScore)) scores[position] = 2;
}

Program FloatProgram() {
  using enum Binding::Kind;
  constexpr int64_t kRow = 4 * kWidth;
  Program program = {
      .decode_rows = 4,
      .row_multiple = 8,
      .gpus = {"vulkan"},
      .caches = {{512, true, {1, 0}, {1, 0}}, {1024, false, {1, kF32Cache}, {1, kF32Cache}}},
      .vocabulary = kVocabulary,
      .logits_stride = kVocabulary,
      .max_context = 1000};
  const auto tuned = [](const std::string& name, CpuKernel fast, CpuKernel plain) {
    return Kernel{name, {FakeStage(name, fast)}, 1, {FakeStage(name + " twin", plain)}};
  };
  program.kernels = {{"embed", {FakeStage("embed", Embed)}, 1},
                     tuned("layer", Layer<true>, Layer<false>),
                     tuned("head", Head<true>, Head<false>),
                     tuned("choose", Choose<true>, Choose<false>)};
  program.weights = {{.source = "w",
                      .source_bytes = kVocabulary * kRow,
                      .bytes = kVocabulary * kRow,
                      .device = 1}};
  const Launch embed = {0, false, {{kRows, 0, kWidth, kRow}, {kWeight}, {kTokens}}};
  const Launch layer = {1,
                        false,
                        {{kRows},
                         {kWeight},
                         {kRows, kRow, kWidth - 1, kRow},
                         {kPositions},
                         {kCache, 0, 1},
                         {kCache, 1, 1}}};
  const Launch head = {2, true, {{kRows}, {kWeight}, {kLogits, 0, kVocabulary, 4 * kVocabulary}}};
  program.prefill = program.decode = {2 * kRow, 0, {embed, layer, layer, head}};
  program.greedy = {2 * kRow, 0, {embed, layer, {3, true, {{kRows}, {kWeight}, {kChoices}}}}};
  return program;
}

class EvidenceTest : public ::testing::Test {
 protected:
  EvidenceTest() {
    defect = Defect::kNone;
    Draw(1);
  }
  void Draw(int seed) {
    std::mt19937 random(seed);
    std::ranges::generate(weights_, [&] { return std::normal_distribution<float>()(random); });
  }
  absl::Status Start(const CompileCache& cache = CompileCache("")) {
    engine_.reset();
    gpu_.Forget();
    const WeightSources sources = {{{nullptr, std::as_bytes(std::span(weights_))}}};
    ASSIGN_OR_RETURN(
        engine_, Engine::Create(program_, sources, {.threads = 1}, FakeGpus({&gpu_, 1}), cache));
    return absl::OkStatus();
  }
  std::vector<std::string> Fallbacks() const {
    std::vector<std::string> lines;
    for (const auto& [what, choice, why, fallback] : engine_->evidence()) {
      if (fallback) lines.push_back(Cat(what, ": ", why));
    }
    return lines;
  }
  Logits FirstLogits() { return Feed(*engine_, engine_->NewSequence(), {7}).value(); }

  ScratchFolder folder_;
  CompileCache cache_{folder_.path()};
  GpuBench gpu_;
  Program program_ = FloatProgram();
  std::array<float, size_t{kVocabulary} * kWidth> weights_{};
  std::unique_ptr<Engine> engine_;
};

TEST_F(EvidenceTest, RoundingAndNearTiesAreNoFault) {
  for (int seed = 0; seed < 20; ++seed) {
    Draw(seed);
    defect = seed % 2 ? Defect::kOneNearTie : Defect::kNone;
    program_.decode_rows = 1 + seed % 4;
    program_.max_context = seed < 10 ? 1 + 8 * seed : 1000;
    ASSERT_OK(Start());
    EXPECT_THAT(Fallbacks(), IsEmpty());
    EXPECT_EQ(engine_->evidence().at(0).choice, "3 of 3 kernels agree with their twins");
  }
}

TEST_F(EvidenceTest, EachDefectIsCaughtInItsOwnKernel) {
  using enum Defect;
  const std::string layer = "kernel layer: on vulkan:0 (Fake) it ";
  for (const auto& [kind, message] : std::vector<std::pair<Defect, std::string>>{
           {kTooLarge, layer + "differs from its twin by 11%, where rounding explains 5%"},
           {kNan, layer + "gives NaN"},
           {kSkipsLastRow, layer + "differs"},
           {kOneValue, layer + "differs"},
           {kFirstPageOnly, layer + "differs"},
           {kFirstSequenceOnly, layer + "differs"},
           {kStrayCacheWrite, layer + "differs"},
           {kOneLogit, "kernel head: on vulkan:0 (Fake) it differs"},
           {kHalfTheVocabulary, "kernel choose: on vulkan:0 (Fake) it chooses other tokens"},
           {kNoChoice, "kernel choose: on vulkan:0 (Fake) it gives NaN or no token"}}) {
    defect = kind;
    ASSERT_OK(Start());
    EXPECT_THAT(Fallbacks(), ElementsAre(HasSubstr(message))) << static_cast<int>(kind);
  }
}

TEST_F(EvidenceTest, IdsAndSelectionsAreValidAndComparedExactly) {
  using enum Binding::Kind;
  using enum Binding::Content;
  using enum Defect;
  constexpr int64_t kRow = 4 * kSelected;
  program_.kernels.push_back(
      {"select", {FakeStage("select", Select<true>)}, 1, {FakeStage("twin", Select<false>)}});
  program_.prefill.row_bytes = 5 * kRow;
  program_.prefill.score_bytes = 4;
  program_.prefill.launches.push_back({4,
                                       false,
                                       {{kRows, 0, 0, kRow, kIds, kIdLimit},
                                        {kRows, kRow, 0, kRow, kFractions, 1},
                                        {kRows, 2 * kRow, 0, kRow, kSelection, kSelected},
                                        {kPositions},
                                        {kRows, 3 * kRow, kSelected, kRow, kIds},
                                        {kRows, 4 * kRow, kSelected, kRow},
                                        {kScores, 0, 1}}});
  ASSERT_OK(Start());
  EXPECT_EQ(engine_->evidence().at(0).choice, "4 of 4 kernels agree with their twins");
  for (const Defect kind : {kNeighbouringId, kDenseSelection, kOneScore}) {
    defect = kind;
    ASSERT_OK(Start());
    EXPECT_THAT(Fallbacks(), ElementsAre(HasSubstr("kernel select"))) << static_cast<int>(kind);
  }
}

TEST_F(EvidenceTest, TheTwinRunsInPlaceOfAWrongKernelAndTheVerdictIsKept) {
  const Program tuned = program_;
  program_.kernels[2].stages = std::exchange(program_.kernels[2].twin, {});
  ASSERT_OK(Start());
  const Logits plain = FirstLogits();
  program_ = tuned;
  ASSERT_OK(Start());
  EXPECT_NE(FirstLogits(), plain);

  defect = Defect::kOneLogit;
  ASSERT_OK(Start(cache_));
  EXPECT_EQ(FirstLogits(), plain);
  const std::vector<std::string> reported = Fallbacks();
  ASSERT_OK(Start(cache_));
  EXPECT_EQ(gpu_.calls["Launch"] + gpu_.calls["Load head"] + gpu_.calls["Load layer twin"], 0);
  EXPECT_EQ(Fallbacks(), reported);
  EXPECT_THAT(engine_->evidence()[0].why, HasSubstr("3 verdicts were cached"));
  EXPECT_EQ(FirstLogits(), plain);
  EXPECT_THAT(cache_.List().value(), IsEmpty());
  EXPECT_EQ(cache_.Clear().value(), 3);
}

TEST_F(EvidenceTest, AVerdictIsForOneCodeDeviceAndDriver) {
  ASSERT_OK(Start(cache_));
  for (std::string* part : {&gpu_.info.name, &gpu_.info.driver, &program_.kernels[1].stages[0].code,
                            &program_.kernels[1].twin[0].code}) {
    *part += "'";
    for (const int loads : {1, 0}) {
      ASSERT_OK(Start(cache_));
      EXPECT_EQ(gpu_.calls["Load layer twin"], loads);
    }
  }
}

TEST_F(EvidenceTest, DamagedWeightsGiveNoVerdict) {
  weights_.fill(NAN);
  ASSERT_OK(Start(cache_));
  EXPECT_THAT(Fallbacks(), IsEmpty());
  EXPECT_THAT(engine_->evidence()[0].why, HasSubstr("3 twins gave nothing to compare with"));
  EXPECT_THAT(folder_.Names(), IsEmpty());
}

TEST_F(EvidenceTest, AKernelThatDoesNotLoadIsReplacedForNow) {
  const auto refuse = [this](const std::string& prefix) {
    gpu_.fault = [prefix](const std::string& call) {
      return (call + ".").starts_with(prefix) ? absl::InternalError("refused") : absl::OkStatus();
    };
  };
  refuse("Load head.");
  ASSERT_OK(Start(cache_));
  EXPECT_THAT(Fallbacks(), ElementsAre(HasSubstr("does not load")));
  EXPECT_EQ(FirstLogits().size(), size_t{kVocabulary});
  refuse("Load head");
  EXPECT_THAT(Start(cache_), FailsWith("kernel head: vulkan:0 (Fake): refused"));
  gpu_.fault = nullptr;
  ASSERT_OK(Start(cache_));
  EXPECT_THAT(Fallbacks(), IsEmpty());
}

TEST_F(EvidenceTest, ALostDeviceIsNoKernelsFault) {
  for (const int launch : {1, 2}) {  // The twin's, and the kernel's.
    gpu_.fault = [&](const std::string&) {
      return gpu_.calls["Launch"] >= launch ? absl::UnavailableError("lost") : absl::OkStatus();
    };
    EXPECT_TRUE(absl::IsUnavailable(Start(cache_)));
    EXPECT_THAT(folder_.Names(), IsEmpty());
  }
}

}  // namespace
}  // namespace lathe
