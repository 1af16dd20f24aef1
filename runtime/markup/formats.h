// How each family spells its reasoning and its calls.
//
// A marker is written as it stands here. In reading, its white space matches any or none, and a *
// matches a short run of anything.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace lathe {

using Markers = std::vector<std::string_view>;

struct ReasoningFormat {
  Markers signs;  // A template that has all of these has this format.
  std::string_view open;
  std::string_view close;
  std::string_view resume;  // Follows `close`.
  std::string_view content_open;
  std::string_view aside_open;  // Starts a remark to the user, which ends as the reasoning does.
  Markers silent;               // Further markers, which mean nothing to a client.
  // No prose spells these markers, so they count even after the content has begun.
  bool reserved = false;
};

// list_open CALL separator CALL list_close, where a CALL is `open` BODY `close`.
struct CallSpelling {
  enum class Body : uint8_t {
    kObject,  // {"name": NAME, "arguments": {...}}
    kJson,    // NAME after_name {...}
    kTags,    // NAME after_name, and for each argument: key_open KEY key_close VALUE value_close
  };

  Body body = Body::kObject;
  std::string_view list_open;
  std::string_view open;
  std::string_view after_name;
  std::string_view arguments_key = "arguments";
  std::string_view quote;  // Encloses strings, which then have no escapes. Keys are bare.
  std::string_view key_open;
  std::string_view key_close;
  std::string_view string_key_close;  // In place of key_close, if the format marks its strings.
  std::string_view value_close;
  std::string_view close;
  std::string_view separator;
  std::string_view list_close;
  bool leading = false;  // It looks like prose, so it counts only where no prose comes before it.

  bool IsUnmarked() const { return list_open.empty() && open.empty(); }
  Markers AllMarkers() const {
    return {list_open, open,       after_name,       quote,      key_open, key_close,
            close,     list_close, string_key_close, value_close};
  }
};

struct CallFormat {
  Markers signs;
  Markers triggers;                     // Text that has none of these has no call.
  std::vector<CallSpelling> spellings;  // The first is the usual one.
  bool one_call_a_turn = false;
  bool short_ids = false;    // The template insists on ids of nine letters and digits.
  bool drops_calls = false;  // The template reads past calls only in a message with null content.
};

// The first that fits a template is its format.
const std::vector<ReasoningFormat>& ReasoningFormats();
const std::vector<CallFormat>& CallFormats();

}  // namespace lathe
