// Models mark their reasoning and their tool calls in the text of a reply, each family in its own
// way. This reads those marks, and says what grammar holds a reply to them.
#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/text/tokenizer/tokenizer.h"

namespace lathe {

struct Grammar;
struct CallFormat;
struct ReasoningFormat;
struct ReplySyntax;

// What one chat template has taught its model to write.
struct MarkupFormat {
  static MarkupFormat Detect(std::string_view template_source);

  // Rewrites {"messages": [...], "tools": [...]} where the template would refuse or drop a part of
  // it, such as past calls or their ids. What is malformed stays, for RenderChat to report.
  void Adapt(nlohmann::ordered_json& request) const;

  const ReasoningFormat* reasoning = nullptr;  // Null if it has none.
  const CallFormat* calls = nullptr;           // Likewise.
  bool lists_tools = false;
  bool writes_past_calls = false;
};

enum class ToolChoice : uint8_t { kAuto, kNone, kRequired };

// What a request asks of its reply. The JSON is copied.
struct ReplyRules {
  // [{"type": "function", "function": {"name": ..., "parameters": SCHEMA, "strict": false}}, ...]
  const nlohmann::ordered_json* tools = nullptr;
  ToolChoice tool_choice = ToolChoice::kAuto;
  bool parallel_calls = true;
  const nlohmann::ordered_json* schema = nullptr;  // For the content.
  bool narrowed = false;  // The prompt offers more than `tools`, and those may not be called.
  bool splits_reasoning = true;  // Otherwise the reasoning and its markers come as content.
};

// The markup of one reply. Immutable, cheap to copy, and safe to share among threads.
class ReplyMarkup {
 public:
  // Plain text: all is content.
  ReplyMarkup();
  // The end of the rendered `prompt` tells whether the reply starts inside its reasoning.
  static absl::StatusOr<ReplyMarkup> Create(const MarkupFormat& format, std::string_view prompt,
                                            const ReplyRules& rules = {});

  // The control tokens among the markers. The text that the parser and the grammar read must spell
  // them out, where other control tokens print nothing.
  std::vector<int32_t> SpelledTokens(const Tokenizer& tokenizer) const;

  // The marker that closes the reasoning. Empty if the model has none.
  std::string_view reasoning_end() const;

  // For the whole reply, with its reasoning left free. Null if the rules leave all of it free.
  absl::StatusOr<std::shared_ptr<const Grammar>> BuildGrammar() const;

 private:
  friend class ReplyParser;
  std::shared_ptr<const ReplySyntax> syntax_;
};

struct ReplyPiece {
  enum class Kind : uint8_t { kReasoning, kContent, kToolCall };

  bool operator==(const ReplyPiece&) const = default;

  Kind kind = Kind::kContent;
  std::string text;  // Never empty. For a call, all its arguments as a JSON object.
  std::string name;  // Of the tool.
};

// Splits a reply as it comes. However the text is cut up, the pieces join to the same. A call comes
// whole, once it has closed; one that is malformed or cut off comes as content.
class ReplyParser {
 public:
  explicit ReplyParser(const ReplyMarkup& markup = {});
  ReplyParser(ReplyParser&&) noexcept;
  ReplyParser& operator=(ReplyParser&&) noexcept;
  ~ReplyParser();

  // Whole characters in give whole characters out.
  std::vector<ReplyPiece> Push(std::string_view text);
  // Ends the reply, and gives what was held back.
  std::vector<ReplyPiece> Finish();

  bool in_reasoning() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace lathe
