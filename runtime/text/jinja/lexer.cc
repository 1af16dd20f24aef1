#include "runtime/text/jinja/lexer.h"

#include <charconv>
#include <utility>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "runtime/text/jinja/unicode.h"

namespace lathe::jinja {
namespace {

constexpr size_t npos = std::string_view::npos;

class Lexer {
 public:
  explicit Lexer(std::string_view source) : source_(source) {}

  std::vector<Token> Run() {
    if (const size_t valid = ValidUtf8Prefix(source_); valid < source_.size()) {
      FailAt(Locate(valid), "the text is not valid UTF-8; save it as UTF-8");
    }
    while (at_ < source_.size()) {
      const size_t open = FindOpening();
      EmitData(open);
      if (open == source_.size()) break;
      if (Peek(1) == '#') {
        SkipComment();
      } else if (SkipKeywordTag("raw")) {
        LexRaw(open);
      } else {
        LexTag();
      }
    }
    Emit(Token::kEnd, "", at_);
    return std::move(tokens_);
  }

 private:
  char Peek(size_t ahead = 0) const {
    return at_ + ahead < source_.size() ? source_[at_ + ahead] : '\0';
  }

  bool Skip(std::string_view text) {
    if (!source_.substr(at_).starts_with(text)) return false;
    at_ += text.size();
    return true;
  }

  // Offsets never decrease from call to call, so all of them together take one pass.
  Position Locate(size_t offset) {
    for (; located_ < offset; ++located_) {
      if (source_[located_] == '\n') {
        position_ = {position_.line + 1, 1};
      } else if ((source_[located_] & 0xC0) != 0x80) {
        ++position_.column;
      }
    }
    return position_;
  }

  void Emit(Token::Kind kind, std::string_view text, size_t offset) {
    tokens_.push_back({kind, std::string(text), Locate(offset)});
  }

  size_t FindOpening() const {
    for (size_t at = at_; (at = source_.find('{', at)) < source_.size() - 1; ++at) {
      if (std::string_view("{%#").find(source_[at + 1]) != npos) return at;
    }
    return source_.size();
  }

  // The text up to the tag at `open`, less the whitespace that the tag takes from it.
  void EmitData(size_t open) {
    const size_t begin = std::exchange(at_, open);
    std::string_view data = source_.substr(begin, open - begin);
    if (Peek(2) == '-') {
      data = data.substr(0, SkipSpaceBack(data, data.size()));
    } else if (open < source_.size() && Peek(1) != '{' && Peek(2) != '+') {
      const size_t line = data.rfind('\n') + 1;
      const bool starts_line = begin + line == 0 || source_[begin + line - 1] == '\n';
      if (starts_line && SkipSpace(data, line) == data.size()) data = data.substr(0, line);
    }
    if (!data.empty()) Emit(Token::kData, data, begin);
  }

  void SkipOpening() { at_ += Peek(2) == '-' || Peek(2) == '+' ? 3 : 2; }

  // Also skips the whitespace that the tag takes from the text after it.
  bool SkipClosing(std::string_view closing) {
    const size_t start = at_;
    const bool is_block = closing != "}}";
    const bool strips = Skip("-"), keeps = !strips && is_block && Skip("+");
    if (!Skip(closing)) {
      at_ = start;
      return false;
    }
    if (strips) at_ = SkipSpace(source_, at_);
    if (is_block && !keeps) Skip("\n");
    return true;
  }

  void SkipComment() {
    const size_t open = at_;
    SkipOpening();
    while (!SkipClosing("#}")) {
      if (++at_ > source_.size()) FailAt(Locate(open), "the comment is never closed");
    }
  }

  bool SkipKeywordTag(std::string_view keyword) {
    if (Peek(1) != '%') return false;
    const size_t open = at_;
    SkipOpening();
    at_ = SkipSpace(source_, at_);
    if (Skip(keyword)) {
      at_ = SkipSpace(source_, at_);
      if (keyword == "raw" && Skip("%}")) return true;  // This tag alone keeps its newline.
      if (SkipClosing("%}")) return true;
    }
    at_ = open;
    return false;
  }

  void LexRaw(size_t open) {
    const size_t begin = at_;
    for (size_t close; (close = source_.find("{%", at_)) != npos; ++at_) {
      at_ = close;
      if (!SkipKeywordTag("endraw")) continue;
      const size_t after = std::exchange(at_, begin);
      EmitData(close);
      at_ = after;
      return;
    }
    FailAt(Locate(open), "'raw' is never closed");
  }

