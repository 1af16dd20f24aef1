#include "api/c/shared_model.h"

#include <utility>

#include "absl/cleanup/cleanup.h"
#include "support/cancellation.h"

namespace lathe::c {

void Turns::lock() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [this, ticket = issued_++] { return served_ == ticket; });
}

void Turns::unlock() {
  const std::lock_guard lock(mutex_);
  ++served_;
  changed_.notify_all();
}

absl::StatusOr<lathe_model*> SharedModel::Load(LoadOptions options, const lathe_control* control,
                                               Loader load) {
  const auto shared = std::make_shared<SharedModel>();
  options.on_later_notice = [&notices = shared->notices_](std::string_view line) {
    notices.emplace_back(line);
  };
  RETURN_IF_ERROR(UnderControl(control, options, [&]() -> absl::Status {
    ASSIGN_OR_RETURN(shared->model_, load(options));
    return absl::OkStatus();
  }));
  auto* model = new lathe_model{shared, shared->model_->info()};
  const ModelInfo& info = model->loaded;
  model->info = {.vocabulary = info.vocabulary,
                 .context = info.context,
                 .has_tokenizer = info.has_tokenizer,
                 .has_chat_template = info.has_chat_template,
                 .device = info.device.c_str(),
                 .prefill_device = info.prefill_device.c_str(),
                 .compile_seconds = info.compile_seconds,
                 .load_seconds = info.load_seconds};
  return model;
}

absl::Status SharedModel::CheckOpen() const {
  return closed_ ? absl::FailedPreconditionError("the model is closed; load it again")
                 : absl::OkStatus();
}

absl::Status SharedModel::Compute(const lathe_control* control,
                                  absl::FunctionRef<absl::Status(Model&)> work) {
  std::unique_lock turn(turns_);
  RETURN_IF_ERROR(CheckOpen());
  // Only between turns: inside one, it would count as the failure of a device or a drafter.
  if (OrSilent(control).cancelled) return Cancelled();
  // An exception may leave the sequences half changed, and later answers wrong.
  absl::Cleanup close_if_thrown = [this] { closed_ = true; };
  absl::Status status = work(*model_);
  std::move(close_if_thrown).Cancel();
  const std::vector<std::string> notices = std::exchange(notices_, {});
  turn.unlock();
  for (const std::string& line : notices) OrSilent(control).Notify(line);
  return status;
}

absl::Status SharedModel::Read(absl::FunctionRef<absl::Status(Model&)> work) {
  const std::shared_lock reading(readers_);
  RETURN_IF_ERROR(CheckOpen());
  return work(*model_);
}

void SharedModel::Release(absl::FunctionRef<void()> work) {
  const std::lock_guard turn(turns_);
  lathe_error_free(Guard([&] {
    work();
    return absl::OkStatus();
  }));
}

void SharedModel::Close() {
  closed_ = true;
  Release([&] {
    const std::lock_guard alone(readers_);
    model_.reset();
  });
}

}  // namespace lathe::c
