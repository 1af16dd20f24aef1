// The oldest PTX that has each target and all the instructions we emit, and the oldest driver that
// reads it. Code for one target also runs on every later GPU.
#pragma once

#include <array>

namespace lathe::cuda {

struct Architecture {
  int sm;
  int ptx;     // 65 is 6.5.
  int driver;  // As cuDriverGetVersion counts: 10020 is CUDA 10.2.
};

inline constexpr auto kArchitectures = std::to_array<Architecture>({
    {75, 65, 10020},
    {80, 71, 11010},
    {86, 71, 11010},
    {87, 74, 11040},
    {89, 78, 11080},
    {90, 78, 11080},
    {100, 86, 12070},
    {120, 87, 12080},
});

}  // namespace lathe::cuda
