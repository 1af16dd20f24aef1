// Errors travel as absl::Status. These helpers build and propagate them.
#pragma once

#include <sstream>
#include <string>
#include <utility>

#include "absl/status/status.h"
#include "absl/status/statusor.h"

namespace lathe {

// Joins anything that streams. Unlike absl::StrCat it takes std::string_view and paths, which the
// abseil of Debian 12 does not.
template <typename... Parts>
std::string Cat(const Parts&... parts) {
  std::ostringstream out;
  out.imbue(std::locale::classic());
  const auto put = [&out](const auto& part) {
    if constexpr (requires { part.native(); }) {
      out << part.native();
    } else {
      out << part;
    }
  };
  (put(parts), ...);
  return std::move(out).str();
}

// Bad input. The message names the file or option, the cause and the remedy.
template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(Cat(parts...));
}

// Puts "context: " before an error's message.
template <typename... Parts>
absl::Status WithContext(const absl::Status& status, const Parts&... context) {
  return status.ok() ? status
                     : absl::Status(status.code(), Cat(context..., ": ", status.message()));
}

}  // namespace lathe

#define RETURN_IF_ERROR(expression)                                     \
  do {                                                                  \
    if (absl::Status lathe_status = (expression); !lathe_status.ok()) { \
      return lathe_status;                                              \
    }                                                                   \
  } while (false)

#define LATHE_JOIN_(a, b) a##b
#define LATHE_JOIN(a, b) LATHE_JOIN_(a, b)
#define LATHE_ASSIGN_OR_RETURN(result, target, ...) \
  auto result = (__VA_ARGS__);                      \
  if (!(result).ok()) return (result).status();     \
  target = *std::move(result)
#define ASSIGN_OR_RETURN(target, ...) \
  LATHE_ASSIGN_OR_RETURN(LATHE_JOIN(lathe_result_, __LINE__), target, __VA_ARGS__)
