// The fused greedy head, on the CPU and on a GPU.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>

#include "tests/codegen/probe_model.h"

namespace lathe {
namespace {

constexpr int kWidth = ProbeModel::kWidth;
constexpr int kRows = ProbeModel::kVocabulary;

// Token t's embedding is the t-th unit vector, so its logits are the head's t-th column, scaled.
class HeadTest : public testing::TestWithParam<std::string> {
 protected:
  HeadTest() {
    for (int t = 0; t < kRows; ++t) embedding_[t * kWidth + t] = 1;
  }
  float& Logit(int token, int column) { return head_[column * kWidth + token]; }
  absl::StatusOr<std::vector<int32_t>> Choices(int tokens) const {
    return ProbeModel(ProbeModel::Floats(embedding_), ProbeModel::Floats(head_))
        .Choices(tokens, GetParam());
  }

  std::vector<float> embedding_ = std::vector<float>(kRows * kWidth);
  std::vector<float> head_ = std::vector<float>(kRows * kWidth, -3);
};

TEST_P(HeadTest, TakesTheFirstOfTheLargest) {
  Logit(1, kRows - 1) = -2;  // All are negative, and the padding after it must not win.
  Logit(2, 5) = Logit(2, 6) = 1;
  Logit(3, 17) = Logit(3, 2) = Logit(3, 40) = 1;
  Logit(4, 3) = -0.0F;
  Logit(4, 33) = 0;
  Logit(5, 31) = 2;
  Logit(5, 32) = 3;
  EXPECT_THAT(Choices(6).value(), testing::ElementsAre(0, kRows - 1, 5, 2, 3, 32));
}

TEST_P(HeadTest, RefusesLogitsThatAreNotFinite) {
  Logit(0, 0) = 1;
  Logit(0, 37) = -INFINITY;
  EXPECT_THAT(std::string(Choices(1).status().message()), testing::HasSubstr("NaN"));
}

INSTANTIATE_TEST_SUITE_P(All, HeadTest, testing::Values("", "cuda:sm_80"),
                         [](const auto& test) { return test.param.empty() ? "cpu" : "gpu"; });

}  // namespace
}  // namespace lathe
