#include "tools/cli/command.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdlib>
#include <new>

#include "support/parsers.h"
#include "support/status.h"
#include "tools/cli/console.h"

namespace lathe::cli {
namespace {

// To CLI11, this switch can only be -O with a value.
constexpr std::string_view kO0 = "-O0";

// Shows an option's value and leaves out its constraints, which errors explain well enough.
class BriefHelp : public CLI::Formatter {
 public:
  std::string make_option_opts(const CLI::Option* option) const override {
    if (option->check_name("-O")) return "0";
    return option->get_positional() ? "" : " " + option->get_type_name();
  }
};

// A command's options, as registered with CLI11. That only splits the line: its own conversions
// follow the locale, read "010" as octal, and cannot tell a variable from a flag.
class Subcommand {
 public:
  Subcommand(CLI::App& parent, const NamedCommand& named)
      : command_(*named.command), app_(*parent.add_subcommand(named.name, named.help)) {
    command_.Declare(options_);
    options_.push_back({"--json", "", "Print one JSON object", Switch(command_.json)});
    for (const Option& option : options_) registered_.push_back(Register(option));
  }

  Command& command() const { return command_; }
  const CLI::App& app() const { return app_; }

  absl::Status Parse() const {
    for (size_t i = 0; i < options_.size(); ++i) {
      const Option& option = options_[i];
      const std::string name = option.names.substr(option.names.find(',') + 1);
      const std::vector<std::string>& values = registered_[i]->results();
      if (option.once && values.size() > 1) return Invalid(name, " can be given only once");
      for (const std::string& value : values) {
        if (name == kO0 && value != "0")
          return Invalid("-O", value, " is not an option; only -O0 is");
        RETURN_IF_ERROR(WithContext(option.parse(name == kO0 ? "on" : value), name));
      }
      const char* variable = std::getenv(option.variable.c_str());
      if (values.empty() && variable != nullptr && *variable != '\0') {
        RETURN_IF_ERROR(WithContext(option.parse(variable), option.variable));
      }
    }
    return command_.Check();
  }

 private:
  CLI::Option* Register(const Option& option) {
    const std::string help =
        option.help + (option.variable.empty() ? "" : Cat(" [", option.variable, "]"));
    const std::string names = option.names == kO0 ? "-O" : option.names;
    CLI::Option* added =
        option.value.empty() && option.names != kO0
            ? app_.add_flag(names, help)
            : app_.add_option(names, CLI::callback_t(), help)->type_name(option.value);
    added->multi_option_policy(CLI::MultiOptionPolicy::TakeAll)->required(option.required);
    if (option.help.empty()) added->group("");
    for (const std::string& other : option.excludes) added->excludes(other);
    if (!option.needs.empty()) added->needs(option.needs);
    return added;
  }

  Command& command_;
  CLI::App& app_;
  Options options_;
  std::vector<CLI::Option*> registered_;
};

int Finish(const absl::Status& status) {
  if (status.ok() || IsClosedPipe(status)) return 0;
  Notify(Cat("error: ", status.message()));
  return 1;
}

template <typename Message>
int WrongUsage(const Message& message, const CLI::App& app) {
  const auto chosen = app.get_subcommands();
  Notify(Cat("error: ", message, "; see `", app.get_name(),
             chosen.empty() ? "" : " " + chosen[0]->get_name(), " --help`"));
  return 2;
}

int Dispatch(const Tool& tool, std::vector<std::string> arguments) {
  CLI::App app(tool.help, tool.name);
  app.set_version_flag("--version", Cat(tool.name, " ", LATHE_VERSION));
  app.require_subcommand(1);
  app.formatter(std::make_shared<BriefHelp>());
  std::vector<Subcommand> subcommands;
  for (const NamedCommand& named : tool.commands) subcommands.emplace_back(app, named);

  if (!arguments.empty() && app.get_option_no_throw(arguments[0]) == nullptr &&
      std::ranges::count(tool.commands, arguments[0], &NamedCommand::name) == 0) {
    if (tool.default_command.empty()) {
      return WrongUsage(Cat("\"", arguments[0], "\" is not a command"), app);
    }
    arguments.insert(arguments.begin(), tool.default_command);
  }
  // CLI11 would take the next argument for the value.
  for (const std::string& argument : arguments) {
    if (argument.starts_with("--") && argument.find('=') == argument.size() - 1) {
      return WrongUsage(Cat(argument, " lacks its value"), app);
    }
  }
  try {
    std::ranges::reverse(arguments);  // CLI11 takes them from the back.
    app.parse(arguments);
  } catch (const CLI::CallForVersion& version) {
    return Finish(Print(Cat(version.what(), "\n")));
  } catch (const CLI::Success&) {
    return Finish(Print(app.help()));
  } catch (const CLI::ParseError& error) {
    return WrongUsage(error.what(), app);
  }
  const Subcommand& chosen =
      *std::ranges::find_if(subcommands, [](const Subcommand& s) { return s.app().parsed(); });
  if (const absl::Status usage = chosen.Parse(); !usage.ok()) {
    return WrongUsage(usage.message(), app);
  }
  const absl::Status inputs = chosen.command().ReadInputs();
  return Finish(inputs.ok() ? chosen.command().Run() : inputs);
}

}  // namespace

int Main(const Tool& tool, int argc, char** argv) try {
  PrepareConsole();
  return Dispatch(tool, {argv + std::min(argc, 1), argv + argc});
} catch (const std::bad_alloc&) {
  return Finish(absl::ResourceExhaustedError("out of memory; try a smaller context or model"));
} catch (const std::exception& error) {
  return Finish(absl::InternalError(error.what()));
}

}  // namespace lathe::cli
