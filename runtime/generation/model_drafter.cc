#include "runtime/generation/model_drafter.h"

#include <algorithm>
#include <limits>
#include <map>
#include <utility>

#include "absl/cleanup/cleanup.h"
#include "runtime/generation/draft_controller.h"
#include "runtime/pools.h"
#include "support/common_length.h"
#include "support/status.h"

namespace lathe {
namespace {

class ModelDrafter final : public Drafter {
 public:
  ModelDrafter(std::unique_ptr<Engine> engine, int64_t vocabulary)
      : engine_(std::move(engine)),
        vocabulary_(std::min(vocabulary, engine_->program().vocabulary)) {}

  std::string name() const override { return "model"; }
  int64_t reach() const override { return std::numeric_limits<int64_t>::max(); }

  absl::StatusOr<bool> CatchUp(const Draft& draft, int64_t& rows) override {
    const SequenceId id = Rewind(draft);
    const int64_t length = engine_->Length(id);
    const int64_t behind = draft.known - 1 - length;
    // One round's tokens run with the next guess.
    if (behind <= kMostDrafts || draft.known > engine_->footprint().context) return true;
    const int64_t count = std::min(behind, rows);
    if (count == 0) return false;
    rows -= count;
    const std::vector<int32_t> tokens = OwnTokens(std::span(*draft.text).subspan(length, count));
    const Extension extension = {.sequence = id, .tokens = tokens, .wanted = 0};
    RETURN_IF_ERROR(engine_->Step({&extension, 1}, nullptr));
    Remember(draft);
    return count == behind;
  }

  absl::Status Propose(std::span<Draft> batch) override {
    std::vector<SequenceId> ids;
    for (const Draft& draft : batch) ids.push_back(Rewind(draft));
    RETURN_IF_ERROR(GuessOnce(batch, ids).status());

    // A state or a window could not be wound back past several steps, so a copy takes the guesses.
    const bool copies = Forgets(engine_->program());
    if (copies) {
      for (SequenceId& id : ids) id = engine_->Fork(id);
    }
    const absl::Cleanup drop = [&] {
      if (!copies) return;
      for (const SequenceId id : ids) engine_->Drop(id);
    };
    for (bool more = true; more;) {
      ASSIGN_OR_RETURN(more, GuessOnce(batch, ids));
    }
    for (const Draft& draft : batch) Remember(draft);
    return absl::OkStatus();
  }

  void Fork(int64_t sequence, int64_t copy) override {
    const auto found = shadows_.find(sequence);
    if (found == shadows_.end()) return;
    shadows_[copy] = {engine_->Fork(found->second.id), found->second.tokens};
  }

  void Drop(int64_t sequence) override {
    if (const auto entry = shadows_.extract(sequence)) engine_->Drop(entry.mapped().id);
  }

 private:
  // What this model has run of one of the target's sequences, with the last round's guesses.
  struct Shadow {
    SequenceId id = 0;
    std::vector<int32_t> tokens;
  };

  // Keeps what the shadow has in common with the text.
  SequenceId Rewind(const Draft& draft) {
    const auto [entry, added] = shadows_.try_emplace(draft.sequence);
    Shadow& shadow = entry->second;
    if (added) shadow.id = engine_->NewSequence();
    const auto run = std::span(*draft.text).first(draft.known - 1);
    engine_->Truncate(shadow.id, CommonLength(run, shadow.tokens));
    return shadow.id;
  }

  void Remember(const Draft& draft) {
    Shadow& shadow = shadows_.at(draft.sequence);
    shadow.tokens.assign(draft.text->begin(), draft.text->begin() + engine_->Length(shadow.id));
  }

  // Any token may stand for padding that only the target has.
  std::vector<int32_t> OwnTokens(std::span<const int32_t> text) const {
    std::vector<int32_t> tokens(text.begin(), text.end());
    const int64_t ids = engine_->program().token_ids();
    std::ranges::replace_if(tokens, [&](int32_t id) { return id >= ids; }, 0);
    return tokens;
  }

  // Runs what each sequence lacks of its text, and adds a guess. False if no draft had room.
  absl::StatusOr<bool> GuessOnce(std::span<Draft> batch, std::span<const SequenceId> ids) {
    const Program& program = engine_->program();
    std::vector<std::vector<int32_t>> tokens(batch.size());
    std::vector<Extension> extensions;
    std::vector<const Draft*> drafts;
    for (size_t i = 0; i < batch.size(); ++i) {
      const std::vector<int32_t>& text = *batch[i].text;
      if (batch[i].full() || std::ssize(text) > engine_->footprint().context) continue;
      tokens[i] = OwnTokens(std::span(text).subspan(engine_->Length(ids[i])));
      extensions.push_back({.sequence = ids[i],
                            .tokens = tokens[i],
                            .generated = std::ssize(tokens[i]) <= program.decode_rows});
      drafts.push_back(&batch[i]);
    }
    if (drafts.empty()) return false;
    absl::Status drawn;
    RETURN_IF_ERROR(engine_->Step(extensions, [&](size_t i, int64_t, std::span<const float> row) {
      drawn.Update(drafts[i]->Draw(row.first(vocabulary_)));
    }));
    RETURN_IF_ERROR(drawn);
    return true;
  }

  std::unique_ptr<Engine> engine_;
  int64_t vocabulary_;
  std::map<int64_t, Shadow> shadows_;
};

}  // namespace

std::unique_ptr<Drafter> MakeModelDrafter(std::unique_ptr<Engine> engine, int64_t vocabulary) {
  return std::make_unique<ModelDrafter>(std::move(engine), vocabulary);
}

}  // namespace lathe
