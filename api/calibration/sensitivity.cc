#include "api/calibration/sensitivity.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>
#include <utility>

#include "absl/strings/ascii.h"
#include "api/calibration/inputs.h"
#include "api/model/evaluation.h"
#include "api/quantization/stored_matrix.h"
#include "frontends/tensors.h"
#include "support/hash.h"
#include "support/status.h"

namespace lathe {
namespace {

// Relative to the weights around it: about what four bits lose, and far above f32's rounding.
constexpr float kNoise = 0.08F;
constexpr int64_t kNoiseBlock = 32;

// Matrices that share a fork, as there is seldom time for one each.
struct Probe {
  std::optional<size_t> batch;
  std::map<MatrixUse, double> damage;  // Of the noise.
};

// Matrices of one role, in neighbouring layers, share a number. The first and the last layer are
// least like their neighbours, so they stand alone if that leaves two bands.
std::map<std::string, int64_t> Band(std::span<const GraphMatrix> matrices, int64_t probes) {
  std::map<std::string, std::vector<std::string>> roles;
  for (const GraphMatrix& matrix : matrices) {
    std::string role = matrix.name;
    std::erase_if(role, absl::ascii_isdigit);
    roles[role].push_back(matrix.name);
  }
  const int64_t repeated =
      std::ranges::count_if(roles, [](const auto& role) { return role.second.size() > 1; });
  const int64_t bands = std::max<int64_t>(1, probes / std::max<int64_t>(1, repeated));
  std::map<std::string, int64_t> numbers;
  for (int64_t base = 0; const auto& [role, names] : roles) {
    const int64_t count = std::ssize(names);
    for (int64_t i = 0; i < count; ++i) {
      int64_t band = i;
      if (bands < count && bands < 4) {
        band = i * bands / count;
      } else if (bands < count && i > 0 && i < count - 1) {
        band = 1 + (i - 1) * (bands - 2) / (count - 2);
      }
      numbers[names[i]] = base + band;
    }
    base += count;
  }
  return numbers;
}

struct Noisy {
  FileSlice values;
  double damage = 0;
};

// `squares` has each input's mean square. A quantizer that knows them spares the largest.
Noisy AddNoise(const StoredTensor& tensor, const GraphMatrix& matrix, std::vector<float> squares,
               ThreadPool& pool) {
  const int64_t width = matrix.width;
  const int64_t rows = matrix.matrices * matrix.rows;
  std::vector<float> gains = squares;
  std::ranges::nth_element(gains, gains.begin() + width / 2);
  const float usual = 2 * gains[width / 2];
  for (int64_t j = 0; j < width; ++j) {
    gains[j] = squares[j] > usual && usual > 0 ? std::sqrt(usual / squares[j]) : 1;
    squares[j] *= gains[j] * gains[j];
  }
  std::vector<double> block_squares(width / kNoiseBlock);
  for (int64_t j = 0; j < width; ++j) block_squares[j / kNoiseBlock] += squares[j];

  const quantize::Matrix weights = ReadRows(tensor, 0, rows);
  std::vector<uint16_t> noisy(rows * width);
  std::vector<double> damage(rows);
  std::vector<float> scratch(pool.size() * width);
  const uint64_t seed = Hash64(matrix.name);
  pool.Run(rows, [&](int64_t row, int thread) {
    float* w = &scratch[thread * width];
    weights.read(row, w);
    for (int64_t j = 0; j < width; j += kNoiseBlock) {
      const float sum = std::transform_reduce(w + j, w + j + kNoiseBlock, w + j, 0.0F);
      const float size = kNoise * std::sqrt(sum / kNoiseBlock);
      const uint64_t place[] = {seed, static_cast<uint64_t>(row * width + j)};
      const uint64_t signs = Hash64(AsText(std::as_bytes(std::span(place))));
      for (int64_t i = 0; i < kNoiseBlock; ++i) {
        const float sign = static_cast<float>(signs >> i & 1) * 2 - 1;
        noisy[row * width + j + i] = ToBf16(w[j + i] + sign * size * gains[j + i]);
      }
      damage[row] += size * size * block_squares[j / kNoiseBlock];
    }
  });
  return {InMemory(std::move(noisy)), std::reduce(damage.begin(), damage.end())};
}

}  // namespace

std::vector<const GraphMatrix*> MatricesAhead(const Sweep& sweep,
                                              std::span<const GraphMatrix> matrices) {
  std::vector<const GraphMatrix*> ahead;
  for (const std::string& name : sweep.Weights()) {
    const auto matrix = std::ranges::find(matrices, name, &GraphMatrix::name);
    if (matrix != matrices.end()) ahead.push_back(&*matrix);
  }
  return ahead;
}

absl::StatusOr<double> SumOfKl(const Activations& reference, const Activations& logits,
                               ThreadPool& pool) {
  std::vector<double> kl(logits.rows);
  pool.Run(logits.rows, [&](int64_t row, int /*thread*/) {
    Scorer scorer;
    scorer.Add(logits[row], 0, reference[row]);
    kl[row] = scorer.Result().kl_mean;
  });
  const double sum = std::reduce(kl.begin(), kl.end());
  if (std::isfinite(sum)) return sum;
  return Invalid("the logits are NaN or infinite; the model's weights may be damaged, so ",
                 "download or convert it again");
}

absl::StatusOr<Sensitivities> MeasureSensitivities(Sweep& sweep, const Checkpoint& checkpoint,
                                                   std::span<const GraphMatrix> matrices,
                                                   int64_t probes, bool calibrated,
                                                   absl::FunctionRef<void(double done)> progress) {
  const std::map<std::string, int64_t> bands = Band(matrices, probes);
  std::map<std::pair<int64_t, bool>, Probe> by_band;
  RETURN_IF_ERROR(sweep.Run([&](double done) -> absl::Status {
    progress(done * done);  // Forks add up as the sweep goes on.
    for (const GraphMatrix* matrix : MatricesAhead(sweep, matrices)) {
      const MatrixUse use = {matrix->name, sweep.Multiplies()};
      std::vector<float> squares(matrix->width, 1);
      if (calibrated && use.multiplied) {
        ASSIGN_OR_RETURN(const MatmulInputs inputs,
                         MatmulInputs::Of(sweep, 1, *matrix, MatmulInputs::Emphasis::kUsualTokens));
        squares = inputs.MeanSquares();
      }
      Probe& probe = by_band[{bands.at(use.name), use.multiplied}];
      if (!probe.batch) {
        ASSIGN_OR_RETURN(probe.batch, sweep.Fork(0));
      }
      const Noisy noisy =
          AddNoise(checkpoint.tensors.at(use.name), *matrix, std::move(squares), sweep.pool());
      probe.damage[use] = noisy.damage;
      RETURN_IF_ERROR(sweep.Substitute(*probe.batch, use.name, noisy.values));
    }
    return absl::OkStatus();
  }));

  ASSIGN_OR_RETURN(Activations clean, sweep.Logits(0));
  const std::vector<float> kept(clean.data, clean.data + clean.rows * clean.stride);
  clean.data = kept.data();
  Sensitivities sensitivities;
  for (const auto& [band, probe] : by_band) {
    ASSIGN_OR_RETURN(const Activations logits, sweep.Logits(*probe.batch));
    ASSIGN_OR_RETURN(const double sum, SumOfKl(clean, logits, sweep.pool()));
    // A matrix that the few tokens happen not to feel is still worth its spare bytes.
    const double kl = std::max(sum / logits.rows, 1e-9);
    // Half way between equal shares of the divergence and equal sensitivities.
    double roots = 0;
    for (const auto& [use, damage] : probe.damage) roots += std::sqrt(damage);
    for (const auto& [use, damage] : probe.damage) {
      sensitivities[use] = damage > 0 ? kl / (roots * std::sqrt(damage)) : 0;
    }
  }
  progress(1);
  return sensitivities;
}

}  // namespace lathe
