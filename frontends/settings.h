// Typed, range-checked reading of a JSON object, or of the GGUF keys under a prefix.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "support/json.h"

namespace lathe {

class GgufFile;

// Keeps the first error, so that a reader asks for all it needs and checks status() once. A getter
// that fails returns a harmless value. Null counts as absent, and an absent key with no fallback is
// an error.
class Settings {
 public:
  static absl::StatusOr<Settings> Parse(std::string_view text, const std::string& source);
  static absl::StatusOr<Settings> Read(const std::filesystem::path& path);
  static absl::StatusOr<Settings> ReadIfPresent(const std::filesystem::path& path);
  // A list of equal values, as some files give for each layer, reads as that value.
  static Settings FromGguf(const GgufFile& file, const std::string& prefix);

  std::vector<std::string> Keys() const;
  bool Contains(std::string_view key) const;  // Even as null.
  bool Has(std::string_view key) const;
  bool IsNumber(std::string_view key) const;
  bool IsNull(std::string_view key) const;
  bool IsString(std::string_view key) const;
  bool IsObject(std::string_view key) const;

  int64_t Integer(std::string_view key, int64_t low, int64_t high,
                  std::optional<int64_t> fallback = {}) const;
  double Real(std::string_view key, double low, double high,
              std::optional<double> fallback = {}) const;
  bool Bool(std::string_view key, bool fallback) const;
  std::string String(std::string_view key, std::optional<std::string_view> fallback = {}) const;
  // Any value, as messages show it: 7, true or 'silu'.
  std::string Text(std::string_view key) const;
  // Empty if absent. Its errors are this object's too.
  Settings Object(std::string_view key) const;

  // An absent key gives no elements, and a scalar gives one.
  std::vector<bool> Bools(std::string_view key) const;
  std::vector<int64_t> Integers(std::string_view key) const;
  std::vector<double> Reals(std::string_view key) const;  // True and false are 1 and 0.
  std::vector<std::string> Strings(std::string_view key) const;
  std::vector<Settings> Objects(std::string_view key) const;

  // Records "source: key is VALUE, but `complaint`".
  void Refuse(std::string_view key, std::string_view complaint) const;
  absl::Status status() const;

 private:
  struct Document;
  Settings(SortedJson root, std::string source, std::string prefix);
  const SortedJson& Find(std::string_view key) const;
  std::vector<const SortedJson*> Elements(std::string_view key) const;
  Settings Child(std::string_view key, const SortedJson& value) const;

  std::shared_ptr<Document> document_;
  const SortedJson* object_;
  std::string prefix_;  // Of keys in messages.
};

}  // namespace lathe
