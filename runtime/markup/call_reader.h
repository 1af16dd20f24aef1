#pragma once

#include <optional>
#include <span>

#include "runtime/markup/cursor.h"
#include "runtime/markup/formats.h"
#include "runtime/markup/markup.h"
#include "runtime/markup/tools.h"

namespace lathe {

// Reads a call from after its `open` to the end of its `close`. If it is malformed, the cursor
// stays where that showed.
std::optional<ReplyPiece> ReadCall(Cursor& cursor, const CallSpelling& spelling,
                                   std::span<const Tool> tools);

}  // namespace lathe
