#include "api/c/boundary.h"

#include <cxxabi.h>

#include <exception>
#include <new>
#include <utility>

#include "support/cancellation.h"
#include "support/printable.h"

struct lathe_error {
  int32_t code;
  std::string message;
};

void lathe_control::Notify(const std::string& line) const {
  if (on_notice && !cancelled) on_notice(user, lathe::Printable(line).c_str());
}

namespace lathe::c {
namespace {

static_assert(std::atomic<bool>::is_always_lock_free, "signal handlers cancel");

// For when not even an error can be allocated.
lathe_error out_of_memory = {LATHE_OUT_OF_MEMORY, "out of memory"};

struct OwnedText : lathe_text {
  std::string characters;
  std::vector<int32_t> ids;
};

int32_t CodeOf(const absl::Status& status) {
  switch (status.code()) {
    case absl::StatusCode::kCancelled:
      return LATHE_CANCELLED;
    case absl::StatusCode::kInvalidArgument:
    case absl::StatusCode::kNotFound:
    case absl::StatusCode::kDataLoss:
      return LATHE_INVALID_ARGUMENT;
    case absl::StatusCode::kOutOfRange:
      return LATHE_OUT_OF_RANGE;
    case absl::StatusCode::kResourceExhausted:
      return LATHE_OUT_OF_MEMORY;
    case absl::StatusCode::kFailedPrecondition:
    case absl::StatusCode::kUnimplemented:
      return LATHE_FAILED_PRECONDITION;
    default:
      return LATHE_FAILED;
  }
}

absl::Status Catching(absl::FunctionRef<absl::Status()> body) try {
  return body();
} catch (const std::bad_alloc&) {
  throw;
#ifdef __GLIBCXX__
} catch (const abi::__forced_unwind&) {
  throw;  // A callback has ended its thread, as Python's may at exit.
#endif
} catch (const std::exception& exception) {
  return absl::InternalError(Cat("unexpected exception: ", exception.what()));
} catch (...) {
  return absl::InternalError("unexpected exception");
}

}  // namespace

lathe_error* Guard(absl::FunctionRef<absl::Status()> body) try {
  const absl::Status status = Catching(body);
  if (status.ok()) return nullptr;
  return new lathe_error{CodeOf(status), Printable(std::string(status.message()))};
} catch (const std::bad_alloc&) {
  return &out_of_memory;
}

absl::Status Require(const void* pointer, std::string_view name) {
  return pointer ? absl::OkStatus() : Invalid(name, " must not be NULL");
}

const lathe_control& OrSilent(const lathe_control* control) {
  static const lathe_control kSilent;
  return control ? *control : kSilent;
}

absl::Status UnderControl(const lathe_control* control, LoadOptions& options,
                          absl::FunctionRef<absl::Status()> work) {
  const lathe_control& user = OrSilent(control);
  options.on_notice = [&user](std::string_view line) { user.Notify(std::string(line)); };
  options.on_download = [&user](std::string_view file, int64_t done, int64_t total) {
    if (user.on_download) user.on_download(user.user, std::string(file).c_str(), done, total);
  };
  const CancellationScope scope(user.cancelled);
  RETURN_IF_ERROR(CheckCancelled());
  absl::Status status = work();
  RETURN_IF_ERROR(CheckCancelled());
  return status;
}

lathe_text* NewText(std::string text, std::vector<int32_t> tokens) {
  auto* owned = new OwnedText{{}, std::move(text), std::move(tokens)};
  lathe_text& view = *owned;
  view = {owned->characters.c_str(), owned->characters.size(), owned->ids.data(),
          owned->ids.size()};
  return &view;
}

}  // namespace lathe::c

int32_t lathe_api_version() { return LATHE_API_VERSION; }

const char* lathe_version() { return LATHE_VERSION; }

int32_t lathe_error_code(const lathe_error* error) { return error ? error->code : LATHE_OK; }

const char* lathe_error_message(const lathe_error* error) {
  return error ? error->message.c_str() : "";
}

void lathe_error_free(lathe_error* error) {
  if (error != &lathe::c::out_of_memory) delete error;
}

lathe_error* lathe_control_new(lathe_notice_callback on_notice, lathe_download_callback on_download,
                               void* user, lathe_control** control) {
  return lathe::c::Guard(control, [&]() -> absl::StatusOr<lathe_control*> {
    return new lathe_control{on_notice, on_download, user};
  });
}

void lathe_control_cancel(lathe_control* control) {
  if (control) control->cancelled = true;
}

void lathe_control_reset(lathe_control* control) {
  if (control) control->cancelled = false;
}

void lathe_control_free(lathe_control* control) { delete control; }

void lathe_text_free(lathe_text* text) { delete static_cast<lathe::c::OwnedText*>(text); }
