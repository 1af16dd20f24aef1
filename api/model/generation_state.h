// What lies behind a Generation: one reply's part in each round of the loop in generate.cc.
#pragma once

#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "api/model/model_state.h"
#include "api/model/request.h"
#include "lathe/model.h"
#include "runtime/generation/sampler.h"
#include "runtime/generation/speculator.h"

namespace lathe {

// A round is Plan, the step with Keep for each wanted row, Choose, Commit and Deliver.
class GenerationState {
 public:
  static absl::StatusOr<std::unique_ptr<GenerationState>> Create(Model& model,
                                                                 std::span<const int32_t> prompt,
                                                                 const GenerateOptions& options,
                                                                 TokenCallback on_token);
  GenerationState(GenerateOptions options, TokenCallback on_token, Sampler sampler, ReplyText text);

  bool done() const { return done_; }
  const absl::Status& status() const { return status_; }
  const Reply& reply() const { return reply_; }
  void Fail(absl::Status status);
  void Cancel();

  // These need one that is not done.
  bool BelongsTo(const ModelState& model) const { return sequence_->model_.lock().get() == &model; }
  const Sequence* sequence() const { return sequence_; }
  // Whether the prompt has run.
  bool decoding() const { return !reply_.tokens.empty(); }
  bool drafts() const { return options_.draft_tokens != 0; }
  // Whether the next step must give logits, and not only the likeliest token.
  bool NeedsLogits() const;

  // What to ask the speculator, while decoding.
  DraftRequest& Request();
  Guesses& guesses() { return request_.guesses; }

  // Takes the snapshot that is due before the next rows of the prompt, if one is.
  absl::Status LeaveSnapshot(Model& model);
  // Sets the next step's rows: the last token and the guesses to verify, or some of the prompt.
  void Plan(int64_t prompt_rows);
  const StepInput& input() const { return input_; }
  // Room for the taps of those rows.
  std::span<float> Taps(int64_t width);
  // Each takes the result of one row. After a fallback, rows come again.
  void Keep(int64_t row, std::span<const float> logits);
  void Keep(int64_t row, int32_t choice);

  // Chooses a token from each row in turn, as long as it is the guess that the next row ran.
  void Choose();
  // Whether that is a pass over logits which calls none of the user's code.
  bool SamplesAlone() const {
    return input_.logit_rows > 0 && choices_.empty() && !options_.filter;
  }
  std::span<const int32_t> chosen() const { return std::span(text_).last(pieces_.size()); }
  // Takes back the rows after those. Returns the rest, with their taps.
  Progress Commit(ModelState& model);
  // Adds the round to the reply, and makes the calls.
  void Deliver(const Speculator& speculator, double seconds);

 private:
  // Keeps what the sequence holds of the prompt, and plans the rest.
  void Resume(ModelState& model);
  int64_t WantedIndex(int64_t row) const;
  std::span<const float> LogitsOf(int64_t index) const;
  // Empty if it takes logits that the step did not give.
  absl::StatusOr<std::optional<int32_t>> TokenOf(int64_t index);
  TokenLogprobs LogprobsOf(int64_t index, int32_t token) const;
  void Finish();

  GenerateOptions options_;
  TokenCallback on_token_;
  Sampler sampler_;
  ReplyText reply_text_;
  std::vector<int32_t> end_tokens_;
  int64_t vocabulary_ = 0;
  std::optional<Sequence> temporary_;
  Sequence* sequence_ = nullptr;

  std::vector<int32_t> text_;  // The prompt, and every token chosen since.
  int64_t prompt_length_ = 0;
  int64_t longest_text_ = 0;
  std::vector<bool> generated_;  // For each token of the prompt, as it first ran.
  std::set<int64_t> snapshots_;  // The lengths at which one is yet to be left.
  Reply reply_;
  absl::Status status_;
  bool done_ = false;

  // The present round.
  DraftRequest request_;
  std::vector<int32_t> rows_;
  StepInput input_;
  std::vector<float> taps_;
  std::vector<float> logits_;
  std::vector<int32_t> choices_;         // If the step gave these instead.
  bool met_suppressed_ = false;          // The last of them could not be used.
  std::vector<std::string> pieces_;      // The text of each chosen token,
  std::vector<TokenLogprobs> logprobs_;  // and these, if they are wanted.
  std::optional<FinishReason> ending_;   // If the last of them ends the reply.
  absl::Status failure_;                 // If the next could not be chosen.
};

}  // namespace lathe
