#include <cstdlib>
#include <nlohmann/json.hpp>
#include <thread>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_format.h"
#include "absl/strings/str_split.h"
#include "api/model/model_state.h"
#include "support/parsers.h"
#include "support/text_file.h"
#include "tools/cli/commands.h"
#include "tools/cli/console.h"
#include "tools/cli/generation.h"
#include "tools/cli/inputs.h"
#include "tools/cli/out_of_memory.h"
#include "tools/server/router.h"
#include "tools/server/service.h"
#include "tools/server/stop_signals.h"

namespace lathe::cli {
namespace {

constexpr int32_t kMostParallel = 1024;
constexpr double kMostSeconds = 1e6;

std::vector<std::string> Split(const std::string& text, char separator) {
  std::vector<std::string> words = absl::StrSplit(text, separator, absl::SkipWhitespace());
  for (std::string& word : words) absl::StripAsciiWhitespace(&word);
  return words;
}

// An empty one is an error, so that an unset shell variable cannot leave the server open.
Parser List(std::vector<std::string>& target) {
  return [&target](std::string_view text) {
    const std::vector<std::string> words = Split(std::string(text), ',');
    target.insert(target.end(), words.begin(), words.end());
    return words.empty() ? Invalid("the value is empty") : absl::OkStatus();
  };
}

absl::Status ReadKeys(const std::string& file, std::vector<std::string>& keys) {
  ASSIGN_OR_RETURN(const std::string text, ReadTextFile(file));
  std::vector<std::string> lines = Split(text, '\n');
  std::erase_if(lines, [](const std::string& line) { return line.starts_with('#'); });
  keys.insert(keys.end(), lines.begin(), lines.end());
  return lines.empty() ? Invalid(file, " has no key; write one on each line") : absl::OkStatus();
}

// Taking llama-server's place must not open a server that was closed.
absl::Status InheritKeys(std::vector<std::string>& keys) {
  if (const char* key = std::getenv("LLAMA_API_KEY"); key != nullptr && *key != '\0') {
    return WithContext(List(keys)(key), "LLAMA_API_KEY");
  }
  if (std::getenv("LLAMA_ARG_API_KEY_FILE") == nullptr) return absl::OkStatus();
  return Invalid("without LLAMA_ARG_API_KEY_FILE the server would be open; pass --api-key-file");
}

Parser Origins(std::vector<std::string>& target) {
  return [&target](std::string_view text) {
    RETURN_IF_ERROR(List(target)(text));
    for (const std::string& origin : target) {
      const size_t scheme = origin.find("://");
      if (origin != "*" &&
          (scheme == origin.npos || origin.find_first_of("/*", scheme + 3) != origin.npos)) {
        return Invalid("\"", origin, "\" is neither * nor an origin such as http://localhost:3000");
      }
    }
    return absl::OkStatus();
  };
}

// As llama-server has it, a bare number counts MiB, and -1 is no limit.
Parser CacheSize(std::optional<int64_t>& target) {
  return [&target](std::string_view text) {
    const std::optional<int32_t> mebibytes = ParseNumber<int32_t>(text);
    if (NormalizeName(text) == "auto") {
      target.reset();
    } else if (!mebibytes || *mebibytes < -1) {
      return Size(target.emplace())(text);
    } else {
      target = *mebibytes < 0 ? std::numeric_limits<int64_t>::max() : int64_t{*mebibytes} << 20;
    }
    return absl::OkStatus();
  };
}

// `automatic` is the spelling, beside auto, that keeps the default.
Parser OrDefault(Parser parse, std::string_view automatic = "auto") {
  return [parse = std::move(parse), automatic](std::string_view text) {
    return text == automatic || NormalizeName(text) == "auto" ? absl::OkStatus() : parse(text);
  };
}

// A file's or folder's last name, or a hub name as it is.
std::string ShortName(const std::string& model) {
  std::error_code error;
  if (!std::filesystem::exists(model, error)) return model;
  const std::filesystem::path path = std::filesystem::absolute(model, error).lexically_normal();
  return (path.has_filename() ? path : path.parent_path()).filename();
}

std::string Ending(const server::Outcome& outcome) {
  if (!outcome.status.ok()) return Cat("failed (", outcome.status.message(), ")");
  return NameOf(outcome.finish_reason);
}

void LogOutcome(const server::Outcome& outcome) {
  // This is the scheduler's thread, so a log that nobody reads would stop every reply.
  pollfd log[] = {{STDERR_FILENO, POLLOUT}};
  if (!server::Poll(log, server::After(0))) return;
  Notify(
      absl::StrFormat("%s: queued %.2f s; %d prompt tokens, %d cached, in %.2f s on %s; %d "
                      "generated in %.2f s on %s",
                      Ending(outcome), outcome.queue_seconds, outcome.prompt_tokens,
                      outcome.cached_tokens, outcome.prefill_seconds, outcome.prefill_device,
                      outcome.reply_tokens, outcome.decode_seconds, outcome.device));
}

class Serve : public ModelCommand {
 public:
  using ModelCommand::ModelCommand;

