// The two fields of our binary files: 64-bit little-endian integers, and blocks led by their size.
#pragma once

#include <bit>
#include <cstdint>
#include <cstring>
#include <string>
#include <string_view>

namespace lathe {

static_assert(std::endian::native == std::endian::little);

inline void AppendInteger(std::string& out, uint64_t value) {
  out.append(reinterpret_cast<const char*>(&value), sizeof(value));
}

inline void AppendBlock(std::string& out, std::string_view block) {
  AppendInteger(out, block.size());
  out.append(block);
}

// Reading past the end gives zeros and empty blocks, and makes ok() false for good.
class RecordReader {
 public:
  explicit RecordReader(std::string_view bytes) : rest_(bytes) {}

  bool ok() const { return ok_; }
  std::string_view rest() const { return rest_; }

  std::string_view Take(uint64_t size) {
    ok_ = ok_ && size <= rest_.size();
    const std::string_view taken = rest_.substr(0, ok_ ? size : 0);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  uint64_t TakeInteger() {
    uint64_t value = 0;
    const std::string_view bytes = Take(sizeof(value));
    if (ok_) std::memcpy(&value, bytes.data(), sizeof(value));
    return value;
  }

  std::string_view TakeBlock() { return Take(TakeInteger()); }

 private:
  std::string_view rest_;
  bool ok_ = true;
};

}  // namespace lathe
