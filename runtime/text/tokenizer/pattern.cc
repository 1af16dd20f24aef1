#include "runtime/text/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <new>
#include <string>
#include <utility>

#include "absl/strings/ascii.h"
#include "runtime/text/tokenizer/unicode.h"
#include "support/status.h"

namespace lathe {
namespace {

constexpr size_t kMaxPatternBytes = 4096;
constexpr uint32_t kMaxHeapKiB = 64 << 10;  // For backtracking, where there is no JIT.

PCRE2_SPTR Units(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

std::string Describe(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

// What follows a "{". A repeat that fails short of its least count is not seen by the Meter.
bool StartsLargeCount(std::string_view rest) {
  rest.remove_prefix(std::min(rest.find_first_not_of(" \t"), rest.size()));
  return rest.size() >= 3 && std::ranges::all_of(rest.substr(0, 3), absl::ascii_isdigit);
}

// What follows a "(". A bracket in a comment would mislead Translate, and the flag x has comments.
bool AllowsComment(std::string_view rest) {
  if (!rest.starts_with('?')) return false;
  const std::string_view flags = rest.substr(0, rest.find_first_of(":)<=!>'"));
  return flags.find_first_of("#x") != std::string_view::npos;
}

// The files are written for Oniguruma. Where PCRE2 would read them otherwise, we respell or refuse.
absl::StatusOr<std::string> Translate(std::string_view source) {
  constexpr std::string_view kSharedEscapes = "dDfnpPrtx";
  std::string result;
  bool in_class = false, after_x = false;
  while (!source.empty()) {
    const bool is_pair = source.starts_with('\\') || source.starts_with("&&") ||
                         (!in_class && source.starts_with("(*"));
    const std::string_view item = source.substr(0, is_pair ? 2 : 1);
    source.remove_prefix(item.size());
    if (item == "{" && StartsLargeCount(source) && !in_class && !after_x) {
      return Invalid("a repeat of at least 100 is not supported");
    }
    if (item == "(" && !in_class && AllowsComment(source)) {
      return Invalid("comments and the flag x are not supported");
    }
    after_x = item == R"(\x)";
    if (item == R"(\s)" || item == R"(\S)") {  // PCRE2's own include U+180E.
      result += item[1] == 's' ? R"(\p{White_Space})" : R"(\P{White_Space})";
      continue;
    }
    const bool foreign_escape = item.size() == 2 && absl::ascii_isalnum(item[1]) &&
                                kSharedEscapes.find(item[1]) == std::string_view::npos;
    if (foreign_escape || item == "(*" || (in_class && (item == "[" || item == "&&"))) {
      return Invalid("this use of ", item, " is not supported");
    }
    if (item == "[" || item == "]") in_class = item == "[";
    result += item;
  }
  return result;
}

// PCRE2 calls this before each item of a pattern. Its own limit on a match would not do: it starts
// again at each position, and does not count the length of a run.
struct Meter {
  static int Charge(pcre2_callout_block* block, void* data) {
    Meter& meter = *static_cast<Meter*>(data);
    const size_t from = std::exchange(meter.position, block->current_position);
    const size_t moved = std::max(from, meter.position) - std::min(from, meter.position);
    const size_t weight = std::exchange(meter.weight, 1 + block->next_item_length / 64);
    return meter.budget.Spend((1 + moved) * weight) ? 0 : PCRE2_ERROR_CALLOUT;
  }

  EncodingBudget& budget;
  size_t position = 0;
  size_t weight = 1;  // Of the last item, as a long class is slow.
};

}  // namespace

absl::StatusOr<Pattern> Pattern::Compile(std::string_view source) {
  RETURN_IF_ERROR(CheckLimit(source.size(), kMaxPatternBytes, "bytes in a pattern"));
  ASSIGN_OR_RETURN(const std::string translated, Translate(source));
  int error = 0;
  size_t offset = 0;
  pcre2_code* code = pcre2_compile(Units(translated), translated.size(),
                                   PCRE2_UTF | PCRE2_UCP | PCRE2_MULTILINE | PCRE2_AUTO_CALLOUT,
                                   &error, &offset, nullptr);
  if (code == nullptr) return Invalid(Describe(error));
  pcre2_jit_compile(code, PCRE2_JIT_COMPLETE);  // If it fails, the interpreter finds the same.
  Pattern pattern;
  pattern.code_.reset(code, pcre2_code_free);
  return pattern;
}

absl::Status Pattern::ForEachMatch(
    std::string_view text, EncodingBudget& budget,
    absl::FunctionRef<absl::Status(size_t begin, size_t end)> visit) const {
  const std::unique_ptr<pcre2_match_data, decltype(&pcre2_match_data_free)> match(
      pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  const std::unique_ptr<pcre2_match_context, decltype(&pcre2_match_context_free)> context(
      pcre2_match_context_create(nullptr), pcre2_match_context_free);
  if (!match || !context) throw std::bad_alloc();
  Meter meter = {budget};
  pcre2_set_callout(context.get(), Meter::Charge, &meter);
  pcre2_set_match_limit(context.get(), UINT32_MAX);
  pcre2_set_heap_limit(context.get(), kMaxHeapKiB);

  for (size_t at = 0; at < text.size();) {
    // Checking the UTF-8 again for every match would take quadratic time.
    const int result = pcre2_match(code_.get(), Units(text), text.size(), at, PCRE2_NO_UTF_CHECK,
                                   match.get(), context.get());
    if (result == PCRE2_ERROR_NOMATCH) break;
    if (result == PCRE2_ERROR_CALLOUT) return EncodingBudget::Exceeded();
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
