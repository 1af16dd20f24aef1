// A string that remembers which of its bytes are marked, through every operation on it. Data is
// marked and the template is not, so the output can tell which of them wrote a control token.
#pragma once

#include <cstddef>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace lathe::jinja {

class Text {
 public:
  struct Span {
    size_t begin;
    size_t end;
  };
  static constexpr size_t npos = std::string_view::npos;

  Text() = default;
  explicit Text(std::string_view bytes, bool marked = false) { Append(bytes, marked); }

  std::string_view view() const { return bytes_; }
  size_t size() const { return bytes_.size(); }
  bool empty() const { return bytes_.empty(); }
  const std::vector<Span>& marks() const { return marks_; }  // In order, and never touching.

  void Append(std::string_view bytes, bool marked = false);
  void Append(const Text& other, size_t begin = 0, size_t end = npos);
  Text Substr(size_t begin, size_t end = npos) const;

  // Replaces each character, given with its byte offset. A replacement inherits the mark.
  Text Map(const std::function<std::string(char32_t code, size_t at)>& replace) const;

  // Linear in the size, whatever the needle.
  size_t Find(std::string_view needle, size_t from = 0) const;

 private:
  void Mark(Span span);

  std::string bytes_;
  std::vector<Span> marks_;
};

}  // namespace lathe::jinja
