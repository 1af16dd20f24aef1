// A template's format and a request's rules, joined: what the parser and the grammar share.
#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "runtime/markup/formats.h"
#include "runtime/markup/markup.h"
#include "runtime/markup/tools.h"

namespace lathe {

struct ReplySyntax {
  // Where the prompt has left the reasoning.
  enum class Start : uint8_t { kBefore, kInside, kAfter };

  const ReasoningFormat* reasoning = nullptr;
  const CallFormat* calls = nullptr;  // Null also if there are no tools.
  Start start = Start::kBefore;
  std::vector<Tool> tools;
  ToolChoice tool_choice = ToolChoice::kAuto;
  bool narrowed = false;
  bool parallel_calls = true;
  bool splits_reasoning = true;
  std::optional<Json> schema;
};

}  // namespace lathe
