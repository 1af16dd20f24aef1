// A regular expression, written as tokenizer.json writes them and run by PCRE2.
#pragma once

#include <cstddef>
#include <memory>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "runtime/text/tokenizer/limits.h"

struct pcre2_real_code_8;

namespace lathe {

class Pattern {
 public:
  static absl::StatusOr<Pattern> Compile(std::string_view source);

  // Visits the matches in valid UTF-8, from left to right, until a visit fails.
  absl::Status ForEachMatch(std::string_view text, EncodingBudget& budget,
                            absl::FunctionRef<absl::Status(size_t begin, size_t end)> visit) const;

 private:
  std::shared_ptr<pcre2_real_code_8> code_;
};

}  // namespace lathe
