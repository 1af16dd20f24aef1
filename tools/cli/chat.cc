#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <csignal>
#include <cstdlib>
#include <nlohmann/json.hpp>

#include "api/model/model_state.h"
#include "runtime/markup/cursor.h"
#include "support/parsers.h"
#include "support/text_file.h"
#include "tools/cli/commands.h"
#include "tools/cli/console.h"
#include "tools/cli/conversation.h"
#include "tools/cli/drafts.h"
#include "tools/cli/generation.h"
#include "tools/cli/inputs.h"
#include "tools/cli/line_reader.h"

namespace lathe::cli {
namespace {

constexpr std::string_view kHelp = R"(/retry          answer the last message again
/undo           take back the last message and its reply
/clear          start over
/system [TEXT]  set the system message, or remove it
/exit           leave, as Ctrl-D does
Ctrl-C stops a reply. For several lines, paste them, end each with \ or Alt-Enter, or put them
between lines of """.
)";

std::string_view Variable(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? value : "";
}

std::filesystem::path UsualHistory() {
  const std::filesystem::path state = Variable("XDG_STATE_HOME");
  if (state.is_absolute()) return state / "lathe/history";
  const std::filesystem::path home = Variable("HOME");
  return home.empty() ? home : home / ".local/state/lathe/history";
}

// While it lives, Ctrl-C is only noted.
class Interrupts {
 public:
  Interrupts() {
    received_ = false;
    before_ = std::signal(SIGINT, [](int) { received_ = true; });
  }
  Interrupts(const Interrupts&) = delete;
  Interrupts& operator=(const Interrupts&) = delete;
  ~Interrupts() { std::signal(SIGINT, before_); }

  bool received() const { return received_; }

 private:
  static inline std::atomic<bool> received_ = false;
  void (*before_)(int);
};

// Joins the lines of one message. Nothing at the end of the input.
std::optional<std::string> ReadMessage(LineReader& reader) {
  using Kind = LineReader::Line::Kind;
  std::string message;
  bool quoted = false;
  while (true) {
    const bool begun = quoted || !message.empty();
    auto [kind, line] = reader.Read(begun ? ". " : "> ");
    if (kind == Kind::kDiscarded) return "";
    if (kind == Kind::kEnd && !begun) return std::nullopt;
    if (kind == Kind::kEnd || (quoted && line == R"(""")")) {
      return message.substr(0, message.size() - 1);
    }
    if (!begun && line == R"(""")") {
      quoted = true;
    } else if (quoted || line.ends_with('\\')) {
      message += line.substr(0, line.size() - (quoted ? 0 : 1)) + '\n';
    } else {
      return message + line;
    }
  }
}

// Content goes to stdout, and reasoning to stderr.
class ReplyPrinter {
 public:
  void Add(const ReplyPiece& piece) {
    if (piece.kind != ReplyPiece::Kind::kReasoning) {
      EndThought();
      status_.Update(Print(piece.text));
      return;
    }
    const std::string text = (std::exchange(thinking_, true) ? "" : "Thinking: ") + piece.text;
    PrintAside(dim_ ? Cat("\x1b[2m", text, "\x1b[0m") : text);
  }

  void Finish() {
    EndThought();
    status_.Update(Print("\n"));
  }

  const absl::Status& status() const { return status_; }

 private:
  void EndThought() {
    if (std::exchange(thinking_, false)) PrintAside("\n\n");
  }

  const bool dim_ =
      isatty(STDERR_FILENO) == 1 && Variable("NO_COLOR").empty() && Variable("TERM") != "dumb";
  bool thinking_ = false;
  absl::Status status_;
};

class Chat : public ModelCommand {
 public:
  using ModelCommand::ModelCommand;

  void Declare(Options& options) override {
    DeclareModel(options);
    options.insert(
        options.end(),
        {SystemOption(options_.system),
         {.names = "-p,--prompt",
          .value = "TEXT",
          .help = "The first message",
          .parse = String(first_),
          .once = true},
         {"--history", "FILE", "Where to keep what was typed, or off", Path(history_),
          "LATHE_HISTORY"},
         {"--exact-history", "", "Let the template rewrite past replies, as by dropping reasoning",
          Switch(options_.exact_history), "LATHE_EXACT_HISTORY"},
         {"--context-shift", "", "Forget the oldest turns when the context is full",
          Switch(options_.forgets), "LATHE_CONTEXT_SHIFT"},
         {"--no-context-shift", "", "", Switch(options_.forgets, false)}});
    template_.Declare(options);
    DeclareSampling(options, options_.generate);
    DeclareRunOptions(options);
    options.insert(options.end(),
                   {DraftOption("auto"), DraftTokensOption(),
                    Inert("-cnv,--conversation,-i,--interactive,-if,--interactive-first"),
                    Inert("--no-display-prompt"), Refused("-st,--single-turn", "use `lathe run`"),
                    Refused("-no-cnv,--no-conversation", "use `lathe run --raw`")});
  }

