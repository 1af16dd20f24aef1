#include "support/json.h"

#include <algorithm>
#include <array>
#include <limits>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <type_traits>
#include <vector>

#include "support/files.h"
#include "support/side_file.h"
#include "support/status.h"

namespace lathe {
namespace {

// A parsed value takes up to a hundred bytes.
constexpr int64_t kMostValues = 1 << 23;
// A Json compares each key with those before it in its object. This allows one of 16,384.
constexpr int64_t kMostKeyComparisons = 1 << 27;

struct NonFinite {
  std::string_view spelling;
  double value;
};
constexpr std::array<NonFinite, 3> kNonFinite = {{
    {"Infinity", std::numeric_limits<double>::infinity()},
    {"-Infinity", -std::numeric_limits<double>::infinity()},
    {"NaN", std::numeric_limits<double>::quiet_NaN()},
}};
constexpr const char* kFloatTag = "__float__";
constexpr std::string_view kTagOpening = R"({"__float__":")";
constexpr std::string_view kTagClosing = R"("})";

absl::Status ErrorAt(std::string_view name, std::string_view text, size_t offset,
                     std::string_view cause) {
  const std::string_view before = text.substr(0, offset);
  const std::string_view line = before.substr(before.rfind('\n') + 1);
  const auto starts_character = [](char c) { return (c & 0xC0) != 0x80; };
  return Invalid(name, ":", std::ranges::count(before, '\n') + 1, ":",
                 std::ranges::count_if(line, starts_character) + 1, ": invalid JSON: ", cause);
}

// Text in which bare non-finite numbers are tagged, since the parser refuses them bare.
struct StandardText {
  std::string text;
  std::vector<size_t> tag_ends;

  size_t OriginalOffset(size_t offset) const {
    const auto tags = std::ranges::count_if(tag_ends, [&](size_t end) { return end <= offset; });
    return offset - tags * (kTagOpening.size() + kTagClosing.size());
  }
};

// Measures what the text would cost to parse, from its characters outside strings.
class Budget {
 public:
  explicit Budget(bool keeps_order) : keeps_order_(keeps_order) {}

  // The limit that this character passes, if any.
  std::optional<std::string> Spend(char c) {
    if (c == '[' || c == '{') keys_.push_back(0);
    if ((c == ']' || c == '}') && !keys_.empty()) keys_.pop_back();
    if (c == ':' && keeps_order_ && !keys_.empty()) comparisons_ += keys_.back()++;
    if (c == '[' || c == '{' || c == ',' || c == 'N' || c == 'I') ++values_;  // A tag is an object.
    if (keys_.size() > kMaxJsonDepth)
      return Cat("nested more than ", kMaxJsonDepth, " levels deep");
    if (values_ > kMostValues) return Cat("it has more than ", kMostValues, " values");
    if (comparisons_ > kMostKeyComparisons) {
      return "its objects have too many keys; the limit is 16384 in one, and fewer in several";
    }
    return std::nullopt;
  }

 private:
  bool keeps_order_;
  std::vector<int64_t> keys_;  // Of each array or object that is open.
  int64_t values_ = 0;
  int64_t comparisons_ = 0;
};

absl::StatusOr<StandardText> Standardize(std::string_view text, std::string_view name,
                                         Budget budget) {
  StandardText result;
  size_t copied = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"') {
      for (++at; at < text.size() && text[at] != '"'; ++at) at += text[at] == '\\';
    } else if (const std::optional<std::string> limit = budget.Spend(c)) {
      return ErrorAt(name, text, at, *limit);
    } else if (c == '\0') {  // The parser would take it for the end of the text.
      return ErrorAt(name, text, at, "unexpected NUL byte");
    } else if (c == 'I' || c == '-' || c == 'N') {
      for (const auto& [spelling, value] : kNonFinite) {
        if (!text.substr(at).starts_with(spelling)) continue;
        result.text.append(text.substr(copied, at - copied));
        result.text.append(kTagOpening).append(spelling).append(kTagClosing);
        result.tag_ends.push_back(result.text.size());
        copied = at + spelling.size();
        at = copied - 1;
        break;
      }
    }
  }
  result.text.append(text.substr(copied));
  return result;
}

template <typename Value>
void ResolveTags(Value& value) {
  if (!value.is_structured()) return;
  for (Value& child : value) ResolveTags(child);
  const auto tag = value.find(kFloatTag);
  if (value.size() != 1 || tag == value.end() || !tag->is_string()) return;
  const auto number = std::ranges::find(kNonFinite, tag->template get_ref<const std::string&>(),
                                        &NonFinite::spelling);
  if (number != kNonFinite.end()) value = number->value;
}

// The library's message, less its error code, its position and its echo of the input.
std::string_view Cause(std::string_view message) {
  message = message.substr(0, message.find("; last read"));
  for (const std::string_view lead : {"] ", " - "}) {
    if (const size_t at = message.find(lead); at != message.npos) {
      message.remove_prefix(at + lead.size());
    }
  }
  return message.substr(0, 200);
}

bool IsUtf16(std::string_view text) {
  return text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF") ||
         (text.size() >= 2 && (text[0] == '\0') != (text[1] == '\0'));
}

}  // namespace

template <typename Value>
absl::StatusOr<Value> ParseJson(std::string_view text, std::string_view name) {
  RETURN_IF_ERROR(RefuseLfsPointer(text, name));
  if (IsUtf16(text)) return Invalid(name, ": invalid JSON: the text is UTF-16; save it as UTF-8");
  if (text.starts_with("\xEF\xBB\xBF")) text.remove_prefix(3);
  ASSIGN_OR_RETURN(const StandardText standard,
                   Standardize(text, name, Budget(std::is_same_v<Value, Json>)));
  try {
    Value value = Value::parse(standard.text);
    if (standard.text.find(kFloatTag) != std::string::npos) ResolveTags(value);
    return absl::StatusOr<Value>(absl::in_place, std::move(value));
  } catch (const typename Value::parse_error& error) {
    return ErrorAt(name, text, standard.OriginalOffset(error.byte - 1), Cause(error.what()));
  } catch (const typename Value::exception& error) {
    return Invalid(name, ": invalid JSON: ", Cause(error.what()));
  }
}

template <typename Value>
absl::StatusOr<Value> ReadJson(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const std::string text, ReadSideFile(path));
  return ParseJson<Value>(text, path.native());
}

template absl::StatusOr<Json> ParseJson(std::string_view, std::string_view);
template absl::StatusOr<SortedJson> ParseJson(std::string_view, std::string_view);
template absl::StatusOr<Json> ReadJson(const std::filesystem::path&);
template absl::StatusOr<SortedJson> ReadJson(const std::filesystem::path&);

}  // namespace lathe
