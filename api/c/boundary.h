// What every function of the C API does on its way in and out.
#pragma once

#include <atomic>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "lathe/compiler.h"
#include "lathe/lathe.h"
#include "support/status.h"

struct lathe_control {
  void Notify(const std::string& line) const;

  lathe_notice_callback on_notice = nullptr;
  lathe_download_callback on_download = nullptr;
  void* user = nullptr;
  std::atomic<bool> cancelled = false;
};

// Returns an error that names the argument.
#define LATHE_REQUIRE(argument) RETURN_IF_ERROR(::lathe::c::Require(argument, #argument))

namespace lathe::c {

// Turns a failure, be it a status or an exception, into an error for C.
lathe_error* Guard(absl::FunctionRef<absl::Status()> body);

absl::Status Require(const void* pointer, std::string_view name);

// The same for a body that makes a pointer.
template <typename T>
lathe_error* Guard(T** result, const auto& make) {
  return Guard([&]() -> absl::Status {
    if (!result) return Invalid("the place for the result must not be NULL");
    *result = nullptr;
    ASSIGN_OR_RETURN(*result, make());
    return absl::OkStatus();
  });
}

template <typename T>
absl::StatusOr<std::span<const T>> Array(const T* data, size_t count, std::string_view name) {
  if (count > 0) RETURN_IF_ERROR(Require(data, name));
  if (count > INT32_MAX) return Invalid(name, " has ", count, " elements, which is too many");
  return std::span(data, count);
}

// For NULL, one that hears nothing and is never cancelled.
const lathe_control& OrSilent(const lathe_control* control);

// Runs `work` with the control's callbacks in the options. Once the control is cancelled, so is the
// result, whatever `work` made of that.
absl::Status UnderControl(const lathe_control* control, LoadOptions& options,
                          absl::FunctionRef<absl::Status()> work);

lathe_text* NewText(std::string text, std::vector<int32_t> tokens);

}  // namespace lathe::c
