// One input of a fuzzer as several texts, with a line of "====" between them.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>

namespace lathe::fuzz {

// The parts that the input lacks are empty.
template <size_t kCount>
std::array<std::string_view, kCount> PartsOf(const uint8_t* data, size_t size) {
  constexpr std::string_view kDivider = "\n====\n";
  std::string_view rest(reinterpret_cast<const char*>(data), size);
  std::array<std::string_view, kCount> parts;
  for (std::string_view& part : parts) {
    part = rest.substr(0, rest.find(kDivider));
    rest.remove_prefix(std::min(rest.size(), part.size() + kDivider.size()));
  }
  return parts;
}

}  // namespace lathe::fuzz
