#include "api/model/request.h"

#include <algorithm>
#include <iterator>
#include <vector>

#include "support/status.h"

namespace lathe {
namespace {

SamplerSettings Settings(const GenerationDefaults& defaults, const GenerateOptions& options) {
  return {
      .temperature = options.temperature.value_or(defaults.temperature),
      .top_k = options.top_k.value_or(defaults.top_k),
      .top_p = options.top_p.value_or(defaults.top_p),
      .min_p = options.min_p.value_or(defaults.min_p),
      .repetition_penalty = options.repetition_penalty.value_or(defaults.repetition_penalty),
      .presence_penalty = options.presence_penalty,
      .frequency_penalty = options.frequency_penalty,
      .bias = options.logit_bias,
  };
}

std::vector<int32_t> SuppressedTokens(const ModelState& model) {
  std::vector<int32_t> suppressed = model.text.generation.suppressed_tokens;
  if (const auto& tokenizer = model.text.tokenizer) {
    for (int32_t id = 0; id < model.info.vocabulary; ++id) {
      if (!tokenizer->HasToken(id)) suppressed.push_back(id);
    }
  }
  return suppressed;
}

}  // namespace

absl::Status RequestLimits::Check(int64_t prompt_length, const GenerateOptions& options) const {
  if (prompt_length == 0) return Invalid("the prompt is empty; give at least one token");
  RETURN_IF_ERROR(CheckFitsContext("the prompt", prompt_length, context, max_context));
  if (options.max_tokens.value_or(0) < 0) {
    return Invalid("max_tokens is ", *options.max_tokens, ", but must be 0 or more");
  }
  if (const int64_t drafts = options.draft_tokens.value_or(0); drafts < 0 || drafts > kMostDrafts) {
    return Invalid("draft_tokens is ", drafts, ", but must be from 0 to ", kMostDrafts);
  }
  if (const int32_t top = options.logprobs.value_or(0); top < 0 || top > vocabulary) {
    return Invalid("logprobs is ", top, ", but must be from 0 to ", vocabulary);
  }
  for (const auto& [token, bias] : options.logit_bias) {
    if (token >= 0 && token < vocabulary) continue;
    return Invalid("logit_bias has token id ", token, ", but the model's ids run from 0 to ",
                   vocabulary - 1);
  }
  return absl::OkStatus();
}

absl::StatusOr<ReplyText> ReplyText::Create(const ModelText& text, const GenerateOptions& options) {
  std::vector<std::string> strings = options.stop_strings;
  if (!strings.empty()) RETURN_IF_ERROR(WithContext(text.RequireTokenizer(), "stop strings"));
  std::ranges::copy(text.generation.stop_strings, std::back_inserter(strings));
  ASSIGN_OR_RETURN(StopStrings stops, StopStrings::Create(std::move(strings)));
  ReplyText reply(std::move(stops));
  if (text.tokenizer) {
    reply.decoder_.emplace(*text.tokenizer, StreamDecoder::Position::kAfterPrompt,
                           options.spelled_tokens);
  }
  return reply;
}

std::string ReplyText::Flush() {
  const std::string ready = decoder_ ? stops_.Push(decoder_->Flush()) : "";
  return ready + stops_.held();
}

absl::StatusOr<Sampler> SamplerFor(const ModelState& model, int64_t prompt_length,
                                   const GenerateOptions& options, uint64_t seed) {
  SamplerSettings settings = Settings(model.text.generation, options);
  settings.seed = seed;
  settings.suppressed = SuppressedTokens(model);
  settings.prompt_length = prompt_length;
  return Sampler::Create(std::move(settings));
}

absl::Status CheckRequest(const ModelText& text, const RequestLimits& limits, int64_t prompt_length,
                          const GenerateOptions& options) {
  RETURN_IF_ERROR(limits.Check(prompt_length, options));
  RETURN_IF_ERROR(Sampler::Create(Settings(text.generation, options)).status());
  return ReplyText::Create(text, options).status();
}

}  // namespace lathe
