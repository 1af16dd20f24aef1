#include "frontends/rope.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace lathe {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

constexpr float F32(double value) { return static_cast<float>(value); }

// torch divides a scalar by a tensor through the tensor's reciprocal.
float Over(double scalar, float element) { return 1 / element * F32(scalar); }

// Slows the long waves by the factor, keeps the short ones, and blends those between.
float Llama3(const RopeSettings& s, float frequency) {
  const auto context = static_cast<double>(s.original_context);
  const float wavelength = Over(kTurn, frequency);
  if (wavelength >= F32(context / s.low_frequency_factor)) return frequency / F32(s.factor);
  if (wavelength <= F32(context / s.high_frequency_factor)) return frequency;
  const float kept = (Over(context, wavelength) - F32(s.low_frequency_factor)) /
                     F32(s.high_frequency_factor - s.low_frequency_factor);
  const float kept_part = kept * frequency;
  return (1 - kept) * frequency / F32(s.factor) + kept_part;
}

// How much of a pair's own frequency YaRN keeps: all if it turns often in the original context.
float YarnKept(const RopeSettings& s, double head_size, double pair) {
  const auto pair_with = [&](double turns) {
    return head_size * std::log(static_cast<double>(s.original_context) / (turns * kTurn)) /
           (2 * std::log(s.theta));
  };
  const double fast = pair_with(s.beta_fast);
  const double slow = pair_with(s.beta_slow);
  const double low = std::max(s.truncate ? std::floor(fast) : fast, 0.0);
  double high = std::min(s.truncate ? std::ceil(slow) : slow, head_size - 1);
  if (low == high) high += 0.001;
  return 1 - std::clamp((F32(pair) - F32(low)) / F32(high - low), 0.0F, 1.0F);
}

double Gain(const RopeSettings& s, double k) {
  return 1 + 0.1 * k * std::log(std::max(s.factor, 1.0));
}

double YarnMagnitude(const RopeSettings& s) {
  const bool ratio = s.mscale != 0 && s.mscale_all_dim != 0;
  return s.attention_factor.value_or(ratio ? Gain(s, s.mscale) / Gain(s, s.mscale_all_dim)
                                           : Gain(s, 1));
}

float Frequency(const RopeSettings& s, double head_size, double pair) {
  const float exponent = F32(2 * pair) / F32(head_size);
  const float period = F32(std::pow(double{F32(s.theta)}, double{exponent}));
  switch (s.kind) {
    case RopeSettings::Kind::kDefault:
      return 1 / period;
    case RopeSettings::Kind::kLinear:
      return 1 / period / F32(s.factor);
    case RopeSettings::Kind::kLlama3:
      return Llama3(s, 1 / period);
    case RopeSettings::Kind::kYarn:
      break;
  }
  // Separate statements, so that no compiler fuses a product with the sum.
  const float kept = YarnKept(s, head_size, pair);
  const float slowed_part = 1 / (F32(s.factor) * period) * (1 - kept);
  const float kept_part = 1 / period * kept;
  return slowed_part + kept_part;
}

}  // namespace

RopeConfig ComputeRope(const RopeSettings& s) {
  RopeConfig rope;
  for (int pair = 0; pair < s.size / 2; ++pair) {
    const bool turns = pair < s.turning_pairs;
    rope.frequencies.push_back(turns ? Frequency(s, static_cast<double>(s.size), pair) : 0);
  }
  rope.magnitude = F32(s.magnitude * (s.kind == RopeSettings::Kind::kYarn ? YarnMagnitude(s) : 1));
  return rope;
}

double LatentScoreGain(const RopeSettings& s) { return std::pow(Gain(s, s.mscale_all_dim), 2); }

}  // namespace lathe
