// Reads a request's JSON by type. The first error is kept, so a reader needs no checks of its own.
#pragma once

#include <cstdint>
#include <initializer_list>
#include <limits>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "support/json.h"

namespace lathe::server {

// An object, within bounds on its depth and on the work of reading it.
absl::StatusOr<Json> ParseBody(std::string_view body);

// A place in the request. Null counts as absent, and a value of the wrong type reads as absent.
class Field {
 public:
  Field(const Json& body, absl::Status& first_error) : value_(&body), error_(&first_error) {}

  explicit operator bool() const;
  const Json& json() const { return *value_; }

  Field operator[](std::string_view key) const;
  // The first that is present of several names for one thing.
  Field AnyOf(std::initializer_list<std::string_view> keys) const;
  Field Required() const;

  std::vector<Field> Items() const;
  std::string String(std::string_view otherwise = "") const;
  // One of the `names`. Absent, it is the first.
  std::string OneOf(std::initializer_list<std::string_view> names) const;
  std::optional<bool> Bool() const;
  std::optional<float> Number(float least, float most = std::numeric_limits<float>::max()) const;
  std::optional<int64_t> Integer(int64_t least,
                                 int64_t most = std::numeric_limits<int64_t>::max()) const;

  // The message is the field's path, and then the cause.
  void Refuse(std::string_view cause) const;
  // Refuses each of these members that is more than false, zero or empty.
  void RefuseAny(std::initializer_list<std::string_view> keys,
                 std::string_view cause = "is not supported; leave it out") const;

 private:
  Field Child(const Json& value, std::string path) const;
  // Whether it is present and fits. If it is present and does not, that is the error.
  bool Expect(bool fits, std::string_view kind) const;

  const Json* value_;
  absl::Status* error_;
  std::string path_;
};

}  // namespace lathe::server
