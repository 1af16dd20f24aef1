// The queue, and all that crosses between threads. What a round does is in batcher.cc.
#include "tools/server/scheduler.h"

#include <algorithm>
#include <atomic>
#include <condition_variable>
#include <deque>
#include <iterator>
#include <mutex>
#include <thread>
#include <utility>

#include "api/model/request.h"
#include "support/status.h"
#include "tools/server/batcher.h"

namespace lathe::server {

struct Ticket::Channel {
  void Send(Update update) {
    {
      const std::scoped_lock lock(mutex);
      std::ranges::move(update.tokens, std::back_inserter(unread.tokens));
      unread.outcome = std::move(update.outcome);
    }
    changed.notify_all();
  }

  std::mutex mutex;
  std::condition_variable changed;
  Update unread;
  std::atomic<bool> cancelled = false;
};

Ticket::Ticket(std::shared_ptr<Channel> channel) : channel_(std::move(channel)) {}

Ticket& Ticket::operator=(Ticket&& other) noexcept {
  Ticket taken(std::move(other));
  std::swap(channel_, taken.channel_);
  return *this;
}

Ticket::~Ticket() { Cancel(); }

Update Ticket::Next(std::chrono::milliseconds patience) {
  std::unique_lock lock(channel_->mutex);
  Update& unread = channel_->unread;
  channel_->changed.wait_for(lock, patience,
                             [&] { return !unread.tokens.empty() || unread.outcome; });
  return {std::exchange(unread.tokens, {}), unread.outcome};
}

void Ticket::Cancel() {
  if (channel_) channel_->cancelled = true;
}

namespace {

absl::Status ShuttingDown() {
  return absl::UnavailableError("the server is shutting down; send the request again later");
}

// The step would refuse them too, but only once the job has had its turn.
absl::Status CheckTokens(std::span<const int32_t> prompt, int64_t ids) {
  for (const int32_t token : prompt) {
    if (token >= 0 && token < ids) continue;
    return Invalid("the prompt has token id ", token, ", but the model's ids run from 0 to ",
                   ids - 1);
  }
  return absl::OkStatus();
}

void Count(const Outcome& outcome, SchedulerMetrics& metrics) {
  if (!outcome.status.ok()) {
    ++metrics.failed;
  } else {
    ++(outcome.finish_reason == FinishReason::kCancelled ? metrics.cancelled : metrics.completed);
  }
  metrics.prompt_tokens += outcome.prompt_tokens;
  metrics.cached_tokens += outcome.cached_tokens;
  metrics.reply_tokens += outcome.reply_tokens;
  metrics.drafts_proposed += outcome.draft.proposed;
  metrics.drafts_accepted += outcome.draft.accepted;
  metrics.queue_seconds += outcome.queue_seconds;
  metrics.prefill_seconds += outcome.prefill_seconds;
  metrics.decode_seconds += outcome.decode_seconds;
}

}  // namespace

class Scheduler::Loop {
 public:
  Loop(Model& model, SchedulerOptions options)
      : model_(ModelState::Of(model)),
        options_(std::move(options)),
        token_ids_(model_.engine ? model_.engine->program().token_ids() : model_.info.vocabulary),
        batcher_(model, options_),
        info_(model_.info),
        limits_(RequestLimits::Of(model_)),
        thread_([this] { Run(); }) {}

  ~Loop() {
    Abort();
    thread_.join();
  }

  absl::StatusOr<Ticket> Submit(Job job) {
    RETURN_IF_ERROR(
        CheckRequest(model_.text, Read(&Loop::limits_), std::ssize(job.prompt), job.options));
    RETURN_IF_ERROR(CheckTokens(job.prompt, token_ids_));
    auto channel = std::make_shared<Ticket::Channel>();
    const std::scoped_lock lock(mutex_);
    if (aborted_) return ShuttingDown();
    if (metrics_.running + metrics_.queued - options_.parallel >= options_.queue) {
      ++metrics_.refused;
      return absl::ResourceExhaustedError(Cat("the server is busy with ",
                                              metrics_.running + metrics_.queued,
                                              " requests; try again later, or raise --queue"));
    }
    queue_.push_back({std::move(job), channel});
    ++metrics_.queued;
    changed_.notify_one();
    return Ticket(std::move(channel));
  }

