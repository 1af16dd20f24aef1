// The parser decides nothing that more text could change: a read that meets the end of the text is
// tried again later. So the pieces cannot depend on how the text was cut up.
#include <algorithm>
#include <utility>

#include "runtime/markup/call_reader.h"
#include "runtime/markup/cursor.h"
#include "runtime/markup/markup.h"
#include "runtime/markup/syntax.h"

namespace lathe {

class ReplyParser::State {
 public:
  explicit State(std::shared_ptr<const ReplySyntax> syntax)
      : syntax_(std::move(syntax)), reasoning_(syntax_->start == ReplySyntax::Start::kInside) {}

  std::vector<ReplyPiece> Read(std::string_view text, bool last) {
    if (!syntax_->reasoning && !syntax_->calls) {
      Append(Kind::kContent, text);
      return std::exchange(pieces_, {});
    }
    held_ += text;
    std::string_view rest = held_;
    while (!rest.empty()) {
      const size_t used = Step(rest, last);
      if (used == 0) break;
      rest.remove_prefix(used);
    }
    held_.erase(0, held_.size() - rest.size());
    if (last && !reasoning_ && !after_markup_) {
      Append(Kind::kContent, std::exchange(content_.space, {}));
    }
    return std::exchange(pieces_, {});
  }

  bool in_reasoning() const { return reasoning_; }

 private:
  using Kind = ReplyPiece::Kind;

  // White space waits for the text after it, as that beside markup belongs to the markup.
  struct Channel {
    Kind kind;
    std::string space;
    bool begun = false;
  };

  // What stands at the start of some text.
  struct Finding {
    size_t size = 1;
    bool markup = false;  // Otherwise it is text.
    bool reasoning = false;
    bool of_calls = false;               // It is a call, or closes a list of them.
    const CallSpelling* list = nullptr;  // The list of calls that it leaves open.
    std::optional<ReplyPiece> call;
    bool failed_call = false;
  };

  // Returns how many bytes it has dealt with: none if it needs more.
  size_t Step(std::string_view text, bool last) {
    Channel& channel = reasoning_ ? thoughts_ : content_;
    if (kWhiteSpace.find(text[0]) != std::string_view::npos) {
      if (!syntax_->splits_reasoning && !after_calls_) {
        Append(Kind::kContent, text.substr(0, 1));
      } else if (!after_markup_) {
        channel.space += text[0];
      }
      return 1;
    }
    Cursor cursor(text);
    Finding found = Find(cursor);
    if (cursor.starved() && !last) return 0;
    if (cursor.starved() && !found.markup) {
      found.markup = !found.failed_call && IsCutOffHeader(text);
      if (found.markup || found.failed_call) found.size = text.size();
    }
    if (found.markup) {
      if (found.call) pieces_.push_back(*std::move(found.call));
      if (!syntax_->splits_reasoning && !found.of_calls) {
        Append(Kind::kContent, text.substr(0, found.size));
      }
      reasoning_ = found.reasoning;
      if (!thoughts_.begun) thoughts_.space.clear();
      if (!content_.begun) content_.space.clear();
    } else {
      if (channel.begun || !reasoning_) Append(channel.kind, channel.space);
      Append(channel.kind, text.substr(0, found.size));
      channel.space.clear();
      channel.begun = true;
    }
    after_markup_ = found.markup;
    after_calls_ = found.of_calls;
    list_ = found.list;
    return found.size;
  }

  Finding Find(Cursor& cursor) const {
    const auto takes = [&](std::string_view marker) {
      return !marker.empty() && cursor.Take(marker);
    };
    const auto marker = [&](bool reasoning) {
      return Finding{.size = cursor.position(), .markup = true, .reasoning = reasoning};
    };
    if (syntax_->schema && content_.begun) return {};  // Its strings may quote any marker.
    if (const ReasoningFormat* format = syntax_->reasoning) {
      if (reasoning_) return takes(format->close) ? marker(false) : Finding();
      if (format->reserved || !content_.begun) {
        if (takes(format->open)) return marker(true);
        if (takes(format->close) || takes(format->resume) || takes(format->aside_open))
          return marker(false);
      }
      if (std::ranges::any_of(format->silent, takes)) return marker(false);
    }
    if (list_ && takes(list_->list_close)) {
      return {.size = cursor.position(), .markup = true, .of_calls = true};
    }
    return syntax_->calls && syntax_->tool_choice != ToolChoice::kNone ? FindCall(cursor)
                                                                       : Finding();
  }

  // All that a failed call has covered is text, so a call that it quotes is not taken for one.
  Finding FindCall(Cursor& cursor) const {
    Finding failed;
    for (const CallSpelling& spelling : syntax_->calls->spellings) {
      if (spelling.leading && content_.begun && !after_markup_) continue;
      cursor.MoveTo(0);
      const bool continues = &spelling == list_;
      if (!cursor.Take(continues ? spelling.separator : spelling.list_open) ||
          !cursor.Take(spelling.open)) {
        continue;
      }
      if (std::optional<ReplyPiece> call = ReadCall(cursor, spelling, syntax_->tools)) {
        return {.size = cursor.position(),
                .markup = true,
                .of_calls = true,
                .list = spelling.list_open.empty() ? nullptr : &spelling,
                .call = std::move(call)};
      }
      failed.size = std::max(failed.size, cursor.position());
      failed.failed_call = true;
    }
    return failed;
  }

  // A marker of several tokens, as gpt-oss has, of which the reply has only the first.
  bool IsCutOffHeader(std::string_view text) const {
    return syntax_->reasoning && syntax_->reasoning->reserved && text.starts_with("<|") &&
           text.find('>') != std::string_view::npos;
  }

  void Append(Kind kind, std::string_view text) {
    if (text.empty()) return;
    if (pieces_.empty() || pieces_.back().kind != kind) pieces_.push_back({.kind = kind});
    pieces_.back().text += text;
  }

  std::shared_ptr<const ReplySyntax> syntax_;
  std::string held_;
  std::vector<ReplyPiece> pieces_;
  Channel thoughts_ = {syntax_->splits_reasoning ? Kind::kReasoning : Kind::kContent};
  Channel content_ = {Kind::kContent};
  bool reasoning_;
  bool after_markup_ = false;  // With nothing since but white space.
  bool after_calls_ = false;   // Likewise.
  const CallSpelling* list_ = nullptr;
};

ReplyParser::ReplyParser(const ReplyMarkup& markup)
    : state_(std::make_unique<State>(markup.syntax_)) {}
ReplyParser::ReplyParser(ReplyParser&&) noexcept = default;
ReplyParser& ReplyParser::operator=(ReplyParser&&) noexcept = default;
ReplyParser::~ReplyParser() = default;

std::vector<ReplyPiece> ReplyParser::Push(std::string_view text) {
  return state_->Read(text, /*last=*/false);
}

bool ReplyParser::in_reasoning() const { return state_->in_reasoning(); }

std::vector<ReplyPiece> ReplyParser::Finish() { return state_->Read({}, /*last=*/true); }

}  // namespace lathe
