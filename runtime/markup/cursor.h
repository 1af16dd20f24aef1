// Reads markers and values from a text that may yet grow.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

namespace lathe {

inline constexpr std::string_view kWhiteSpace = " \t\r\n";

std::string_view TrimSpace(std::string_view text);

class Cursor {
 public:
  explicit Cursor(std::string_view text) : text_(text) {}

  size_t position() const { return at_; }
  void MoveTo(size_t position) { at_ = position; }
  std::string_view Since(size_t position) const { return text_.substr(position, at_ - position); }

  // Some read has met the end of the text, so with more text it might have gone otherwise.
  bool starved() const { return starved_; }

  // Passes white space and then a marker (see formats.h), or stays where it is.
  bool Take(std::string_view marker);
  bool TakeExactly(std::string_view text);
  std::string_view TakeWhile(bool (*belongs)(char));
  // Goes to the start of the next `text`.
  bool Seek(std::string_view text);

  // One value, as JSON. With a `quote`, strings may stand between two of those and keys be bare.
  std::optional<std::string> TakeJson(std::string_view quote = {});

 private:
  bool AtEnd();
  void SkipSpace();
  bool Match(std::string_view marker);
  bool PassJsonString();

  std::string_view text_;
  size_t at_ = 0;
  bool starved_ = false;
};

// Whether it is one standard value, with nothing but white space around it, that ParseJson takes.
bool IsJson(std::string_view text);

std::string QuoteJson(std::string_view text);

// Templates print True, False and None as Python does, and their models follow them.
std::string_view FromPython(std::string_view word);

}  // namespace lathe
