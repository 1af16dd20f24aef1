#include "runtime/text/tokenizer/tokenizer.h"

#include <algorithm>

#include "runtime/text/tokenizer/added_tokens.h"
#include "runtime/text/tokenizer/bpe.h"
#include "runtime/text/tokenizer/limits.h"
#include "runtime/text/tokenizer/steps.h"
#include "runtime/text/tokenizer/unicode.h"
#include "support/status.h"

namespace lathe {
namespace {

using Kind = TokenizerSpec::Token::Kind;
using Place = Steps::Place;

// Far past any context, and small enough that symbols can be counted in 32 bits.
constexpr size_t kMaxTextMiB = 64;

Kind KindOf(const TokenizerSpec& spec, int32_t id) {
  return 0 <= id && id < std::ssize(spec.tokens) ? spec.tokens[id].kind : Kind::kNone;
}

absl::Status CheckSizes(const TokenizerSpec& spec) {
  RETURN_IF_ERROR(CheckLimit(spec.tokens.size(), kMaxTokens, "tokens"));
  RETURN_IF_ERROR(CheckLimit(spec.merges.size(), kMaxMerges, "merges"));
  size_t longest = 0;
  for (const auto& token : spec.tokens) longest = std::max(longest, token.text.size());
  return CheckLimit(longest, kMaxTokenBytes, "bytes in a token");
}

absl::Status CheckTokens(const TokenizerSpec& spec) {
  std::optional<int32_t> missing;
  const auto check = [&](int32_t id) {
    if (KindOf(spec, id) == Kind::kNone) missing = id;
  };
  for (const auto& merge : spec.merges) {
    for (const int32_t id : {merge.left, merge.right, merge.result}) check(id);
  }
  for (const auto& token : spec.added_tokens) {
    if (unicode::FindInvalid(token.spelling)) {
      return Invalid("the tokenizer's added token ", token.id, " is not valid UTF-8");
    }
    check(token.id);
  }
  std::ranges::for_each(spec.leading_tokens, check);
  std::ranges::for_each(spec.trailing_tokens, check);
  if (spec.unknown_token != -1) check(spec.unknown_token);
  if (missing) return Invalid("the tokenizer uses the id ", *missing, ", which has no token");
  return absl::OkStatus();
}

// Where the first run of equal marks ends, moved on to where normalizing can stop and start again.
size_t EndOfRun(MarkedText input) {
  size_t end = std::min(input.marks.find_first_not_of(input.marks[0]), input.text.size());
  while (end < input.text.size() &&
         (unicode::IsContinuation(input.text[end]) ||
          unicode::JoinsPrevious(unicode::First(input.text.substr(end)).code))) {
    ++end;
  }
  return end;
}

}  // namespace

struct Tokenizer::Tables {
  explicit Tables(TokenizerSpec source) : spec(std::move(source)), bpe(spec) {}

  absl::Status Compile() {
    ASSIGN_OR_RETURN(normalizer, Steps::Compile(spec.normalizer));
    ASSIGN_OR_RETURN(pre_tokenizer, Steps::Compile(spec.pre_tokenizer));
    size_t given_bytes = 0, added_bytes = 0;
    for (const auto& token : spec.added_tokens) given_bytes += token.spelling.size();
    RETURN_IF_ERROR(CheckLimit(given_bytes, kMaxAddedBytes, "bytes of added tokens"));
    EncodingBudget budget(given_bytes);
    for (TokenizerSpec::AddedToken token : spec.added_tokens) {
      const bool control = KindOf(spec, token.id) == Kind::kControl;
      if (token.normalized) {
        const std::string raw = std::exchange(token.spelling, {});
        RETURN_IF_ERROR(Normalize(raw, Place::kLater, budget, token.spelling));
      }
      added_bytes += token.spelling.size();
      RETURN_IF_ERROR(CheckLimit(added_bytes, kMaxAddedBytes, "bytes of added tokens"));
      (token.normalized ? normalized_tokens : raw_tokens).Add(token, control);
    }
    return absl::OkStatus();
  }