  void LexTag() {
    const std::string_view closing = Peek(1) == '{' ? "}}" : "%}";
    Emit(Token::kSymbol, source_.substr(at_, 2), at_);
    const Position opened = tokens_.back().position;
    SkipOpening();
    int open_braces = 0;  // Within a mapping, "}}" closes two mappings and not the tag.
    while ((at_ = SkipSpace(source_, at_)) < source_.size()) {
      const size_t start = at_;
      if (open_braces <= 0 && SkipClosing(closing)) return Emit(Token::kSymbol, closing, start);
      open_braces += (Peek() == '{') - (Peek() == '}');
      if (Peek() == '"' || Peek() == '\'') {
        LexString();
      } else {
        const Token::Kind kind = SkipWord();
        Emit(kind, source_.substr(start, at_ - start), start);
      }
    }
    FailAt(opened, "the tag is never closed with '", closing, "'");
  }

  Token::Kind SkipWord() {
    if (absl::ascii_isdigit(Peek())) {
      SkipNumber();
      return Token::kNumber;
    }
    const size_t start = at_;
    while (at_ < source_.size()) {
      const auto [code, size] = CharacterAt(source_, at_);
      if (code != '_' && !IsLetter(code) && !IsDigit(code)) break;
      at_ += size;
    }
    if (at_ > start) return Token::kName;
    for (const std::string_view symbol : {"//", "**", "==", "!=", "<=", ">="}) {
      if (Skip(symbol)) return Token::kSymbol;
    }
    at_ += CharacterAt(source_, at_).size;
    return Token::kSymbol;
  }

  void SkipNumber() {
    const auto skip_digits_after = [this](size_t prefix) {
      if (!absl::ascii_isdigit(Peek(prefix))) return;
      at_ += prefix;
      while (absl::ascii_isdigit(Peek()) || Peek() == '_') ++at_;
    };
    const bool is_index = source_[at_ - 1] == '.';  // As in `rows.0.1`.
    skip_digits_after(0);
    if (is_index) return;
    if (Peek() == '.') skip_digits_after(1);
    if (Peek() == 'e' || Peek() == 'E') skip_digits_after(Peek(1) == '-' || Peek(1) == '+' ? 2 : 1);
  }

  void LexString() {
    const size_t start = at_;
    const char quote = source_[at_++];
    std::string text;
    while (!Skip({&quote, 1})) {
      if (at_ == source_.size()) FailAt(Locate(start), "the string is never closed");
      if (Skip("\\")) {
        text += LexEscape();
      } else {
        text += source_[at_++];
      }
    }
    Emit(Token::kString, text, start);
  }

  std::string LexEscape() {
    if (const size_t index = std::string_view("\\'\"abfnrtv").find(Peek()); index != npos) {
      ++at_;
      return {"\\'\"\a\b\f\n\r\t\v"[index]};
    }
    if (Skip("\n")) return "";
    const size_t hex_digits = Skip("x") ? 2 : Skip("u") ? 4 : Skip("U") ? 8 : 0;
    const std::string_view digits = source_.substr(at_, hex_digits > 0 ? hex_digits : 3);
    uint32_t code = 0;
    const size_t used =
        std::from_chars(digits.begin(), digits.end(), code, hex_digits > 0 ? 16 : 8).ptr -
        digits.begin();
    if (used < hex_digits || code > 0x10FFFF || (code >= 0xD800 && code <= 0xDFFF)) {
      FailAt(Locate(at_ - 2), "the escape names no character");
    }
    at_ += used;
    return used > 0 ? Utf8(code) : "\\";
  }

  std::string_view source_;
  size_t at_ = 0;
  size_t located_ = 0;
  Position position_ = {1, 1};  // Of `located_`.
  std::vector<Token> tokens_;
};

}  // namespace

std::vector<Token> Lex(std::string_view source) {
  // A converter copies an editor's byte order mark along with the template.
  if (source.starts_with("\uFEFF")) source.remove_prefix(3);
  std::string lines = absl::StrReplaceAll(std::string(source), {{"\r\n", "\n"}, {"\r", "\n"}});
  if (lines.ends_with('\n')) lines.pop_back();
  return Lexer(lines).Run();
}

}  // namespace lathe::jinja
