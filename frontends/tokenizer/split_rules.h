// The rules by which byte-level tokenizers split text. GGUF files store only a rule's name.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace lathe {

struct SplitRule {
  std::vector<std::string_view> names;
  std::vector<std::string> patterns;  // Each splits the pieces that the one before it left.
  bool nfc = false;
  bool ignore_merges = false;
  bool add_bos = false;  // Unless the file says otherwise.
};

absl::StatusOr<SplitRule> FindSplitRule(std::string_view name);

// The split that ByteLevel pre-tokenizers have built in.
std::string Gpt2Pattern();

}  // namespace lathe
