#include <algorithm>
#include <utility>

#include "runtime/text/tokenizer/tokenizer.h"
#include "runtime/text/tokenizer/unicode.h"

namespace lathe {
namespace {

constexpr std::string_view kReplacementCharacter = "\uFFFD";

}  // namespace

StreamDecoder::StreamDecoder(Tokenizer tokenizer, Position position, std::vector<int32_t> spelled)
    : tokenizer_(std::move(tokenizer)),
      spelled_(std::move(spelled)),
      strip_space_(position == Position::kStartOfText && tokenizer_.spec().strip_leading_space) {}

std::string StreamDecoder::Push(int32_t id) {
  const bool control = tokenizer_.IsControl(id);
  if (!tokenizer_.HasToken(id) || (control && std::ranges::count(spelled_, id) == 0)) return {};
  const TokenizerSpec& spec = tokenizer_.spec();
  const std::string& text = spec.tokens[id].text;
  pending_ += spec.byte_level || control ? text : unicode::Replace(text, kSpaceMark, " ");
  if (std::exchange(strip_space_, false) && pending_.starts_with(' ')) pending_.erase(0, 1);

  std::string ready;
  std::string_view rest = pending_;
  while (!rest.empty()) {
    const auto [state, size] = unicode::FirstSequence(rest);
    if (state == unicode::Sequence::kCutOff) break;
    ready += state == unicode::Sequence::kComplete ? rest.substr(0, size) : kReplacementCharacter;
    rest.remove_prefix(size);
  }
  pending_.erase(0, pending_.size() - rest.size());
  return ready;
}

std::string StreamDecoder::Flush() {
  return std::string(std::exchange(pending_, {}).empty() ? "" : kReplacementCharacter);
}

}  // namespace lathe
