// The C API's caches, logits and generations. Each takes many short turns at its model.
#include <algorithm>
#include <array>
#include <utility>

#include "api/c/options.h"
#include "api/c/shared_model.h"
#include "api/model/model_state.h"
#include "support/common_length.h"

namespace lathe::c {

// A hold on a model and on one of its sequences, which is touched only during a turn.
struct Holder {
  explicit Holder(std::shared_ptr<SharedModel> model) : model(std::move(model)) {}
  Holder(const Holder&) = delete;
  Holder& operator=(const Holder&) = delete;
  ~Holder() {
    if (sequence) model->Release([&] { sequence.reset(); });
  }

  // Shares the cache's sequence. If another call is still writing that, the cache goes on with a
  // fork, so calls never wait for each other and an abandoned one is in nobody's way.
  absl::Status Borrow(Model& open, Holder* cache) {
    if (!cache) {
      sequence = std::make_shared<Sequence>(open.NewSequence());
      return absl::OkStatus();
    }
    if (cache->model != model) return Invalid("the cache belongs to another model");
    std::shared_ptr<Sequence>& kept = cache->sequence;
    if (!kept || kept.use_count() > 1) {
      kept = std::make_shared<Sequence>(kept ? kept->Fork() : open.NewSequence());
    }
    sequence = kept;
    return absl::OkStatus();
  }

  const std::shared_ptr<SharedModel> model;
  std::shared_ptr<Sequence> sequence;
};

}  // namespace lathe::c

struct lathe_cache : lathe::c::Holder {
  using Holder::Holder;
};

struct lathe_generation : lathe::c::Holder {
  using Holder::Holder;

  std::optional<lathe::Generation> generation;
  lathe_reply view = {};
};

namespace lathe::c {
namespace {

// Computes the next of the tokens. `logits` is for the rows from `first` on.
absl::Status StepLogits(ModelState& model, Sequence& sequence, std::span<const int32_t> tokens,
                        int64_t first, float* logits) {
  sequence.Truncate(model.Held(sequence));  // What the engine has lost comes in turns too.
  const int64_t at = sequence.length();
  const int64_t count = std::min(model.PromptRows(), std::ssize(tokens) - at);
  const StepInput input = {&sequence, tokens.subspan(at, count),
                           std::clamp<int64_t>(at + count - first, 0, count)};
  const LogitsSink keep = [&](size_t, int64_t token, std::span<const float> row) {
    std::ranges::copy(row, logits + (at + token - first) * std::ssize(row));
  };
  return model.Extend({&input, 1}, [&](auto rows) { return model.engine->Step(rows, keep); });
}

lathe_reply View(const Generation& generation) {
  const Reply& reply = generation.reply();
  const int32_t ending =
      reply.finish_reason == FinishReason::kStop ? LATHE_FINISH_STOP : LATHE_FINISH_LENGTH;
  return {.text = reply.text.c_str(),
          .size = reply.text.size(),
          .tokens = reply.tokens.data(),
          .token_count = reply.tokens.size(),
          .finish_reason = generation.done() ? ending : LATHE_FINISH_NONE,
          .seed = reply.seed,
          .computed_tokens = static_cast<size_t>(reply.prefill_tokens),
          .prefill_seconds = reply.prefill_seconds,
          .decode_seconds = reply.decode_seconds};
}

// Goes on until the reply has ended or has `more` new tokens.
lathe_error* Advance(lathe_generation* generation, size_t more, const lathe_control* control,
                     const lathe_reply** reply) {
  return Guard(reply, [&]() -> absl::StatusOr<const lathe_reply*> {
    LATHE_REQUIRE(generation);
    Generation& running = *generation->generation;
    const size_t known = running.reply().tokens.size();
    const auto round = [&](Model& model) {
      RETURN_IF_ERROR(model.Advance(std::array{&running}, {ModelState::Of(model).PromptRows()}));
      if (running.done()) generation->sequence.reset();
      return running.status();
    };
    do {
      RETURN_IF_ERROR(generation->model->Compute(control, round));
    } while (!running.done() && running.reply().tokens.size() - known < more);
    return &(generation->view = View(running));
  });
}

}  // namespace
}  // namespace lathe::c

using namespace lathe;
using namespace lathe::c;

lathe_error* lathe_cache_new(lathe_model* model, lathe_cache** cache) {
  return Guard(cache, [&]() -> absl::StatusOr<lathe_cache*> {
    LATHE_REQUIRE(model);
    RETURN_IF_ERROR(model->shared->Read([](Model&) { return absl::OkStatus(); }));
    return new lathe_cache(model->shared);
  });
}

void lathe_cache_free(lathe_cache* cache) { delete cache; }

lathe_error* lathe_logits(lathe_model* model, lathe_cache* cache, const int32_t* tokens,
                          size_t count, size_t rows, lathe_control* control, float* logits,
                          size_t capacity) {
  return Guard([&]() -> absl::Status {
    LATHE_REQUIRE(model);
    ASSIGN_OR_RETURN(const auto ids, Array(tokens, count, "tokens"));
    if (ids.empty()) return Invalid("there are no tokens; give at least one");
    if (rows > count) return Invalid("cannot give logits for the last ", rows, " of ", count);
    if (const size_t needed = rows * model->info.vocabulary; capacity < needed) {
      return Invalid("there is room for ", capacity, " logits, but ", rows, " rows have ", needed);
    }
    if (rows > 0) LATHE_REQUIRE(logits);

    const auto unwanted = ids.first(count - rows);
    Holder held(model->shared);
    RETURN_IF_ERROR(model->shared->Compute(control, [&](Model& open) {
      RETURN_IF_ERROR(ModelState::Of(open).CheckFits("the text", std::ssize(ids)));
      RETURN_IF_ERROR(held.Borrow(open, cache));
      held.sequence->Truncate(CommonLength(unwanted, held.sequence->tokens()));
      return absl::OkStatus();
    }));
    while (held.sequence->length() < std::ssize(ids)) {
      RETURN_IF_ERROR(model->shared->Compute(control, [&](Model& open) {
        return StepLogits(ModelState::Of(open), *held.sequence, ids, std::ssize(unwanted), logits);
      }));
    }
    return absl::OkStatus();
  });
}

lathe_error* lathe_generation_new(lathe_model* model, lathe_cache* cache, const int32_t* prompt,
                                  size_t count, const char* const* options,
                                  lathe_generation** generation) {
  return Guard(generation, [&]() -> absl::StatusOr<lathe_generation*> {
    LATHE_REQUIRE(model);
    ASSIGN_OR_RETURN(const auto tokens, Array(prompt, count, "prompt"));
    ASSIGN_OR_RETURN(GenerateOptions settings, ReadGenerateOptions(options));
    auto made = std::make_unique<lathe_generation>(model->shared);
    RETURN_IF_ERROR(model->shared->Compute(nullptr, [&](Model& open) -> absl::Status {
      RETURN_IF_ERROR(made->Borrow(open, cache));
      settings.sequence = made->sequence.get();
      ASSIGN_OR_RETURN(made->generation, open.Begin(tokens, settings));
      return absl::OkStatus();
    }));
    return made.release();
  });
}

lathe_error* lathe_generation_next(lathe_generation* generation, lathe_control* control,
                                   const lathe_reply** reply) {
  return Advance(generation, 1, control, reply);
}

lathe_error* lathe_generation_finish(lathe_generation* generation, lathe_control* control,
                                     const lathe_reply** reply) {
  return Advance(generation, SIZE_MAX, control, reply);
}

void lathe_generation_free(lathe_generation* generation) { delete generation; }
