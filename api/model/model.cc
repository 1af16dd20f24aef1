#include "lathe/model.h"

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>
#include <utility>

#include "api/model/model_state.h"
#include "lathe/telemetry.h"
#include "support/json.h"
#include "support/status.h"

namespace lathe {

Sequence::Sequence(std::weak_ptr<ModelState> model, int64_t id)
    : model_(std::move(model)), id_(id) {}

Sequence& Sequence::operator=(Sequence&& other) noexcept {
  Sequence taken(std::move(other));
  std::swap(model_, taken.model_);
  std::swap(id_, taken.id_);
  std::swap(tokens_, taken.tokens_);
  std::swap(generated_, taken.generated_);
  return *this;
}

Sequence::~Sequence() {
  if (const auto model = model_.lock()) model->Drop(id_);
}

Sequence Sequence::Fork() const {
  const auto model = model_.lock();
  Sequence fork(model, model ? model->Fork(id_) : id_);
  fork.tokens_ = tokens_;
  fork.generated_ = generated_;
  return fork;
}

void Sequence::Truncate(int64_t length) {
  tokens_.resize(std::clamp<int64_t>(length, 0, std::ssize(tokens_)));
  generated_.resize(tokens_.size());
  if (const auto model = model_.lock()) model->Truncate(id_, std::ssize(tokens_));
}

Model::Model(std::shared_ptr<ModelState> state) : state_(std::move(state)) {}

absl::StatusOr<Model> Model::Open(const std::filesystem::path& artifact,
                                  const RunOptions& options) {
  ASSIGN_OR_RETURN(const auto source, OpenArtifactSource(artifact, {.run = options}));
  return ModelState::Load(source);
}

const ModelInfo& Model::info() const { return state_->info; }

Sequence Model::NewSequence() { return {state_, state_->next_sequence++}; }

absl::StatusOr<std::vector<std::vector<float>>> Model::Step(std::span<const StepInput> batch) {
  std::vector<std::vector<float>> logits(batch.size());
  const LogitsSink keep = [&](size_t i, int64_t token, std::span<const float> row) {
    // By place, since after a fallback the rows come again.
    const int64_t from_end = std::ssize(batch[i].tokens) - token;
    logits[i].resize(batch[i].logit_rows * row.size());
    std::ranges::copy(row, logits[i].end() - from_end * std::ssize(row));
  };
  RETURN_IF_ERROR(
      state_->Extend(batch, [&](auto rows) { return state_->engine->Step(rows, keep); }));
  return logits;
}

absl::Status Model::Snapshot(Sequence& sequence) {
  return state_->Extend(std::array{StepInput{&sequence}}, [&](auto rows) {
    state_->engine->Snapshot(rows[0].sequence);
    return absl::OkStatus();
  });
}

absl::StatusOr<std::vector<StateMagnitude>> Model::StateMagnitudes(Sequence& sequence) {
  absl::StatusOr<std::vector<StateMagnitude>> magnitudes;
  RETURN_IF_ERROR(state_->Extend(std::array{StepInput{&sequence}}, [&](auto rows) {
    return (magnitudes = state_->engine->StateMagnitudes(rows[0].sequence)).status();
  }));
  return magnitudes;
}

Telemetry Model::DrainTelemetry() {
  return state_->engine ? state_->engine->DrainTelemetry() : Telemetry();
}

absl::StatusOr<std::vector<int32_t>> Model::Tokenize(std::string_view text) const {
  return state_->text.Tokenize(text);
}

absl::StatusOr<std::string> Model::Detokenize(std::span<const int32_t> tokens) const {
  RETURN_IF_ERROR(state_->text.RequireTokenizer());
  StreamDecoder decoder(*state_->text.tokenizer, StreamDecoder::Position::kStartOfText);
  std::string text;
  for (const int32_t token : tokens) text += decoder.Push(token);
  return text + decoder.Flush();
}

absl::StatusOr<Prompt> Model::ChatPrompt(std::span<const ChatMessage> messages,
                                         const PromptOptions& options) const try {
  Json list = Json::array();
  for (const auto& [role, content] : messages) {
    list.push_back({{"role", role}, {"content", content}});
  }
  return ChatPromptFromJson(Json{{"messages", std::move(list)}}.dump(), options);
} catch (const Json::type_error&) {
  return Invalid("a message is not valid UTF-8; convert it first");
}

absl::StatusOr<Prompt> Model::ChatPromptFromJson(std::string_view request,
                                                 const PromptOptions& options) const {
  return state_->text.Chat(request, options);
}

}  // namespace lathe
