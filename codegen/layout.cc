#include "codegen/layout.h"

#include <algorithm>
#include <bit>
#include <map>
#include <utility>

#include "support/arithmetic.h"
#include "support/status.h"

namespace lathe::emit {

int SliceBits(const Plane& plane, int low) {
  const int slice = static_cast<int>(std::bit_floor(static_cast<unsigned>(plane.bits - low)));
  return plane.integer() ? std::min(slice, 8) : slice;
}

Layout::Layout(const Format& format, std::string name, int panel)
    : format_(&format),
      name_(std::move(name)),
      panel_(panel),
      values_(format.block_values > 1 ? format.block_values : 16) {
  std::ranges::replace(name_, '-', '_');  // It goes into symbols.
  for (const Plane& plane : format.planes)
    positions_.emplace_back(values_ / plane.period * plane.bits);
}

Layout Layout::Of(const Format& format, int64_t panel) {
  if (panel > 0) {
    Layout packed(format, Cat(format.name, "x", panel), static_cast<int>(panel));
    packed.PackShared();
    packed.PackPerWeight();
    return packed;
  }
  Layout stored(format, format.name, 0);
  stored.bytes_ = static_cast<int>(format.Bytes(stored.values_));
  for (const auto& [p, plane] : llvm::enumerate(format.planes)) {
    const int per_block = format.block_values / plane.period;
    for (int j = 0; j < stored.Elements(p); ++j) {
      for (int bit = 0; bit < plane.bits; ++bit) {
        stored.Place(
            p, j, bit,
            Field(j / per_block * format.block_bytes) + plane.Position(j % per_block, bit));
      }
    }
  }
  return stored;
}

// Floats get a word each, which converts straight from memory. Integers are packed tight.
void Layout::PackShared() {
  for (const bool integers : {false, true}) {
    int used = 0;
    for (const auto& [p, plane] : llvm::enumerate(format_->planes)) {
      if (plane.period == 1 || plane.by_entry() || plane.integer() != integers) continue;
      for (int j = 0; j < Elements(p); ++j) {
        for (int bit = 0; bit < plane.bits; ++bit) Place(p, j, bit, Field(bytes_) + used++);
        if (!integers) AddWords(std::exchange(used, 0), 4);
      }
    }
    AddWords(RoundUp(used, 8), 4);
  }
}

void Layout::PackPerWeight() {
  for (const auto& [p, plane] : llvm::enumerate(format_->planes)) {
    if (plane.by_entry()) PackSlices(p, 0, Elements(p));
    if (plane.element == Element::kTrit) PackTrits(p);
  }
  const int group = std::min(values_, 32);
  for (int first = 0; first < values_; first += group) {
    for (const auto& [p, plane] : llvm::enumerate(format_->planes)) {
      if (plane.period == 1 && plane.element != Element::kTrit) PackSlices(p, first, group);
    }
  }
}

void Layout::PackSlices(int p, int first, int count) {
  const Plane& plane = format_->planes[p];
  for (int low = 0, slice = 0; low < plane.bits; low += slice) {
    slice = SliceBits(plane, low);
    for (int i = 0; i < count; ++i) {
      const int level = i / 4 * slice;
      const int at = plane.integer() ? level / 8 * 32 + i % 4 * 8 + level % 8 : i * slice;
      for (int bit = 0; bit < slice; ++bit)
        Place(p, first + i, low + bit, Field(bytes_) + at + bit);
    }
    AddWords(RoundUp(count * slice, 32), plane.element == Element::kF16 ? 2 : 4);
  }
}

void Layout::PackTrits(int p) {
  const Plane& plane = format_->planes[p];
  std::map<std::pair<int, int>, int> starts;  // Of words, by where their halves are stored.
  for (int j = 0; j < values_; j += 4) {
    const auto [start, is_new] =
        starts.try_emplace({plane.Position(j, 0), plane.Position(j + 2, 0)}, Field(bytes_));
    if (is_new) AddWords(32, 4);
    for (int bit = 0; bit < 32; ++bit) Place(p, j + bit / 8, bit % 8, start->second + bit);
  }
}

void Layout::AddWords(int bits, int widest) {
  for (int size = widest; size > 0; size /= 2) {
    for (; bits >= 8 * size; bits -= 8 * size) {
      words_.push_back({bytes_, size});
      bytes_ += size;
    }
  }
}

void Layout::Place(int plane, int element, int bit, int position) {
  positions_[plane][element * format_->planes[plane].bits + bit] = position;
}

int Layout::Position(int plane, int element, int bit) const {
  return positions_[plane][element * format_->planes[plane].bits + bit];
}

Layout::Word Layout::WordAt(int position) const {
  if (panel_ == 0) return {std::min(position / 8, bytes_ - 4), 4};
  return *std::prev(std::ranges::upper_bound(words_, position / 8, {}, &Word::offset));
}

int64_t Layout::Blocks(int64_t width) const { return CeilDiv(width, values_); }

int64_t Layout::RowBytes(int64_t width) const {
  return panel_ == 0 ? format_->Bytes(width) : Blocks(width) * bytes_;
}

int64_t Layout::Bytes(int64_t rows, int64_t width) const {
  return RoundUp(rows, std::max(panel_, 1)) * RowBytes(width);
}

}  // namespace lathe::emit
