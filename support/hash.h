// Fast hashes for checksums and cache keys. They are the same on every machine, and not secure.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>

namespace lathe {

uint64_t Hash64(std::string_view data);

// 128 bits, as 32 hexadecimal digits.
std::string HashHex(std::string_view data);

}  // namespace lathe
