#include "runtime/text/jinja/text.h"

#include <algorithm>
#include <cstring>

#include "runtime/text/jinja/error.h"
#include "runtime/text/jinja/unicode.h"

namespace lathe::jinja {

void Text::Append(std::string_view bytes, bool marked) {
  const Span added = {size(), size() + bytes.size()};
  if (added.end > kMaxTextBytes) Fail("a text exceeds the limit of ", kMaxTextBytes >> 20, " MiB");
  SpendBytes(bytes.size() + 4);
  bytes_ += bytes;
  if (marked) Mark(added);
}

void Text::Append(const Text& other, size_t begin, size_t end) {
  const size_t start = size();
  Append(other.view().substr(begin, end - begin));
  for (auto span = std::ranges::upper_bound(other.marks_, begin, {}, &Span::end);
       span != other.marks_.end() && span->begin < end; ++span) {
    Mark({start + std::max(span->begin, begin) - begin, start + std::min(span->end, end) - begin});
  }
}

Text Text::Substr(size_t begin, size_t end) const {
  Text result;
  result.Append(*this, begin, end);
  return result;
}

Text Text::Map(const std::function<std::string(char32_t, size_t)>& replace) const {
  SpendBytes(8 * size());
  Text result;
  auto span = marks_.begin();
  for (size_t at = 0; at < size();) {
    if (span != marks_.end() && span->end <= at) ++span;
    const Character character = CharacterAt(bytes_, at);
    result.Append(replace(character.code, at), span != marks_.end() && span->begin <= at);
    at += character.size;
  }
  return result;
}

size_t Text::Find(std::string_view needle, size_t from) const {
  if (from + needle.size() > size()) return npos;
  const auto* found = static_cast<const char*>(
      memmem(bytes_.data() + from, size() - from, needle.data(), needle.size()));
  const size_t at = found ? found - bytes_.data() : npos;
  SpendBytes(std::min(at, size()) - from + needle.size());
  return at;
}

void Text::Mark(Span span) {
  if (span.begin == span.end) return;
  if (!marks_.empty() && marks_.back().end == span.begin) {
    marks_.back().end = span.end;
  } else {
    SpendBytes(sizeof(Span));
    marks_.push_back(span);
  }
}

}  // namespace lathe::jinja
