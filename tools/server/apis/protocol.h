// What an API supplies: the reading of its request, and the writing of its reply.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "tools/server/apis/errors.h"
#include "tools/server/apis/inquiry.h"
#include "tools/server/http.h"
#include "tools/server/scheduler.h"

namespace lathe::server {

struct ScoredToken {
  // The bytes, or if they are not whole characters, "bytes:\xe2\x80" as OpenAI writes them.
  std::string Text() const;
  // {token, logprob}, with the bytes or without, and the likeliest as top_logprobs.
  Json ToJson(bool with_bytes) const;

  std::string bytes;
  float logprob = 0;
  std::vector<ScoredToken> top;
};

enum class Ending : uint8_t { kEndToken, kStopString, kCalls, kMaxTokens, kContextFull };

// In tokens. A prompt counts once, however many choices it has.
struct Usage {
  int64_t prompt = 0;
  int64_t cached = 0;
  int64_t reply = 0;
  int64_t reasoning = 0;  // A part of the reply.
};

// One request's. It hears Read and Begin; then for each choice in turn, Add for each piece and
// EndChoice; and then End. Whether or not the reply is a stream, it emits the events and builds
// the whole reply alike, so the two cannot differ.
class Protocol {
 public:
  virtual ~Protocol() = default;

  // The inquiry has the common settings already.
  virtual void Read(const Field& body, Inquiry& inquiry) = 0;

  // The events go nowhere if `stream` is null.
  void Open(std::string model, HttpResponse* stream);
  virtual void Begin(int64_t prompt_tokens) {}
  // If they were asked for, `tokens` are those since the last piece. The last may have no text.
  virtual void Add(const ReplyPiece& piece, std::span<const ScoredToken> tokens) = 0;
  // Whether Add holds on to its `tokens` until the end.
  virtual bool KeepsLogprobs() const { return true; }
  virtual void EndChoice(Ending ending, const Outcome& outcome) = 0;
  // Returns the whole reply. The outcome is the first choice's.
  virtual Json End(const Usage& usage, const Outcome& outcome) = 0;
  // Ends a stream at any point after Begin.
  virtual void Fail(const ApiError& error) = 0;

 protected:
  const std::string& model() const { return model_; }
  bool streams() const { return stream_ != nullptr; }
  void Emit(std::string_view name, std::string_view data);

 private:
  std::string model_;
  HttpResponse* stream_ = nullptr;
};

std::unique_ptr<Protocol> ChatCompletionsProtocol();
std::unique_ptr<Protocol> CompletionsProtocol();
std::unique_ptr<Protocol> ResponsesProtocol();
std::unique_ptr<Protocol> MessagesProtocol();
std::unique_ptr<Protocol> CountTokensProtocol();

// The prefix, and random digits.
std::string NewId(std::string_view prefix);
// llama-server's, with the time in the queue and the devices.
Json Timings(const Outcome& outcome);

}  // namespace lathe::server
