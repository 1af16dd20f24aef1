#include "runtime/text/tokenizer/steps.h"

#include <algorithm>
#include <string>
#include <utility>

#include "runtime/text/tokenizer/unicode.h"
#include "support/status.h"

namespace lathe {
namespace {

using Kind = TokenizerSpec::Step::Kind;

constexpr size_t kMaxSteps = 32;  // Each takes a stack frame.

bool IsOneCharacter(std::string_view text) {
  return !text.empty() && !unicode::FindInvalid(text) && unicode::First(text).size == text.size();
}

}  // namespace

absl::StatusOr<Steps> Steps::Compile(std::span<const TokenizerSpec::Step> steps) {
  RETURN_IF_ERROR(CheckLimit(steps.size(), kMaxSteps, "rules in a stage"));
  Steps result;
  for (const TokenizerSpec::Step& source : steps) {
    Step& step = result.steps_.emplace_back(Step{source});
    if (step.kind == Kind::kSplitAround || step.kind == Kind::kSplitBefore ||
        step.kind == Kind::kSplitAfter) {
      absl::StatusOr<Pattern> pattern = Pattern::Compile(step.text);
      RETURN_IF_ERROR(WithContext(pattern.status(), "the pattern ", Quoted(step.text)));
      step.pattern = *std::move(pattern);
    } else if (step.kind == Kind::kReplace) {
      if (!IsOneCharacter(step.text) || !IsOneCharacter(step.replacement)) {
        return Invalid("replacing ", Quoted(step.text), " with ", Quoted(step.replacement),
                       " is not supported: each must be one character");
      }
    } else if (unicode::FindInvalid(step.text)) {
      return Invalid("a prefix is not valid UTF-8");
    }
  }
  return result;
}

absl::Status Steps::RunFrom(size_t index, std::string_view text, Place place,
                            EncodingBudget& budget, Visitor visit) const {
  if (text.empty()) return absl::OkStatus();
  if (index == steps_.size()) {
    visit(text);
    return absl::OkStatus();
  }
  const Step& step = steps_[index];
  const auto next = [&](std::string_view piece) {
    const size_t added = piece.size() - std::min(piece.size(), text.size());
    if (!budget.Spend(piece.size() + added * EncodingBudget::kStepsOfANewByte)) {
      return EncodingBudget::Exceeded();
    }
    return RunFrom(index + 1, piece, place, budget, visit);
  };
  const auto prefix_if = [&](bool wanted) {
    if (!wanted || place == Place::kContinuation) return next(text);
    return next(std::string(step.text).append(text));
  };
  size_t done = 0;
  const auto cut_at = [&](size_t end) {
    if (done > 0) place = Place::kLater;
    const size_t begin = std::exchange(done, end);
    return next(text.substr(begin, end - begin));
  };

  switch (step.kind) {
    case Kind::kNfc:
      return next(unicode::Nfc(text));
    case Kind::kReplace:
      return next(unicode::Replace(text, step.text, step.replacement));
    case Kind::kPrepend:
      return prefix_if(true);
    case Kind::kEnsurePrefix:
      return prefix_if(!text.starts_with(step.text));
    case Kind::kEnsureFirstPrefix:
      return prefix_if(!text.starts_with(step.text) && place == Place::kStartOfInput);
    case Kind::kSplitAround:
    case Kind::kSplitBefore:
    case Kind::kSplitAfter:
      break;
  }
  RETURN_IF_ERROR(step.pattern->ForEachMatch(text, budget, [&](size_t begin, size_t end) {
    if (step.kind != Kind::kSplitAfter) RETURN_IF_ERROR(cut_at(begin));
    return step.kind != Kind::kSplitBefore ? cut_at(end) : absl::OkStatus();
  }));
  return cut_at(text.size());
}

}  // namespace lathe
