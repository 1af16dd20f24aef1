// A DFlash drafter's files, joined with what it borrows from its target.
#pragma once

#include <filesystem>

#include "absl/status/statusor.h"
#include "frontends/checkpoint.h"

namespace lathe {

// Takes a folder, or a safetensors file in one. The embedding and the head are the target's
// tensors, under their names, and all other names start with "draft.". Refuses a drafter that was
// made for another vocabulary, width or depth.
absl::StatusOr<Checkpoint> OpenDFlash(const std::filesystem::path& path, const Checkpoint& target);

}  // namespace lathe