  void Abort() {
    const std::scoped_lock lock(mutex_);
    aborted_ = true;
    changed_.notify_one();
  }

  ModelInfo info() const { return Read(&Loop::info_); }
  SchedulerMetrics metrics() const { return Read(&Loop::metrics_); }
  absl::Status health() const { return Read(&Loop::health_); }

 private:
  template <typename T>
  T Read(T Loop::* member) const {
    const std::scoped_lock lock(mutex_);
    return this->*member;
  }

  void Run() {
    for (bool aborted = false; !aborted;) {
      aborted = Admit();
      batcher_.End([&](const Batcher::Order& order) -> std::optional<absl::Status> {
        if (order.channel->cancelled) return absl::OkStatus();
        return aborted ? std::optional(ShuttingDown()) : std::nullopt;
      });
      // Those that have ended do not wait for a round, and leave their places to others.
      if (Publish()) continue;
      batcher_.Round();
      Publish();
    }
  }

  // Waits for work, and moves jobs from the queue to the batch. Those that are to end go there at
  // once. True if all are.
  bool Admit() {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return batcher_.size() > 0 || !queue_.empty() || aborted_; });
    for (auto order = queue_.begin(); order != queue_.end();) {
      if (aborted_ || order->channel->cancelled || batcher_.HasRoom()) {
        batcher_.Add(std::move(*order));
        order = queue_.erase(order);
      } else {
        ++order;
      }
    }
    metrics_.queued = std::ssize(queue_);
    metrics_.running = batcher_.size();
    return aborted_;
  }

  // The counts come first, so whoever has heard of a job's end finds its place free. True if there
  // was any news.
  bool Publish() {
    std::vector<Batcher::News> news = batcher_.Collect();
    {
      const std::scoped_lock lock(mutex_);
      batcher_.Report(metrics_);
      for (const auto& [channel, update] : news) {
        if (!update.tokens.empty()) health_ = absl::OkStatus();
        if (update.outcome) Count(*update.outcome, metrics_);
        if (update.outcome && ShowsNoDevice(update.outcome->status)) {
          health_ = update.outcome->status;
        }
      }
      if (info_.decisions.size() != model_.info.decisions.size() ||
          info_.device != model_.info.device ||
          info_.prefill_device != model_.info.prefill_device) {
        info_ = model_.info;
      }
      limits_ = RequestLimits::Of(model_);
    }
    for (auto& [channel, update] : news) {
      if (update.outcome && options_.on_outcome) options_.on_outcome(*update.outcome);
      channel->Send(std::move(update));
    }
    return !news.empty();
  }

  bool ShowsNoDevice(const absl::Status& status) const {
    return !status.ok() && !aborted_ && (!model_.engine || absl::IsUnavailable(status));
  }

  const ModelState& model_;
  const SchedulerOptions options_;
  const int64_t token_ids_;
  Batcher batcher_;

  mutable std::mutex mutex_;  // Guards all that follows. It is never held during a round.
  std::condition_variable changed_;
  bool aborted_ = false;
  std::deque<Batcher::Order> queue_;
  SchedulerMetrics metrics_;
  ModelInfo info_;
  RequestLimits limits_;
  absl::Status health_;

  std::thread thread_;  // Last, as it uses the rest.
};

Scheduler::Scheduler(Model& model, SchedulerOptions options)
    : loop_(std::make_unique<Loop>(model, std::move(options))) {}
Scheduler::~Scheduler() = default;

absl::StatusOr<Ticket> Scheduler::Submit(Job job) { return loop_->Submit(std::move(job)); }
void Scheduler::Abort() { loop_->Abort(); }
ModelInfo Scheduler::info() const { return loop_->info(); }
SchedulerMetrics Scheduler::metrics() const { return loop_->metrics(); }
absl::Status Scheduler::health() const { return loop_->health(); }

}  // namespace lathe::server
