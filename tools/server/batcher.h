// The jobs that run together, and what each round does for them. For one thread.
#pragma once

#include <cstdint>
#include <list>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "absl/functional/function_ref.h"
#include "api/model/model_state.h"
#include "support/stopwatch.h"
#include "tools/server/prefix_cache.h"
#include "tools/server/scheduler.h"

namespace lathe::server {

class Batcher final : private MemoryKeeper {
 public:
  // A job, and the way to whoever waits for it.
  struct Order {
    Job job;
    std::shared_ptr<Ticket::Channel> channel;
    Stopwatch age;
  };

  struct News {
    std::shared_ptr<Ticket::Channel> channel;
    Update update;
  };

  Batcher(Model& model, const SchedulerOptions& options);
  ~Batcher() override;
  Batcher(const Batcher&) = delete;
  Batcher& operator=(const Batcher&) = delete;

  int64_t size() const { return std::ssize(tasks_); }
  // Whether a job may join. While one waits for memory, none may.
  bool HasRoom() const;
  void Add(Order order);

  // Ends the jobs for which `cause` has a status: OK cancels them.
  using Cause = absl::FunctionRef<std::optional<absl::Status>(const Order&)>;
  void End(Cause cause);
  // Gives some rows to each job that can take them.
  void Round();
  // What has happened since the last call. The jobs that have ended leave.
  std::vector<News> Collect();

  // Fills in the counts of rounds, memory and the cache.
  void Report(SchedulerMetrics& metrics) const;

 private:
  struct Task {
    bool done() const { return ended || (generation && generation->done()); }
    bool active() const { return generation && !done() && !parked; }
    bool decoding() const { return generation && !generation->reply().tokens.empty(); }

    Order order;
    std::optional<Sequence> sequence;  // These two are unset until it begins.
    std::optional<Generation> generation;
    std::vector<GeneratedToken> fresh;  // Not yet collected.
    std::optional<absl::Status> ended;  // If it was not the generation that ended it.
    bool parked = false;                // It has given up its memory until another job ends.
    int64_t cached_tokens = 0;
    // The order's age when it began, and at its first token.
    double begun_at = 0;
    std::optional<double> replied_at;
  };

  bool Reclaim() override { return cache_.Evict(); }
  bool Crowded() const override;
  void Park(const Sequence& sequence) override;

  bool SharesCache(const Task& task) const;
  bool AwaitsPrefix(const Task& task) const;
  std::vector<int64_t> MessageEnds(std::span<const int32_t> prompt, int64_t from) const;
  void Begin(Task& task);
  int64_t MemoryDemand() const;
  void FitMemory();
  Outcome OutcomeOf(const Task& task) const;

  Model& model_;
  ModelState& state_;
  const int64_t parallel_;
  const int64_t prompt_rows_;
  PrefixCache cache_;
  std::list<Task> tasks_;  // The oldest first.
  int64_t rounds_ = 0;
  int64_t round_jobs_ = 0;
  int64_t preempted_ = 0;
};

}  // namespace lathe::server
