#include "tools/cli/command.h"

#include <CLI/CLI.hpp>
#include <algorithm>
#include <cstdlib>
#include <new>
#include <optional>
#include <system_error>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/ascii.h"
#include "absl/strings/str_join.h"
#include "absl/strings/str_split.h"
#include "support/parsers.h"
#include "support/status.h"
#include "tools/cli/console.h"
#include "tools/cli/out_of_memory.h"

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

std::vector<std::string> NamesOf(const Option& option) { return absl::StrSplit(option.names, ','); }

std::string MainName(const Option& option) {
  const std::vector<std::string> names = NamesOf(option);
  const auto main = std::ranges::find_if(
      names, [](const std::string& name) { return name[0] != '-' || name[1] == '-'; });
  return main == names.end() ? names[0] : *main;
}

bool IsPositional(const Option& option) { return option.names[0] != '-'; }

// CLI11 would read -ngl as -n gl.
bool IsShortWord(const std::string& name) {
  return name.size() > 2 && name[0] == '-' && name[1] != '-' && name != kO0;
}

// A command's options, as registered with CLI11. That only splits the line: its own conversions
// follow the locale, read "010" as octal, and cannot tell a variable from a flag.
class Subcommand {
 public:
  Subcommand(CLI::App& app, Command& command) : command_(command), app_(app) {
    command_.Declare(options_);
    options_.push_back({"--json", "", "Print one JSON object", Switch(command_.json)});
    for (const Option& option : options_) registered_.push_back(Register(option));
  }

  // Puts the arguments in the spellings that CLI11 knows. A flag that gives a positional option
  // fills it here, so that the positional arguments go to the next.
  absl::StatusOr<std::vector<std::string>> Respell(const std::vector<std::string>& given) const {
    std::vector<std::string> plain;
    auto next = given.begin();
    while (next != given.end() && *next != "--") {
      const std::string& argument = *next++;
      const size_t equals = argument.starts_with("--") ? argument.find('=') : argument.npos;
      const Option* option = Find(argument.substr(0, equals));
      if (option == nullptr) {
        if (IsUnknownWord(argument))
          return Invalid(argument.substr(0, equals), " is not an option");
        plain.push_back(argument);
        continue;
      }
      std::optional<std::string> value;
      if (equals != argument.npos) {
        value = argument.substr(equals + 1);
        if (value->empty()) return Invalid(argument, " lacks its value");
      } else if (next != given.end() &&
                 (!option->value.empty() || std::ranges::count(option->words, *next) > 0)) {
        value = *next++;
      } else if (!option->value.empty()) {
        return Invalid(MainName(*option), " lacks its value");
      }
      if (IsPositional(*option)) {
        registered_[option - options_.data()]->add_result(value.value_or(""));
      } else if (value && !option->value.empty()) {
        plain.insert(plain.end(), {MainName(*option), *value});
      } else {
        plain.push_back(MainName(*option) + (value ? "=" + *value : ""));
      }
    }
    plain.insert(plain.end(), next, given.end());
    return plain;
  }

