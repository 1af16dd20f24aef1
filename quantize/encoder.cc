#include "quantize/encoder.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <optional>
#include <vector>

#include "quantize/group.h"
#include "quantize/lanes.h"
#include "quantize/scheme.h"
#include "support/status.h"

namespace lathe::quantize {
namespace {

// Large weights tend to meet large inputs, which is worth heeding when nothing else is known.
constexpr float kBlindStress = 0.25;

// Encodes kTile rows at once, a row in each lane. A thread uses one for all its rows.
class Panel {
 public:
  Panel(const Scheme& scheme, const Metric& metric)
      : scheme_(scheme),
        format_(*scheme.format),
        metric_(metric),
        stress_(metric.plain() ? kBlindStress : 0),
        width_(metric.width()),
        rows_(kRowsAtOnce * width_),
        weights_(CeilDiv(width_, kTile)),
        units_(scheme.nested() ? width_ / format_.block_values : 0),
        words_(CeilDiv(format_.Bytes(width_), sizeof(uint32_t))) {}

  // Reads the rows from `first` on; lanes past the last row are zero.
  absl::Status Read(const Matrix& matrix, int64_t first) {
    // The scale is an f16, and so is an offset, which may have to reach a weight on its own.
    const int64_t code = format_.fit == Fit::kMagnitude ? format_.code.high() : -format_.code.low();
    const float largest = kLargestHalf * (scheme_.offset ? 1 : std::max<int64_t>(code, 1));
    for (int lane = 0; lane < kTile; lane += kRowsAtOnce) {
      for (int i = 0; i < kRowsAtOnce; ++i) {
        const std::span row(&rows_[i * width_], width_);
        if (first + lane + i < matrix.rows) {
          matrix.read(first + lane + i, row.data());
        } else {
          std::ranges::fill(row, 0.0F);
        }
        const auto bad =
            std::ranges::find_if(row, [largest](float x) { return !(std::abs(x) <= largest); });
        if (bad != row.end()) {
          return Invalid("a weight is ", *bad, ", which ", format_.name,
                         " cannot hold; the model's file may be damaged");
        }
      }
      for (int64_t step = 0; step < width_; ++step) {
        const float* from = &rows_[metric_.order()[step]];
        float* to = &weights_[step / kTile].at[step % kTile][lane];
        for (int i = 0; i < kRowsAtOnce; ++i) to[i] = from[i * width_];
      }
    }
    return absl::OkStatus();
  }

  // Returns the damage.
  double Encode() {
    std::memset(words_.data(), 0, words_.size() * sizeof(Words));
    double damage = 0;
    Vectorized([&](auto) LATHE_INLINE {
      if (scheme_.nested()) ChooseUnits();
      for (int64_t t = 0; t < std::ssize(weights_); ++t) {
        const Lanes loss = EncodeTile(t);
        for (int lane = 0; lane < kTile; ++lane) damage += loss[lane];
      }
    });
    return damage * metric_.unit();
  }

  void Write(std::span<std::byte> blocks) const {
    static_assert(std::endian::native == std::endian::little);
    const int64_t bytes = format_.Bytes(width_);
    const auto* words = reinterpret_cast<const std::byte*>(words_.data());
    for (int64_t lane = 0; lane < std::ssize(blocks) / bytes; ++lane) {
      std::byte* to = &blocks[lane * bytes];
      const std::byte* from = words + 4 * lane;
      for (int64_t w = 0; w < bytes / 4; ++w) std::memcpy(to + 4 * w, from + w * sizeof(Words), 4);
      std::memcpy(to + bytes / 4 * 4, from + bytes / 4 * sizeof(Words), bytes % 4);
    }
  }

 private:
  static constexpr int kRowsAtOnce = 16;  // Their weights in one column fill a cache line.

  // The first column of the group that starts at `step`.
  int64_t ColumnOf(int64_t step) const {
    return metric_.order()[step] / scheme_.group * scheme_.group;
  }

  // Stores the element of a plane that serves `column`.
  LATHE_INLINE void Put(int plane_index, int64_t column, Words value) {
    const Plane& plane = format_.planes[plane_index];
    const auto block = static_cast<uint32_t>(column) / format_.block_values;
    const auto element = static_cast<uint32_t>(column) % format_.block_values / plane.period;
    const int* position = &scheme_.positions[plane_index][element * plane.pieces.size()];
    for (const Piece& piece : plane.pieces) {
      const uint32_t at = block * Field(format_.block_bytes) + *position++;
      const Words bits = value & ((1U << piece.bits) - 1);
      words_[at / 32] |= bits << at % 32;
      if (at % 32 + piece.bits > 32) words_[at / 32 + 1] |= bits >> (32 - at % 32);
      value >>= piece.bits;
    }
  }

  LATHE_INLINE void Put(const Whole& whole, int64_t column, Lanes value) {
    const Words bits = ToWords(value - static_cast<float>(whole.bias));
    for (const auto [plane, shift] : whole.digits) Put(plane, column, bits >> shift);
  }

