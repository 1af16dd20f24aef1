// Turns a fuzzer's input into files. The input leaves out the sizes, offsets and runs of zeros that
// a mutation would seldom get right.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

namespace lathe::fuzz {

// Puts each span between "<[" and "]>" behind its size, in 8 bytes. Spans may nest.
std::string WithBlockSizes(std::string_view input);

// This process's folder in memory, emptied.
const std::filesystem::path& EmptyFolder();

// Adds zeros up to `size`.
void WriteFile(const std::filesystem::path& path, std::string_view content, size_t size = 0);

// Fills the folder. The input starts with the content of the file `first`, and a line "==> NAME" or
// "==> NAME SIZE" starts another. Contents go through WithBlockSizes.
//
// STEM.tensors becomes STEM.safetensors. Each of its lines is "NAME TYPE SIDE...", perhaps with
// "=" and some bytes that the tensor's data repeats.
const std::filesystem::path& Unpack(std::string_view input, const std::string& first);

}  // namespace lathe::fuzz
