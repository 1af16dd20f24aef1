// Clients spell the same conversation in several ways, and each template accepts only some of them.
#pragma once

#include "absl/status/statusor.h"
#include "runtime/text/jinja/value.h"

namespace lathe {

// How to spell what a message gives in another way than as plain string content.
struct MessageShape {
  enum class Parts { kJoined, kAsOnePart, kAsGiven, kDropped };
  enum class NoContent { kAbsent, kNull, kEmpty };

  Parts parts = Parts::kJoined;               // Content that is a list of text parts.
  NoContent no_content = NoContent::kAbsent;  // Content that is null or absent.
  bool parse_arguments = true;                // A tool call's arguments that are a JSON string.
};

struct ShapedMessages {
  jinja::Value messages;
  // Which of the shape's choices mattered.
  bool has_parts = false;
  bool lacks_content = false;
  bool has_string_arguments = false;
};

// Also checks the messages. An error names the one at fault.
absl::StatusOr<ShapedMessages> ShapeMessages(const jinja::List& messages, MessageShape shape);

}  // namespace lathe
