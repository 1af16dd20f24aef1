// The head's row for position p takes the target's state there, and the token at p + 1. So it runs
// one position behind the target, and a state waits until the token after it is known.
#include "runtime/generation/mtp_drafter.h"

#include <algorithm>
#include <map>
#include <utility>

#include "support/status.h"

namespace lathe {
namespace {

// A head is trained for one step, and its guesses from its own state fade long before this.
constexpr int64_t kReach = 15;
// While nothing is drafted, so many rows wait for one step, which then reads each weight once.
constexpr int64_t kMostWaiting = 256;

class MtpDrafter : public Drafter {
 public:
  explicit MtpDrafter(std::unique_ptr<Engine> head)
      : head_(std::move(head)), width_(head_->program().feature_width()) {}

  std::string name() const override { return "mtp"; }
  int64_t reach() const override { return kReach; }

  absl::Status Follow(std::span<const Progress> batch) override {
    for (const Progress& progress : batch) {
      if (progress.taps.empty()) continue;
      Track& track = TrackOf(progress.sequence);
      if (progress.first < End(track)) Truncate(progress.sequence, progress.first);
      if (progress.first > End(track)) {
        // The head never sees the rows in between.
        RETURN_IF_ERROR(Remember(track, progress.tokens));
        track.first = progress.first;
      }
      for (std::span<const float> rest = progress.taps; !rest.empty();) {
        if (End(track) - track.first == kMostWaiting) {
          RETURN_IF_ERROR(Remember(track, progress.tokens));
        }
        const size_t room = kMostWaiting * width_ - track.states.size();
        const std::span<const float> piece = rest.first(std::min(room, rest.size()));
        track.states.insert(track.states.end(), piece.begin(), piece.end());
        rest = rest.subspan(piece.size());
      }
    }
    return absl::OkStatus();
  }

  absl::Status Propose(std::span<Draft> batch) override {
    std::vector<Chain> chains;
    for (Draft& draft : batch) {
      Track& track = TrackOf(draft.sequence);
      if (track.states.empty() || End(track) != draft.known - 1) continue;
      const auto text = draft.text->begin();
      Chain& chain = chains.emplace_back(Chain{.draft = &draft, .sequence = track.sequence});
      chain.tokens.assign(text + track.first + 1, text + draft.known);
      chain.states = std::exchange(track.states, {});
      chain.committed = head_->Length(track.sequence) + std::ssize(chain.tokens);
      track.first = track.remembered = draft.known - 1;
    }
    const absl::Status status = Guess(chains);
    // Even a guess that proves right has the head's state, where the target's is better.
    for (const Chain& chain : chains) head_->Truncate(chain.sequence, chain.committed);
    return status;
  }

  void Fork(int64_t sequence, int64_t copy) override {
    const auto found = tracks_.find(sequence);
    if (found == tracks_.end()) return;
    Track& track = tracks_[copy] = found->second;
    track.sequence = head_->Fork(track.sequence);
  }

  void Truncate(int64_t sequence, int64_t length) override {
    const auto found = tracks_.find(sequence);
    if (found == tracks_.end() || length >= End(found->second)) return;
    Track& track = found->second;
    track.first = std::min(track.first, length);
    track.states.resize((length - track.first) * width_);
    // The row for the last position that stays has taken a token that does not.
    const int64_t stale = std::max<int64_t>(track.remembered - std::max<int64_t>(length - 1, 0), 0);
    head_->Truncate(track.sequence, std::max<int64_t>(head_->Length(track.sequence) - stale, 0));
    track.remembered -= stale;
  }

  void Drop(int64_t sequence) override {
    if (const auto node = tracks_.extract(sequence)) head_->Drop(node.mapped().sequence);
  }

 private:
  // What the head knows of one of the target's sequences. Positions are the target's. The head's
  // own fall behind wherever it misses rows, and rope lets only their distances matter.
  struct Track {
    SequenceId sequence = 0;
    int64_t remembered = 0;     // The position after the last one in the head's cache.
    int64_t first = 0;          // That of the first of `states`.
    std::vector<float> states;  // The target's, which the head has yet to take.
  };

  // The rows of a draft's next step, and the states that they give.
  struct Chain {
    Draft* draft = nullptr;
    SequenceId sequence = 0;
    int64_t committed = 0;  // The head's length without guesses.
    std::vector<int32_t> tokens;
    std::vector<float> states;
    std::vector<float> results;
  };

  Track& TrackOf(int64_t sequence) {
    const auto [entry, added] = tracks_.try_emplace(sequence);
    if (added) entry->second.sequence = head_->NewSequence();
    return entry->second;
  }

  int64_t End(const Track& track) const { return track.first + std::ssize(track.states) / width_; }

  // Puts the waiting states in the head's cache.
  absl::Status Remember(Track& track, std::span<const int32_t> text) {
    const int64_t rows = End(track) - track.first;
    if (rows == 0) return absl::OkStatus();
    const Extension extension = {.sequence = track.sequence,
                                 .tokens = text.subspan(track.first + 1, rows),
                                 .wanted = 0,
                                 .features = track.states};
    RETURN_IF_ERROR(head_->Step({&extension, 1}, nullptr));
    track.first = track.remembered = End(track);
    track.states.clear();
    return absl::OkStatus();
  }

  // Each step adds one guess to every draft that wants more.
  absl::Status Guess(std::span<Chain> chains) {
    std::vector<Chain*> active;
    for (Chain& chain : chains) active.push_back(&chain);
    while (!active.empty()) {
      std::vector<Extension> batch;
      for (Chain* chain : active) {
        chain->results.resize(chain->states.size());
        batch.push_back({.sequence = chain->sequence,
                         .tokens = chain->tokens,
                         .generated = std::ssize(chain->tokens) <= kReach + 1,
                         .features = chain->states,
                         .taps = chain->results});
      }
      absl::Status drawn;
      RETURN_IF_ERROR(head_->Step(batch, [&](size_t i, int64_t, std::span<const float> logits) {
        drawn.Update(active[i]->draft->Draw(logits));
      }));
      RETURN_IF_ERROR(drawn);
      for (Chain* chain : active) {
        chain->tokens = {chain->draft->text->back()};
        chain->states.assign(chain->results.end() - width_, chain->results.end());
      }
      std::erase_if(active, [](const Chain* chain) { return chain->draft->full(); });
    }
    return absl::OkStatus();
  }

  std::unique_ptr<Engine> head_;
  int64_t width_;
  std::map<int64_t, Track> tracks_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Drafter>> MakeMtpDrafter(const Program& target,
                                                        std::unique_ptr<Engine> head) {
  const Program& own = head->program();
  const int64_t width = own.feature_width();
  if (width == 0 || width != target.tap_width() || width != own.tap_width() ||
      own.vocabulary != target.vocabulary) {
    return Invalid("the multi-token-prediction head takes states of ", width, " and has ",
                   own.vocabulary, " tokens, but the model gives states of ", target.tap_width(),
                   " and has ", target.vocabulary, "; compile the two together, with --draft mtp");
  }
  return std::make_unique<MtpDrafter>(std::move(head));
}

}  // namespace lathe
