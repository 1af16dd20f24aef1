#include "runtime/text/jinja/strings.h"

#include <algorithm>

#include "runtime/text/jinja/operators.h"
#include "runtime/text/jinja/print.h"

namespace lathe::jinja {
namespace {

size_t AsLimit(const Value& limit) {
  return limit.IsMissing() || limit.AsInteger() < 0 ? Text::npos : limit.AsInteger();
}

void AddPart(Text part, List& parts) {
  CheckItems(parts.size() + 1);
  parts.emplace_back(std::move(part));
}

List SplitAtSpace(const Text& text, size_t limit) {
  const std::string_view view = text.view();
  List parts;
  for (size_t at = SkipSpace(view, 0); at < view.size(); at = SkipSpace(view, at)) {
    const size_t begin = at;
    while (at < view.size()) {
      const auto [code, size] = CharacterAt(view, at);
      if (IsSpace(code) && parts.size() < limit) break;
      at += size;
    }
    AddPart(text.Substr(begin, at), parts);
  }
  return parts;
}

Value Reversed(const Value& text) {
  return text.Is<Text>() ? Slice(text, None{}, None{}, -1) : text;
}

}  // namespace

Text Strip(const Text& text, const Value& characters, Side side) {
  const auto is_stripped = [&characters](char32_t code) {
    return characters.IsMissing() ? IsSpace(code)
                                  : characters.AsText().Find(Utf8(code)) != Text::npos;
  };
  size_t begin = 0, end = text.size();
  while (side != Side::kRight && begin < end) {
    const auto [code, size] = CharacterAt(text.view(), begin);
    if (!is_stripped(code)) break;
    begin += size;
  }
  while (side != Side::kLeft && begin < end) {
    const auto [code, size] = CharacterBefore(text.view(), end);
    if (!is_stripped(code)) break;
    end -= size;
  }
  return text.Substr(begin, end);
}

List Split(const Text& text, const Value& separator, const Value& limit) {
  const size_t most = AsLimit(limit);
  if (separator.IsMissing()) return SplitAtSpace(text, most);
  const std::string_view needle = separator.AsText().view();
  if (needle.empty()) Fail("the separator is empty");
  List parts;
  size_t at = 0;
  for (size_t found; parts.size() < most && (found = text.Find(needle, at)) != Text::npos;) {
    AddPart(text.Substr(at, found), parts);
    at = found + needle.size();
  }
  AddPart(text.Substr(at), parts);
  return parts;
}

List SplitFromRight(const Text& text, const Value& separator, const Value& limit) {
  List parts = Split(Reversed(text).AsText(), Reversed(separator), limit);
  std::ranges::reverse(parts);
  std::ranges::transform(parts, parts.begin(), Reversed);
  return parts;
}

Text Replace(const Text& text, const Text& from, const Text& to, const Value& limit) {
  Text result;
  size_t copied = 0, search = 0;
  for (size_t left = AsLimit(limit); left > 0; --left) {
    const size_t found = text.Find(from.view(), search);
    if (found == Text::npos) break;
    Spend();
    result.Append(text, copied, found);
    result.Append(to);
    copied = found + from.size();
    search = from.empty() ? found + CharacterAt(text.view(), found).size : copied;
  }
  result.Append(text, copied);
  return result;
}

List SplitLines(const Text& text, bool keep_ends) {
  constexpr std::u32string_view kBreaks = U"\n\r\v\f\x1C\x1D\x1E\x85\u2028\u2029";
  List lines;
  size_t begin = 0;
  for (size_t at = 0; at < text.size();) {
    const size_t end = at;
    const auto [code, size] = CharacterAt(text.view(), at);
    at += text.view().substr(at).starts_with("\r\n") ? 2 : size;
    if (kBreaks.find(code) == Text::npos) continue;
    AddPart(text.Substr(begin, keep_ends ? at : end), lines);
    begin = at;
  }
  if (begin < text.size()) AddPart(text.Substr(begin), lines);
  return lines;
}

Text Join(const List& items, const Text& separator) {
  Text result;
  for (const Value& item : items) {
    if (&item != items.data()) result.Append(separator);
    result.Append(Str(item));
  }
  return result;
}

Text Recase(const Text& text, Case to) {
  return text.Map([&](char32_t, size_t at) { return RecaseAt(text.view(), at, to); });
}

Text Capitalize(const Text& text) {
  return RecaseWords(text, Case::kTitle, [](char32_t) { return true; });
}

Text RecaseWords(const Text& text, Case first, bool (*is_in_word)(char32_t)) {
  bool in_word = false;
  return text.Map([&](char32_t code, size_t at) {
    const Case to = std::exchange(in_word, is_in_word(code)) ? Case::kLower : first;
    return RecaseAt(text.view(), at, to);
  });
}

bool AnyCharacter(const Text& text, const std::function<bool(char32_t)>& predicate) {
  for (size_t at = 0; at < text.size();) {
    const auto [code, size] = CharacterAt(text.view(), at);
    if (predicate(code)) return true;
    at += size;
  }
  return false;
}

bool HasOnlyCase(const Text& text, Case wanted) {
  const bool lower = AnyCharacter(text, IsLower), upper = AnyCharacter(text, IsUpper);
  return lower != upper && lower == (wanted == Case::kLower);
}

}  // namespace lathe::jinja
