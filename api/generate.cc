// Model::Generate: the loop of stepping, sampling and streaming.
#include <algorithm>
#include <random>
#include <utility>

#include "api/model_state.h"
#include "api/stopwatch.h"
#include "lathe/model.h"
#include "runtime/generation/sampler.h"
#include "runtime/generation/stop_strings.h"
#include "runtime/pools.h"
#include "support/status.h"

namespace lathe {
namespace {

// Turns a reply's tokens into the text that may be shown.
class ReplyText {
 public:
  static absl::StatusOr<ReplyText> Create(const ModelText& text, std::vector<std::string> strings) {
    if (!strings.empty()) RETURN_IF_ERROR(WithContext(text.RequireTokenizer(), "stop strings"));
    std::ranges::copy(text.generation.stop_strings, std::back_inserter(strings));
    ASSIGN_OR_RETURN(StopStrings stops, StopStrings::Create(std::move(strings)));
    return ReplyText(text, std::move(stops));
  }

  std::string Push(int32_t token) { return decoder_ ? stops_.Push(decoder_->Push(token)) : ""; }

  std::string Flush() {
    const std::string ready = decoder_ ? stops_.Push(decoder_->Flush()) : "";
    return ready + stops_.held();
  }

  bool stopped() const { return stops_.stopped(); }

 private:
  ReplyText(const ModelText& text, StopStrings stops) : stops_(std::move(stops)) {
    if (text.tokenizer) decoder_.emplace(*text.tokenizer, StreamDecoder::Position::kAfterPrompt);
  }

