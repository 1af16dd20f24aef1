#include "runtime/text/tokenizer/added_tokens.h"

#include <algorithm>

#include "runtime/text/tokenizer/unicode.h"
#include "support/status.h"

namespace lathe {
namespace {

bool TouchesWord(std::string_view text, size_t begin, size_t end) {
  return unicode::IsWordPart(unicode::Last(text.substr(0, begin)).code) ||
         unicode::IsWordPart(unicode::First(text.substr(end)).code);
}

size_t LeadingSpace(std::string_view text) {
  size_t size = 0;
  for (unicode::Character c; c = unicode::First(text.substr(size)), unicode::IsSpace(c.code);) {
    size += c.size;
  }
  return size;
}

size_t TrailingSpace(std::string_view text) {
  const size_t size = text.size();
  for (unicode::Character c; c = unicode::Last(text), unicode::IsSpace(c.code);) {
    text.remove_suffix(c.size);
  }
  return size - text.size();
}

}  // namespace

void AddedTokens::Add(TokenizerSpec::AddedToken token, bool control) {
  if (token.spelling.empty()) return;
  first_bytes_.set(static_cast<uint8_t>(token.spelling[0]));
  uint32_t node = 0;
  for (const char byte : token.spelling) {
    const auto [edge, is_new] = edges_.try_emplace({node, byte}, nodes_.size());
    if (is_new) nodes_.push_back(-1);
    node = edge->second;
  }
  nodes_[node] = tokens_.size();
  tokens_.push_back({std::move(token), control});
}

const AddedTokens::Token* AddedTokens::LongestAt(MarkedText input, size_t at,
                                                 EncodingBudget& budget) const {
  if (!first_bytes_[static_cast<uint8_t>(input.text[at])]) return nullptr;
  const Token* longest = nullptr;
  bool plain = false;
  for (uint32_t node = 0; at < input.text.size() && budget.Spend(1); ++at) {
    const auto edge = edges_.find({node, input.text[at]});
    if (edge == edges_.end()) break;
    node = edge->second;
    plain |= input.marks[at] == MarkedText::kPlain;
    if (nodes_[node] < 0) continue;
    if (const Token& token = tokens_[nodes_[node]]; !(plain && token.control)) longest = &token;
  }
  return longest;
}

absl::Status AddedTokens::Split(MarkedText input, std::vector<int32_t>& ids, EncodingBudget& budget,
                                SectionVisitor visit) const {
  const std::string_view text = input.text;
  size_t done = 0;
  const auto visit_up_to = [&](size_t end) {
    return done < end ? visit(input.Slice(done, end), done == 0) : absl::OkStatus();
  };
  for (size_t at = 0; at < text.size();) {
    const Token* token = LongestAt(input, at, budget);
    if (!budget.Spend(1)) return EncodingBudget::Exceeded();
    size_t begin = at;
    at += token ? token->spelling.size() : 1;
    if (!token || (token->whole_word && TouchesWord(text, begin, at))) continue;
    if (token->strip_left && done < begin) begin -= TrailingSpace(text.substr(done, begin - done));
    RETURN_IF_ERROR(visit_up_to(begin));
    ids.push_back(token->id);
    done = std::max(done, at);
    if (token->strip_right) done += LeadingSpace(text.substr(done));
  }
  return visit_up_to(text.size());
}

}  // namespace lathe