  absl::Status Run() override {
    ASSIGN_OR_RETURN(options_.prompt, template_.Read());
    ASSIGN_OR_RETURN(const auto source, Open());
    ASSIGN_OR_RETURN(Model model, ModelState::Load(source));
    ASSIGN_OR_RETURN(Conversation conversation, Conversation::Create(model, options_));
    context_ = model.info().context;

    const bool typed = isatty(STDIN_FILENO) == 1;
    std::optional<Interrupts> interrupts;  // One Ctrl-C too many must not lose the conversation.
    if (typed) {
      interrupts.emplace();
      Notify(Cat("ready on ", model.info().device, ", with a context of ", context_,
                 " tokens; /help lists the commands, and Ctrl-D leaves"));
    }
    const auto reader = LineReader::Open(NormalizeName(history_) == "off" ? "" : history_);
    int64_t failures = 0;
    while (!leaving_) {
      const std::optional<std::string> input =
          first_ ? std::exchange(first_, {}) : ReadMessage(*reader);
      if (!input && !typed) RETURN_IF_ERROR(CheckStdin());
      if (!input) break;
      if (TrimSpace(*input).empty()) continue;
      reader->Remember(*input);
      const absl::Status status = Take(conversation, *input);
      RETURN_IF_ERROR(fatal_);
      if (status.ok()) continue;
      Notify(Cat("error: ", status.message()));
      ++failures;
    }
    if (json) RETURN_IF_ERROR(PrintJson({{"replies", replies_}}));
    if (typed || failures == 0) return absl::OkStatus();
    return Invalid(failures, " of the messages and commands failed");
  }

 private:
  // A command is a slash and letters, so a message may start with a path.
  absl::Status Take(Conversation& conversation, const std::string& entry) {
    ASSIGN_OR_RETURN(const std::string input, DecodeText(entry, "the message"));
    const std::string word = input.substr(0, input.find_first_of(kWhiteSpace));
    if (word.size() < 2 || word[0] != '/' ||
        !std::all_of(word.begin() + 1, word.end(), absl::ascii_isalpha)) {
      return Say(conversation, input);
    }
    const std::string rest(TrimSpace(std::string_view(input).substr(word.size())));
    if (word == "/system") {
      return conversation.SetSystem(rest.empty() ? std::nullopt : std::optional(rest));
    }
    const std::string command(TrimSpace(input));
    if (command == "/retry" || command == "/undo") {
      if (conversation.empty()) return Invalid(command, " needs a message before it");
      if (command == "/retry") return Say(conversation, std::nullopt);
      conversation.Undo();
    } else if (command == "/clear") {
      conversation.Clear();
    } else if (command == "/exit" || command == "/quit") {
      leaving_ = true;
    } else if (command == "/help") {
      PrintAside(kHelp);
    } else {
      return Invalid("\"", command, "\" is not a command; see /help, or start with a space to ",
                     "send it as a message");
    }
    return absl::OkStatus();
  }

  absl::Status Say(Conversation& conversation, const std::optional<std::string>& message) {
    const Interrupts interrupts;
    ReplyPrinter printer;
    bool begun = false;
    const auto response = conversation.Say(message, [&](std::span<const ReplyPiece> pieces) {
      begun = !json;
      for (const ReplyPiece& piece : pieces) {
        if (!json) printer.Add(piece);
      }
      return printer.status().ok() && !interrupts.received();
    });
    if (begun) printer.Finish();
    fatal_ = printer.status();
    if (!response.ok() || !fatal_.ok()) return response.status();
    Report(*response);
    if (const DraftReport& draft = response->reply.draft;
        !draft.switched_off.empty() && !std::exchange(drafter_failed_, true)) {
      fatal_ = CheckDrafter(draft, load_.strict);
    }
    return absl::OkStatus();
  }

  void Report(const Response& response) {
    if (response.withdrawn()) return Notify("cancelled before the reply, so nothing has changed");
    const Reply& reply = response.reply;
    const int64_t cached = response.prompt_tokens - reply.prefill_tokens;
    const int64_t used = response.prompt_tokens + std::ssize(reply.tokens);
    Notify(Cat(NameOf(reply.finish_reason), ": ", cached, " tokens cached, ", reply.prefill_tokens,
               " read", AtRate(reply.prefill_tokens, reply.prefill_seconds), ", ",
               reply.tokens.size(), " generated", AtRate(reply.decode_tokens, reply.decode_seconds),
               "; context ", used, " of ", context_));
    if (!json) return;
    replies_.push_back({{"message", response.message},
                        {"text", response.content},
                        {"reasoning", response.reasoning},
                        {"tokens", reply.tokens},
                        {"prompt_tokens", response.prompt_tokens},
                        {"cached_tokens", cached},
                        {"finish_reason", NameOf(reply.finish_reason)},
                        {"seed", reply.seed}});
  }

  ConversationOptions options_;
  TemplateInput template_;
  std::optional<std::string> first_;
  std::string history_ = UsualHistory();

  int64_t context_ = 0;
  Json replies_ = Json::array();
  bool drafter_failed_ = false;
  bool leaving_ = false;
  absl::Status fatal_;  // Other errors end only their turn.
};

}  // namespace

NamedCommand ChatCommand(ModelOpener opener) {
  return {"chat", "Hold a conversation in the terminal", std::make_shared<Chat>(opener)};
}

}  // namespace lathe::cli
