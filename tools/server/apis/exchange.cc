// Runs one request, in whichever API it came.
#include <algorithm>
#include <chrono>
#include <deque>
#include <limits>
#include <utility>

#include "api/model/model_state.h"
#include "runtime/devices/os.h"
#include "support/status.h"
#include "tools/server/apis.h"
#include "tools/server/apis/protocol.h"
#include "tools/server/apis/served_model.h"

namespace lathe::server {
namespace {

constexpr std::chrono::milliseconds kPatience(100);
// Of one request's choices, so that it cannot fill the queue.
constexpr size_t kMostAtOnce = 8;
// Reading and tokenizing a body takes tens of times its size, so larger ones take turns.
constexpr size_t kLargeBodyBytes = 256 << 10;
// Of all a request's tokens and their alternatives. Each takes about 350 bytes.
constexpr int64_t kMostKeptLogprobs = 1 << 20;
constexpr int64_t kNoLimit = std::numeric_limits<int64_t>::max();
constexpr float kLeastLogprob = -9999;  // JSON has no infinity.

std::unique_ptr<Protocol> ProtocolAt(std::string_view path) {
  if (path == "/v1/chat/completions" || path == "/chat/completions") {
    return ChatCompletionsProtocol();
  }
  if (path == "/v1/responses" || path == "/responses") return ResponsesProtocol();
  if (path == "/v1/completions") return CompletionsProtocol();
  if (path == "/v1/messages") return MessagesProtocol();
  if (path == "/v1/messages/count_tokens") return CountTokensProtocol();
  return nullptr;
}

class Exchange {
 public:
  Exchange(const ServedModel& model, Scheduler& scheduler, const HttpRequest& request,
           HttpResponse& response)
      : model_(model),
        scheduler_(scheduler),
        request_(request),
        response_(response),
        protocol_(ProtocolAt(request.path)),
        context_(scheduler.info().context) {}

  void Run(std::mutex& large_bodies) {
    absl::Status status =
        request_.body.size() > kLargeBodyBytes ? ReadInTurn(large_bodies) : Read();
    if (status.ok() && inquiry_.only_counts) {
      return response_.Send(200, Dump(protocol_->End(usage_, first_)));
    }
    if (status.ok()) status = Submit();
    if (!status.ok()) return ApiError::Refusal(status).Send(request_, response_);

    protocol_->Open(model_.options().model_name, inquiry_.stream ? &response_ : nullptr);
    protocol_->Begin(usage_.prompt);
    for (int64_t choice = 0; !tickets_.empty(); ++choice) {
      if (status = Relay(choice); !status.ok()) return Fail(ApiError::Failure(status));
      tickets_.pop_front();
      if (status = Submit(); !status.ok()) return Fail(ApiError::Refusal(status));
    }
    const Json reply = protocol_->End(usage_, first_);
    if (!inquiry_.stream) response_.Send(200, Dump(reply));
  }

 private:
  absl::Status ReadInTurn(std::mutex& large_bodies) {
    const std::scoped_lock turn(large_bodies);
    absl::Status status = Read();
    TrimHeap();  // Or each thread's arena would keep its peak.
    return status;
  }

  absl::Status Read() {
    ASSIGN_OR_RETURN(const Json json, ParseBody(request_.body));
    absl::Status status;
    const Field body(json, status);
    inquiry_.options = model_.options().defaults;
    inquiry_.ReadSettings(body);
    protocol_->Read(body, inquiry_);
    RETURN_IF_ERROR(status);
    ASSIGN_OR_RETURN(plan_, model_.Plan(inquiry_, inquiry_.only_counts ? kNoLimit : context_));
    for (const auto& prompt : plan_.prompts) usage_.prompt += std::ssize(prompt);
    return absl::OkStatus();
  }

  // Starts further choices. A full queue is no error while there is one to wait for.
  absl::Status Submit() {
    const int64_t choices = std::ssize(plan_.prompts) * inquiry_.choices;
    for (; submitted_ < choices && tickets_.size() < kMostAtOnce; ++submitted_) {
      ASSIGN_OR_RETURN(Job job, model_.JobFor(inquiry_, plan_, submitted_));
      absl::StatusOr<Ticket> ticket = scheduler_.Submit(std::move(job));
      if (absl::IsResourceExhausted(ticket.status()) && !tickets_.empty()) break;
      RETURN_IF_ERROR(ticket.status());
      tickets_.push_back(*std::move(ticket));
    }
    return absl::OkStatus();
  }

