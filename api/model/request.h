// From a generation's options to what it works with: a sampler, and the reply's text.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "api/model/model_state.h"
#include "lathe/model.h"
#include "runtime/generation/sampler.h"
#include "runtime/generation/stop_strings.h"

namespace lathe {

// What a loaded model allows of a request. A fallback may change it.
struct RequestLimits {
  static RequestLimits Of(const ModelState& model) {
    return {model.info.vocabulary, model.info.context, model.outline.max_context};
  }

  absl::Status Check(int64_t prompt_length, const GenerateOptions& options) const;

  int64_t vocabulary = 0;
  int64_t context = 0;
  int64_t max_context = 0;
};

// Turns a reply's tokens into the text that may be shown.
class ReplyText {
 public:
  static absl::StatusOr<ReplyText> Create(const ModelText& text, const GenerateOptions& options);

  std::string Push(int32_t token) { return decoder_ ? stops_.Push(decoder_->Push(token)) : ""; }
  std::string Flush();
  bool stopped() const { return stops_.stopped(); }
  const std::string& stop_string() const { return stops_.matched(); }

 private:
  explicit ReplyText(StopStrings stops) : stops_(std::move(stops)) {}

  std::optional<StreamDecoder> decoder_;
  StopStrings stops_;
};

absl::StatusOr<Sampler> SamplerFor(const ModelState& model, int64_t prompt_length,
                                   const GenerateOptions& options, uint64_t seed);

// Whether Model::Begin would take the request. It uses nothing that a running model changes.
absl::Status CheckRequest(const ModelText& text, const RequestLimits& limits, int64_t prompt_length,
                          const GenerateOptions& options);

}  // namespace lathe
