#pragma once

#include <string>
#include <string_view>

#include "absl/strings/ascii.h"

namespace lathe {

// The form in which named values are compared: lower case, with `-` for `_`.
inline std::string NormalizeName(std::string_view name) {
  std::string normal(name);
  for (char& c : normal) c = c == '_' ? '-' : absl::ascii_tolower(c);
  return normal;
}

}  // namespace lathe
