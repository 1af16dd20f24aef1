// The GGUF container: one file's metadata and tensor records, read in place from its mapping.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <optional>
#include <string_view>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "support/files.h"

namespace lathe {

inline constexpr std::string_view kGgufMagic = "GGUF";

struct GgufTensorRecord {
  std::string_view name;
  std::vector<int64_t> shape;  // Row-major, so the reverse of the file's order.
  uint32_t type = 0;           // A ggml type id.
  uint64_t offset = 0;         // From the start of data(); not yet checked against its size.
};

// Every string_view points into the mapping, and lives as long as this object or a copy of it.
class GgufFile {
 public:
  static absl::StatusOr<GgufFile> Open(const std::filesystem::path& path);

  const std::filesystem::path& path() const { return path_; }
  const std::vector<GgufTensorRecord>& tensors() const { return tensors_; }
  const FileSlice& data() const { return data_; }
  int64_t alignment() const { return alignment_; }

  // Each key with its whole record, still encoded, in the file's order.
  const std::vector<std::pair<std::string_view, Bytes>>& entries() const { return entries_; }
  bool Has(std::string_view key) const { return values_.contains(key); }
  std::vector<std::string_view> KeysStartingWith(std::string_view prefix) const;

  // An absent key gives the fallback, or an error if there is none. A value of the wrong type is an
  // error; integers of any width pass as integers and as reals. Errors name the file and the key.
  absl::StatusOr<int64_t> Integer(std::string_view key, std::optional<int64_t> fallback = {}) const;
  absl::StatusOr<double> Real(std::string_view key, std::optional<double> fallback = {}) const;
  absl::StatusOr<bool> Bool(std::string_view key, std::optional<bool> fallback = {}) const;
  absl::StatusOr<std::string_view> String(std::string_view key,
                                          std::optional<std::string_view> fallback = {}) const;

  // An absent key gives no elements, and a scalar gives one.
  absl::StatusOr<std::vector<bool>> Bools(std::string_view key) const;
  absl::StatusOr<std::vector<int64_t>> Integers(std::string_view key) const;
  absl::StatusOr<std::vector<double>> Reals(std::string_view key) const;
  absl::StatusOr<std::vector<std::string_view>> Strings(std::string_view key) const;

 private:
  // `count` elements of one type, still encoded.
  struct Value {
    uint32_t type = 0;
    uint64_t count = 1;
    Bytes bytes;
  };

  absl::Status Parse();
  template <typename T>
  absl::StatusOr<std::vector<T>> Elements(std::string_view key) const;
  template <typename T>
  absl::StatusOr<T> Scalar(std::string_view key, std::optional<T> fallback) const;

  std::filesystem::path path_;
  std::map<std::string_view, Value> values_;
  std::vector<std::pair<std::string_view, Bytes>> entries_;
  std::vector<GgufTensorRecord> tensors_;
  FileSlice data_;
  int64_t alignment_ = 0;
};

}  // namespace lathe
