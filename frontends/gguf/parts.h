// The names of a split GGUF's parts: <stem>-00001-of-0000N.gguf.
#pragma once

#include <filesystem>
#include <vector>

namespace lathe {

// Every part of the set that this name belongs to, in order. Any other name is its own only part.
std::vector<std::filesystem::path> GgufParts(const std::filesystem::path& path);
std::filesystem::path FirstGgufPart(const std::filesystem::path& path);

// Whether a file's name marks it as a model's companion: a projector or an importance matrix.
bool IsGgufCompanion(const std::filesystem::path& path);

}  // namespace lathe
