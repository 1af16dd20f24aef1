// Chooses the scale, offset, mask and codes of one group of weights, in a row for each lane.
#pragma once

#include <cmath>
#include <cstdint>

#include "quantize/lanes.h"
#include "quantize/scheme.h"

namespace lathe::quantize {

// The values that a group can take: scale * code + offset.
struct Grid {
  Lanes scale = {};
  Lanes offset = {};
};

// The normal equations of x = scale * code + offset: sums of products, weighted by importance.
struct Sums {
  Lanes code_code = {};
  Lanes code = {};
  Lanes one = {};
  Lanes x_code = {};
  Lanes x = {};

  // The least-squares grid. Where the codes do not determine it, the scale is that of `old`.
  LATHE_INLINE Grid Solve(const Grid& old, bool with_offset) const {
    const Lanes share = with_offset ? Inverse(one) : Lanes{};
    const Lanes spread = code_code - code * code * share;
    const Lanes scale =
        spread > code_code * 1e-5F ? (x_code - x * code * share) * Inverse(spread) : old.scale;
    return {scale, (x - scale * code) * share};
  }
};

class Group {
 public:
  // `importance` is for the group's steps, and `feedback` points at U's diagonal for the first.
  LATHE_INLINE Group(const Scheme& scheme, const Lanes* targets, const float* importance,
                     const float* feedback)
      : scheme_(scheme),
        size_(scheme.group),
        targets_(targets),
        importance_(importance),
        feedback_(feedback) {
    for (int j = 0; j < size_; ++j) kept_[j] = Splat(1);
    Stress(0);
  }

  // Makes an error count `1 + stress * weight^2 / mean square` times, from now on.
  LATHE_INLINE void Stress(float stress) {
    Lanes sum = {};
    for (int j = 0; stress != 0 && j < size_; ++j) sum += targets_[j] * targets_[j];
    const Lanes factor = Inverse(sum) * (stress * static_cast<float>(size_));
    for (int j = 0; j < size_; ++j) {
      costs_[j] = importance_[j] * (1 + targets_[j] * targets_[j] * factor);
    }
  }

  // Of the four pairs in each eight columns, keeps the two whose loss would cost most. `steps`
  // gives each column's step, and `masks` gets a KeptPairs::mask() for each eight.
  LATHE_INLINE void Prune(const int* steps, Words* masks) {
    for (int first = 0; first < size_; first += 8) {
      Lanes worth[4] = {};
      for (int i = 0; i < 8; ++i) {
        const int j = steps[first + i];
        worth[i / 2] += importance_[j] * targets_[j] * targets_[j];
      }
      Lanes mask = {};
      Lanes place = Splat(1);
      for (int pair = 0; pair < 4; ++pair) {
        Lanes rank = {};
        for (int other = 0; other < 4; ++other) {
          const Integers wins =
              other < pair ? worth[other] >= worth[pair] : worth[other] > worth[pair];
          rank += wins ? Splat(1) : Lanes{};
        }
        const Lanes keep = rank < 2 ? Splat(1) : Lanes{};
        kept_[steps[first + 2 * pair]] = kept_[steps[first + 2 * pair + 1]] = keep;
        mask += keep * place * static_cast<float>(pair);
        place += keep * place * 3;
      }
      masks[first / 8] = ToWords(mask);
    }
  }

  // The grid of the least loss among many. With `units`, the grids are multiples of those; without,
  // a nested format's are left unrounded.
  LATHE_INLINE Grid Search(const Grid* units) {
    Lanes low = targets_[0] * kept_[0];
    Lanes high = low;
    for (int j = 1; j < size_; ++j) {
      low = Min(low, targets_[j] * kept_[j]);
      high = Max(high, targets_[j] * kept_[j]);
    }
    // Nested offsets have one sign.
    if (scheme_.offset && scheme_.nested()) low = Min(low, Lanes{});

    // The loss has many shallow minima, so each of a spread of starts slides into its own. Then the
    // best does so again, and its neighbours are tried.
    const int starts = scheme_.offset ? kEnds * kEnds : Levels() > 64 ? 6 : Levels() > 16 ? 28 : 16;
    const int neighbours = scheme_.offset ? 8 : 2;
    Grid best;
    Lanes least = Splat(INFINITY);
    for (int i = 0; i < starts + 1 + neighbours; ++i) {
      Grid grid = i < starts ? Start(low, high, i, starts) : best;
      Lanes centre = Splat((scheme_.code.low + scheme_.code.high) / 2);
      if (i <= starts) {
        const Sums sums = Gather(grid);
        grid = sums.Solve(grid, scheme_.offset.has_value());
        centre = sums.code * Inverse(sums.one);
      } else {
        const int n = i - starts;
        const Grid nudge = units ? *units : Grid{best.scale * (0.2F / Levels()), best.scale * 0.1F};
        const Lanes wider = nudge.scale * static_cast<float>((n + 1) % 3 - 1);
        const int shift = (n / 3 + 1) % 3 - 1;
        grid.scale += wider;
        grid.offset += nudge.offset * static_cast<float>(shift) - wider * centre;
      }
      grid = Storable(grid, centre, units);
      const Lanes loss = Apply(grid);
      best = {loss < least ? grid.scale : best.scale, loss < least ? grid.offset : best.offset};
      least = Min(loss, least);
    }
    return best;
  }