  absl::Status Parse() const {
    for (size_t i = 0; i < options_.size(); ++i) {
      const Option& option = options_[i];
      const std::string name = MainName(option);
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
  const Option* Find(const std::string& flag) const {
    if (!flag.starts_with('-')) return nullptr;
    const auto found = std::ranges::find_if(options_, [&](const Option& option) {
      return std::ranges::count(NamesOf(option), flag) > 0;
    });
    return found == options_.end() ? nullptr : &*found;
  }

  // Tells -nkvo from -n5, -cauto and -fnotes.txt, which are each a flag and its value.
  bool IsUnknownWord(const std::string& argument) const {
    if (argument.size() < 3 || argument[0] != '-' || !absl::ascii_isalpha(argument[2])) {
      return false;
    }
    if (argument[1] == '-') return argument != "--help" && argument != "--version";
    const Option* flag = Find(argument.substr(0, 2));
    if (flag == nullptr) return absl::ascii_isalpha(argument[1]);
    return flag->value != "TEXT" && flag->value != "FILE" && argument.substr(2) != "auto";
  }

  CLI::Option* Register(const Option& option) {
    std::vector<std::string> known;
    std::vector<std::string> respelled;
    for (const std::string& name : NamesOf(option)) {
      const bool foreign = IsPositional(option) ? name[0] == '-' : IsShortWord(name);
      (foreign ? respelled : known).push_back(name == kO0 ? "-O" : name);
    }
    std::string help = option.help;
    if (!respelled.empty()) help += Cat(" (also ", absl::StrJoin(respelled, ", "), ")");
    if (!option.variable.empty()) help += Cat(" [", option.variable, "]");
    const std::string names = absl::StrJoin(known, ",");
    CLI::Option* added =
        option.value.empty() && option.names != kO0
            ? app_.add_flag(names, std::as_const(help))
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
int WrongUsage(const Message& message, std::string_view command) {
  Notify(Cat("error: ", message, "; see `", command, " --help`"));
  return 2;
}

int Dispatch(const Tool& tool, std::vector<std::string> arguments) {
  CLI::App app(tool.help, tool.name);
  app.set_version_flag("--version", Cat(tool.name, " ", LATHE_VERSION));
  app.require_subcommand(1);
  app.formatter(std::make_shared<BriefHelp>());
  for (const NamedCommand& named : tool.commands) app.add_subcommand(named.name, named.help);

  if (!arguments.empty() && app.get_option_no_throw(arguments[0]) == nullptr &&
      std::ranges::count(tool.commands, arguments[0], &NamedCommand::name) == 0) {
    if (tool.default_command.empty()) {
      return WrongUsage(Cat("\"", arguments[0], "\" is not a command"), tool.name);
    }
    arguments.insert(arguments.begin(), tool.default_command);
  }
  std::string title = tool.name;
  Command* command = nullptr;
  std::optional<Subcommand> chosen;
  for (const std::string& argument : arguments) {
    const auto named = std::ranges::find(tool.commands, argument, &NamedCommand::name);
    if (named == tool.commands.end()) continue;
    title += " " + argument;
    command = named->command.get();
    chosen.emplace(*app.get_subcommand(argument), *command);
    break;
  }
  if (chosen) {
    auto plain = chosen->Respell(arguments);
    if (!plain.ok()) return WrongUsage(plain.status().message(), title);
    arguments = *std::move(plain);
  }
  try {
    std::ranges::reverse(arguments);  // CLI11 takes them from the back.
    app.parse(arguments);
  } catch (const CLI::CallForVersion& version) {
    return Finish(Print(Cat(version.what(), "\n")));
  } catch (const CLI::Success&) {
    return Finish(Print(app.help()));
  } catch (const CLI::ParseError& error) {
    return WrongUsage(error.what(), title);
  }
  if (const absl::Status usage = chosen->Parse(); !usage.ok()) {
    return WrongUsage(usage.message(), title);
  }
  const absl::Status inputs = command->ReadInputs();
  return Finish(inputs.ok() ? command->Run() : inputs);
}

}  // namespace

int Main(const Tool& tool, int argc, char** argv) try {
  PrepareConsole();
  return Dispatch(tool, {argv + std::min(argc, 1), argv + argc});
} catch (const std::bad_alloc&) {
  ExitOutOfMemory();
} catch (const std::system_error& error) {
  if (error.code() != std::errc::resource_unavailable_try_again) {
    return Finish(absl::InternalError(error.what()));
  }
  return Finish(absl::ResourceExhaustedError(
      "cannot start a thread; raise the limit on processes or on memory"));
} catch (const std::exception& error) {
  return Finish(absl::InternalError(error.what()));
}

}  // namespace lathe::cli