  // Writes the oldest choice as it comes. The others' tokens wait in their tickets.
  absl::Status Relay(int64_t choice) {
    ReplyParser parser(plan_.markup);
    std::vector<ScoredToken> scored;
    bool called = false;
    const auto write = [&](const std::vector<ReplyPiece>& pieces) {
      for (const ReplyPiece& piece : pieces) {
        called |= piece.kind == ReplyPiece::Kind::kToolCall;
        protocol_->Add(piece, std::exchange(scored, {}));
      }
    };
    Update update;
    while (!update.outcome) {
      if (!response_.KeepAlive()) return absl::CancelledError("the client has left");
      update = tickets_.front().Next(kPatience);
      for (const GeneratedToken& token : update.tokens) {
        if (inquiry_.options.logprobs && !model_.Ends(token.token, inquiry_.options)) {
          RETURN_IF_ERROR(CountLogprobs(token));
          scored.push_back(Score(token));
        }
        usage_.reasoning += parser.in_reasoning();
        write(parser.Push(token.text));
      }
    }
    const Outcome& outcome = *update.outcome;
    RETURN_IF_ERROR(outcome.status);
    write(parser.Finish());
    if (!scored.empty()) protocol_->Add({}, scored);
    protocol_->EndChoice(EndingOf(outcome, called), outcome);

    usage_.reply += outcome.reply_tokens;
    if (choice % inquiry_.choices == 0) usage_.cached += outcome.cached_tokens;
    if (choice == 0) first_ = outcome;
    return absl::OkStatus();
  }

  // As they come, since a reply usually ends long before its limit.
  absl::Status CountLogprobs(const GeneratedToken& token) {
    if (protocol_->KeepsLogprobs()) kept_logprobs_ += 1 + std::ssize(token.logprobs.top);
    if (kept_logprobs_ <= kMostKeptLogprobs) return absl::OkStatus();
    return Invalid("the reply has more than the ", kMostKeptLogprobs, " log probabilities that ",
                   "the server keeps; ask for fewer tokens, choices or alternatives, or stream ",
                   "from /v1/chat/completions or /v1/completions");
  }

  ScoredToken Score(const GeneratedToken& token) const {
    const auto score = [&](int32_t id, float logprob) {
      return ScoredToken{model_.BytesOf(id), std::max(logprob, kLeastLogprob)};
    };
    ScoredToken scored = score(token.token, token.logprobs.logprob);
    for (const auto& [id, logprob] : token.logprobs.top) scored.top.push_back(score(id, logprob));
    return scored;
  }

  Ending EndingOf(const Outcome& outcome, bool called) const {
    if (outcome.finish_reason != FinishReason::kStop) {
      const bool full = outcome.prompt_tokens + outcome.reply_tokens >= context_;
      return full ? Ending::kContextFull : Ending::kMaxTokens;
    }
    if (called) return Ending::kCalls;
    // The model has stop strings of its own, which stand for an end token.
    const bool asked = std::ranges::count(inquiry_.options.stop_strings, outcome.stop_string) > 0;
    return asked ? Ending::kStopString : Ending::kEndToken;
  }

  void Fail(const ApiError& error) {
    tickets_.clear();
    inquiry_.stream ? protocol_->Fail(error) : error.Send(request_, response_);
  }

  const ServedModel& model_;
  Scheduler& scheduler_;
  const HttpRequest& request_;
  HttpResponse& response_;
  const std::unique_ptr<Protocol> protocol_;
  const int64_t context_;
  Inquiry inquiry_;
  ReplyPlan plan_;
  std::deque<Ticket> tickets_;
  int64_t submitted_ = 0;
  int64_t kept_logprobs_ = 0;
  Usage usage_;
  Outcome first_;
};

}  // namespace

Apis::Apis(Model& model, Scheduler& scheduler, ApiOptions options)
    : model_(std::make_unique<ServedModel>(ModelState::Of(model).text, std::move(options))),
      scheduler_(scheduler) {}

Apis::~Apis() = default;

bool Apis::Serves(std::string_view path) { return ProtocolAt(path) != nullptr; }

void Apis::Handle(const HttpRequest& request, HttpResponse& response) const {
  Exchange(*model_, scheduler_, request, response).Run(large_bodies_);
}

}  // namespace lathe::server