  LATHE_INLINE void Put(const Factor& factor, int64_t column, Lanes value, Lanes unit) {
    if (factor.multiple) Put(*factor.multiple, column, Group::Multiple(factor, value, unit));
    // Each group of a block stores the same unit again.
    Put(factor.plane, column, HalfBits((factor.multiple ? unit : value) * factor.sign));
  }

  // The f16 unit of which the largest of a block's scales or offsets is the largest multiple.
  LATHE_INLINE static Lanes UnitFor(const Factor& factor, Lanes largest) {
    const Whole& whole = *factor.multiple;
    const Lanes unit = largest / (-whole.low > whole.high ? whole.low : whole.high);
    // Among the smallest f16, rounding down would clip much.
    return RoundToHalf(unit + (unit < 0 ? Splat(-0x1p-25F) : Splat(0x1p-25F)));
  }

  // A block's groups are rounded at different times, so its units are fixed beforehand: from each
  // group's free grid, then refitted to the multiples that those round to.
  LATHE_INLINE void ChooseUnits() {
    const int groups = format_.block_values / scheme_.group;
    std::vector<int64_t> steps(width_ / scheme_.group);
    for (int64_t step = 0; step < width_; step += scheme_.group) {
      steps[ColumnOf(step) / scheme_.group] = step;
    }
    std::vector<Grid> grids(groups);
    std::vector<Sums> sums(groups);
    for (int64_t block = 0; block < std::ssize(units_); ++block) {
      Grid largest;
      for (int g = 0; g < groups; ++g) {
        const int64_t step = steps[block * groups + g];
        Group group(scheme_, RowsOf(weights_.data()) + step, &metric_.importance()[step], nullptr);
        group.Stress(stress_);
        const Grid& grid = grids[g] = group.Search(nullptr);
        sums[g] = group.Gather(grid);
        largest.scale = Abs(grid.scale) > Abs(largest.scale) ? grid.scale : largest.scale;
        largest.offset = Min(grid.offset, largest.offset);
      }
      Grid unit{UnitFor(scheme_.scale, largest.scale)};
      if (scheme_.offset) unit.offset = UnitFor(*scheme_.offset, largest.offset);
      Sums all;
      for (int g = 0; g < groups; ++g) {
        const Lanes n = Group::Multiple(scheme_.scale, grids[g].scale, unit.scale);
        const Lanes m = scheme_.offset
                            ? Group::Multiple(*scheme_.offset, grids[g].offset, unit.offset)
                            : Lanes{};
        all.code_code += n * n * sums[g].code_code;
        all.code += n * m * sums[g].code;
        all.one += m * m * sums[g].one;
        all.x_code += n * sums[g].x_code;
        all.x += m * sums[g].x;
      }
      const Grid refitted = all.Solve(unit, scheme_.offset.has_value());
      units_[block] = {RoundToHalf(refitted.scale), RoundToHalf(refitted.offset)};
    }
  }

  // Encodes a tile's steps, and leaves their errors in place of their weights. Returns the loss.
  LATHE_INLINE Lanes EncodeTile(int64_t t) {
    const Tile* feedback = metric_.feedback() ? metric_.feedback()->panel(t) : nullptr;
    Tile tile = weights_[t];
    if (feedback != nullptr) AddProduct(feedback, weights_.data(), t, tile);
    Lanes* targets = RowsOf(&tile);
    Lanes* errors = RowsOf(&weights_[t]);
    Lanes loss = {};
    for (int first = 0; first < kTile && t * kTile + first < width_; first += scheme_.group) {
      // The values that the group would best take, if it could take any.
      for (int j = first; j < first + scheme_.group; ++j) {
        Lanes target = targets[j];
        for (int k = 0; feedback != nullptr && k < j; ++k)
          target += feedback[t].at[k][j] * errors[k];
        targets[j] = target;
        errors[j] -= target;
      }
      const int64_t step = t * kTile + first;
      Group group(scheme_, targets + first, &metric_.importance()[step],
                  feedback != nullptr ? &feedback[t].at[first][first] : nullptr);
      loss += EncodeGroup(group, step);
      for (int j = 0; j < scheme_.group; ++j) errors[first + j] += group.error(j);
    }
    return loss;
  }

