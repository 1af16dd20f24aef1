#include "runtime/generation/dflash_drafter.h"

#include <algorithm>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "runtime/generation/selector.h"
#include "support/status.h"

namespace lathe {
namespace {

// So many of the target's rows may wait for the next block. More get a step of their own.
constexpr int64_t kMostWaiting = 64;

class DFlashDrafter final : public Drafter {
 public:
  DFlashDrafter(std::unique_ptr<Engine> engine, std::optional<Selector> selector)
      : engine_(std::move(engine)),
        selector_(std::move(selector)),
        width_(engine_->program().feature_width()) {}

  std::string name() const override { return "dflash"; }
  int64_t reach() const override { return engine_->program().block.rows - 1; }

  absl::Status Follow(std::span<const Progress> batch) override {
    for (const Progress& progress : batch) {
      Context& context = ContextAt(progress.sequence, progress.first);
      const int64_t rows = std::ssize(progress.taps) / width_;
      context.end = progress.first + rows;
      if (Waiting(context) + rows > kMostWaiting) {
        RETURN_IF_ERROR(Store(context, std::exchange(context.waiting, {})));
      }
      if (rows > kMostWaiting) {
        RETURN_IF_ERROR(Store(context, progress.taps));
      } else {
        context.waiting.insert(context.waiting.end(), progress.taps.begin(), progress.taps.end());
      }
    }
    return absl::OkStatus();
  }

  // One step stores the rows that wait and fills the blocks, which are then taken back.
  absl::Status Propose(std::span<Draft> batch) override {
    std::vector<Job> jobs;
    jobs.reserve(batch.size());
    std::vector<Extension> step;
    for (const Draft& draft : batch) {
      Context& context = ContextAt(draft.sequence, draft.known - 1);
      const int64_t anchor = Waiting(context);
      const int64_t room = engine_->footprint().context - engine_->Length(context.id) - anchor;
      const int64_t rows = std::min({draft.wanted + 1, reach() + 1, room});
      if (rows < 2) continue;
      jobs.push_back({&draft, anchor, Masks(anchor + rows), std::exchange(context.waiting, {})});
      Job& job = jobs.back();
      job.tokens[anchor] = draft.text->back();
      step.push_back({.sequence = context.id,
                      .tokens = job.tokens,
                      .wanted = rows,
                      .tentative = true,
                      .whole = true,
                      .features = job.states});
    }
    if (step.empty()) return absl::OkStatus();
    absl::Status drawn;
    RETURN_IF_ERROR(engine_->Step(step, [&](size_t i, int64_t token, std::span<const float> row) {
      if (token == jobs[i].anchor || !drawn.ok()) return;
      const Draft& draft = *jobs[i].draft;
      drawn = draft.Draw(selector_ ? selector_->Score(row, draft.text->back()) : row);
    }));
    for (size_t i = 0; i < step.size(); ++i) {
      RETURN_IF_ERROR(engine_->Commit(step[i].sequence, jobs[i].anchor));
    }
    return drawn;
  }

  void Fork(int64_t sequence, int64_t copy) override {
    const auto found = contexts_.find(sequence);
    if (found == contexts_.end()) return;
    (contexts_[copy] = found->second).id = engine_->Fork(found->second.id);
  }

  void Truncate(int64_t sequence, int64_t length) override {
    if (contexts_.contains(sequence)) ContextAt(sequence, length);
  }

  void Drop(int64_t sequence) override {
    if (const auto node = contexts_.extract(sequence)) engine_->Drop(node.mapped().id);
  }

 private:
  // The target's states: first those in the engine's caches, and then those that wait. Any that
  // were missed or lost leave no hole, since attention sees only how far apart positions are.
  struct Context {
    SequenceId id = 0;
    std::vector<float> waiting;
    int64_t end = 0;  // The target's position after the last.
  };

  struct Job {
    const Draft* draft;
    int64_t anchor;  // Where the block starts in `tokens`, with the last committed one.
    std::vector<int32_t> tokens;
    std::vector<float> states;
  };

  int64_t Waiting(const Context& context) const { return std::ssize(context.waiting) / width_; }

  // Rows of the context need some token too, though nothing reads it.
  std::vector<int32_t> Masks(int64_t count) const {
    return std::vector(count, static_cast<int32_t>(engine_->program().block.mask_token));
  }

  absl::Status Store(const Context& context, std::span<const float> states) {
    if (states.empty()) return absl::OkStatus();
    const std::vector<int32_t> tokens = Masks(std::ssize(states) / width_);
    const Extension rows = {
        .sequence = context.id, .tokens = tokens, .wanted = 0, .features = states};
    return engine_->Step({&rows, 1}, nullptr);
  }

  // Forgets the states from `position` on.
  Context& ContextAt(int64_t sequence, int64_t position) {
    const auto [entry, is_new] = contexts_.try_emplace(sequence);
    Context& context = entry->second;
    if (is_new) context.id = engine_->NewSequence();
    if (position >= context.end) return context;
    const int64_t kept = Waiting(context) - (context.end - position);
    context.waiting.resize(std::max<int64_t>(kept, 0) * width_);
    if (kept < 0) engine_->Truncate(context.id, engine_->Length(context.id) + kept);
    context.end = position;
    return context;
  }

  std::unique_ptr<Engine> engine_;
  std::optional<Selector> selector_;
  int64_t width_;  // Of a row of states.
  std::map<int64_t, Context> contexts_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Drafter>> MakeDFlashDrafter(const Engine& target,
                                                           std::unique_ptr<Engine> own) {
  const Program& program = own->program();
  if (program.block.rows < 2 || program.feature_width() == 0 ||
      program.feature_width() != target.program().tap_width() ||
      program.token_ids() != target.program().vocabulary) {
    return Invalid("the DFlash drafter was not compiled for this model; compile them together");
  }
  std::optional<Selector> selector;
  if (program.block.candidates > 0) {
    ASSIGN_OR_RETURN(selector, Selector::Create(*own));
  }
  return std::make_unique<DFlashDrafter>(std::move(own), std::move(selector));
}

}  // namespace lathe
