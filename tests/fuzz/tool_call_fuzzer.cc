// The parts of an input: a template's signs of its format, a reply, and a request. The first part
// also serves as the prompt, and words in it set the rules.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "runtime/markup/markup.h"
#include "runtime/markup/tools.h"
#include "runtime/text/tokenizer/unicode.h"
#include "tests/fuzz/support/parts.h"
#include "tests/fuzz/support/require.h"
#include "tests/fuzz/support/walk.h"

namespace lathe::fuzz {
namespace {

using Kind = ReplyPiece::Kind;

// Pushes `stride` bytes at a time, and joins neighbours of a kind.
std::vector<ReplyPiece> Parse(const ReplyMarkup& markup, std::string_view text, size_t stride) {
  std::vector<ReplyPiece> all;
  const auto add = [&](const std::vector<ReplyPiece>& pieces) {
    for (const ReplyPiece& piece : pieces) {
      Require(!piece.text.empty(), "a piece is empty");
      if (all.empty() || all.back().kind != piece.kind || piece.kind == Kind::kToolCall) {
        all.push_back(piece);
      } else {
        all.back().text += piece.text;
      }
    }
  };
  ReplyParser parser(markup);
  for (size_t at = 0; at < text.size(); at += stride) add(parser.Push(text.substr(at, stride)));
  add(parser.Finish());
  return all;
}

std::vector<ReplyPiece> CheckReply(const ReplyMarkup& markup, std::string_view text) {
  std::vector<ReplyPiece> whole = Parse(markup, text, text.size());
  for (const size_t stride : {1 + text.size() / 100, 1 + text.size() / 7}) {
    Require(Parse(markup, text, stride) == whole, "the pieces change with cuts ", stride, " apart");
  }
  if (unicode::FindInvalid(text)) return whole;
  for (const ReplyPiece& piece : whole) {
    Require(!unicode::FindInvalid(piece.text + ' ' + piece.name), "a piece is not UTF-8");
    if (piece.kind != Kind::kToolCall) continue;
    Require(!piece.name.empty(), "a call has no name");
    Require(piece.text.starts_with('{') && Json::accept(piece.text),
            "the arguments are not a JSON object: ", piece.text);
  }
  return whole;
}

void Fuzz(std::string_view signs, std::string_view reply, std::string_view request_text) {
  absl::StatusOr<Json> request = ParseJson(request_text, "the request");
  if (!request.ok()) return;
  const MarkupFormat format = MarkupFormat::Detect(signs);
  format.Adapt(*request);

  const auto says = [&](const char* word) { return signs.find(word) != std::string_view::npos; };
  const auto given = [&](const char* key) {
    return request->contains(key) ? &MemberOf(*request, key) : nullptr;
  };
  ReplyRules rules = {.tools = given("tools"),
                      .parallel_calls = !says("single"),
                      .schema = given("schema"),
                      .splits_reasoning = !says("joined")};
  if (says("none")) rules.tool_choice = ToolChoice::kNone;
  if (says("required")) rules.tool_choice = ToolChoice::kRequired;
  const absl::StatusOr<ReplyMarkup> markup = ReplyMarkup::Create(format, signs, rules);
  if (!markup.ok()) return;
  CheckReply(*markup, reply);

  const auto grammar = markup->BuildGrammar();
  if (!grammar.ok() || !*grammar) return;
  const std::optional<std::string> held = Walk(**grammar, reply);
  if (!held) return;
  const std::vector<ReplyPiece> pieces = CheckReply(*markup, *held);
  Require(rules.tool_choice != ToolChoice::kRequired ||
              std::ranges::count(pieces, Kind::kToolCall, &ReplyPiece::kind) > 0,
          "the grammar requires a call, but the parser finds none in ", *held);
}

}  // namespace
}  // namespace lathe::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto [signs, reply, request] = lathe::fuzz::PartsOf<3>(data, size);
  lathe::fuzz::Fuzz(signs, reply, request);
  return 0;
}
