#include "runtime/grammar/regex.h"

#include <utf8proc.h>

#include <algorithm>
#include <charconv>
#include <map>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "runtime/text/tokenizer/unicode.h"
#include "support/status.h"

namespace lathe::grammar {
namespace {

using Kind = Regex::Kind;

constexpr int kDeepestGroup = 32;
constexpr int64_t kStepsOfAPart = 8;

Characters Only(int32_t character) { return {{character, character}}; }
bool IsSingle(const Characters& set) { return set.size() == 1 && set[0].low == set[0].high; }

// Of a general category, such as L or Lu. Empty if there is none of that name.
Characters InCategory(std::string_view name) {
  static const auto categories = [] {
    std::map<std::string_view, std::vector<Range>> all;
    for (int32_t low = 0, high = 0; low <= kLastCharacter; low = ++high) {
      const utf8proc_category_t category = utf8proc_category(low);
      while (high < kLastCharacter && utf8proc_category(high + 1) == category) ++high;
      all[utf8proc_category_string(low)].push_back({low, high});
    }
    return all;
  }();
  std::vector<Range> ranges;
  for (const auto& [category, own] : categories) {
    if (name == category || name == category.substr(0, 1)) {
      ranges.insert(ranges.end(), own.begin(), own.end());
    }
  }
  return Merge(std::move(ranges));
}

// Keeps the first error, and then acts as if the text had ended.
class Parser {
 public:
  Parser(std::string_view text, Budget& budget) : rest_(text), budget_(budget) {}

  absl::StatusOr<Regex> Parse() {
    Regex regex = Choice(0);
    if (!rest_.empty()) Fail("a ) that closes nothing");
    if (!error_.empty()) return Invalid("it has ", error_);
    return regex;
  }

 private:
  void Fail(std::string what) {
    if (error_.empty()) error_ = std::move(what);
    rest_ = {};
  }

  void Spend(int64_t steps) {
    if (!budget_.Spend(steps)) Fail("too many parts");
  }

  bool Take(std::string_view text) {
    if (!rest_.starts_with(text)) return false;
    rest_.remove_prefix(text.size());
    return true;
  }

  int32_t TakeCharacter() {
    if (rest_.empty()) {
      Fail("an open [ or a \\ at its end");
      return 0;
    }
    const auto [code, size] = unicode::First(rest_);
    rest_.remove_prefix(size);
    return code;
  }

  std::string_view TakeThrough(char last) {
    const std::string_view text = rest_.substr(0, rest_.find(last));
    rest_.remove_prefix(text.size());
    if (!Take({&last, 1})) Fail(Cat("no ", last, " where one is needed"));
    return text;
  }

  Regex Choice(int depth) {
    if (depth > kDeepestGroup) Fail(Cat("groups more than ", kDeepestGroup, " deep"));
    Regex choice = {Kind::kChoice};
    do {
      Spend(kStepsOfAPart);
      Regex sequence;
      while (!rest_.empty() && rest_[0] != '|' && rest_[0] != ')') {
        Spend(kStepsOfAPart);
        sequence.parts.push_back(Repeated(Atom(depth)));
      }
      choice.parts.push_back(std::move(sequence));
    } while (Take("|"));
    return choice;
  }

  Regex Repeated(Regex atom) {
    Regex repeat = {Kind::kRepeat};
    if (Take("+")) {
      repeat.least = 1;
    } else if (Take("?")) {
      repeat.most = 1;
    } else if (StartsCounts()) {
      Take("{");
      repeat.most = repeat.least = TakeCount();
      if (Take(",")) repeat.most = rest_.starts_with('}') ? std::optional<int32_t>() : TakeCount();
      if (!Take("}") || repeat.most.value_or(repeat.least) < repeat.least) Fail("a wrong {m,n}");
    } else if (!Take("*")) {
      return atom;
    }
    Take("?");  // A lazy repeat matches the same texts.
    repeat.parts.push_back(std::move(atom));
    return repeat;
  }

  // Dialects disagree on {,n}, so that is an error and not plain text.
  bool StartsCounts() const {
    return rest_.size() > 1 && rest_[0] == '{' &&
           (absl::ascii_isdigit(rest_[1]) || rest_[1] == ',');
  }

  int32_t TakeCount() {
    int32_t count = 0;
    const auto [end, error] = std::from_chars(rest_.data(), rest_.data() + rest_.size(), count);
    rest_.remove_prefix(end - rest_.data());
    if (error != std::errc()) Fail("a wrong {m,n}");
    return count;
  }

