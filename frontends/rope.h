// Rotary frequencies, from the settings that either container gives.
#pragma once

#include <cstdint>
#include <optional>

#include "frontends/config.h"

namespace lathe {

struct RopeSettings {
  enum class Kind : uint8_t { kDefault, kLinear, kLlama3, kYarn };

  Kind kind = Kind::kDefault;
  int64_t size = 0;                   // How many dimensions have a pair.
  int64_t turning_pairs = INT32_MAX;  // The others stand still, as in the proportional kind.
  double magnitude = 1;
  double theta = 0;
  double factor = 1;
  int64_t original_context = 0;

  // Llama 3.
  double low_frequency_factor = 0;
  double high_frequency_factor = 0;

  // YaRN.
  double beta_fast = 32;
  double beta_slow = 1;
  bool truncate = true;
  std::optional<double> attention_factor;
  double mscale = 0;
  double mscale_all_dim = 0;
};

// The range of theta, and of every factor. Within them, all frequencies are finite.
inline constexpr double kLeastRopeTheta = 2;
inline constexpr double kLeastRopeFactor = 1e-3;
inline constexpr double kGreatestRopeFactor = 1e15;

// Rounds to f32 where transformers does, since late positions magnify the last bit.
RopeConfig ComputeRope(const RopeSettings& settings);

// What latent attention multiplies its scores by, since most of a head does not rotate.
double LatentScoreGain(const RopeSettings& settings);

}  // namespace lathe