  // Appends to `out`.
  absl::Status Normalize(std::string_view text, Place place, EncodingBudget& budget,
                         std::string& out) const {
    return normalizer.Run(text, place, budget, [&](std::string_view piece) { out += piece; });
  }

  // Encodes what lies between two of the tokens that are found in raw text.
  absl::Status EncodeSection(MarkedText section, bool starts_input, EncodingBudget& budget,
                             Bpe::Scratch& scratch, std::vector<int32_t>& ids) const {
    std::string text;
    std::string marks;
    for (Place place = Place::kLater; !section.text.empty(); place = Place::kContinuation) {
      const size_t end = EndOfRun(section);
      RETURN_IF_ERROR(Normalize(section.text.substr(0, end), place, budget, text));
      marks.resize(text.size(), section.marks[0]);
      section = section.Slice(end, section.text.size());
    }
    return normalized_tokens.Split({text, marks}, ids, budget, [&](MarkedText part, bool first) {
      return pre_tokenizer.Run(part.text,
                               starts_input && first ? Place::kStartOfInput : Place::kLater, budget,
                               [&](std::string_view piece) { bpe.Encode(piece, scratch, ids); });
    });
  }

  const TokenizerSpec spec;
  const Bpe bpe;
  Steps normalizer;
  Steps pre_tokenizer;
  AddedTokens raw_tokens;
  AddedTokens normalized_tokens;
};

absl::StatusOr<Tokenizer> Tokenizer::Create(TokenizerSpec spec) {
  RETURN_IF_ERROR(CheckSizes(spec));
  RETURN_IF_ERROR(CheckTokens(spec));
  auto tables = std::make_shared<Tables>(std::move(spec));
  RETURN_IF_ERROR(WithContext(tables->Compile(), "cannot use the model's tokenizer"));
  return Tokenizer(std::move(tables));
}

absl::StatusOr<std::vector<int32_t>> Tokenizer::Encode(std::string_view text,
                                                       const EncodeOptions& options) const {
  if (text.size() > kMaxTextMiB << 20) {
    return Invalid("the text is larger than ", kMaxTextMiB, " MiB; pass it in parts");
  }
  if (const std::optional<size_t> offset = unicode::FindInvalid(text)) {
    return Invalid("the text is not valid UTF-8 at byte ", *offset, "; convert it to UTF-8");
  }
  std::string marks(text.size(), MarkedText::kTrusted);
  for (const auto [begin, end] : options.plain) {
    if (begin > end || end > text.size()) {
      return Invalid("the plain range from byte ", begin, " to ", end, " is not in the text's ",
                     text.size(), " bytes");
    }
    std::fill(marks.begin() + begin, marks.begin() + end, MarkedText::kPlain);
  }

  std::vector<int32_t> ids;
  Bpe::Scratch scratch;
  EncodingBudget budget(text.size());
  RETURN_IF_ERROR(
      tables_->raw_tokens.Split({text, marks}, ids, budget, [&](MarkedText section, bool first) {
        return tables_->EncodeSection(section, first, budget, scratch, ids);
      }));
  if (options.add_special_tokens) {
    ids.insert(ids.begin(), spec().leading_tokens.begin(), spec().leading_tokens.end());
    ids.insert(ids.end(), spec().trailing_tokens.begin(), spec().trailing_tokens.end());
  }
  return ids;
}

const TokenizerSpec& Tokenizer::spec() const { return tables_->spec; }

int32_t Tokenizer::size() const { return spec().tokens.size(); }

bool Tokenizer::HasToken(int32_t id) const { return KindOf(spec(), id) != Kind::kNone; }

bool Tokenizer::IsControl(int32_t id) const { return KindOf(spec(), id) == Kind::kControl; }

std::optional<int32_t> Tokenizer::Find(std::string_view spelling) const {
  for (const auto& token : spec().added_tokens) {
    if (token.spelling == spelling) return token.id;
  }
  return tables_->bpe.Find(spelling);
}

std::vector<std::string> Tokenizer::ControlSpellings() const {
  std::vector<std::string> spellings;
  for (const auto& token : spec().added_tokens) {
    if (IsControl(token.id)) spellings.push_back(token.spelling);
  }
  return spellings;
}

}  // namespace lathe