  std::optional<StreamDecoder> decoder_;
  StopStrings stops_;
};

SamplerSettings Settings(const ModelState& model, const GenerateOptions& options, uint64_t seed) {
  const GenerationDefaults& defaults = model.text.generation;
  std::vector<int32_t> suppressed = defaults.suppressed_tokens;
  if (const auto& tokenizer = model.text.tokenizer) {
    for (int32_t id = 0; id < model.info.vocabulary; ++id) {
      if (!tokenizer->HasToken(id)) suppressed.push_back(id);
    }
  }
  return {
      .temperature = options.temperature.value_or(defaults.temperature),
      .top_k = options.top_k.value_or(defaults.top_k),
      .top_p = options.top_p.value_or(defaults.top_p),
      .min_p = options.min_p.value_or(defaults.min_p),
      .repetition_penalty = options.repetition_penalty.value_or(defaults.repetition_penalty),
      .seed = seed,
      .suppressed = std::move(suppressed),
  };
}

// Extends the sequence, and returns the token with the largest logit, unless that is suppressed:
// then the sequence stays as it was.
absl::StatusOr<std::optional<int32_t>> StepGreedily(ModelState& model, const StepInput& input,
                                                    std::span<const int32_t> suppressed) {
  int32_t token = 0;
  const ChoiceSink keep = [&](size_t, int64_t, int32_t choice) { token = choice; };
  RETURN_IF_ERROR(
      model.Extend({&input, 1}, [&](auto rows) { return model.engine->StepGreedily(rows, keep); }));
  if (std::ranges::count(suppressed, token) == 0) return token;
  input.sequence->Truncate(input.sequence->length() - std::ssize(input.tokens));
  return std::nullopt;
}

// Snapshots the places that a later prompt is likely to branch from, and steps up to the last one.
absl::Status LeaveSnapshots(Model& model, Sequence& sequence, int64_t held,
                            std::span<const int32_t> prompt) {
  // This prompt left the last one far from any snapshot, as at the end of a shared system message.
  if (sequence.length() - held >= kPagePositions) RETURN_IF_ERROR(model.Snapshot(sequence));
  // Templates end a prompt with a few tokens, such as "<think>", that the next turn leaves out.
  constexpr int64_t kUnsettledTokens = 8;
  const int64_t settled = std::ssize(prompt) - kUnsettledTokens - sequence.length();
  if (settled > 0) {
    RETURN_IF_ERROR(
        model.Step({{{&sequence, prompt.subspan(sequence.length(), settled), 0}}}).status());
  }
  // A short addition to a reply is still a new turn.
  return settled > 0 || held == sequence.length() ? model.Snapshot(sequence) : absl::OkStatus();
}

// The most tokens that the reply may have.
absl::StatusOr<int64_t> ReplyLimit(const ModelState& model, int64_t prompt,
                                   std::optional<int64_t> asked) {
  if (prompt == 0) return Invalid("the prompt is empty; give at least one token");
  RETURN_IF_ERROR(model.CheckFits("the prompt", prompt));
  if (asked.value_or(0) < 0) return Invalid("max_tokens is ", *asked, ", but must be 0 or more");
  const int64_t room = model.info.context - prompt;
  return std::min(asked.value_or(room), room);
}

}  // namespace

absl::StatusOr<Reply> Model::Generate(std::span<const int32_t> prompt,
                                      const GenerateOptions& options,
                                      const TokenCallback& on_token) {
  Reply reply = {.seed = options.seed ? *options.seed : std::random_device()()};
  ASSIGN_OR_RETURN(const int64_t limit,
                   ReplyLimit(*state_, std::ssize(prompt), options.max_tokens));
  const SamplerSettings settings = Settings(*state_, options, reply.seed);
  ASSIGN_OR_RETURN(Sampler sampler, Sampler::Create(settings));
  ASSIGN_OR_RETURN(ReplyText text, ReplyText::Create(state_->text, options.stop_strings));
  const auto end_tokens = options.end_tokens.value_or(state_->text.generation.end_tokens);

  Sequence temporary = NewSequence();
  Sequence& sequence = options.sequence ? *options.sequence : temporary;
  if (sequence.model_.lock() != state_) return Invalid("the sequence belongs to another model");
  // The prompt's last token always runs, since its logits were not kept.
  const auto fresh = std::ranges::mismatch(prompt.first(prompt.size() - 1), sequence.tokens()).in1;
  std::vector<int32_t> pending(prompt.begin(), prompt.end());  // It may lie in the sequence.
  sequence.Truncate(fresh - prompt.begin());
  if (limit == 0) return reply;
  const int64_t held = state_->Held(sequence);
  reply.prefill_tokens = std::ssize(pending) - held;
  if (options.sequence && state_->engine && Forgets(state_->engine->program())) {
    const Stopwatch watch;
    RETURN_IF_ERROR(LeaveSnapshots(*this, sequence, held, pending));
    reply.prefill_seconds = watch.seconds();
  }
  pending.erase(pending.begin(), pending.begin() + sequence.length());

  const auto next_token = [&](const StepInput& input) -> absl::StatusOr<int32_t> {
    if (input.generated && settings.temperature == 0 && settings.repetition_penalty == 1) {
      ASSIGN_OR_RETURN(const auto token, StepGreedily(*state_, input, settings.suppressed));
      if (token) return *token;
    }
    ASSIGN_OR_RETURN(const auto logits, Step({&input, 1}));
    return sampler.Sample(logits[0], sequence.tokens());
  };
  for (bool done = false; !done;) {
    const Stopwatch watch;
    ASSIGN_OR_RETURN(const int32_t token,
                     next_token({&sequence, pending, 1, /*generated=*/!reply.tokens.empty()}));
    (reply.tokens.empty() ? reply.prefill_seconds : reply.decode_seconds) += watch.seconds();
    reply.decode_tokens = std::ssize(reply.tokens);
    reply.tokens.push_back(token);
    pending = {token};

    const bool is_end = std::ranges::count(end_tokens, token) > 0;
    std::string piece = is_end ? "" : text.Push(token);
    done = is_end || text.stopped() || std::ssize(reply.tokens) == limit;
    if (done) piece += text.Flush();
    if (is_end || text.stopped()) reply.finish_reason = FinishReason::kStop;
    reply.text += piece;
    if (on_token && !on_token(token, piece) && !done) {
      reply.finish_reason = FinishReason::kCancelled;
      done = true;
    }
  }
  return reply;
}

}  // namespace lathe
