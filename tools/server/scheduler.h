// Shares one model between requests, in tokens: a queue, continuous batching and a prefix cache.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "lathe/model.h"

namespace lathe::server {

// One reply to generate.
struct Job {
  std::vector<int32_t> prompt;
  // The scheduler sets `sequence`, `filter` and `snapshots`. With `logprobs`, each token has them.
  GenerateOptions options;
  std::unique_ptr<TokenFilter> filter;  // Used, and destroyed, on the scheduler's thread.
  bool cache_prompt = true;             // False neither reads the prefix cache nor adds to it.
};

struct GeneratedToken {
  int32_t token = 0;
  std::string text;  // As TokenCallback has it: whole characters, and no end token or stop string.
  TokenLogprobs logprobs;
};

// How a job ended.
struct Outcome {
  absl::Status status;  // After an error, the rest says how far it came.
  FinishReason finish_reason = FinishReason::kCancelled;
  std::string stop_string;  // The one that ended the reply, if one did.
  uint64_t seed = 0;
  int64_t prompt_tokens = 0;
  int64_t cached_tokens = 0;  // Those of the prompt that were not computed.
  int64_t reply_tokens = 0;   // With the end token.
  double queue_seconds = 0;
  double prefill_seconds = 0;  // From leaving the queue to the first token,
  double decode_seconds = 0;   // and from there to the last.
  DraftReport draft;
  std::string device;
  std::string prefill_device;
};

// What has happened to a job since the last look.
struct Update {
  std::vector<GeneratedToken> tokens;
  std::optional<Outcome> outcome;  // Set once it has ended. No token follows.
};

// The caller's end of a job. Tokens wait here, so a slow reader holds up nobody. Destroying it
// cancels the job. It may outlive the scheduler.
class Ticket {
 public:
  struct Channel;

  explicit Ticket(std::shared_ptr<Channel> channel);
  Ticket(Ticket&&) noexcept = default;
  Ticket& operator=(Ticket&& other) noexcept;
  ~Ticket();

  // Waits until there is news. It is empty if `patience` ran out first.
  Update Next(std::chrono::milliseconds patience);
  // From any thread. The job leaves the queue, or stops after this round, and its outcome follows.
  void Cancel();

 private:
  std::shared_ptr<Channel> channel_;
};

struct SchedulerOptions {
  int64_t parallel = 8;  // Jobs that run at once.
  int64_t queue = 64;    // Jobs that may wait beyond those.
  // The most rows of prompts in a round. With 0 that depends on the device, and on whether any job
  // is decoding.
  int64_t prompt_rows = 0;
  // The most that the prefix cache keeps. It gives way to running jobs when memory is short. 0
  // turns it off. Unset, it is 2 GiB, or the latest sequence if that is larger.
  std::optional<int64_t> cache_bytes;
  // Called on the scheduler's thread as each job ends.
  std::function<void(const Outcome&)> on_outcome;
};

struct SchedulerMetrics {
  // Now.
  int64_t running = 0;
  int64_t queued = 0;
  int64_t cache_entries = 0;
  int64_t cache_bytes = 0;

  // Since the start. Each job that Submit took ends as one of the first three.
  int64_t completed = 0;
  int64_t cancelled = 0;
  int64_t failed = 0;
  int64_t refused = 0;    // By a full queue.
  int64_t preempted = 0;  // Times that a job gave up its memory, to go on later.
  int64_t cache_evictions = 0;
  int64_t rounds = 0;
  int64_t round_jobs = 0;  // Summed over rounds.
  int64_t prompt_tokens = 0;
  int64_t cached_tokens = 0;
  int64_t reply_tokens = 0;
  int64_t drafts_proposed = 0;
  int64_t drafts_accepted = 0;
  double queue_seconds = 0;  // These are summed over jobs.
  double prefill_seconds = 0;
  double decode_seconds = 0;
};

// Any thread may call it. It has a thread of its own, which sleeps while there is no job.
class Scheduler {
 public:
  // The model must outlive it. Meanwhile others may use only what deals with text: Tokenize,
  // Detokenize, ChatPrompt, ChatPromptFromJson and ModelState::text, which any thread may.
  explicit Scheduler(Model& model, SchedulerOptions options = {});
  // Ends the jobs that remain with kUnavailable.
  ~Scheduler();

  // Checks the job and queues it. The errors are kInvalidArgument for its options, kOutOfRange for
  // a prompt that passes the context, kResourceExhausted for a full queue, and kUnavailable after
  // Abort. An Outcome's error is therefore the filter's or the model's.
  absl::StatusOr<Ticket> Submit(Job job);
  // Takes no more jobs, and ends those that it has with kUnavailable after this round.
  void Abort();

  // A copy, since a fallback changes the model's own.
  ModelInfo info() const;
  SchedulerMetrics metrics() const;
  // An error while the model has no device that works.
  absl::Status health() const;

 private:
  class Loop;
  std::unique_ptr<Loop> loop_;
};

}  // namespace lathe::server
