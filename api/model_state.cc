#include "api/model_state.h"

#include <future>
#include <utility>

#include "api/stopwatch.h"
#include "support/status.h"

namespace lathe {

absl::StatusOr<ModelState> ModelState::LoadWeights(const ModelSource& source) {
  const Stopwatch watch;
  ASSIGN_OR_RETURN(CompiledModel compiled, source.Compile());
  ASSIGN_OR_RETURN(Footprint footprint, source.Plan(compiled));
  ModelState state = {.info = {.vocabulary = compiled.program.vocabulary,
                               .context = footprint.context,
                               .compile_seconds = compiled.compile_seconds,
                               .decisions = std::move(footprint.decisions)}};
  ASSIGN_OR_RETURN(state.engine, Engine::Create(std::move(compiled.program),
                                                std::move(compiled.weights), source.options().run));
  state.info.load_seconds = watch.seconds() - state.info.compile_seconds;
  return state;
}

absl::StatusOr<Model> ModelState::Load(const ModelSource& source) {
  const Stopwatch watch;
  auto text = std::async([&source] { return source.ReadText(); });
  ASSIGN_OR_RETURN(ModelState state, LoadWeights(source));
  ASSIGN_OR_RETURN(state.text, text.get());
  state.info.has_tokenizer = state.text.tokenizer.has_value();
  state.info.has_chat_template = !state.text.chat.sources.empty();
  state.info.load_seconds = watch.seconds() - state.info.compile_seconds;
  return Model(std::make_shared<ModelState>(std::move(state)));
}

absl::Status ModelState::CheckFits(std::string_view what, int64_t tokens) const {
  if (tokens <= info.context) return absl::OkStatus();
  const bool could_fit = tokens <= engine->program().max_context;
  return absl::OutOfRangeError(Cat(what, " has ", tokens, " tokens but the context holds ",
                                   info.context, "; shorten it",
                                   could_fit ? Cat(", or pass -c ", tokens, " or more") : ""));
}

}  // namespace lathe
