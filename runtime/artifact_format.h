// What the reader and the writer of .lathe files agree on.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "runtime/program_io.h"
#include "support/files.h"

namespace lathe {

// The high bit and the line ending show up a transfer that treated the file as text.
inline constexpr std::string_view kArtifactMagic = "\x89LATHE\r\n";
// The magic, the version, the file's size, the checksum and the size of the contents.
inline constexpr int64_t kArtifactHeaderBytes = 40;
inline constexpr int64_t kWeightAlignment = MappedFile::kBlockBytes;
// Adds the table of variants. A file without them keeps the version that older releases read.
inline constexpr uint64_t kVariantsVersion = 2;
static_assert(kFormatVersion < kVariantsVersion);
// Stores streamed weights expert by expert, and a drafter. Likewise only for a file that has
// either.
inline constexpr uint64_t kLatestVersion = 3;

// For each weight of a later program, the first of the stored weights that is its source.
absl::StatusOr<std::vector<size_t>> FindSources(const Program& program, const Program& first);

}  // namespace lathe
