#include "support/hash.h"

#include <xxhash.h>

#include "absl/strings/str_format.h"

namespace lathe {

uint64_t Hash64(std::string_view data) { return XXH3_64bits(data.data(), data.size()); }

std::string HashHex(std::string_view data) {
  const XXH128_hash_t hash = XXH3_128bits(data.data(), data.size());
  return absl::StrFormat("%016x%016x", hash.high64, hash.low64);
}

}  // namespace lathe
