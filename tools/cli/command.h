// Commands describe their options as data; Main does the parsing, the help and the exit status.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/status.h"
#include "support/parsers.h"

namespace lathe::cli {

struct Option {
  // Such as "-t,--threads", or "MODEL,-m" for a positional one that a flag may give too. A name
  // such as "-ngl" needs a long one beside it. Messages use the first that is not short.
  std::string names;
  std::string value;  // What the help calls the value. Empty for a switch.
  std::string help;   // Empty hides the option.
  Parser parse;       // Sees each value given, so the last wins unless it keeps them all.
  std::string variable;
  bool required = false;
  bool once = false;
  std::vector<std::string> excludes;  // Options listed earlier that cannot be given with this one.
  std::string needs;                  // One listed earlier that must be.
  std::vector<std::string> words;     // Values of a switch that may be the next argument.
};
using Options = std::vector<Option>;

class Command {
 public:
  virtual ~Command() = default;

  virtual void Declare(Options& options) = 0;
  // An error here is wrong usage, like one from a parser.
  virtual absl::Status Check() const { return absl::OkStatus(); }
  // Reads the files that options name. An error here is bad input, like one from Run.
  virtual absl::Status ReadInputs() { return absl::OkStatus(); }
  virtual absl::Status Run() = 0;

  bool json = false;
};

struct NamedCommand {
  std::string name;
  std::string help;
  std::shared_ptr<Command> command;
};

struct Tool {
  std::string name;
  std::string help;
  std::vector<NamedCommand> commands;
  std::string default_command;  // Runs when the first argument names no other.
};

// Returns the exit status: 0 done, 1 bad input or failure, 2 wrong usage.
int Main(const Tool& tool, int argc, char** argv);

}  // namespace lathe::cli
