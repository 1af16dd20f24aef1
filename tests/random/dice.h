// Choices that depend on the seed alone. The standard's distributions differ between libraries.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <random>

namespace lathe {

class Dice {
 public:
  explicit Dice(uint64_t seed) : engine_(seed) {}

  uint64_t Bits() { return engine_(); }
  // Both ends are included.
  int64_t Between(int64_t low, int64_t high) { return low + Bits() % (high - low + 1); }
  float Real(double low, double high) { return low + (high - low) * (Bits() >> 11) * 0x1p-53; }
  bool Chance(double share) { return Real(0, 1) < share; }

  auto& From(auto&& list) { return *std::next(std::begin(list), Bits() % std::size(list)); }
  template <typename T>
  T OneOf(std::initializer_list<T> list) {
    return From(list);
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace lathe