  void Declare(Options& options) override {
    DeclareModel(options);
    DeclareNetwork(options);
    DeclareScheduling(options);
    template_.Declare(options);
    DeclareSampling(options, api_.defaults);
    DeclareRunOptions(options);
    options.insert(options.end(),
                   {DraftOption("auto"), DraftTokensOption(),
                    Inert("-cb,--cont-batching,-kvu,--kv-unified,--metrics,--cache-prompt"),
                    Inert("--no-webui,--no-ui,--no-slots,--no-context-shift"),
                    Refused("--no-cache-prompt", "write --cache-ram 0")});
  }

  absl::Status ReadInputs() override {
    RETURN_IF_ERROR(ModelCommand::ReadInputs());
    ASSIGN_OR_RETURN(api_.prompt, template_.Read());
    if (!key_file_.empty()) {
      RETURN_IF_ERROR(WithContext(ReadKeys(key_file_, access_.keys), "--api-key-file"));
    }
    return access_.keys.empty() ? InheritKeys(access_.keys) : absl::OkStatus();
  }

  absl::Status Run() override {
    // The port comes first, since the model may take minutes to download.
    ASSIGN_OR_RETURN(const auto http, server::HttpServer::Listen(http_));
    ASSIGN_OR_RETURN(const server::Latch drain, server::Latch::Create());
    ASSIGN_OR_RETURN(const server::Latch end, server::Latch::Create());
    if (!http->on_loopback() && access_.keys.empty()) {
      Notify(Cat("anyone who can reach ", http->url(), " can use the model; set --api-key"));
    }
    std::optional<server::Service> service;
    server::Router router(access_);
    std::thread serving([&] {
      http->Serve(router);
      end.Set();
    });
    const absl::Cleanup stop = [&] {
      http->Drain();
      http->StopWaiting();
      if (service) service->Abort();
      serving.join();
    };

    Notify(Cat("listening on ", http->url(), "; loading the model"));
    ASSIGN_OR_RETURN(const auto source, Open());
    ASSIGN_OR_RETURN(Model model, ModelState::Load(source));
    const ModelInfo info = model.info();
    if (api_.model_name.empty()) api_.model_name = ShortName(model_);
    if (log_) scheduling_.on_outcome = LogOutcome;
    service.emplace(std::move(model), scheduling_, api_);

    const server::StopSignals signals(drain, end);
    ThrowWhenOutOfMemory();
    router.Open(*service);
    RETURN_IF_ERROR(Announce(http->url(), info));
    drain.Wait(server::Deadline::max());
    http->Drain();
    Notify("finishing the requests in progress; a second signal ends them");
    end.Wait(drain_seconds_ ? server::After(*drain_seconds_) : server::Deadline::max());
    return absl::OkStatus();
  }

