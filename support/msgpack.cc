#include "support/msgpack.h"

#include <cstdint>
#include <vector>

#include "support/records.h"

namespace lathe {
namespace {

constexpr size_t kDeepest = 32;

uint64_t TakeBigEndian(RecordReader& in, int bytes) {
  uint64_t value = 0;
  for (const uint8_t byte : in.Take(bytes)) value = value << 8 | byte;
  return value;
}

// Passes over a value, but for its elements, and returns how many those are. A map's keys count.
absl::StatusOr<uint64_t> SkipToElements(RecordReader& in) {
  const auto tag = static_cast<int>(TakeBigEndian(in, 1));
  const auto within = [tag](int first, int last) { return tag >= first && tag <= last; };
  if (within(0x80, 0x8F)) return 2 * (tag - 0x80);
  if (within(0x90, 0x9F)) return tag - 0x90;
  if (within(0xDC, 0xDD)) return TakeBigEndian(in, 2 << (tag - 0xDC));
  if (within(0xDE, 0xDF)) return 2 * TakeBigEndian(in, 2 << (tag - 0xDE));
  if (within(0xC4, 0xC9) || within(0xD4, 0xD8)) return Invalid("a value is of an unknown kind");
  if (within(0xA0, 0xBF)) in.Take(tag - 0xA0);                            // Strings.
  if (within(0xD9, 0xDB)) in.Take(TakeBigEndian(in, 1 << (tag - 0xD9)));  // Longer strings.
  if (within(0xCA, 0xD3)) in.Take(1 << tag % 4);                          // Numbers.
  return 0;
}

// The library's parser recurses without a limit.
absl::Status CheckNesting(std::string_view bytes) {
  RecordReader in(bytes);
  std::vector<uint64_t> left = {1};  // Of the elements of each open array or map.
  while (!left.empty()) {
    if (left.back()-- == 0) {
      left.pop_back();
      continue;
    }
    ASSIGN_OR_RETURN(const uint64_t elements, SkipToElements(in));
    if (!in.ok()) return Invalid("it is cut short");
    if (elements == 0) continue;
    if (left.size() > kDeepest) return Invalid("it is nested more than ", kDeepest, " levels deep");
    left.push_back(elements);
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status ReadMsgpack(std::string_view bytes,
                         absl::FunctionRef<void(const nlohmann::json&)> read) try {
  RETURN_IF_ERROR(WithContext(CheckNesting(bytes), "malformed data"));
  read(nlohmann::json::from_msgpack(bytes));
  return absl::OkStatus();
} catch (const nlohmann::json::exception& error) {
  return Invalid("malformed data: ", error.what());
} catch (const std::range_error& error) {
  return Invalid("malformed data: ", error.what());
}

}  // namespace lathe