  Regex Atom(int depth) {
    if (Take("^")) return {Kind::kStart};
    if (Take("$")) return {Kind::kEnd};
    if (Take("(")) return Group(depth + 1);
    if (Take("*") || Take("+") || Take("?") || StartsCounts()) Fail("a repeat of nothing");
    if (Take(".")) return {Kind::kCharacter, {}, Invert({{10, 10}, {13, 13}, {0x2028, 0x2029}})};
    return {Kind::kCharacter, {}, Take("[") ? Class() : Member()};
  }

  Regex Group(int depth) {
    Regex group;
    if (Take("?=")) {
      group.kind = Kind::kAhead;
    } else if (Take("?!")) {
      group.kind = Kind::kNotAhead;
    } else if (Take("?<=") || Take("?<!")) {
      Fail("a lookbehind");
    } else if (Take("?<") || Take("?P<")) {
      TakeThrough('>');
    } else if (!Take("?:") && Take("?")) {
      Fail("flags or an unknown (? group");
    }
    group.parts.push_back(Choice(depth));
    if (!Take(")")) Fail("a ( that is not closed");
    return group;
  }

  Characters Class() {
    const bool inverted = Take("^");
    std::vector<Range> ranges;
    while (error_.empty() && !Take("]")) {
      if (Take("[:")) Fail("a POSIX class");
      Characters members = Member();
      if (IsSingle(members) && !rest_.starts_with("-]") && Take("-")) {
        const Characters last = Member();
        if (!IsSingle(last) || last[0].low < members[0].low) Fail("a wrong range in [ ]");
        if (error_.empty()) members[0].high = last[0].low;
      }
      ranges.insert(ranges.end(), members.begin(), members.end());
    }
    const Characters set = Merge(std::move(ranges));
    return inverted ? Invert(set) : set;
  }

  Characters Member() {
    Characters set = Take("\\") ? Escape(TakeCharacter()) : Only(TakeCharacter());
    Spend(set.size());
    return set;
  }

  Characters Escape(int32_t letter) {
    switch (letter) {
      case 'd':
        return {{'0', '9'}};
      case 'w':
        return {{'0', '9'}, {'A', 'Z'}, {'_', '_'}, {'a', 'z'}};
      case 's':
        return {{9, 13},          {32, 32},         {0xA0, 0xA0},     {0x1680, 0x1680},
                {0x2000, 0x200A}, {0x2028, 0x2029}, {0x202F, 0x202F}, {0x205F, 0x205F},
                {0x3000, 0x3000}, {0xFEFF, 0xFEFF}};
      case 'p':
        return Category();
      case 'D':
      case 'W':
      case 'S':
      case 'P':
        return Invert(Escape(absl::ascii_tolower(letter)));
      case 'x':
        return Only(TakeHex(2));
      case 'u':
        return Only(TakeUnicode());
      default:
        break;
    }
    if (letter > 0x7F || !absl::ascii_isalnum(letter)) return Only(letter);
    const size_t control = std::string_view("tnvfr").find(static_cast<char>(letter));
    if (control != std::string_view::npos) return Only('\t' + control);
    if (letter != '0' || (!rest_.empty() && absl::ascii_isdigit(rest_[0]))) {
      Fail(Cat("\\", static_cast<char>(letter)));
    }
    return Only(0);
  }

  Characters Category() {
    const std::string_view name = Take("{") ? TakeThrough('}') : "";
    Characters set = InCategory(name);
    if (set.empty()) Fail("a \\p{...} that is no general category, such as L or Nd");
    return set;
  }

  int32_t TakeHex(size_t digits) {
    uint32_t code = 0;
    const std::string_view text = rest_.substr(0, digits);
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), code, 16);
    rest_.remove_prefix(text.size());
    if (error == std::errc() && end == text.data() + digits && code <= kLastCharacter) return code;
    Fail("a wrong \\x or \\u");
    return 0;
  }

  int32_t TakeUnicode() {
    if (Take("{")) {
      const int32_t code = TakeHex(std::min(rest_.find('}'), rest_.size()));
      TakeThrough('}');
      return code;
    }
    const int32_t code = TakeHex(4);
    if (code >> 10 != 0xD800 >> 10 || !Take("\\u")) return code;
    const int32_t second = TakeHex(4);
    if (second >> 10 != 0xDC00 >> 10) Fail("half of a surrogate pair");
    return 0x10000 + ((code & 0x3FF) << 10) + (second & 0x3FF);
  }

  std::string_view rest_;
  Budget& budget_;
  std::string error_;
};

}  // namespace

absl::StatusOr<Regex> Regex::Parse(std::string_view text, Budget& budget) {
  return Parser(text, budget).Parse();
}

}  // namespace lathe::grammar
