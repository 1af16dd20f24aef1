#include "tools/server/metrics.h"

#include <iomanip>

#include "runtime/devices/os.h"
#include "support/status.h"

namespace lathe::server {
namespace {

std::string Heading(std::string_view name, std::string_view type, std::string_view help) {
  return Cat("# HELP ", name, " ", help, "\n# TYPE ", name, " ", type, "\n");
}

std::string Sample(std::string_view name, double value) {
  return Cat(name, " ", std::setprecision(15), value, "\n");
}

}  // namespace

void Histogram::Observe(double seconds) {
  const std::scoped_lock lock(mutex_);
  for (size_t i = 0; i < kBounds.size(); ++i) within_[i] += seconds <= kBounds[i] ? 1 : 0;
  ++count_;
  sum_ += seconds;
}

std::string Histogram::Text(std::string_view name, std::string_view help) const {
  const std::scoped_lock lock(mutex_);
  std::string text = Heading(name, "histogram", help);
  for (size_t i = 0; i < kBounds.size(); ++i) {
    text += Sample(Cat(name, "_bucket{le=\"", kBounds[i], "\"}"), within_[i]);
  }
  return text + Sample(Cat(name, "_bucket{le=\"+Inf\"}"), count_) +
         Sample(Cat(name, "_sum"), sum_) + Sample(Cat(name, "_count"), count_);
}

void Metrics::Record(const Outcome& outcome) {
  if (outcome.reply_tokens > 0) {
    first_token_.Observe(outcome.queue_seconds + outcome.prefill_seconds);
  }
  if (outcome.reply_tokens > 1) {
    next_token_.Observe(outcome.decode_seconds / (outcome.reply_tokens - 1));
  }
}

std::string Metrics::Text(const SchedulerMetrics& counts) const {
  std::string text;
  const auto add = [&text](std::string_view name, double value, std::string_view help) {
    text += Heading(name, name.ends_with("_total") ? "counter" : "gauge", help);
    text += Sample(name, value);
  };
  add("lathe_requests_running", counts.running, "Requests in the batch.");
  add("lathe_requests_queued", counts.queued, "Requests that wait for a place in the batch.");
  add("lathe_requests_completed_total", counts.completed, "Requests that ran to their end.");
  add("lathe_requests_cancelled_total", counts.cancelled, "Requests that were given up.");
  add("lathe_requests_failed_total", counts.failed, "Requests that ended with an error.");
  add("lathe_requests_refused_total", counts.refused, "Requests that found the queue full.");
  add("lathe_preemptions_total", counts.preempted, "Times that a request gave up its memory.");
  add("lathe_prompt_tokens_total", counts.prompt_tokens, "Tokens of prompts, cached or not.");
  add("lathe_cached_tokens_total", counts.cached_tokens, "Tokens of prompts from the cache.");
  add("lathe_generated_tokens_total", counts.reply_tokens, "Tokens of replies.");
  add("lathe_queue_seconds_total", counts.queue_seconds, "Time that requests spent queued.");
  add("lathe_prefill_seconds_total", counts.prefill_seconds,
      "Time that requests spent in prefill.");
  add("lathe_decode_seconds_total", counts.decode_seconds, "Time that requests spent decoding.");
  add("lathe_rounds_total", counts.rounds, "Steps of the batch.");
  add("lathe_round_requests_total", counts.round_jobs, "The batch's size, summed over its steps.");
  add("lathe_drafts_proposed_total", counts.drafts_proposed, "Drafts that the model verified.");
  add("lathe_drafts_accepted_total", counts.drafts_accepted, "Drafts that became tokens.");
  add("lathe_prefix_cache_entries", counts.cache_entries, "Sequences in the prefix cache.");
  add("lathe_prefix_cache_bytes", counts.cache_bytes, "Memory that the prefix cache holds.");
  add("lathe_prefix_cache_evictions_total", counts.cache_evictions, "Sequences that it dropped.");
  add("process_resident_memory_bytes", ReadMemoryUse().resident_bytes, "Resident memory.");

  // For dashboards and autoscalers that were made for llama-server.
  add("llamacpp:requests_processing", counts.running, "As lathe_requests_running.");
  add("llamacpp:requests_deferred", counts.queued, "As lathe_requests_queued.");
  add("llamacpp:prompt_tokens_total", counts.prompt_tokens - counts.cached_tokens,
      "Tokens of prompts that were not in the cache.");
  add("llamacpp:prompt_seconds_total", counts.prefill_seconds, "As lathe_prefill_seconds_total.");
  add("llamacpp:tokens_predicted_total", counts.reply_tokens, "As lathe_generated_tokens_total.");
  add("llamacpp:tokens_predicted_seconds_total", counts.decode_seconds,
      "As lathe_decode_seconds_total.");
  add("llamacpp:n_decode_total", counts.rounds, "As lathe_rounds_total.");

  return text +
         first_token_.Text("lathe_time_to_first_token_seconds", "With the time in the queue.") +
         next_token_.Text("lathe_time_per_token_seconds", "Each reply's mean, after its first.");
}

}  // namespace lathe::server
