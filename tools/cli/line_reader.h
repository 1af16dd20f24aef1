// Lines from stdin. At a terminal they are edited with libedit, if the build has it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <string>

namespace lathe::cli {

class LineReader {
 public:
  struct Line {
    enum class Kind : uint8_t { kText, kDiscarded, kEnd };  // The last two are Ctrl-C and Ctrl-D.

    Kind kind = Kind::kText;
    std::string text;  // Without its line break. A paste may have others.
  };

  // An empty `history` keeps none between runs.
  static std::unique_ptr<LineReader> Open(const std::filesystem::path& history);
  virtual ~LineReader() = default;

  // The prompt goes to stderr, and only if stdin is a terminal.
  virtual Line Read(const char* prompt);
  virtual void Remember(const std::string& entry) {}
};

}  // namespace lathe::cli
