#include <nlohmann/json.hpp>

#include "absl/strings/str_format.h"
#include "api/model/model_state.h"
#include "support/parsers.h"
#include "tools/cli/commands.h"
#include "tools/cli/console.h"
#include "tools/cli/drafts.h"
#include "tools/cli/generation.h"
#include "tools/cli/inputs.h"
#include "tools/cli/telemetry.h"

namespace lathe::cli {
namespace {

// Nothing is timed where no token ran: prefill gives a reply's first.
Json Rate(int64_t tokens, double seconds) { return tokens > 0 ? Json(tokens / seconds) : Json(); }

class Answer : public ModelCommand {
 public:
  using ModelCommand::ModelCommand;

  void Declare(Options& options) override {
    DeclareModel(options);
    text_.Declare(options);
    options.push_back(SystemOption(system_));
    template_.Declare(options);
    const std::vector<std::string> chat_options = {"--system", "--chat-template", "--thinking",
                                                   "--reasoning-effort"};
    options.push_back({.names = "--raw,-no-cnv,--no-conversation",
                       .help = "Apply no chat template",
                       .parse = Switch(raw_),
                       .excludes = chat_options});
    options.push_back(tokens_.Declare());
    options.back().excludes = chat_options;
    options.back().excludes.insert(options.back().excludes.begin(), {"PROMPT", "-p", "-f"});
    options.push_back({"--image", "FILE", "", [](std::string_view) {
                         return Invalid("image input is not supported; send only text");
                       }});
    DeclareSampling(options, generate_);
    DeclareRunOptions(options);
    options.insert(options.end(),
                   {DraftOption("auto"), DraftTokensOption(),
                    Inert("-st,--single-turn,--no-display-prompt,--no-context-shift"),
                    Refused("-cnv,--conversation", "use `lathe chat`"),
                    Refused("-i,--interactive", "use `lathe chat`")});
  }

  absl::Status Check() const override {
    RETURN_IF_ERROR(ModelCommand::Check());
    return tokens_.given() ? absl::OkStatus() : text_.Check();
  }

  absl::Status Run() override {
    // The user's files come first, since the model may take minutes to download.
    ASSIGN_OR_RETURN(std::vector<int32_t> prompt, tokens_.Read());
    ASSIGN_OR_RETURN(const std::string text, tokens_.given() ? std::string() : text_.Read());
    ASSIGN_OR_RETURN(const PromptOptions chat, template_.Read());
    ASSIGN_OR_RETURN(const auto source, Open());
    ASSIGN_OR_RETURN(Model model, ModelState::Load(source));
    if (!tokens_.given()) {
      ASSIGN_OR_RETURN(prompt, Encode(*source, model, text, chat));
    }
    return json ? Report(model, prompt) : Stream(model, prompt);
  }

 private:
  absl::StatusOr<std::vector<int32_t>> Encode(const ModelSource& source, const Model& model,
                                              const std::string& text,
                                              const PromptOptions& chat) const {
    // Also in chat, so that an argument that is not UTF-8 is reported with its place.
    absl::StatusOr<std::vector<int32_t>> raw = model.Tokenize(text);
    RETURN_IF_ERROR(WithContext(raw.status(), model.info().has_tokenizer ? text_.name() : model_));
    if (raw_) return raw;
    if (text.empty()) return Invalid(text_.name(), " is empty; give PROMPT, -p or -f");
    const bool wants_chat = chat.chat_template || chat.thinking || chat.reasoning_effort || system_;
    if (!model.info().has_chat_template && !wants_chat) {
      RETURN_IF_ERROR(
          source.FallBack("the model has no chat template, so the prompt runs as --raw"));
      return raw;
    }
    std::vector<ChatMessage> messages = {{"user", text}};
    if (system_) messages.insert(messages.begin(), {"system", *system_});
    ASSIGN_OR_RETURN(Prompt prompt, model.ChatPrompt(messages, chat));
    return std::move(prompt.tokens);
  }

  absl::Status Stream(Model& model, std::span<const int32_t> prompt) const {
    const ModelInfo& info = model.info();
    absl::Status printed;
    const char* separator = "";
    const auto print = [&](int32_t token, std::string_view text) {
      printed = info.has_tokenizer ? Print(text) : Print(Cat(std::exchange(separator, ","), token));
      return printed.ok();
    };
    ASSIGN_OR_RETURN(const Reply reply, model.Generate(prompt, generate_, print));
    RETURN_IF_ERROR(printed);
    RETURN_IF_ERROR(Print("\n"));
    RETURN_IF_ERROR(CheckDrafter(reply.draft, load_.strict));
    if (reply.finish_reason == FinishReason::kLength &&
        std::ssize(prompt) + std::ssize(reply.tokens) == info.context) {
      Notify(Cat("the reply ended at the context's ", info.context, " tokens (-c)"));
    }
    Notify(absl::StrFormat("compile %.2f s, load %.2f s on %s, %d prompt tokens%s, %d generated%s",
                           info.compile_seconds, info.load_seconds, info.device, prompt.size(),
                           AtRate(reply.prefill_tokens, reply.prefill_seconds), reply.tokens.size(),
                           AtRate(reply.decode_tokens, reply.decode_seconds)));
    if (reply.draft.proposed > 0) Notify(Cat("drafts: ", DraftsAsText(reply.draft)));
    for (const auto& [what, counts] : TelemetryAsTable(model.DrainTelemetry())) {
      Notify(Cat(what, ": ", counts));
    }
    return absl::OkStatus();
  }

  absl::Status Report(Model& model, std::span<const int32_t> prompt) const {
    ASSIGN_OR_RETURN(const Reply reply, model.Generate(prompt, generate_));
    RETURN_IF_ERROR(CheckDrafter(reply.draft, load_.strict));
    const Json timings = {{"compile_s", model.info().compile_seconds},
                          {"load_s", model.info().load_seconds},
                          {"prefill_tok_s", Rate(reply.prefill_tokens, reply.prefill_seconds)},
                          {"decode_tok_s", Rate(reply.decode_tokens, reply.decode_seconds)}};
    Json result = {{"text", reply.text},
                   {"tokens", reply.tokens},
                   {"prompt_tokens", prompt.size()},
                   {"finish_reason", NameOf(reply.finish_reason)},
                   {"seed", reply.seed},
                   {"timings", timings},
                   {"device", model.info().device},
                   {"prefill_device", model.info().prefill_device},
                   {"decisions", DecisionsAsJson(model.info().decisions)}};
    if (!reply.draft.drafter.empty()) result["draft"] = DraftsAsJson(reply.draft);
    result.update(TelemetryAsJson(model.DrainTelemetry()));
    return PrintJson(result);
  }

  TextInput text_;
  TokenInput tokens_;
  TemplateInput template_;
  std::optional<std::string> system_;
  bool raw_ = false;
  GenerateOptions generate_;
};

}  // namespace

NamedCommand RunCommand(ModelOpener opener) {
  return {"run", "Stream an answer", std::make_shared<Answer>(opener)};
}

}  // namespace lathe::cli