  // Rounds the weights in turn, each making up for the errors of those before. Returns the loss.
  LATHE_INLINE Lanes Apply(const Grid& grid) {
    const Lanes inverse = Inverse(grid.scale);
    Lanes loss = {};
    for (int j = 0; j < size_; ++j) {
      Lanes target = targets_[j] - grid.offset;
      const Lanes unmoved = target;
      if (feedback_ != nullptr) {
        for (int k = 0; k < j; ++k) target += feedback_[k * kTile + j] * errors_[k];
      }
      const Lanes code = codes_[j] = Nearest(target * inverse, j);
      errors_[j] = unmoved - code * grid.scale;
      const Lanes miss = target - code * grid.scale;
      loss += costs_[j] * miss * miss;
    }
    return loss;
  }

  // In place of Search and Apply: the format's customary rule. The roundings are ggml's, so the
  // bytes are too. Returns the loss.
  LATHE_INLINE Lanes ApplyRule(Grid& grid) {
    const Whole& code = scheme_.code;
    const bool symmetric = scheme_.format->fit == Fit::kMagnitude;
    Lanes largest = targets_[0];
    for (int j = 1; j < size_; ++j) {
      largest = Abs(targets_[j]) > Abs(largest) ? targets_[j] : largest;
    }
    const Lanes scale = symmetric ? Abs(largest) / code.high : largest / code.low;
    const Lanes inverse = Inverse(scale);
    grid = {RoundToHalf(scale)};
    Lanes loss = {};
    for (int j = 0; j < size_; ++j) {
      const Lanes x = targets_[j] * inverse;
      codes_[j] = symmetric ? Truncate(x) + Truncate((x - Truncate(x)) * 2)
                            : Min(Truncate(x + (0.5F - code.low)) + code.low, Splat(code.high));
      errors_[j] = targets_[j] - codes_[j] * grid.scale;
      loss += errors_[j] * errors_[j];
    }
    return loss;
  }

  // The equations for the codes that are nearest on `grid`, without feedback.
  LATHE_INLINE Sums Gather(const Grid& grid) const {
    const Lanes inverse = Inverse(grid.scale);
    Sums sums;
    for (int j = 0; j < size_; ++j) {
      const Lanes code = Nearest((targets_[j] - grid.offset) * inverse, j);
      const Lanes weighted = costs_[j] * code;
      sums.code_code += weighted * code;
      sums.code += weighted;
      sums.x_code += weighted * targets_[j];
      sums.x += costs_[j] * targets_[j];
      sums.one += costs_[j];
    }
    return sums;
  }

  // After Apply: the code of step j, and its target less its value.
  LATHE_INLINE const Lanes& code(int j) const { return codes_[j]; }
  LATHE_INLINE const Lanes& error(int j) const { return errors_[j]; }
  LATHE_INLINE const Lanes& kept(int j) const { return kept_[j]; }

  // The multiple of `unit` that is nearest to `value`.
  LATHE_INLINE static Lanes Multiple(const Factor& factor, Lanes value, Lanes unit) {
    return Round(Clamp(value * Inverse(unit), factor.multiple->low, factor.multiple->high));
  }

 private:
  static constexpr int kEnds = 5;

  float Levels() const {
    return scheme_.table.empty() ? scheme_.code.high - scheme_.code.low + 1
                                 : static_cast<float>(scheme_.table.size());
  }

  LATHE_INLINE Lanes Nearest(Lanes x, int j) const {
    const std::vector<float>& table = scheme_.table;
    if (table.empty()) {
      const Lanes code = Round(Clamp(x, scheme_.code.low, scheme_.code.high));
      return scheme_.mask_plane ? code * kept_[j] : code;
    }
    Lanes code = Splat(table[0]);
    for (size_t i = 1; i < table.size(); ++i) {
      code = x > (table[i - 1] + table[i]) / 2 ? Splat(table[i]) : code;
    }
    return code;
  }

  // The i-th of `count` grids that reach about from `low` to `high`.
  LATHE_INLINE Grid Start(Lanes low, Lanes high, int i, int count) const {
    const Whole& code = scheme_.code;
    if (scheme_.offset) {
      // Each end lies from half a step outside the weights to most of a step inside.
      const Lanes step = (high - low) / (Levels() + 1);
      const int row = i / kEnds;
      low += step * (0.3F * static_cast<float>(row) - 0.3F);
      high -= step * (0.3F * static_cast<float>(i % kEnds) - 0.3F);
      const Lanes scale = (high - low) / (code.high - code.low);
      return {scale, low - scale * code.low};
    }
    // The largest weight goes near either end of the codes, as a scale may have either sign.
    const float least = 0.9F - 1.2F / Levels();
    const float most = 1 + 3 / Levels();
    const float reach =
        least + (most - least) * static_cast<float>(i) / static_cast<float>(count - 1);
    return {(-low > high ? low : high) / (reach * (i % 2 == 0 ? code.low : code.high))};
  }

  // The nearest grid that the format can store. The offset makes up for the scale's rounding at the
  // code `centre`.
  LATHE_INLINE Grid Storable(const Grid& grid, Lanes centre, const Grid* units) const {
    if (scheme_.nested() && units == nullptr) {
      return {grid.scale, scheme_.offset ? Min(grid.offset, Lanes{}) : Lanes{}};
    }
    const Lanes scale = units ? Multiple(scheme_.scale, grid.scale, units->scale) * units->scale
                              : RoundToHalf(grid.scale);
    if (!scheme_.offset) return {scale};
    const Lanes offset = grid.offset + (grid.scale - scale) * centre;
    return {scale, units ? Multiple(*scheme_.offset, offset, units->offset) * units->offset
                         : RoundToHalf(offset)};
  }

  const Scheme& scheme_;
  int size_;
  const Lanes* targets_;
  const float* importance_;
  const float* feedback_;
  Lanes kept_[kTile];   // 1, or 0 if pruned.
  Lanes costs_[kTile];  // Of a unit of squared error.
  Lanes codes_[kTile];
  Lanes errors_[kTile];
};

}  // namespace lathe::quantize
