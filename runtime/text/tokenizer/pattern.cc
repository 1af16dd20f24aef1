#include "runtime/text/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <string>

#include "absl/strings/ascii.h"
#include "runtime/text/tokenizer/unicode.h"
#include "support/status.h"

namespace lathe {
namespace {

PCRE2_SPTR Units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string Describe(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

// The files are written for Oniguruma. Where PCRE2 would read them otherwise, we respell or refuse.
absl::StatusOr<std::string> Translate(std::string_view source) {
  constexpr std::string_view kSharedEscapes = "dDfnpPrtx";
  std::string result;
  bool in_class = false;
  while (!source.empty()) {
    const std::string_view item =
        source.substr(0, source.starts_with('\\') || source.starts_with("&&") ? 2 : 1);
    source.remove_prefix(item.size());
    if (item == R"(\s)" || item == R"(\S)") {  // PCRE2's own include U+180E.
      result += item[1] == 's' ? R"(\p{White_Space})" : R"(\P{White_Space})";
      continue;
    }
    const bool foreign_escape = item.size() == 2 && absl::ascii_isalnum(item[1]) &&
                                kSharedEscapes.find(item[1]) == std::string_view::npos;
    if (foreign_escape || (in_class && (item == "[" || item == "&&"))) {
      return Invalid("this use of ", item, " is not supported");
    }
    if (item == "[" || item == "]") in_class = item == "[";
    result += item;
  }
  return result;
}

}  // namespace

absl::StatusOr<Pattern> Pattern::Compile(std::string_view source) {
  ASSIGN_OR_RETURN(const std::string translated, Translate(source));
  int error = 0;
  size_t offset = 0;
  pcre2_code* code =
      pcre2_compile(Units(translated), translated.size(), PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE,
                    &error, &offset, nullptr);
  if (code == nullptr) return Invalid(Describe(error));
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);  // If it fails, the interpreter finds the same.
  Pattern pattern;
  pattern.code_.reset(code, pcre2_code_free);
  return pattern;
}

absl::Status Pattern::ForEachMatch(
    std::string_view text, absl::FunctionRef<absl::Status(size_t begin, size_t end)> visit) const {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const std::unique_ptr<pcre2_match_context, decltype(&pcre2_match_context_free)> context(
      pcre2_match_context_create(nullptr), pcre2_match_context_free);
  // Enough to back out of a run as long as the text several times, but not to backtrack for ever.
  pcre2_set_match_limit(context.get(), std::min<size_t>(1'000'000 + 16 * text.size(), UINT32_MAX));

  for (size_t at = 0; at < text.size();) {
    // Checking the UTF-8 again for every match would take quadratic time.
    const int result = pcre2_match(code_.get(), Units(text), text.size(), at, PCRE2_NO_UTF_CHECK,
                                   match.get(), context.get());
    if (result == PCRE2_ERROR_NOMATCH) break;
    if (result < 0) {
      return Invalid("the tokenizer's pattern cannot split this text: ", Describe(result));
    }
    const size_t* bounds = pcre2_get_ovector_pointer(match.get());
    RETURN_IF_ERROR(visit(bounds[0], bounds[1]));
    at = bounds[1];
    if (bounds[0] == bounds[1]) at += unicode::First(text.substr(at)).size;
  }
  return absl::OkStatus();
}

}  // namespace lathe
