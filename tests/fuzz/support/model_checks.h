// What the rest of lathe takes for granted of a model that has been opened. Each check aborts.
#pragma once

#include <filesystem>

#include "frontends/checkpoint.h"

namespace lathe::fuzz {

// A mapping has no red zones, so the sanitizer would not see a slice that leaves it.
void CheckSlice(const FileSlice& slice);

// Its config's promises, and every byte of its tensors.
void CheckCheckpoint(const Checkpoint& checkpoint);

// Opens it as a model, with any head of its own, or else as plain tensors. Reads its text assets.
void CheckModel(const std::filesystem::path& path);

}  // namespace lathe::fuzz
