#include <nlohmann/json.hpp>

#include "api/compiler/checkpoint_source.h"
#include "support/parsers.h"
#include "tools/cli/commands.h"
#include "tools/cli/console.h"
#include "tools/cli/inputs.h"

namespace lathe::cli {
namespace {

class Tokenize : public ModelCommand {
 public:
  Tokenize() : ModelCommand({OpenTextSource}) {}

  void Declare(Options& options) override {
    DeclareModel(options);
    text_.Declare(options);
    options.push_back({"--chat", "", R"(Apply the template to {"messages": [...], "tools": [...]})",
                       Switch(chat_)});
    options.push_back(
        {"--show-prompt", "", "Print the rendered chat in place of its ids", Switch(show_prompt_)});
    const size_t first = options.size() - 1;
    template_.Declare(options);
    for (Option& option : std::span(options).subspan(first)) option.needs = "--chat";
    // No id depends on these, but a line that was written for another command has them.
    DeclareContext(options);
    DeclareThreads(options);
    for (Option& option : std::span(options).last(2)) option.help.clear();
  }

  absl::Status Check() const override { return text_.Check(); }

  absl::Status Run() override {
    ASSIGN_OR_RETURN(const std::string input, text_.Read());
    ASSIGN_OR_RETURN(const PromptOptions options, template_.Read());
    ASSIGN_OR_RETURN(const auto source, Open());
    ASSIGN_OR_RETURN(const ModelText text, source->ReadText());
    RETURN_IF_ERROR(WithContext(text.RequireTokenizer(), model_));
    if (!chat_) {
      const absl::StatusOr<std::vector<int32_t>> tokens = text.Tokenize(input);
      RETURN_IF_ERROR(WithContext(tokens.status(), text_.name()));
      return PrintJson(json ? Json{{"tokens", *tokens}} : Json(*tokens));
    }
    const absl::StatusOr<Prompt> prompt = text.Chat(input, options);
    RETURN_IF_ERROR(WithContext(prompt.status(), text_.name()));
    if (json) return PrintJson({{"tokens", prompt->tokens}, {"prompt", prompt->text}});
    return show_prompt_ ? Print(prompt->text) : PrintJson(prompt->tokens);
  }

 private:
  TextInput text_;
  TemplateInput template_;
  bool chat_ = false;
  bool show_prompt_ = false;
};

}  // namespace

NamedCommand TokenizeCommand() {
  return {"tokenize", "Print a text's token ids", std::make_shared<Tokenize>()};
}

}  // namespace lathe::cli
