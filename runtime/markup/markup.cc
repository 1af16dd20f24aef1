#include "runtime/markup/markup.h"

#include <algorithm>
#include <utility>

#include "runtime/markup/cursor.h"
#include "runtime/markup/syntax.h"
#include "support/status.h"

namespace lathe {
namespace {

bool Contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

template <typename Format>
const Format* FirstFit(const std::vector<Format>& formats, std::string_view source) {
  const auto found = std::ranges::find_if(formats, [&](const Format& format) {
    return std::ranges::all_of(format.signs, [&](auto sign) { return Contains(source, sign); });
  });
  return found == formats.end() ? nullptr : &*found;
}

ReplySyntax::Start StartAfter(std::string_view prompt, const ReasoningFormat& format) {
  using enum ReplySyntax::Start;
  if (TrimSpace(prompt).ends_with(TrimSpace(format.open))) return kInside;
  return TrimSpace(prompt).ends_with(format.close) ? kAfter : kBefore;
}

Markers AllMarkers(const ReplySyntax& syntax) {
  Markers markers;
  if (const ReasoningFormat* format = syntax.reasoning) {
    markers = format->silent;
    markers.insert(markers.end(), {format->open, format->close, format->resume});
  }
  if (!syntax.calls) return markers;
  for (const CallSpelling& spelling : syntax.calls->spellings) {
    std::ranges::copy(spelling.AllMarkers(), std::back_inserter(markers));
  }
  return markers;
}

}  // namespace

MarkupFormat MarkupFormat::Detect(std::string_view template_source) {
  return {.reasoning = FirstFit(ReasoningFormats(), template_source),
          .calls = FirstFit(CallFormats(), template_source),
          .lists_tools = Contains(template_source, "tools"),
          .writes_past_calls = Contains(template_source, "tool_calls")};
}

ReplyMarkup::ReplyMarkup() : syntax_(std::make_shared<ReplySyntax>()) {}

absl::StatusOr<ReplyMarkup> ReplyMarkup::Create(const MarkupFormat& format, std::string_view prompt,
                                                const ReplyRules& rules) {
  ReplySyntax syntax = {.reasoning = format.reasoning,
                        .tool_choice = rules.tool_choice,
                        .narrowed = rules.narrowed,
                        .parallel_calls = rules.parallel_calls,
                        .splits_reasoning = rules.splits_reasoning};
  if (format.reasoning) syntax.start = StartAfter(prompt, *format.reasoning);
  if (rules.schema) syntax.schema.emplace(*rules.schema);
  if (rules.tools) {
    ASSIGN_OR_RETURN(syntax.tools, ReadTools(*rules.tools));
  }
  if (syntax.tools.empty() && rules.tool_choice == ToolChoice::kRequired) {
    return Invalid("tool_choice requires a call, but there are no tools; list at least one");
  }
  if (!syntax.tools.empty()) {
    if (!format.calls && rules.tool_choice != ToolChoice::kNone) {
      return Invalid("the chat template has no known format for tool calls; leave out the tools, ",
                     "or pass a --chat-template that has one");
    }
    syntax.calls = format.calls;
  }
  ReplyMarkup markup;
  markup.syntax_ = std::make_shared<ReplySyntax>(std::move(syntax));
  return markup;
}

std::string_view ReplyMarkup::reasoning_end() const {
  return syntax_->reasoning ? syntax_->reasoning->close : "";
}

std::vector<int32_t> ReplyMarkup::SpelledTokens(const Tokenizer& tokenizer) const {
  const Markers markers = AllMarkers(*syntax_);
  std::vector<int32_t> tokens;
  if (markers.empty()) return tokens;
  for (const TokenizerSpec::AddedToken& token : tokenizer.spec().added_tokens) {
    const auto has_it = [&](std::string_view marker) { return Contains(marker, token.spelling); };
    if (tokenizer.IsControl(token.id) && std::ranges::any_of(markers, has_it)) {
      tokens.push_back(token.id);
    }
  }
  return tokens;
}

}  // namespace lathe
