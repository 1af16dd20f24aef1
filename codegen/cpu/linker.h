// Joins the ELF objects of one program into a flat image that runs wherever it is mapped. So the
// runtime needs no loader: the code uses no outside symbol and no absolute address.
#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>

#include "absl/status/statusor.h"

namespace lathe::cpu {

struct Image {
  std::string bytes;
  std::map<std::string, int64_t> symbols;  // Offsets of the functions.
};

absl::StatusOr<Image> Link(std::span<const std::string> objects);

}  // namespace lathe::cpu