 private:
  void DeclareNetwork(Options& options) {
    options.insert(
        options.end(),
        {{"--host", "ADDRESS", "Where to listen; 127.0.0.1", Path(http_.host), "LATHE_HOST"},
         {"--port", "N", "8080, or 0 for a free one", Number(http_.port, 0, 65535), "LATHE_PORT"},
         {"--api-key", "KEY", "Serve only requests with this key; repeatable", List(access_.keys),
          "LATHE_API_KEY"},
         {"--api-key-file", "FILE", "The same, with a key on each line", Path(key_file_),
          "LATHE_API_KEY_FILE"},
         {"--cors-origins", "LIST", "Let web pages from these origins, or *, read the answers",
          Origins(access_.origins), "LATHE_CORS_ORIGINS"},
         {"-a,--alias", "NAME", "What the APIs call the model", Path(api_.model_name),
          "LATHE_ALIAS"},
         {"--max-request-size", "SIZE", "The largest body; 16MiB",
          OrDefault(Size(http_.max_body_bytes)), "LATHE_MAX_REQUEST_SIZE"},
         {"--max-connections", "N", "The most that are open at once; 256",
          Number(http_.max_connections, 1, 1 << 16), "LATHE_MAX_CONNECTIONS"},
         {"-to,--timeout", "SECONDS", "How long a client may stall; 30",
          Number(http_.timeout_seconds, 0.01, kMostSeconds), "LATHE_TIMEOUT"},
         {"--sse-ping-interval", "SECONDS",
          "Send a comment on a stream this silent; 5, or 0 for never",
          Number(http_.ping_seconds, -1.0, kMostSeconds), "LATHE_SSE_PING_INTERVAL"},
         {"--drain-timeout", "SECONDS", "End the replies that remain this long after SIGTERM",
          Number(drain_seconds_, 0.0, kMostSeconds), "LATHE_DRAIN_TIMEOUT"},
         {"--log-disable", "", "Write no line for each request", Switch(log_, false),
          "LATHE_LOG_DISABLE"}});
  }

  void DeclareScheduling(Options& options) {
    options.insert(
        options.end(),
        {{"-np,--parallel", "N", "Requests that run at once; 8",
          OrDefault(Number(scheduling_.parallel, 1, kMostParallel), "-1"), "LATHE_PARALLEL"},
         {"--queue", "N", "Requests that may wait beyond those; 64", Number(scheduling_.queue, 0),
          "LATHE_QUEUE"},
         {"--prompt-rows", "N", "The most prompt tokens in a step, or auto",
          AutoOrCount(scheduling_.prompt_rows), "LATHE_PROMPT_ROWS"},
         {"-cram,--cache-ram", "SIZE",
          "The most for the prefix cache: a size, MiB, auto, or 0 for none",
          CacheSize(scheduling_.cache_bytes), "LATHE_CACHE_RAM"}});
  }

  absl::Status Announce(const std::string& url, const ModelInfo& info) const {
    Notify(Cat("serving ", api_.model_name, " at ", url, " on ", info.device, ": ",
               scheduling_.parallel, " requests at once, of up to ", info.context, " tokens"));
    if (!json) return absl::OkStatus();
    return PrintJson({{"url", url},
                      {"model", api_.model_name},
                      {"context", info.context},
                      {"device", info.device},
                      {"prefill_device", info.prefill_device}});
  }

  server::HttpOptions http_;
  server::Access access_;
  server::SchedulerOptions scheduling_;
  server::ApiOptions api_;
  TemplateInput template_;
  std::string key_file_;
  std::optional<double> drain_seconds_;
  bool log_ = true;
};

}  // namespace

NamedCommand ServeCommand(ModelOpener opener) {
  return {"serve", "Serve OpenAI's and Anthropic's APIs over HTTP",
          std::make_shared<Serve>(opener)};
}

}  // namespace lathe::cli
