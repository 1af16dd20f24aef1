// The C API's options. Each function reads an array of "name=value" that may be null.
#pragma once

#include <cstdint>

#include "absl/status/statusor.h"
#include "lathe/compiler.h"

namespace lathe::c {

enum class Purpose : uint8_t { kOpen, kLoad, kCompile, kPrintIr };

absl::StatusOr<LoadOptions> ReadLoadOptions(const char* const* list, Purpose purpose);
absl::StatusOr<PromptOptions> ReadPromptOptions(const char* const* list);
absl::StatusOr<GenerateOptions> ReadGenerateOptions(const char* const* list);

}  // namespace lathe::c
