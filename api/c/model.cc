// The C API's models and their text.
#include <utility>

#include "api/c/options.h"
#include "api/c/shared_model.h"
#include "api/model/model_state.h"

using lathe::Model;
using lathe::c::Array;
using lathe::c::Guard;
using lathe::c::NewText;

namespace {

using MadeText = absl::StatusOr<lathe_text*>;

lathe_error* MakeText(const lathe_model* model, lathe_text** result,
                      absl::FunctionRef<MadeText(Model&)> make) {
  return Guard(result, [&]() -> MadeText {
    LATHE_REQUIRE(model);
    MadeText text;
    RETURN_IF_ERROR(model->shared->Read([&](Model& open) { return (text = make(open)).status(); }));
    return text;
  });
}

}  // namespace

lathe_error* lathe_model_open(const char* artifact, const char* const* options,
                              lathe_control* control, lathe_model** model) {
  using namespace lathe;
  return Guard(model, [&]() -> absl::StatusOr<lathe_model*> {
    LATHE_REQUIRE(artifact);
    ASSIGN_OR_RETURN(LoadOptions load, c::ReadLoadOptions(options, c::Purpose::kOpen));
    const auto open = [&](const LoadOptions& all) -> absl::StatusOr<Model> {
      ASSIGN_OR_RETURN(const auto source, OpenArtifactSource(artifact, all));
      return ModelState::Load(source);
    };
    return c::SharedModel::Load(std::move(load), control, open);
  });
}

lathe_error* lathe_model_info(const lathe_model* model, const lathe_info** info) {
  return Guard(info, [&]() -> absl::StatusOr<const lathe_info*> {
    LATHE_REQUIRE(model);
    return &model->info;
  });
}

void lathe_model_close(lathe_model* model) {
  if (model) model->shared->Close();
}

void lathe_model_free(lathe_model* model) {
  lathe_model_close(model);
  delete model;
}

lathe_error* lathe_tokenize(const lathe_model* model, const char* text, size_t size,
                            lathe_text** result) {
  return MakeText(model, result, [&](Model& open) -> MadeText {
    ASSIGN_OR_RETURN(const auto bytes, Array(text, size, "text"));
    std::string copy(bytes.begin(), bytes.end());
    ASSIGN_OR_RETURN(std::vector<int32_t> tokens, open.Tokenize(copy));
    return NewText(std::move(copy), std::move(tokens));
  });
}

lathe_error* lathe_detokenize(const lathe_model* model, const int32_t* tokens, size_t count,
                              lathe_text** result) {
  return MakeText(model, result, [&](Model& open) -> MadeText {
    ASSIGN_OR_RETURN(const auto ids, Array(tokens, count, "tokens"));
    ASSIGN_OR_RETURN(std::string text, open.Detokenize(ids));
    const int64_t end = std::max<int64_t>(model->info.vocabulary,
                                          lathe::ModelState::Of(open).text.tokenizer->size());
    for (const int32_t id : ids) {
      if (id >= 0 && id < end) continue;
      return lathe::Invalid("there is no token id ", id, "; ids run from 0 to ", end - 1);
    }
    return NewText(std::move(text), {ids.begin(), ids.end()});
  });
}

lathe_error* lathe_chat_prompt(const lathe_model* model, const char* json, size_t size,
                               const char* const* options, lathe_text** result) {
  return MakeText(model, result, [&](Model& open) -> MadeText {
    ASSIGN_OR_RETURN(const auto request, Array(json, size, "json"));
    ASSIGN_OR_RETURN(const auto settings, lathe::c::ReadPromptOptions(options));
    ASSIGN_OR_RETURN(lathe::Prompt prompt,
                     open.ChatPromptFromJson({request.data(), request.size()}, settings));
    return NewText(std::move(prompt.text), std::move(prompt.tokens));
  });
}
