// What bounds the cost of any tokenizer. Each is far beyond a real one.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>

#include "support/status.h"

namespace lathe {

inline constexpr size_t kMaxTokens = 1 << 22;
inline constexpr size_t kMaxTokenBytes = 1 << 14;
inline constexpr size_t kMaxMerges = 1 << 23;
inline constexpr size_t kMaxAddedBytes = 1 << 23;   // All the added tokens' spellings.
inline constexpr size_t kMaxBoundaryTokens = 1024;  // Before a text, and after it.

// For a message. A file may hold a text of any length.
inline std::string Quoted(std::string_view text) {
  constexpr size_t kLongest = 200;
  return Cat('"', text.substr(0, kLongest), text.size() > kLongest ? "...\"" : "\"");
}

inline absl::Status CheckLimit(size_t count, size_t limit, const char* what) {
  if (count <= limit) return absl::OkStatus();
  return Invalid("the tokenizer exceeds the limit of ", limit, " ", what,
                 "; it is damaged, or not a model's");
}

// What patterns, rewriting and the search for added tokens may still do to one text.
class EncodingBudget {
 public:
  // A step moves over one byte, or to the next item of a pattern.
  static constexpr int64_t kStepsOfAByte = 512;
  // Some real patterns are quadratic in a run of spaces or digits. This allows runs of thousands.
  static constexpr int64_t kStepsOfAnyText = 1 << 25;
  // So a long text grows at most 16 times.
  static constexpr int64_t kStepsOfANewByte = kStepsOfAByte / 16;

  explicit EncodingBudget(size_t bytes)
      : left_(kStepsOfAnyText + kStepsOfAByte * static_cast<int64_t>(bytes)) {}

  bool Spend(size_t steps) { return (left_ -= static_cast<int64_t>(steps)) >= 0; }

  static absl::Status Exceeded() {
    return Invalid("the tokenizer's rules exceed the limit of ", kStepsOfAByte,
                   " steps for each byte of this text; shorten any very long run of one kind of "
                   "character in it, or else the tokenizer is damaged");
  }

 private:
  int64_t left_;
};

}  // namespace lathe
