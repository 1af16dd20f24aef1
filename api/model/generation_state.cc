#include "api/model/generation_state.h"

#include <algorithm>
#include <random>
#include <utility>

#include "runtime/pools.h"
#include "support/common_length.h"
#include "support/status.h"

namespace lathe {

GenerationState::GenerationState(GenerateOptions options, TokenCallback on_token, Sampler sampler,
                                 ReplyText text)
    : options_(std::move(options)),
      on_token_(std::move(on_token)),
      sampler_(std::move(sampler)),
      reply_text_(std::move(text)) {}

absl::StatusOr<std::unique_ptr<GenerationState>> GenerationState::Create(
    Model& owner, std::span<const int32_t> prompt, const GenerateOptions& options,
    TokenCallback on_token) {
  ModelState& model = ModelState::Of(owner);
  const uint64_t seed = options.seed ? *options.seed : std::random_device()();
  RETURN_IF_ERROR(RequestLimits::Of(model).Check(std::ssize(prompt), options));
  ASSIGN_OR_RETURN(Sampler sampler, SamplerFor(model, std::ssize(prompt), options, seed));
  ASSIGN_OR_RETURN(ReplyText text, ReplyText::Create(model.text, options));

  auto state = std::make_unique<GenerationState>(options, std::move(on_token), std::move(sampler),
                                                 std::move(text));
  state->sequence_ =
      options.sequence ? options.sequence : &state->temporary_.emplace(owner.NewSequence());
  if (!state->BelongsTo(model)) return Invalid("the sequence belongs to another model");
  state->end_tokens_ = options.end_tokens.value_or(model.text.generation.end_tokens);
  state->vocabulary_ = model.info.vocabulary;
  state->text_.assign(prompt.begin(), prompt.end());  // Now, as it may lie in the sequence.
  state->prompt_length_ = std::ssize(prompt);
  const int64_t room = model.info.context - state->prompt_length_;
  state->longest_text_ = state->prompt_length_ + std::min(options.max_tokens.value_or(room), room);
  state->reply_.seed = seed;
  state->Resume(model);
  return state;
}

void GenerationState::Resume(ModelState& model) {
  // The prompt's last token always runs, since its logits were not kept.
  const auto reusable = std::span(text_).first(prompt_length_ - 1);
  const int64_t common = CommonLength(reusable, sequence_->tokens());
  sequence_->Truncate(common);
  if (longest_text_ == prompt_length_) return Finish();

  // What the engine has lost runs again like the rest of the prompt, a share in each round.
  const int64_t held = model.Held(*sequence_);
  generated_ = sequence_->generated_;
  generated_.resize(prompt_length_, false);
  sequence_->Truncate(held);
  reply_.prefill_tokens = prompt_length_ - held;
  if (!options_.sequence || !model.engine || !Forgets(model.engine->program())) return;

  for (const int64_t length : options_.snapshots) {
    if (length >= held && length < prompt_length_) snapshots_.insert(length);
  }
  // A later prompt is likely to branch where this one left the last far from any snapshot, as at
  // the end of a shared system message.
  if (common - held >= kPagePositions) snapshots_.insert(common);
  // Templates end a prompt with a few tokens, such as "<think>", that the next turn leaves out.
  constexpr int64_t kUnsettledTokens = 8;
  const int64_t settled = prompt_length_ - kUnsettledTokens;
  // A short addition to a reply is still a new turn.
  if (settled > common || held == common) snapshots_.insert(std::max(settled, common));
}

void GenerationState::Finish() {
  done_ = true;
  temporary_.reset();
  sequence_ = nullptr;
}

void GenerationState::Fail(absl::Status status) {
  status_ = std::move(status);
  Finish();
}

void GenerationState::Cancel() {
  if (done_) return;
  reply_.finish_reason = FinishReason::kCancelled;
  // Drafts may have carried the sequence past the tokens that the caller has seen.
  if (options_.sequence) sequence_->Truncate(prompt_length_ + std::ssize(reply_.tokens) - 1);
  Finish();
}

bool GenerationState::NeedsLogits() const {
  return input_.logit_rows > 0 && (!decoding() || !sampler_.greedy() || met_suppressed_ ||
                                   options_.filter || options_.on_logits || options_.logprobs);
}

DraftRequest& GenerationState::Request() {
  const int64_t known = std::ssize(text_);
  request_.draft = {.sequence = sequence_->id_,
                    .text = &text_,
                    .known = known,
                    .wanted = longest_text_ - known - 1,  // The last row gives one more.
                    .sampler = &sampler_};
  request_.length = options_.draft_tokens;
  request_.end_tokens = end_tokens_;
  return request_;
}

absl::Status GenerationState::LeaveSnapshot(Model& model) {
  if (snapshots_.empty() || *snapshots_.begin() > sequence_->length()) return absl::OkStatus();
  snapshots_.erase(snapshots_.begin());
  return model.Snapshot(*sequence_);
}

void GenerationState::Plan(int64_t prompt_rows) {
  taps_ = std::vector<float>();  // A prompt's may be large.
  choices_.clear();
  if (decoding()) {
    rows_.assign(1, text_.back());
    rows_.insert(rows_.end(), guesses().tokens.begin(),
                 guesses().tokens.begin() + guesses().verified);
    input_ = {sequence_, rows_, std::ssize(rows_), /*generated=*/true};
    return;
  }
  const int64_t at = sequence_->length();
  const int64_t stop = snapshots_.empty() ? prompt_length_ : *snapshots_.begin();
  const auto first = generated_.begin() + at;
  const bool generated = *first;
  const int64_t count =
      std::find(first, first + std::min(stop - at, prompt_rows), !generated) - first;
  input_ = {sequence_, std::span(text_).subspan(at, count), at + count == prompt_length_ ? 1 : 0,
            generated};
}

std::span<float> GenerationState::Taps(int64_t width) {
  taps_.resize(input_.tokens.size() * width);
  return taps_;
}

int64_t GenerationState::WantedIndex(int64_t row) const {
  return row - (std::ssize(input_.tokens) - input_.logit_rows);
}

void GenerationState::Keep(int64_t row, std::span<const float> logits) {
  logits_.resize(std::max<size_t>(logits_.size(), input_.logit_rows * vocabulary_));
  std::ranges::copy(logits, logits_.begin() + WantedIndex(row) * vocabulary_);
}

void GenerationState::Keep(int64_t row, int32_t choice) {
  choices_.resize(input_.logit_rows);
  choices_[WantedIndex(row)] = choice;
}

std::span<const float> GenerationState::LogitsOf(int64_t index) const {
  return std::span(logits_).subspan(index * vocabulary_, vocabulary_);
}

absl::StatusOr<std::optional<int32_t>> GenerationState::TokenOf(int64_t index) {
  met_suppressed_ = !choices_.empty() && sampler_.Suppresses(choices_[index]);
  if (met_suppressed_) return std::nullopt;
  if (!choices_.empty()) return choices_[index];
  TokenFilter* filter = options_.filter;
  Sampler::Filter apply;
  if (filter) apply = [filter](std::span<float> scores) { return filter->Apply(scores); };
  ASSIGN_OR_RETURN(const int32_t token, sampler_.Sample(LogitsOf(index), text_, apply));
  if (filter) RETURN_IF_ERROR(filter->Accept(token));
  return token;
}

TokenLogprobs GenerationState::LogprobsOf(int64_t index, int32_t token) const {
  const std::span<const float> logits = LogitsOf(index);
  const double total = LogSumExp(logits);
  TokenLogprobs result = {static_cast<float>(logits[token] - total)};
  for (const int32_t other : TopTokens(logits, *options_.logprobs)) {
    result.top.push_back({other, static_cast<float>(logits[other] - total)});
  }
  return result;
}

void GenerationState::Choose() {
  for (int64_t index = 0; index < input_.logit_rows && !ending_; ++index) {
    if (index > 0 && text_.back() != rows_[index]) break;
    const auto token = TokenOf(index);
    failure_ = token.status();
    if (!token.ok() || !token->has_value()) break;
    text_.push_back(**token);
    if (options_.logprobs) logprobs_.push_back(LogprobsOf(index, **token));

    const bool is_end = std::ranges::count(end_tokens_, text_.back()) > 0;
    std::string piece = is_end ? "" : reply_text_.Push(text_.back());
    if (is_end || reply_text_.stopped() || std::ssize(text_) == longest_text_) {
      piece += reply_text_.Flush();
      ending_ = is_end || reply_text_.stopped() ? FinishReason::kStop : FinishReason::kLength;
    }
    pieces_.push_back(std::move(piece));
  }
}

Progress GenerationState::Commit(ModelState& model) {
  const int64_t rows = std::ssize(input_.tokens);
  const int64_t kept = decoding() ? std::ssize(pieces_) : rows;
  const int64_t first = sequence_->length() - rows;
  if (guesses().verified > 0) {
    failure_.Update(model.Commit(*sequence_, rows, kept));
  } else if (kept < rows) {
    sequence_->Truncate(first + kept);
  }
  return {sequence_->id_, sequence_->tokens(), first,
          std::span(taps_).first(taps_.size() / rows * kept)};
}

void GenerationState::Deliver(const Speculator& speculator, double seconds) {
  DraftReport& report = reply_.draft;
  const int64_t verified = guesses().verified;
  (decoding() ? reply_.decode_seconds : reply_.prefill_seconds) += seconds;
  if (drafts()) {
    report.drafter = speculator.name();
    report.switched_off = speculator.failure();
  }
  report.rounds += decoding();
  report.proposed += verified;
  report.positions.resize(std::max<size_t>(report.positions.size(), verified));
  for (int64_t i = 0; i < verified; ++i) ++report.positions[i].proposed;

  const std::span<const int32_t> tokens = chosen();
  for (int64_t i = 0; i < std::ssize(tokens) && !done_; ++i) {
    if (i < verified && tokens[i] == guesses().tokens[i]) {
      ++report.accepted;
      ++report.positions[i].accepted;
    }
    reply_.decode_tokens = std::ssize(reply_.tokens);
    reply_.tokens.push_back(tokens[i]);
    reply_.text += pieces_[i];
    if (options_.logprobs) reply_.logprobs.push_back(std::move(logprobs_[i]));
    if (ending_ && i + 1 == std::ssize(tokens)) {
      reply_.finish_reason = *ending_;
      reply_.stop_string = reply_text_.stop_string();
      Finish();
    }
    if (options_.on_logits) options_.on_logits(tokens[i], LogitsOf(i));
    if (on_token_ && !on_token_(tokens[i], pieces_[i])) Cancel();
  }
  pieces_.clear();
  logprobs_.clear();
  if (!done_ && !failure_.ok()) Fail(failure_);
}

}  // namespace lathe
