// The loop of drafting, verifying and committing. Plain decoding is a round with no drafts.
#include <algorithm>
#include <limits>
#include <set>
#include <utility>

#include "api/model/generation_state.h"
#include "api/model/model_state.h"
#include "lathe/model.h"
#include "support/status.h"
#include "support/stopwatch.h"

namespace lathe {
namespace {

using Batch = std::span<GenerationState* const>;

class CallbackDrafter final : public Drafter {
 public:
  explicit CallbackDrafter(DraftCallback callback) : callback_(std::move(callback)) {}

  std::string name() const override { return "custom"; }
  int64_t reach() const override { return kMostDrafts; }

  absl::Status Propose(std::span<Draft> batch) override {
    for (const Draft& draft : batch) {
      for (const int32_t token : callback_(*draft.text, draft.wanted)) draft.Add(token);
    }
    return absl::OkStatus();
  }

 private:
  DraftCallback callback_;
};

// The floats of each row that go from the target to its drafter.
int64_t TapWidth(const ModelState& model) {
  return model.engine && model.speculator.follows() ? model.engine->program().tap_width() : 0;
}

// Unless it only lacks the memory that others hold, and can wait for that.
void Fail(ModelState& model, GenerationState& generation, absl::Status status) {
  if (absl::IsResourceExhausted(status) && model.keeper && model.keeper->Crowded()) {
    return model.keeper->Park(*generation.sequence());
  }
  generation.Fail(std::move(status));
}

// Spends some of `room` on the tokens that the engine has lost. True if the generation can then
// have rows of its own.
absl::StatusOr<bool> Prepare(Model& owner, GenerationState& generation, int64_t& room) {
  ModelState& model = ModelState::Of(owner);
  const Sequence& sequence = *generation.sequence();
  const int64_t lost = sequence.length() - model.Held(sequence);
  const int64_t rows = std::min(lost, room);
  room -= rows;
  if (rows > 0) RETURN_IF_ERROR(model.Restore(sequence, rows));
  if (rows < lost) return false;
  if (generation.decoding()) return true;
  RETURN_IF_ERROR(generation.LeaveSnapshot(owner));
  return room > 0;
}

// Gives each generation its rows, and returns those that have some.
std::vector<GenerationState*> Plan(Model& owner, Batch batch, const RoundOptions& options) {
  ModelState& model = ModelState::Of(owner);
  int64_t room =
      options.prompt_rows > 0 ? options.prompt_rows : std::numeric_limits<int64_t>::max();
  // The budget holds the taps of so many rows.
  if (TapWidth(model) > 0) room = std::min(room, model.engine->footprint().sweep_rows);
  std::vector<GenerationState*> prompts;
  std::vector<GenerationState*> planned;
  std::vector<DraftRequest*> requests;
  for (GenerationState* generation : batch) {
    const absl::StatusOr<bool> ready = Prepare(owner, *generation, room);
    if (!ready.ok()) Fail(model, *generation, ready.status());
    if (!ready.value_or(false)) continue;
    if (generation->decoding()) {
      planned.push_back(generation);
      requests.push_back(&generation->Request());
    } else {
      generation->Plan(room);
      room -= std::ssize(generation->input().tokens);
      prompts.push_back(generation);
    }
  }
  model.speculator.Propose(requests, model.info.vocabulary, room);
  for (GenerationState* generation : planned) generation->Plan(0);
  // Apart, since a GPU's chunk has rows of one kind.
  planned.insert(planned.end(), prompts.begin(), prompts.end());
  return planned;
}

absl::Status Step(ModelState& model, Batch batch) {
  std::vector<StepInput> inputs;
  for (const GenerationState* generation : batch) inputs.push_back(generation->input());
  return model.Extend(inputs, [&](std::span<const Extension> plain) {
    std::vector<Extension> extensions(plain.begin(), plain.end());
    for (size_t i = 0; i < batch.size(); ++i) {
      extensions[i].tentative = batch[i]->guesses().verified > 0;
      extensions[i].taps = batch[i]->Taps(batch[i]->drafts() ? TapWidth(model) : 0);
    }
    const auto keep = [&](size_t i, int64_t row, auto result) { batch[i]->Keep(row, result); };
    return std::ranges::any_of(batch, &GenerationState::NeedsLogits)
               ? model.engine->Step(extensions, keep)
               : model.engine->StepGreedily(extensions, keep);
  });
}

// A pass over the vocabulary for each reply would take a good part of the round on one thread.
void Choose(Engine& engine, Batch batch) {
  std::vector<GenerationState*> alone;
  for (GenerationState* generation : batch) {
    generation->SamplesAlone() ? alone.push_back(generation) : generation->Choose();
  }
  if (alone.empty()) return;
  engine.RunTasks(std::ssize(alone), [&](int64_t task) { alone[task]->Choose(); });
}

// Steps, chooses and commits. After an error nothing has changed.
absl::Status Verify(ModelState& model, Batch batch) {
  Speculator& speculator = model.speculator;
  double seconds = -speculator.Now();
  RETURN_IF_ERROR(Step(model, batch));
  seconds += speculator.Now();
  // Choosing takes the same time for each token however it was found, so it does not count.
  Choose(*model.engine, batch);
  seconds -= speculator.Now();
  std::vector<Progress> tapped;
  for (GenerationState* generation : batch) {
    const Progress progress = generation->Commit(model);
    if (!progress.taps.empty()) tapped.push_back(progress);
  }
  seconds += speculator.Now();
  speculator.Follow(tapped);

  if (!speculator.active() || std::ranges::none_of(batch, &GenerationState::decoding)) {
    return absl::OkStatus();
  }
  DraftController& controller = speculator.controller();
  int64_t rows = 0;
  for (GenerationState* generation : batch) {
    rows += std::ssize(generation->input().tokens);
    controller.RecordOutcome(generation->guesses(), generation->chosen());
  }
  if (std::ranges::all_of(batch, &GenerationState::decoding)) controller.RecordStep(rows, seconds);
  controller.EndRound();
  return absl::OkStatus();
}

// A failed step does not say whose rows were at fault. So it is tried again for each generation
// alone, and then without its drafts, which must not fail a reply that plain decoding would give.
void VerifyOrFail(ModelState& model, Batch batch) {
  const absl::Status status = Verify(model, batch);
  if (status.ok()) return;
  if (batch.size() > 1) {
    for (size_t i = 0; i < batch.size(); ++i) VerifyOrFail(model, batch.subspan(i, 1));
    return;
  }
  GenerationState& generation = *batch[0];
  if (generation.guesses().verified == 0) return Fail(model, generation, status);
  generation.guesses() = {};
  generation.Plan(0);
  VerifyOrFail(model, batch);
  // Logits that are not finite belong to these tokens, and a crowd passes. Anything else would
  // happen in every round.
  const bool crowded = absl::IsResourceExhausted(status) && model.keeper;
  if (!generation.done() && !absl::IsOutOfRange(status) && !crowded) {
    model.speculator.SwitchOff(WithContext(status, "verifying its drafts"));
  }
}

}  // namespace

Generation::Generation(std::unique_ptr<GenerationState> state) : state_(std::move(state)) {}
Generation::Generation(Generation&&) noexcept = default;
Generation& Generation::operator=(Generation&&) noexcept = default;
Generation::~Generation() = default;

bool Generation::done() const { return state_->done(); }
const absl::Status& Generation::status() const { return state_->status(); }
const Reply& Generation::reply() const { return state_->reply(); }
void Generation::Cancel() { state_->Cancel(); }

void Model::SetDrafter(DraftCallback drafter) {
  state_->speculator.Supply(drafter ? std::make_unique<CallbackDrafter>(std::move(drafter))
                                    : nullptr);
}

absl::StatusOr<Generation> Model::Begin(std::span<const int32_t> prompt,
                                        const GenerateOptions& options, TokenCallback on_token) {
  ASSIGN_OR_RETURN(auto state,
                   GenerationState::Create(*this, prompt, options, std::move(on_token)));
  return Generation(std::move(state));
}

absl::Status Model::Advance(std::span<Generation* const> batch, const RoundOptions& options) {
  if (options.prompt_rows < 0) {
    return Invalid("prompt_rows is ", options.prompt_rows, ", but must be 0 or more");
  }
  std::vector<GenerationState*> running;
  std::set<const Sequence*> sequences;
  for (size_t i = 0; i < batch.size(); ++i) {
    GenerationState* generation = batch[i] ? batch[i]->state_.get() : nullptr;
    if (generation && generation->done()) continue;
    if (!generation || !generation->BelongsTo(*state_)) {
      return Invalid("entry ", i, " of the batch needs a generation from this model's Begin");
    }
    if (!sequences.insert(generation->sequence()).second) {
      return Invalid("entry ", i, " of the batch has the sequence of an earlier one; fork it");
    }
    running.push_back(generation);
  }

  const Speculator& speculator = state_->speculator;
  const bool was_active = speculator.active();
  const Stopwatch watch;
  const std::vector<GenerationState*> planned = Plan(*this, running, options);
  if (!planned.empty()) VerifyOrFail(*state_, planned);
  const double seconds = watch.seconds();
  if (was_active && !speculator.failure().empty()) {
    state_->info.decisions.push_back({"drafter", "off", speculator.failure(), /*fallback=*/true});
  }
  for (GenerationState* generation : planned) {
    if (!generation->done()) generation->Deliver(speculator, seconds);
  }
  return absl::OkStatus();
}

absl::StatusOr<Reply> Model::Generate(std::span<const int32_t> prompt,
                                      const GenerateOptions& options,
                                      const TokenCallback& on_token) {
  // By reference, so that a callback which keeps state of its own is not copied.
  ASSIGN_OR_RETURN(Generation generation,
                   Begin(prompt, options, on_token ? TokenCallback(std::cref(on_token)) : nullptr));
  Generation* const batch[] = {&generation};
  while (!generation.done()) RETURN_IF_ERROR(Advance(batch));
  RETURN_IF_ERROR(generation.status());
  return generation.reply();
}

}  // namespace lathe
