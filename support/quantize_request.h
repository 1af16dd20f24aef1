// What --quantize asks for.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"

namespace lathe {

inline constexpr auto kQuantizeFormats = std::to_array<std::string_view>(
    {"q8_0", "q4_0", "q4_1", "q5_0", "q5_1", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_nl",
     "iq4_xs", "int4-sparse", "int6-bridge"});

inline bool CanQuantizeTo(std::string_view format) {
  return std::ranges::count(kQuantizeFormats, format) > 0;
}

// One of the three is set, or none for an empty text.
struct QuantizeRequest {
  static absl::StatusOr<QuantizeRequest> Parse(std::string_view text);

  bool budget() const { return bits > 0 || bytes > 0; }

  std::string format;
  double bits = 0;    // For each value of the model's tensors, on average.
  int64_t bytes = 0;  // Of the output file.
};

}  // namespace lathe
