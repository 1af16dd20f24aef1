#include "support/cancellation.h"

#include <utility>

namespace lathe {
namespace {

thread_local const std::atomic<bool>* current = nullptr;

}  // namespace

CancellationScope::CancellationScope(const std::atomic<bool>& flag)
    : outer_(std::exchange(current, &flag)) {}

CancellationScope::~CancellationScope() { current = outer_; }

absl::Status CheckCancelled() { return current && *current ? Cancelled() : absl::OkStatus(); }

}  // namespace lathe
