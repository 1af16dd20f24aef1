#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>
#include <string>
#include <utility>
#include <vector>

#include "quantize/budget.h"
#include "quantize/encoder.h"

namespace lathe::quantize {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::HasSubstr;

ThreadPool& Pool() {
  static const auto pool = *ThreadPool::Create(1);
  return *pool;
}

std::vector<float> Normal(int64_t count, int seed, float deviation = 1) {
  std::mt19937 random(seed);
  std::normal_distribution<float> normal(0, deviation);
  std::vector<float> values(count);
  for (float& value : values) value = normal(random);
  return values;
}

// Rows whose columns differ in size and follow the ones a little and far before them.
std::vector<float> Inputs(int64_t rows, int64_t width) {
  std::vector<float> x = Normal(rows * width, 1);
  for (int64_t i = 0; i < rows * width; ++i) {
    if (i % width >= 67) x[i] += 0.5F * x[i - 3] + 0.45F * x[i - 67];
  }
  for (int64_t i = 0; i < rows * width; ++i) x[i] *= static_cast<float>(1 + i % width * 7 % 11);
  return x;
}

Metric MetricOf(const std::vector<float>& inputs, int64_t width, ThreadPool& pool = Pool()) {
  Moments moments(width);
  moments.Add(inputs, pool);
  return *Metric::Of(moments, pool);
}

struct Encoded {
  std::vector<std::byte> blocks;
  double damage = 0;
};

Encoded EncodeAll(const Format& format, const std::vector<float>& weights, const Metric& metric,
                  ThreadPool& pool = Pool()) {
  Encoded result{std::vector<std::byte>(format.Bytes(std::ssize(weights)))};
  const auto damage =
      Encode(format, Matrix::Of(weights, metric.width()), metric, result.blocks, pool);
  EXPECT_TRUE(damage.ok()) << damage.status();
  result.damage = damage.value_or(NAN);
  return result;
}

// The sum over rows of e U D U^T e^T.
double DamageOf(const std::vector<float>& a, const std::vector<float>& b, const Metric& metric) {
  const int64_t width = metric.width();
  std::vector<double> errors(width);
  double sum = 0;
  for (int64_t row = 0; row < std::ssize(a); row += width) {
    for (int64_t j = 0; j < width; ++j) {
      double miss = errors[j] = a[row + metric.order()[j]] - b[row + metric.order()[j]];
      for (int64_t k = 0; metric.feedback() && k < j; ++k) {
        miss += errors[k] * metric.feedback()->at(k, j);
      }
      sum += metric.importance()[j] * miss * miss;
    }
  }
  return sum * metric.unit();
}

TEST(Moments, AreExactForSmallIntegersOnEachInstructionSet) {
  constexpr int kWidth = 96;
  constexpr int kRows = 600;
  std::vector<float> x = Normal(kRows * kWidth, 0, 4);
  for (float& value : x) value = std::round(value);
  std::vector<float> expected(kWidth * kWidth);
  for (int i = 0; i < kWidth * kWidth; ++i) {
    for (int r = 0; r < kRows * kWidth; r += kWidth) {
      expected[i] += x[r + i / kWidth] * x[r + i % kWidth];
    }
  }
  const Vectors best = VectorsInUse();
  for (const Vectors vectors : {Vectors::kBaseline, Vectors::kAvx2, Vectors::kAvx512}) {
    VectorsInUse() = std::min(vectors, best);
    Moments moments(kWidth);
    moments.Add(std::span(x).first(3 * kWidth), Pool());
    moments.Add(std::span(x).subspan(3 * kWidth), Pool());
    EXPECT_EQ(moments.count(), kRows);
    for (int i = 0; i < kWidth * kWidth; ++i) {
      ASSERT_EQ(moments.Sum(i / kWidth, i % kWidth), expected[i]) << i;
    }
  }
}

TEST(Metric, FactorsTheMomentsWithShrunkCorrelations) {
  constexpr int kWidth = 160;
  constexpr int kRows = 320;
  Moments moments(kWidth);
  moments.Add(Inputs(kRows, kWidth), Pool());
  const Metric metric = *Metric::Of(moments, Pool());
  const auto product = [&](int i, int j) {
    double sum = 0;
    for (int k = std::max(i, j); k < kWidth; ++k) {
      sum += metric.feedback()->at(i, k) * metric.importance()[k] * metric.feedback()->at(j, k);
    }
    return sum * metric.unit() * kRows;
  };
  const auto moment = [&](int i, int j) {
    return moments.Sum(metric.order()[i], metric.order()[j]);
  };
  double kept = 0;
  double all = 0;
  for (int j = 1; j < kWidth; ++j) {
    kept += std::abs(product(0, j));
    all += std::abs(moment(0, j));
  }
  EXPECT_GT(kept / all, 0.5);
  EXPECT_LT(kept / all, 1);
  for (int i = 0; i < kWidth; ++i) {
    EXPECT_GE(product(i, i), moment(i, i));
    for (const int run : {16, 32, 64}) {
      EXPECT_EQ(metric.order()[i] / run, metric.order()[i / run * run] / run);
    }
    for (int j = 0; j < i; ++j) {
      const double bound = kWidth * 0x1p-24 * std::sqrt(product(i, i) * product(j, j));
      ASSERT_NEAR(product(i, j), kept / all * moment(i, j), bound) << i << ", " << j;
    }
  }
}

TEST(Metric, SurvivesFewSilentAndEqualInputs) {
  EXPECT_TRUE(MetricOf({}, 64).plain());
  EXPECT_TRUE(MetricOf(std::vector<float>(128), 64).plain());
  std::vector<float> one_column(64);
  one_column[5] = 1e12F;
  const std::vector<float> weights = Normal(64 * 8, 0);
  const Format& format = *FindFormat("q8_0");
  for (const auto& inputs : {one_column, std::vector<float>(64 * 5000, 3), Normal(64, 0, 1e-15F)}) {
    const std::vector<float> decoded =
        format.Decode(EncodeAll(format, weights, MetricOf(inputs, 64)).blocks);
    for (size_t i = 0; i < weights.size(); ++i) ASSERT_NEAR(decoded[i], weights[i], 0.25);
  }
}

TEST(Metric, RefusesInputsThatAreNotFinite) {
  for (const float bad : {NAN, INFINITY, 1e30F}) {
    std::vector<float> inputs = Normal(256, 0);
    inputs[77] = bad;
    Moments moments(64);
    moments.Add(inputs, Pool());
    EXPECT_THAT(Metric::Of(moments, Pool()).status().ToString(), HasSubstr("not all finite"));
  }
}

class EachFormat : public testing::TestWithParam<const char*> {
 protected:
  const Format& format_ = *FindFormat(GetParam());
  // Where blocks allow it, not a multiple of the tile.
  const int64_t width_ = format_.block_values == 256 ? 512 : 5 * format_.block_values;
  const Metric plain_ = Metric::Plain(width_);
  const Metric calibrated_ = MetricOf(Inputs(600, width_), width_);
};

INSTANTIATE_TEST_SUITE_P(Encoder, EachFormat,
                         testing::Values("q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "q2_k", "q3_k",
                                         "q4_k", "q5_k", "q6_k", "iq4_nl", "iq4_xs", "int4-sparse",
                                         "int6-bridge"));

TEST_P(EachFormat, BlocksHaveTheDamageThatIsReturnedAndFeedbackLowersIt) {
  const std::vector<float> weights = Normal(9 * width_, 2, 0.05F);
  const Encoded rounded = EncodeAll(format_, weights, plain_);
  const Encoded fitted = EncodeAll(format_, weights, calibrated_);
  const std::vector<float> decoded = format_.Decode(rounded.blocks);
  EXPECT_NEAR(DamageOf(weights, decoded, plain_) / rounded.damage, 1, 1e-3);
  EXPECT_NEAR(DamageOf(weights, format_.Decode(fitted.blocks), calibrated_) / fitted.damage, 1,
              1e-3);

  std::vector<float> squares(width_);
  const std::vector<float> inputs = Inputs(600, width_);
  for (size_t i = 0; i < inputs.size(); ++i) squares[i % width_] += inputs[i] * inputs[i];
  const Metric diagonal = *Metric::Diagonal(squares);
  const Encoded weighted = EncodeAll(format_, weights, diagonal);
  EXPECT_LT(weighted.damage, DamageOf(weights, decoded, diagonal));
  EXPECT_LT(fitted.damage, DamageOf(weights, format_.Decode(weighted.blocks), calibrated_));

  std::vector<float> row(width_);
  Matrix::Of(format_, rounded.blocks, width_).read(8, row.data());
  EXPECT_EQ(row, std::vector(decoded.end() - width_, decoded.end()));
}

TEST_P(EachFormat, BlocksDependOnNeitherThreadsNorVectorsNorOtherRows) {
  const std::vector<float> weights = Normal(150 * width_, 3, 0.05F);
  const Encoded expected = EncodeAll(format_, weights, calibrated_);
  const auto pool = *ThreadPool::Create(3);
  const Vectors best = std::exchange(VectorsInUse(), std::min(VectorsInUse(), Vectors::kAvx2));
  const Encoded actual =
      EncodeAll(format_, weights, MetricOf(Inputs(600, width_), width_, *pool), *pool);
  const std::vector<float> last(weights.end() - width_, weights.end());
  const Encoded alone = EncodeAll(format_, last, calibrated_);
  VectorsInUse() = Vectors::kBaseline;
  const Encoded baseline = EncodeAll(format_, weights, calibrated_);
  VectorsInUse() = best;
  EXPECT_EQ(actual.blocks, expected.blocks);
  EXPECT_EQ(actual.damage, expected.damage);
  EXPECT_TRUE(std::equal(alone.blocks.rbegin(), alone.blocks.rend(), expected.blocks.rbegin()));
  EXPECT_NEAR(baseline.damage / expected.damage, 1, 0.02);
}

TEST_P(EachFormat, HoldsZerosConstantsAndExtremes) {
  for (const Metric* metric : {&plain_, &calibrated_}) {
    for (const float value : {0.0F, 1e-38F, 0.37F, -0.37F, 60000.0F}) {
      std::vector<float> weights(width_, value);
      for (int64_t i = 0; i < width_; ++i) {
        if (format_.sparse() && i % 4 < 2) weights[i] = 0;
      }
      const std::vector<float> decoded =
          format_.Decode(EncodeAll(format_, weights, *metric).blocks);
      for (int64_t i = 0; i < width_; ++i) {
        // The coarsest scales are one of 15 multiples.
        ASSERT_NEAR(decoded[i], weights[i], std::abs(value) / 30 + 1e-30) << value << " at " << i;
      }
    }
  }
}

TEST(Encoder, PruningKeepsTheLargestPairsOrThoseThatMeetTheLargestInputs) {
  std::vector<float> weights;
  std::vector<float> squares;
  for (int i = 0; i < 8; ++i) {
    weights.insert(weights.end(), {1, 2, -7, 0, 2, 2, 4, -4});
    squares.insert(squares.end(), {100, 100, 1, 1, 1, 1, 1, 1});
  }
  const Format& format = *FindFormat("int6-bridge");
  const auto first_eight = [&](const Metric& metric) {
    std::vector<float> decoded = format.Decode(EncodeAll(format, weights, metric).blocks);
    decoded.resize(8);
    for (float& value : decoded) value = std::round(value);
    return decoded;
  };
  EXPECT_THAT(first_eight(Metric::Plain(64)), ElementsAre(0, 0, -7, 0, 0, 0, 4, -4));
  EXPECT_THAT(first_eight(*Metric::Diagonal(squares)), ElementsAre(1, 2, -7, 0, 0, 0, 0, 0));
}

TEST(Encoder, RefusesWhatItCannotHold) {
  const auto error = [](const char* name, const std::vector<float>& weights, int64_t width) {
    const Format& format = *FindFormat(name);
    std::vector<std::byte> blocks(format.Bytes(std::ssize(weights)));
    return Encode(format, Matrix::Of(weights, width), Metric::Plain(width), blocks, Pool())
        .status()
        .ToString();
  };
  std::vector<float> weights = Normal(96 * 70, 0);
  EXPECT_THAT(error("q4_k", weights, 96), AllOf(HasSubstr("multiple of 256"), HasSubstr("96")));
  for (const char* name : {"bf16", "q8_1", "q8_k", "iq2_xxs", "mxfp4", "tq1_0", "q1_0"}) {
    EXPECT_THAT(error(name, weights, 96), HasSubstr("cannot be quantized to"));
  }
  for (const float bad : {NAN, -INFINITY, 1e9F}) {
    weights.back() = bad;
    EXPECT_THAT(error("q4_0", weights, 96), HasSubstr("q4_0 cannot hold"));
  }
}

TEST(Encoder, EstimatesDamageFromASampleOfRows) {
  const std::vector<float> weights = Normal(1000 * 128, 0);
  const Format& format = *FindFormat("q4_1");
  const Metric metric = MetricOf(Inputs(300, 128), 128);
  const double damage = EncodeAll(format, weights, metric).damage;
  const Matrix matrix = Matrix::Of(weights, 128);
  EXPECT_NEAR(*EstimateDamage(format, matrix, metric, Pool()) / damage, 1, 0.1);
  EXPECT_DOUBLE_EQ(*EstimateDamage(format, matrix, metric, Pool(), 5000), damage);
}

TEST(Matrix, ReadsEverySixteenBitFloatAsTheReferenceDecoderDoes) {
  std::vector<uint16_t> bits(1 << 16);
  std::iota(bits.begin(), bits.end(), 0);
  for (const char* name : {"f16", "bf16"}) {
    const auto bytes = std::as_bytes(std::span(bits));
    std::vector<float> values(bits.size());
    Matrix::Of(*FindFormat(name), bytes, std::ssize(bits)).read(0, values.data());
    const std::vector<float> expected = FindFormat(name)->Decode(bytes);
    for (size_t i = 0; i < bits.size(); ++i) {
      ASSERT_TRUE(std::isnan(expected[i]) ? std::isnan(values[i]) : values[i] == expected[i]) << i;
    }
  }
}

TEST(Budget, IsAsGoodAsTryingEveryChoice) {
  std::mt19937 random(0);
  for (int trial = 0; trial < 20; ++trial) {
    std::vector<std::vector<Candidate>> tensors(6);
    int64_t budget = 0;
    for (std::vector<Candidate>& candidates : tensors) {
      const int64_t size = int64_t{1000003} << random() % 8;
      const double sensitivity = static_cast<double>(1 + random() % 100);
      for (const int bits : {5, 3, 8, 4}) {
        candidates.push_back({size * bits, sensitivity * std::pow(4, -bits)});
      }
      budget += size * (30 + 3 * trial) / 10;
    }
    const auto total = [&](const auto& choice) {
      Candidate sum;
      for (int t = 0; t < 6; ++t) {
        sum.bytes += tensors[t][choice(t)].bytes;
        sum.damage += tensors[t][choice(t)].damage;
      }
      return sum;
    };
    double least = INFINITY;
    for (int all = 0; all < 1 << 12; ++all) {
      const Candidate sum = total([all](int t) { return all >> 2 * t & 3; });
      if (sum.bytes <= budget) least = std::min(least, sum.damage);
    }
    const std::vector<int> choices = *SpendBudget(tensors, budget);
    const Candidate sum = total([&](int t) { return choices[t]; });
    EXPECT_LE(sum.bytes, budget);
    EXPECT_DOUBLE_EQ(sum.damage, least);
  }
}

TEST(Budget, SaysWhatTheSmallestChoiceNeeds) {
  const std::vector<std::vector<Candidate>> tensors = {{{30, 1}, {20, 2}}, {{5, 0}}};
  EXPECT_THAT(*SpendBudget(tensors, 25), ElementsAre(1, 0));
  EXPECT_THAT(SpendBudget(tensors, 24).status().ToString(), HasSubstr("need 25 bytes"));
}

}  // namespace
}  // namespace lathe::quantize