  LATHE_INLINE Lanes EncodeGroup(Group& group, int64_t step) {
    const int64_t column = ColumnOf(step);
    int steps[kTile];
    for (int j = 0; j < scheme_.group; ++j) steps[metric_.order()[step + j] - column] = j;
    if (scheme_.mask_plane) {
      Words masks[kTile / 8];
      group.Prune(steps, masks);
      for (int i = 0; i < scheme_.group; i += 8) Put(*scheme_.mask_plane, column + i, masks[i / 8]);
    }

    const Grid units = scheme_.nested() ? units_[column / format_.block_values] : Grid{};
    const bool by_rule = metric_.plain() && format_.fit != Fit::kNone;
    Grid grid;
    if (!by_rule) {
      group.Stress(stress_);
      grid = group.Search(scheme_.nested() ? &units : nullptr);
      group.Stress(0);
    }
    const Lanes loss = by_rule ? group.ApplyRule(grid) : group.Apply(grid);
    Put(scheme_.scale, column, grid.scale, units.scale);
    if (scheme_.offset) Put(*scheme_.offset, column, grid.offset, units.offset);

    for (int i = 0; i < scheme_.group; i += scheme_.mask_plane ? 2 : 1) {
      Put(scheme_.code, column + i,
          scheme_.mask_plane ? KeptCode(group, steps + i / 8 * 8, i % 8 / 2)
                             : IndexOf(group.code(steps[i])));
    }
    return loss;
  }

  LATHE_INLINE Lanes IndexOf(Lanes code) const {
    Lanes index = code;
    for (size_t i = 0; i < scheme_.table.size(); ++i) {
      index = code == scheme_.table[i] ? Splat(static_cast<float>(i)) : index;
    }
    return index;
  }

  // The n-th of the four codes that are kept of eight columns, whose steps are given.
  LATHE_INLINE static Lanes KeptCode(const Group& group, const int* steps, int n) {
    Lanes code = {};
    Lanes before = {};
    for (int i = 0; i < 8; ++i) {
      code += before == static_cast<float>(n) ? group.code(steps[i]) : Lanes{};
      before += group.kept(steps[i]);
    }
    return code;
  }

  const Scheme& scheme_;
  const Format& format_;
  const Metric& metric_;
  float stress_;
  int64_t width_;
  std::vector<float> rows_;
  std::vector<Tile> weights_;  // In the metric's order.
  std::vector<Grid> units_;    // For each block of a nested format.
  std::vector<Words> words_;   // Each row's blocks.
};

// With no `blocks`, only measures.
absl::StatusOr<double> EncodeRows(const Format& format, const Matrix& matrix, const Metric& metric,
                                  std::optional<std::span<std::byte>> blocks, ThreadPool& pool) {
  const std::optional<Scheme> scheme = Scheme::Of(format);
  if (!scheme)
    return Invalid("weights cannot be quantized to ", format.name, "; choose another format");
  if (matrix.width <= 0 || matrix.width % format.block_values != 0) {
    return Invalid(format.name, " needs rows of a multiple of ", format.block_values,
                   " weights, and these have ", matrix.width,
                   "; choose a format with shorter blocks");
  }
  const int64_t row_bytes = format.Bytes(matrix.width);
  if (metric.width() != matrix.width ||
      (blocks && std::ssize(*blocks) != matrix.rows * row_bytes)) {
    return absl::InternalError("the encoder's metric or output does not match its matrix");
  }

  std::vector<std::optional<Panel>> panels(pool.size());
  std::vector<absl::StatusOr<double>> damages(CeilDiv(matrix.rows, kTile), 0.0);
  pool.Run(std::ssize(damages), [&](int64_t task, int thread) {
    Panel& panel = panels[thread] ? *panels[thread] : panels[thread].emplace(*scheme, metric);
    const int64_t first = task * kTile;
    if (absl::Status status = panel.Read(matrix, first); !status.ok()) {
      damages[task] = std::move(status);
      return;
    }
    damages[task] = panel.Encode();
    const int64_t rows = std::min<int64_t>(kTile, matrix.rows - first);
    if (blocks) panel.Write(blocks->subspan(first * row_bytes, rows * row_bytes));
  });
  double sum = 0;
  for (const absl::StatusOr<double>& damage : damages) {
    RETURN_IF_ERROR(damage.status());
    sum += *damage;
  }
  return sum;
}

}  // namespace

absl::StatusOr<double> Encode(const Format& format, const Matrix& matrix, const Metric& metric,
                              std::span<std::byte> blocks, ThreadPool& pool) {
  return EncodeRows(format, matrix, metric, blocks, pool);
}

absl::StatusOr<double> EstimateDamage(const Format& format, const Matrix& matrix,
                                      const Metric& metric, ThreadPool& pool, int64_t sample) {
  const int64_t rows = std::min(matrix.rows, RoundUp(std::max<int64_t>(sample, 1), kTile));
  // A row from each of `rows` stretches, at a varying place, so as not to fall in step with heads.
  const auto read = [&](int64_t i, float* values) {
    const int64_t first = i * matrix.rows / rows;
    const int64_t length = (i + 1) * matrix.rows / rows - first;
    matrix.read(first + (i * 0x9E3779B1 >> 16) % length, values);
  };
  ASSIGN_OR_RETURN(const double damage,
                   EncodeRows(format, {rows, matrix.width, read}, metric, std::nullopt, pool));
  return rows == 0 ? 0 : damage * static_cast<double>(matrix.rows) / static_cast<double>(rows);
}

}  // namespace lathe::quantize
