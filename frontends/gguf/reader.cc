#include "frontends/gguf/reader.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <iterator>
#include <type_traits>
#include <utility>

#include "frontends/model_file.h"
#include "frontends/tensors.h"
#include "support/arithmetic.h"
#include "support/status.h"

namespace lathe {
namespace {

static_assert(std::endian::native == std::endian::little);

enum Type : uint32_t {
  kU8,
  kI8,
  kU16,
  kI16,
  kU32,
  kI32,
  kF32,
  kBool,
  kString,
  kArray,
  kU64,
  kI64,
  kF64
};
constexpr uint64_t kElementBytes[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

constexpr uint64_t kMostTensors = 1 << 20;
constexpr uint64_t kMostKeys = 1 << 16;
constexpr uint64_t kMostElements = 1 << 23;  // Of all the keys together.
constexpr uint32_t kHighestRank = 4;

// Reading past the end gives zeros and is remembered, so a caller checks once for each record.
class Cursor {
 public:
  explicit Cursor(Bytes bytes) : rest_(bytes) {}

  Bytes Take(uint64_t size) {
    overran_ = overran_ || size > rest_.size();
    if (overran_) return {};
    return std::exchange(rest_, rest_.subspan(size)).first(size);
  }
  template <typename T>
  T Read() {
    T value{};
    const Bytes bytes = Take(sizeof value);
    if (!overran_) std::memcpy(&value, bytes.data(), sizeof value);
    return value;
  }
  std::string_view String() { return AsText(Take(Read<uint64_t>())); }

  Bytes rest() const { return rest_; }
  bool overran() const { return overran_; }

 private:
  Bytes rest_;
  bool overran_ = false;
};

// Nothing if a T cannot hold an element of that type.
template <typename T>
std::optional<T> ReadElement(Cursor& in, uint32_t type) {
  if constexpr (std::is_same_v<T, std::string_view>) {
    if (type == kString) return in.String();
  } else if constexpr (std::is_same_v<T, bool>) {
    if (type == kBool) return in.Read<uint8_t>() != 0;
  } else if constexpr (std::is_same_v<T, double>) {
    if (type == kF32) return in.Read<float>();
    if (type == kF64) return in.Read<double>();
    return ReadElement<int64_t>(in, type);
  } else {
    if (type == kU8) return in.Read<uint8_t>();
    if (type == kI8) return in.Read<int8_t>();
    if (type == kU16) return in.Read<uint16_t>();
    if (type == kI16) return in.Read<int16_t>();
    if (type == kU32) return in.Read<uint32_t>();
    if (type == kI32) return in.Read<int32_t>();
    if (type == kU64) return std::min<uint64_t>(in.Read<uint64_t>(), INT64_MAX);
    if (type == kI64) return in.Read<int64_t>();
  }
  return std::nullopt;
}

template <typename T>
constexpr const char* kKind = std::is_same_v<T, std::string_view> ? "text"
                              : std::is_same_v<T, bool>           ? "true or false"
                              : std::is_same_v<T, double>         ? "a number"
                                                                  : "an integer";

absl::Status CheckVersion(uint32_t version, const std::filesystem::path& path) {
  if (version == 2 || version == 3) return absl::OkStatus();
  if (version != 0 && version % 0x10000 == 0) {
    return Invalid(path, " is a big-endian GGUF file; get the little-endian one");
  }
  return Invalid(path, " has GGUF version ", version,
                 ", and lathe reads versions 2 and 3; convert the model again");
}

}  // namespace

absl::StatusOr<GgufFile> GgufFile::Open(const std::filesystem::path& path) {
  GgufFile file;
  file.path_ = path;
  ASSIGN_OR_RETURN(file.data_.file, MapModelFile(path));
  RETURN_IF_ERROR(file.Parse());
  return file;
}

absl::Status GgufFile::Parse() {
  const Bytes whole = data_.file->bytes();
  const Bytes room = whole.first(std::min<size_t>(whole.size(), kLongestHeader));
  Cursor in(room);
  const auto cut_short = [&] {
    if (room.size() == whole.size()) return Truncated(path_, "it ends inside its header");
    return Damaged(path_, Cat("its header is longer than ", kLongestHeader, " bytes"));
  };

  if (AsText(in.Take(4)) != kGgufMagic) return Damaged(path_, "it does not start as GGUF does");
  const auto version = in.Read<uint32_t>();
  const auto tensor_count = in.Read<uint64_t>();
  const auto key_count = in.Read<uint64_t>();
  if (in.overran()) return cut_short();
  RETURN_IF_ERROR(CheckVersion(version, path_));
  if (tensor_count > kMostTensors || key_count > kMostKeys) {
    return Damaged(path_, Cat("it claims ", tensor_count, " tensors and ", key_count,
                              " keys, and the limits are ", kMostTensors, " and ", kMostKeys));
  }

  for (uint64_t i = 0, elements = 0; i < key_count; ++i) {
    const Bytes record = in.rest();
    const std::string_view key = in.String();
    Value value{.type = in.Read<uint32_t>()};
    if (value.type == kArray) value = {.type = in.Read<uint32_t>(), .count = in.Read<uint64_t>()};
    if (value.type == kArray || value.type >= std::size(kElementBytes)) {
      return Damaged(path_, Cat("key ", Quote(key), " has an impossible type"));
    }
    if (value.count > kMostElements - elements) {
      return Damaged(path_,
                     Cat("its keys hold more than ", kMostElements, " values, up to ", Quote(key)));
    }
    elements += value.count;
    const Bytes start = in.rest();
    in.Take(value.count * kElementBytes[value.type]);
    for (uint64_t k = 0; value.type == kString && k < value.count && !in.overran(); ++k)
      in.String();
    if (in.overran()) return cut_short();
    value.bytes = start.first(start.size() - in.rest().size());
    entries_.emplace_back(key, record.first(record.size() - in.rest().size()));
    if (!values_.emplace(key, value).second) {
      return Damaged(path_, Cat("key ", Quote(key), " appears twice"));
    }
  }

  for (uint64_t i = 0; i < tensor_count; ++i) {
    GgufTensorRecord& tensor = tensors_.emplace_back();
    tensor.name = in.String();
    const auto rank = in.Read<uint32_t>();
    if (rank > kHighestRank) {
      return Damaged(path_, Cat("tensor ", Quote(tensor.name), " has ", rank, " dimensions"));
    }
    tensor.shape.resize(rank);
    std::generate(tensor.shape.rbegin(), tensor.shape.rend(), [&] { return in.Read<int64_t>(); });
    tensor.type = in.Read<uint32_t>();
    tensor.offset = in.Read<uint64_t>();
    if (in.overran()) return cut_short();
  }

  ASSIGN_OR_RETURN(alignment_, Integer("general.alignment", 32));
  if (alignment_ < 1 || alignment_ > INT32_MAX) {
    return Damaged(path_, Cat("general.alignment is ", alignment_));
  }
  // A file with no tensors may end before its padding.
  const int64_t start = RoundUp(std::ssize(room) - std::ssize(in.rest()), alignment_);
  data_.bytes = whole.subspan(std::min<size_t>(start, whole.size()));
  return absl::OkStatus();
}

std::vector<std::string_view> GgufFile::KeysStartingWith(std::string_view prefix) const {
  std::vector<std::string_view> keys;
  for (const auto& [key, value] : values_) {
    if (key.starts_with(prefix)) keys.push_back(key);
  }
  return keys;
}

template <typename T>
absl::StatusOr<std::vector<T>> GgufFile::Elements(std::string_view key) const {
  std::vector<T> elements;
  const auto found = values_.find(key);
  if (found == values_.end()) return elements;
  const Value& value = found->second;
  Cursor in(value.bytes);
  elements.reserve(value.count);
  while (elements.size() < value.count) {
    const std::optional<T> element = ReadElement<T>(in, value.type);
    if (!element) return Damaged(path_, Cat("key ", Quote(key), " should hold ", kKind<T>));
    elements.push_back(*element);
  }
  return elements;
}

template <typename T>
absl::StatusOr<T> GgufFile::Scalar(std::string_view key, std::optional<T> fallback) const {
  if (!Has(key) && fallback) return *fallback;
  if (!Has(key)) return Damaged(path_, Cat("key ", Quote(key), " is missing"));
  ASSIGN_OR_RETURN(const std::vector<T> elements, Elements<T>(key));
  if (elements.size() == 1) return T{elements[0]};
  return Damaged(path_, Cat("key ", Quote(key), " should hold one value, not ", elements.size()));
}

absl::StatusOr<int64_t> GgufFile::Integer(std::string_view key,
                                          std::optional<int64_t> fallback) const {
  return Scalar(key, fallback);
}
absl::StatusOr<double> GgufFile::Real(std::string_view key, std::optional<double> fallback) const {
  return Scalar(key, fallback);
}
absl::StatusOr<bool> GgufFile::Bool(std::string_view key, std::optional<bool> fallback) const {
  return Scalar(key, fallback);
}
absl::StatusOr<std::string_view> GgufFile::String(std::string_view key,
                                                  std::optional<std::string_view> fallback) const {
  return Scalar(key, fallback);
}
absl::StatusOr<std::vector<bool>> GgufFile::Bools(std::string_view key) const {
  return Elements<bool>(key);
}
absl::StatusOr<std::vector<int64_t>> GgufFile::Integers(std::string_view key) const {
  return Elements<int64_t>(key);
}
absl::StatusOr<std::vector<double>> GgufFile::Reals(std::string_view key) const {
  return Elements<double>(key);
}
absl::StatusOr<std::vector<std::string_view>> GgufFile::Strings(std::string_view key) const {
  return Elements<std::string_view>(key);
}

}  // namespace lathe
