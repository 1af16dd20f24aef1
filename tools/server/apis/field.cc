#include "tools/server/apis/field.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "runtime/markup/tools.h"
#include "support/status.h"
#include "tools/server/apis/errors.h"

namespace lathe::server {
namespace {

constexpr size_t kMostItems = 100'000;

std::string Describe(const Json& value) {
  if (value.is_structured()) return value.is_array() ? "a list" : "an object";
  constexpr size_t kMostBytes = 60;
  const std::string text = value.is_number_float() ? Cat(value.get<double>()) : Dump(value);
  return text.size() > kMostBytes ? text.substr(0, kMostBytes) + "..." : text;
}

template <typename T>
std::string Range(T least, T most) {
  if (most == std::numeric_limits<T>::max()) return Cat(" of ", least, " or more");
  return Cat(" from ", least, " to ", most);
}

}  // namespace

absl::StatusOr<Json> ParseBody(std::string_view body) {
  absl::StatusOr<Json> value = ParseJson(body, "request");
  if (!value.ok()) return Invalid(value.status().message());
  if (!value->is_object()) return Invalid("the request must be a JSON object");
  return value;
}

Field::operator bool() const { return !value_->is_null(); }

Field Field::Child(const Json& value, std::string path) const {
  Field child(value, *error_);
  child.path_ = std::move(path);
  return child;
}

Field Field::operator[](std::string_view key) const {
  Expect(value_->is_object(), "an object");
  return Child(MemberOf(*value_, key), (path_.empty() ? "" : path_ + ".").append(key));
}

Field Field::AnyOf(std::initializer_list<std::string_view> keys) const {
  for (const std::string_view key : keys) {
    if (Field member = (*this)[key]) return member;
  }
  return (*this)[*keys.begin()];
}

Field Field::Required() const {
  if (!*this) Refuse("is missing");
  return *this;
}

std::vector<Field> Field::Items() const {
  std::vector<Field> items;
  if (!Expect(value_->is_array(), "a list")) return items;
  if (value_->size() > kMostItems) Refuse(Cat("has more than ", kMostItems, " items; send fewer"));
  if (!error_->ok()) return items;
  for (const Json& item : *value_) {
    items.push_back(Child(item, path_ + "[" + std::to_string(items.size()) + "]").Required());
  }
  return items;
}

std::string Field::String(std::string_view otherwise) const {
  return Expect(value_->is_string(), "a string") ? value_->get<std::string>()
                                                 : std::string(otherwise);
}

std::string Field::OneOf(std::initializer_list<std::string_view> names) const {
  std::string name = String(*names.begin());
  if (std::ranges::count(names, std::string_view(name)) > 0) return name;
  std::string list;
  for (const std::string_view other : names) list += Cat(list.empty() ? "" : ", ", other);
  Refuse(Cat("is ", Describe(*value_), ", which is not supported; use one of: ", list));
  return std::string(*names.begin());
}

std::optional<bool> Field::Bool() const {
  if (!Expect(value_->is_boolean(), "true or false")) return std::nullopt;
  return value_->get<bool>();
}

std::optional<float> Field::Number(float least, float most) const {
  const double number = value_->is_number() ? value_->get<double>() : NAN;
  if (number >= least && number <= most) return static_cast<float>(number);
  if (*this) Expect(false, "a number" + Range(least, most));
  return std::nullopt;
}

std::optional<int64_t> Field::Integer(int64_t least, int64_t most) const {
  // Some clients write 40 as 40.0.
  const double number = value_->is_number() ? value_->get<double>() : NAN;
  const bool fits = value_->is_number_unsigned()
                        ? std::in_range<int64_t>(value_->get<uint64_t>())
                        : value_->is_number_integer() || std::abs(number) < 0x1p63;
  if (fits && number == std::trunc(number)) {
    const auto integer = value_->get<int64_t>();
    if (integer >= least && integer <= most) return integer;
  }
  if (*this) Expect(false, "a whole number" + Range(least, most));
  return std::nullopt;
}

void Field::Refuse(std::string_view cause) const {
  if (error_->ok()) *error_ = InvalidField(path_, cause);
}

void Field::RefuseAny(std::initializer_list<std::string_view> keys, std::string_view cause) const {
  for (const std::string_view key : keys) {
    const Field member = (*this)[key];
    const Json& value = member.json();
    const bool off = value.is_null() || value == false || value == 0 ||
                     (value.is_string() && member.String().empty()) ||
                     (value.is_array() && value.empty());
    if (!off) member.Refuse(cause);
  }
}

bool Field::Expect(bool fits, std::string_view kind) const {
  if (!*this) return false;
  if (!fits && error_->ok()) Refuse(Cat("is ", Describe(*value_), ", but must be ", kind));
  return fits;
}

}  // namespace lathe::server
