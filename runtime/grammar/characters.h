// Sets of Unicode characters, and the bytes that spell them.
#pragma once

#include <compare>
#include <cstdint>
#include <vector>

namespace lathe::grammar {

inline constexpr int32_t kLastCharacter = 0x10FFFF;

// With both of its ends.
struct Range {
  auto operator<=>(const Range&) const = default;

  int32_t low = 0;
  int32_t high = 0;
};

// Sorted ranges that do not touch.
using Characters = std::vector<Range>;

Characters Merge(std::vector<Range> ranges);
Characters Invert(const Characters& set);
Characters Within(const Characters& set, Range range);
Characters Without(const Characters& set, const Characters& others);
bool Contains(const Characters& set, int32_t character);

// The numbers whose digits each lie in their range. The most significant comes first.
using DigitRanges = std::vector<Range>;

// Covers `numbers` exactly, with `digits` digits of `bits` bits. The first takes any further bits.
std::vector<DigitRanges> SplitIntoDigits(Range numbers, int digits, int bits);

// The same with the bytes of UTF-8 as the digits. Surrogates are left out.
std::vector<DigitRanges> Utf8Of(const Characters& set);

}  // namespace lathe::grammar
