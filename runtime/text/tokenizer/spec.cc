#include "runtime/text/tokenizer/spec.h"

#include <concepts>
#include <limits>
#include <type_traits>

#include "support/status.h"

namespace lathe {
namespace {

// The stored form is the version, then every field in the order below. Numbers are LEB128, and a
// string or list starts with its size. A change takes a new version, beside which this one stays.
constexpr uint32_t kVersion = 1;

template <typename T, typename Record>
concept Is = std::same_as<std::remove_const_t<T>, Record>;

void Fields(Is<TokenizerSpec::Token> auto& token, auto& visit) { visit(token.kind, token.text); }
void Fields(Is<TokenizerSpec::Merge> auto& merge, auto& visit) {
  visit(merge.left, merge.right, merge.result, merge.rank);
}
void Fields(Is<TokenizerSpec::AddedToken> auto& token, auto& visit) {
  visit(token.spelling, token.id, token.normalized, token.strip_left, token.strip_right,
        token.whole_word);
}
void Fields(Is<TokenizerSpec::Step> auto& step, auto& visit) {
  visit(step.kind, step.text, step.replacement);
}
void Fields(Is<TokenizerSpec> auto& spec, auto& visit) {
  visit(spec.tokens, spec.merges, spec.added_tokens, spec.normalizer, spec.pre_tokenizer,
        spec.leading_tokens, spec.trailing_tokens, spec.byte_level, spec.ignore_merges,
        spec.strip_leading_space, spec.unknown_token, spec.fuse_unknown);
}

constexpr uint32_t Largest(bool) { return 1; }
constexpr uint32_t Largest(int32_t) { return std::numeric_limits<uint32_t>::max(); }
constexpr uint32_t Largest(TokenizerSpec::Token::Kind) {
  return static_cast<uint32_t>(TokenizerSpec::Token::Kind::kControl);
}
constexpr uint32_t Largest(TokenizerSpec::Step::Kind) {
  return static_cast<uint32_t>(TokenizerSpec::Step::Kind::kSplitAfter);
}

struct Writer {
  void operator()(const auto&... values) { (Put(values), ...); }

  template <typename T>
  void Put(const T& value) {
    if constexpr (std::is_scalar_v<T>) {
      auto number = static_cast<uint32_t>(value);
      for (; number >= 0x80; number >>= 7) out += static_cast<char>(number | 0x80);
      out += static_cast<char>(number);
    } else if constexpr (std::same_as<T, std::string>) {
      Put(value.size());
      out += value;
    } else if constexpr (requires { value.size(); }) {
      Put(value.size());
      for (const auto& element : value) Put(element);
    } else {
      Fields(value, *this);
    }
  }

  std::string out;
};

// Once it has met damage, it reads only zeros.
struct Reader {
  void operator()(auto&... values) { (Get(values), ...); }

  uint32_t Number(uint32_t largest = std::numeric_limits<uint32_t>::max()) {
    uint64_t number = 0;
    for (int shift = 0; shift < 32 && !rest.empty(); shift += 7) {
      const uint64_t byte = static_cast<uint8_t>(rest.front());
      rest.remove_prefix(1);
      number |= (byte & 0x7F) << shift;
      if (byte < 0x80) return number <= largest ? number : Fail();
    }
    return Fail();
  }

  // Every element takes a byte or more.
  uint32_t Size() {
    const uint32_t size = Number();
    return size <= rest.size() ? size : Fail();
  }

  uint32_t Fail() {
    damaged = true;
    rest = {};
    return 0;
  }

  template <typename T>
  void Get(T& value) {
    if constexpr (std::is_scalar_v<T>) {
      value = static_cast<T>(Number(Largest(value)));
    } else if constexpr (std::same_as<T, std::string>) {
      const uint32_t size = Size();
      value = rest.substr(0, size);
      rest.remove_prefix(size);
    } else if constexpr (requires { value.size(); }) {
      for (uint32_t left = Size(); left > 0 && !damaged; --left) Get(value.emplace_back());
    } else {
      Fields(value, *this);
    }
  }

  std::string_view rest;
  bool damaged = false;
};

}  // namespace

std::string TokenizerSpec::Serialize() const {
  Writer writer;
  writer(kVersion, *this);
  return std::move(writer.out);
}

absl::StatusOr<TokenizerSpec> TokenizerSpec::Parse(Bytes bytes) {
  Reader reader{AsText(bytes)};
  const uint32_t version = reader.Number();
  if (version > kVersion) {
    return Invalid("the stored tokenizer has version ", version, ", but this lathe reads up to ",
                   kVersion, "; update lathe, or compile the model again");
  }
  TokenizerSpec spec;
  reader(spec);
  if (version == 0 || reader.damaged || !reader.rest.empty()) {
    return Invalid("the stored tokenizer is damaged; compile the model again");
  }
  return spec;
}

}  // namespace lathe
