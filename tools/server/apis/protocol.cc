#include "tools/server/apis/protocol.h"

#include <random>
#include <utility>

#include "absl/strings/str_format.h"
#include "runtime/text/tokenizer/unicode.h"

namespace lathe::server {
namespace {

double Ratio(double amount, double by) { return amount > 0 && by > 0 ? amount / by : 0; }

Json Entry(const ScoredToken& token, bool with_bytes) {
  Json entry = {{"token", token.Text()}, {"logprob", token.logprob}};
  if (with_bytes) entry["bytes"] = std::vector<uint8_t>(token.bytes.begin(), token.bytes.end());
  return entry;
}

}  // namespace

std::string ScoredToken::Text() const {
  if (!unicode::FindInvalid(bytes)) return bytes;
  std::string text = "bytes:";
  for (const char byte : bytes) absl::StrAppendFormat(&text, "\\x%02x", byte & 0xFF);
  return text;
}

Json ScoredToken::ToJson(bool with_bytes) const {
  Json entry = Entry(*this, with_bytes);
  Json& others = entry["top_logprobs"] = Json::array();
  for (const ScoredToken& other : top) others.push_back(Entry(other, with_bytes));
  return entry;
}

void Protocol::Open(std::string model, HttpResponse* stream) {
  model_ = std::move(model);
  stream_ = stream;
  if (stream) stream->BeginEvents();
}

void Protocol::Emit(std::string_view name, std::string_view data) {
  if (stream_) stream_->SendEvent(name, data);
}

std::string NewId(std::string_view prefix) {
  std::random_device random;
  return std::string(prefix) + absl::StrFormat("%08x%08x%08x", random(), random(), random());
}

Json Timings(const Outcome& outcome) {
  const int64_t computed = outcome.prompt_tokens - outcome.cached_tokens;
  const int64_t decoded = outcome.reply_tokens - 1;  // Prefill gives the first.
  return {{"cache_n", outcome.cached_tokens},
          {"prompt_n", computed},
          {"prompt_ms", 1e3 * outcome.prefill_seconds},
          {"prompt_per_token_ms", Ratio(1e3 * outcome.prefill_seconds, computed)},
          {"prompt_per_second", Ratio(computed, outcome.prefill_seconds)},
          {"predicted_n", outcome.reply_tokens},
          {"predicted_ms", 1e3 * outcome.decode_seconds},
          {"predicted_per_token_ms", Ratio(1e3 * outcome.decode_seconds, decoded)},
          {"predicted_per_second", Ratio(decoded, outcome.decode_seconds)},
          {"draft_n", outcome.draft.proposed},
          {"draft_n_accepted", outcome.draft.accepted},
          {"queue_ms", 1e3 * outcome.queue_seconds},
          {"device", outcome.device},
          {"prefill_device", outcome.prefill_device}};
}

}  // namespace lathe::server
