#include "runtime/generation/speculator.h"

#include <algorithm>
#include <utility>

#include "support/status.h"
#include "support/stopwatch.h"

namespace lathe {

Speculator::Speculator() : clock_(SteadySeconds) {}

void Speculator::Load(std::unique_ptr<Drafter> drafter, int64_t length) {
  loaded_ = {std::move(drafter)};
  supplied_.controller = {};  // Its timings were another engine's.
  length_ = length;
}

void Speculator::Supply(std::unique_ptr<Drafter> drafter) { supplied_ = {std::move(drafter)}; }

std::optional<int64_t> Speculator::FixedLength(const DraftRequest& request) const {
  return request.length || length_ == 0 ? request.length : length_;
}

absl::Status Speculator::Ask(std::span<DraftRequest* const> batch, int64_t length,
                             int64_t vocabulary, int64_t reading_rows) {
  Drafter& drafter = *seat().drafter;
  std::vector<Draft> drafts;
  std::vector<DraftRequest*> owners;
  for (DraftRequest* request : batch) {
    Draft draft = request->draft;
    draft.wanted = std::min(
        {draft.wanted, FixedLength(*request).value_or(length), drafter.reach(), kMostDrafts});
    if (draft.wanted <= 0) continue;
    request->reading_seconds -= Now();
    ASSIGN_OR_RETURN(const bool ready, drafter.CatchUp(draft, reading_rows));
    request->reading_seconds += Now();
    if (!ready) continue;
    drafts.push_back(std::move(draft));
    owners.push_back(request);
  }
  if (drafts.empty()) return absl::OkStatus();

  const double start = Now();
  absl::Status status = drafter.Propose(drafts);
  double seconds = Now() - start;
  int64_t wanted = 0;
  int64_t unread = 0;
  for (size_t i = 0; i < drafts.size(); ++i) {
    Draft& draft = drafts[i];
    wanted += draft.wanted;
    unread += draft.known - std::exchange(owners[i]->read, draft.known);
    seconds += std::exchange(owners[i]->reading_seconds, 0);
    const auto guessed =
        std::span(*draft.text).subspan(draft.known, std::min(draft.size(), draft.wanted));
    for (const int32_t token : guessed) {
      if (token >= 0 && token < vocabulary) continue;
      status.Update(
          Invalid("it gave token id ", token, ", outside the model's vocabulary of ", vocabulary));
    }
    // No row need follow an end token.
    owners[i]->guesses = {
        {guessed.begin(), std::ranges::find_first_of(guessed, owners[i]->end_tokens)},
        std::move(draft.confidence)};
    draft.text->resize(draft.known);
  }
  if (length > 0 && !drafter.costless()) controller().RecordDrafting(wanted, unread, seconds);
  return status;
}

void Speculator::Propose(std::span<DraftRequest* const> batch, int64_t vocabulary,
                         int64_t reading_rows) {
  const auto clear = [&] {
    for (DraftRequest* request : batch) request->guesses = {};
  };
  clear();
  if (!active()) return;
  std::vector<Guesses*> measured;
  int64_t unread = 0;
  for (DraftRequest* request : batch) {
    if (FixedLength(*request)) continue;
    measured.push_back(&request->guesses);
    unread += request->draft.known - request->read;
  }
  const Drafter& drafter = *seat().drafter;
  int64_t rows = std::ssize(batch);
  int64_t length = 0;
  if (!measured.empty()) {
    length = drafter.costless()
                 ? kMostDrafts
                 : controller().Ask(rows, std::ssize(measured), drafter.reach(), unread);
  }
  if (const absl::Status status = Ask(batch, length, vocabulary, reading_rows); !status.ok()) {
    clear();
    return SwitchOff(status);
  }
  for (DraftRequest* request : batch) {
    if (!FixedLength(*request)) continue;
    request->guesses.verified = std::ssize(request->guesses.tokens);
    rows += request->guesses.verified;
  }
  if (length > 0) controller().Choose(rows, measured);
}

void Speculator::Follow(std::span<const Progress> batch) {
  if (batch.empty() || !follows()) return;
  if (const absl::Status status = loaded_.drafter->Follow(batch); !status.ok()) SwitchOff(status);
}

void Speculator::SwitchOff(const absl::Status& cause) {
  if (!active()) return;
  seat().failure = Cat("the drafter '", name(), "' is switched off: ", cause.message());
}

void Speculator::Fork(int64_t sequence, int64_t copy) {
  if (loaded_.drafter) loaded_.drafter->Fork(sequence, copy);
}

void Speculator::Truncate(int64_t sequence, int64_t length) {
  if (loaded_.drafter) loaded_.drafter->Truncate(sequence, length);
}

void Speculator::Drop(int64_t sequence) {
  if (loaded_.drafter) loaded_.drafter->Drop(sequence);
}

}  // namespace lathe
