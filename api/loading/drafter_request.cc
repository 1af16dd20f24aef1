#include "api/loading/drafter_request.h"

#include <algorithm>
#include <array>
#include <optional>

#include "support/names.h"
#include "support/status.h"

namespace lathe {
namespace {

constexpr std::array kNames = {"off", "auto", "ngram", "mtp", "dflash", "model"};
constexpr std::string_view kJoiners = ",+";

// The kind whose name the text starts with.
std::optional<DraftKind> KindOf(std::string_view text) {
  const std::string name = NormalizeName(text.substr(0, text.find_first_of(":,+")));
  const size_t index = std::find(kNames.begin(), kNames.end(), name) - kNames.begin();
  return index < kNames.size() ? std::optional(static_cast<DraftKind>(index)) : std::nullopt;
}

}  // namespace

std::string DraftName(DraftKind kind) { return kNames.at(static_cast<size_t>(kind)); }

absl::Status TwoDrafters(std::string_view first, std::string_view second) {
  return Invalid("\"", first, "\" and \"", second,
                 "\" are two drafters at once, and a model takes only one; pick either");
}

absl::StatusOr<DrafterRequest> DrafterRequest::Parse(std::string_view text) {
  const std::optional<DraftKind> kind = KindOf(text);
  for (size_t at = 0; kind && (at = text.find_first_of(kJoiners, at + 1)) != text.npos;) {
    if (KindOf(text.substr(at + 1))) return TwoDrafters(text.substr(0, at), text.substr(at + 1));
  }
  const std::string_view rest = kind ? text.substr(DraftName(*kind).size()) : text;
  if (kind && rest.empty()) return DrafterRequest{*kind};
  if ((kind == DraftKind::kDFlash || kind == DraftKind::kModel) && rest[0] == ':') {
    if (rest.size() == 1) return Invalid("\"", text, "\" lacks the drafter's path after the colon");
    return DrafterRequest{*kind, std::string(rest.substr(1))};
  }
  return Invalid("\"", text, "\" is not one of auto, off, ngram, mtp, dflash:PATH, model:PATH");
}

}  // namespace lathe
