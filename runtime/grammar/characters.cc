#include "runtime/grammar/characters.h"

#include <algorithm>
#include <utility>

namespace lathe::grammar {

Characters Merge(std::vector<Range> ranges) {
  std::ranges::sort(ranges);
  Characters set;
  for (const Range range : ranges) {
    if (set.empty() || set.back().high + 1 < range.low) set.push_back(range);
    set.back().high = std::max(set.back().high, range.high);
  }
  return set;
}

Characters Invert(const Characters& set) {
  Characters others;
  int32_t next = 0;
  for (const Range range : set) {
    if (next < range.low) others.push_back({next, range.low - 1});
    next = range.high + 1;
  }
  if (next <= kLastCharacter) others.push_back({next, kLastCharacter});
  return others;
}

Characters Within(const Characters& set, Range range) { return Without(set, Invert({range})); }

Characters Without(const Characters& set, const Characters& others) {
  std::vector<Range> outside = Invert(set);
  outside.insert(outside.end(), others.begin(), others.end());
  return Invert(Merge(std::move(outside)));
}

bool Contains(const Characters& set, int32_t character) {
  const auto range = std::ranges::lower_bound(set, character, {}, &Range::high);
  return range != set.end() && range->low <= character;
}

std::vector<DigitRanges> SplitIntoDigits(Range numbers, int digits, int bits) {
  if (digits == 1) return {{numbers}};
  const int shift = (digits - 1) * bits;
  const int32_t mask = (1 << shift) - 1;
  std::vector<DigitRanges> all;
  const auto add = [&](Range first, Range rest) {
    for (DigitRanges& ranges : SplitIntoDigits(rest, digits - 1, bits)) {
      ranges.insert(ranges.begin(), first);
      all.push_back(std::move(ranges));
    }
  };
  Range first = {numbers.low >> shift, numbers.high >> shift};
  const Range rest = {numbers.low & mask, numbers.high & mask};
  if (first.low == first.high) {
    add(first, rest);
    return all;
  }
  if (rest.low != 0) {
    add({first.low, first.low}, {rest.low, mask});
    ++first.low;
  }
  if (rest.high != mask) {
    add({first.high, first.high}, {0, rest.high});
    --first.high;
  }
  if (first.low <= first.high) add(first, {0, mask});
  return all;
}

std::vector<DigitRanges> Utf8Of(const Characters& set) {
  struct Form {
    Range characters;
    int bytes;
    int32_t lead;
  };
  constexpr Form kForms[] = {{{0, 0x7F}, 1, 0},
                             {{0x80, 0x7FF}, 2, 0xC0},
                             {{0x800, 0xD7FF}, 3, 0xE0},
                             {{0xE000, 0xFFFF}, 3, 0xE0},
                             {{0x10000, kLastCharacter}, 4, 0xF0}};
  std::vector<DigitRanges> all;
  for (const Form& form : kForms) {
    for (const Range range : Within(set, form.characters)) {
      for (DigitRanges& bytes : SplitIntoDigits(range, form.bytes, 6)) {
        for (int i = 0; i < form.bytes; ++i) {
          const int32_t tag = i == 0 ? form.lead : 0x80;
          bytes[i] = {bytes[i].low | tag, bytes[i].high | tag};
        }
        all.push_back(std::move(bytes));
      }
    }
  }
  return all;
}

}  // namespace lathe::grammar
