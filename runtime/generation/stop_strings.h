// Ends streamed text at the first stop string.
#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"

namespace lathe {

// The text that comes out does not depend on how it was cut into pieces. Whole UTF-8 characters in
// give whole characters out.
class StopStrings {
 public:
  static absl::StatusOr<StopStrings> Create(std::vector<std::string> stops);

  // Takes the next piece, and returns the text that can no longer be part of a stop string.
  std::string Push(std::string_view piece);
  // What is held back, for when the stream ends.
  const std::string& held() const { return held_; }
  // A stop string has appeared. Neither it nor what follows ever comes out.
  bool stopped() const { return !matched_.empty(); }
  const std::string& matched() const { return matched_; }

 private:
  explicit StopStrings(std::vector<std::string> stops) : stops_(std::move(stops)) {}

  std::vector<std::string> stops_;  // Longest first.
  std::string held_;
  std::string matched_;
};

}  // namespace lathe
