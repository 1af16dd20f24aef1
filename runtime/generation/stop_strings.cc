#include "runtime/generation/stop_strings.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "runtime/text/tokenizer/unicode.h"
#include "support/status.h"

namespace lathe {

absl::StatusOr<StopStrings> StopStrings::Create(std::vector<std::string> stops) {
  for (const std::string& stop : stops) {
    if (stop.empty()) return Invalid("a stop string is empty; leave it out");
    // A match of valid UTF-8 can only start and end between characters.
    if (unicode::FindInvalid(stop)) return Invalid("a stop string is not valid UTF-8");
  }
  std::ranges::sort(stops, std::greater(), &std::string::size);
  return StopStrings(std::move(stops));
}

std::string StopStrings::Push(std::string_view piece) {
  if (stopped()) return "";
  std::string text = std::exchange(held_, "");
  for (const char byte : piece) {
    text += byte;
    for (const std::string& stop : stops_) {
      if (!text.ends_with(stop)) continue;
      matched_ = stop;
      return text.substr(0, text.size() - stop.size());
    }
  }
  const auto may_start_a_stop = [&](std::string_view tail) {
    return std::ranges::any_of(stops_, [&](const auto& stop) { return stop.starts_with(tail); });
  };
  size_t ready = 0;
  while (ready < text.size() && !may_start_a_stop(std::string_view(text).substr(ready))) ++ready;
  held_ = text.substr(ready);
  return text.substr(0, ready);
}

}  // namespace lathe
