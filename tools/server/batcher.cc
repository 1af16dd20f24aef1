#include "tools/server/batcher.h"

#include <algorithm>
#include <utility>

#include "runtime/pools.h"
#include "support/arithmetic.h"
#include "support/common_length.h"

namespace lathe::server {
namespace {

// Fewer tokens than these are computed again sooner than waited for, or given a snapshot.
constexpr int64_t kWorthKeeping = kPagePositions;

}  // namespace

Batcher::Batcher(Model& model, const SchedulerOptions& options)
    : model_(model),
      state_(ModelState::Of(model)),
      parallel_(std::max<int64_t>(options.parallel, 1)),
      prompt_rows_(options.prompt_rows),
      cache_(model, options.cache_bytes) {
  state_.keeper = this;
}

Batcher::~Batcher() { state_.keeper = nullptr; }

bool Batcher::HasRoom() const {
  return size() < parallel_ && std::ranges::none_of(tasks_, &Task::parked);
}

void Batcher::Add(Order order) { tasks_.push_back({std::move(order)}); }

void Batcher::End(Cause cause) {
  for (Task& task : tasks_) {
    if (task.done()) continue;
    task.ended = cause(task.order);
    if (task.ended && task.generation) task.generation->Cancel();
  }
}

bool Batcher::SharesCache(const Task& task) const {
  return cache_.enabled() && task.order.job.cache_prompt;
}

// Whether another job is about to compute much of this one's prompt, as when several come at once
// with one system message.
bool Batcher::AwaitsPrefix(const Task& task) const {
  if (!SharesCache(task)) return false;
  const std::span<const int32_t> prompt = task.order.job.prompt;
  return std::ranges::any_of(tasks_, [&](const Task& other) {
    if (!other.active() || other.decoding() || !SharesCache(other)) return false;
    const int64_t common = CommonLength(prompt.first(prompt.size() - 1), other.order.job.prompt);
    return common > other.sequence->length() && common - other.cached_tokens >= kWorthKeeping;
  });
}

// Where a later prompt may branch off: after the first message, which is often shared, and after
// the last two, which may be edited. Templates close a message with an end token. A sequence has
// four snapshots, and Begin leaves one near the prompt's end.
std::vector<int64_t> Batcher::MessageEnds(std::span<const int32_t> prompt, int64_t from) const {
  const std::vector<int32_t>& end_tokens = state_.text.generation.end_tokens;
  std::vector<int64_t> ends;
  for (int64_t at = from + kWorthKeeping; at + kWorthKeeping <= std::ssize(prompt); ++at) {
    if (std::ranges::count(end_tokens, prompt[at - 1]) == 0) continue;
    ends.push_back(at);
    at += kWorthKeeping - 1;
  }
  if (ends.size() > 3) ends.erase(ends.begin() + 1, ends.end() - 2);
  return ends;
}

void Batcher::Begin(Task& task) {
  Job& job = task.order.job;
  job.options.snapshots.clear();
  if (SharesCache(task)) {
    std::vector<PrefixCache::Source> running;
    for (const Task& other : tasks_) {
      if (!other.active() || !SharesCache(other)) continue;
      running.push_back({&*other.sequence, std::ssize(other.order.job.prompt)});
    }
    auto [sequence, common] = cache_.Find(job.prompt, running);
    task.cached_tokens = state_.Held(sequence);
    task.sequence = std::move(sequence);
    job.options.snapshots = MessageEnds(job.prompt, task.cached_tokens);
    // Two prompts have parted here, so a third may.
    if (common - task.cached_tokens >= kWorthKeeping) job.options.snapshots.push_back(common);
  } else {
    task.sequence = model_.NewSequence();
  }
  job.options.sequence = &*task.sequence;
  job.options.filter = job.filter.get();
  task.begun_at = task.order.age.seconds();

  absl::StatusOr<Generation> generation =
      model_.Begin(job.prompt, job.options, [&task](int32_t token, std::string_view text) {
        const Reply& reply = task.generation->reply();
        task.fresh.push_back({token, std::string(text),
                              reply.logprobs.empty() ? TokenLogprobs() : reply.logprobs.back()});
        if (!task.replied_at) task.replied_at = task.order.age.seconds();
        return true;
      });
  if (generation.ok()) {
    task.generation = *std::move(generation);
  } else {
    task.ended = generation.status();
  }
}

// One that has ended counts until it is collected, since it holds its memory until then.
bool Batcher::Crowded() const {
  const auto holds_memory = [](const Task& task) { return task.sequence && !task.parked; };
  return std::ranges::count_if(tasks_, holds_memory) > 1;
}

void Batcher::Park(const Sequence& sequence) {
  for (Task& task : tasks_) task.parked |= task.sequence && &*task.sequence == &sequence;
  preempted_ += state_.Held(sequence) > 0;
  state_.Release(sequence);
}

// What the caches will hold once each job has its prompt, and its next round.
int64_t Batcher::MemoryDemand() const {
  const Engine& engine = *state_.engine;
  const Footprint::Memory one = engine.footprint().Total();
  const int64_t context = engine.footprint().context;
  const int64_t moment_bytes = one.ring_bytes + one.state_bytes;
  const int64_t page_bytes = (one.kv_bytes - moment_bytes) / CeilDiv(context, kPagePositions);
  int64_t bytes = engine.CacheBytes();
  for (const Task& task : tasks_) {
    if (!task.active()) continue;
    const int64_t held = state_.Held(*task.sequence);
    const int64_t known = std::max(task.sequence->length(), std::ssize(task.order.job.prompt));
    const int64_t length = std::min(known + 1 + kMostDrafts, context);
    bytes += (CeilDiv(length, kPagePositions) - CeilDiv(held, kPagePositions)) * page_bytes;
    if (held < known) bytes += moment_bytes;
  }
  return bytes;
}

// The prefix cache gives way first, and then the youngest jobs. One job always goes on.
void Batcher::FitMemory() {
  while (state_.engine && MemoryDemand() > state_.engine->footprint().cache_room) {
    if (cache_.Evict()) continue;
    if (std::ranges::count_if(tasks_, &Task::active) <= 1) return;
    Park(*std::ranges::find_if(tasks_.rbegin(), tasks_.rend(), &Task::active)->sequence);
  }
}

void Batcher::Round() {
  for (Task& task : tasks_) {
    if (!task.generation && !task.ended && !AwaitsPrefix(task)) Begin(task);
  }
  FitMemory();

  std::vector<Task*> active;
  for (Task& task : tasks_) {
    if (task.active()) active.push_back(&task);
  }
  if (active.empty()) return;
  // Prompts take rows in this order. By turns it favours the oldest and the shortest, so a long one
  // neither starves nor keeps short ones waiting.
  if (rounds_ % 2 == 1) {
    std::ranges::sort(active, {}, [](const Task* task) {
      return std::ssize(task->order.job.prompt) - task->sequence->length();
    });
  }
  std::vector<Generation*> batch;
  for (Task* task : active) batch.push_back(&*task->generation);
  const int64_t decoding = std::ranges::count_if(active, &Task::decoding);
  const RoundOptions round = {prompt_rows_ > 0 ? prompt_rows_ : state_.PromptRows(decoding)};
  if (const absl::Status status = model_.Advance(batch, round); !status.ok()) {
    End([&](const Order&) { return std::optional(status); });
  }
  ++rounds_;
  round_jobs_ += std::ssize(batch);
}

Outcome Batcher::OutcomeOf(const Task& task) const {
  const double age = task.order.age.seconds();
  Outcome outcome = {.status = task.ended.value_or(absl::OkStatus()),
                     .prompt_tokens = std::ssize(task.order.job.prompt),
                     .queue_seconds = age,
                     .device = state_.info.device,
                     .prefill_device = state_.info.prefill_device};
  if (!task.generation) return outcome;
  const Reply& reply = task.generation->reply();
  outcome.status.Update(task.generation->status());
  outcome.finish_reason = reply.finish_reason;
  outcome.stop_string = reply.stop_string;
  outcome.seed = reply.seed;
  outcome.cached_tokens = task.cached_tokens;
  outcome.reply_tokens = std::ssize(reply.tokens);
  outcome.queue_seconds = task.begun_at;
  outcome.prefill_seconds = task.replied_at.value_or(age) - task.begun_at;
  outcome.decode_seconds = age - task.replied_at.value_or(age);
  outcome.draft = reply.draft;
  return outcome;
}

std::vector<Batcher::News> Batcher::Collect() {
  std::vector<News> news;
  for (Task& task : tasks_) {
    if (task.fresh.empty() && !task.done()) continue;
    Update update = {std::exchange(task.fresh, {})};
    if (task.done()) {
      update.outcome = OutcomeOf(task);
      // A cancelled job is often sent again. A failed one's state may be NaN.
      if (update.outcome->status.ok() && task.sequence && SharesCache(task)) {
        cache_.Add({&*task.sequence, std::ssize(task.order.job.prompt)});
      }
    }
    news.push_back({task.order.channel, std::move(update)});
  }
  const auto frees_memory = [](const Task& task) { return task.done() && task.sequence; };
  if (std::ranges::any_of(tasks_, frees_memory)) {
    for (Task& task : tasks_) task.parked = false;
  }
  tasks_.remove_if([](const Task& task) { return task.done(); });
  return news;
}

void Batcher::Report(SchedulerMetrics& metrics) const {
  metrics.running = size();
  metrics.cache_entries = cache_.entries();
  metrics.cache_bytes = cache_.bytes();
  metrics.cache_evictions = cache_.evictions();
  metrics.preempted = preempted_;
  metrics.rounds = rounds_;
  metrics.round_jobs = round_jobs_;
}

}  // namespace lathe::server
