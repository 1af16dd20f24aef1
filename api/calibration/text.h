// The tokens that calibration runs: cut from a user's text, or written by the model.
#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "api/calibration/sweep.h"
#include "api/loading/model_text.h"
#include "runtime/engine.h"

namespace lathe {

// At least two and at most `count` windows, evenly spread over the text. They have `length` tokens,
// or fewer if the text is short, and start with the BOS that the model asks for.
absl::StatusOr<std::vector<Window>> CutWindows(const ModelText& model, std::string_view text,
                                               int64_t count, int64_t length);

// The model's own prose, code and chat, the same each time. It needs no tokenizer.
absl::StatusOr<std::vector<Window>> WriteWindows(const ModelText& model, Engine& engine,
                                                 int64_t count, int64_t length,
                                                 absl::FunctionRef<void(double done)> progress);

// Removes `count` evenly spread windows, or all that there are, and returns them.
std::vector<Window> TakeSpread(std::vector<Window>& windows, int64_t count);

int64_t CountTokens(std::span<const Window> windows);

}  // namespace lathe
