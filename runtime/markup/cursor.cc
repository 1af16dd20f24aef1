#include "runtime/markup/cursor.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "support/json.h"

namespace lathe {
namespace {

constexpr size_t kLongestWildcard = 64;

bool IsSpace(char byte) { return kWhiteSpace.find(byte) != std::string_view::npos; }
bool IsWordPart(char byte) { return std::string_view("{}[],:\"<").find(byte) == std::string::npos; }

}  // namespace

std::string_view TrimSpace(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(kWhiteSpace), text.size()));
  return text.substr(0, text.find_last_not_of(kWhiteSpace) + 1);
}

// Each of the two judges lets something pass that the other refuses, and both skip a BOM.
bool IsJson(std::string_view text) {
  return !text.starts_with("\uFEFF") && Json::accept(text) && ParseJson<SortedJson>(text, "").ok();
}

std::string QuoteJson(std::string_view text) {
  return Json(text).dump(-1, ' ', false, Json::error_handler_t::replace);
}

std::string_view FromPython(std::string_view word) {
  if (word == "True") return "true";
  if (word == "False") return "false";
  return word == "None" ? "null" : word;
}

bool Cursor::AtEnd() {
  starved_ |= at_ == text_.size();
  return at_ == text_.size();
}

void Cursor::SkipSpace() { TakeWhile(IsSpace); }

std::string_view Cursor::TakeWhile(bool (*belongs)(char)) {
  const size_t start = at_;
  while (!AtEnd() && belongs(text_[at_])) ++at_;
  return Since(start);
}

bool Cursor::TakeExactly(std::string_view text) {
  const std::string_view next = text_.substr(at_, text.size());
  if (next == text) {
    at_ += text.size();
    return true;
  }
  starved_ |= text.starts_with(next);
  return false;
}

bool Cursor::Match(std::string_view marker) {
  for (size_t i = 0; i < marker.size(); ++i) {
    if (marker[i] == '*') {
      for (const size_t last = at_ + kLongestWildcard; at_ <= last && !AtEnd(); ++at_) {
        if (TakeExactly(marker.substr(i + 1))) return true;
      }
      return false;
    }
    if (IsSpace(marker[i])) {
      SkipSpace();
    } else if (AtEnd() || text_[at_++] != marker[i]) {
      return false;
    }
  }
  return true;
}

bool Cursor::Take(std::string_view marker) {
  marker = TrimSpace(marker);
  if (marker.empty()) return true;
  const size_t start = at_;
  SkipSpace();
  if (Match(marker)) return true;
  at_ = start;
  return false;
}

bool Cursor::Seek(std::string_view text) {
  at_ = std::min(text_.find(text, at_), text_.size());
  return !AtEnd();
}

bool Cursor::PassJsonString() {
  for (bool escaped = false; !AtEnd();) {
    const char byte = text_[at_++];
    if (byte == '"' && !escaped) return true;
    escaped = byte == '\\' && !escaped;
  }
  return false;
}

// Finds the end by brackets alone, and has the library judge what is between. The model's own
// digits are kept, which a round trip through doubles would change.
std::optional<std::string> Cursor::TakeJson(std::string_view quote) {
  SkipSpace();
  std::string json;
  int64_t depth = 0;
  do {
    if (AtEnd()) return std::nullopt;
    const size_t start = at_;
    const char byte = text_[at_];
    if (!quote.empty() && TakeExactly(quote)) {
      if (!Seek(quote)) return std::nullopt;
      json += QuoteJson(Since(start + quote.size()));
      at_ += quote.size();
    } else if (TakeExactly("\"")) {
      if (!PassJsonString()) return std::nullopt;
      json += Since(start);
    } else if (IsWordPart(byte)) {
      const std::string_view run = TakeWhile(IsWordPart), word = TrimSpace(run);
      if (quote.empty() || word.empty()) {
        json += run;
      } else {
        json += !AtEnd() && text_[at_] == ':' ? QuoteJson(word) : std::string(FromPython(word));
      }
    } else if (byte == '<') {
      return std::nullopt;  // A marker, so a bracket is missing.
    } else {
      depth += (byte == '{' || byte == '[') - (byte == '}' || byte == ']');
      json += text_[at_++];
    }
  } while (depth > 0);
  if (!IsJson(json)) return std::nullopt;
  return json;
}

}  // namespace lathe
