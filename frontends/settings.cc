#include "frontends/settings.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>
#include <utility>

#include "frontends/gguf/reader.h"
#include "frontends/model_file.h"
#include "support/side_file.h"
#include "support/status.h"

namespace lathe {
namespace {

// Some writers spell every number with a decimal point.
std::optional<int64_t> AsInteger(const SortedJson& value) {
  if (!value.is_number()) return std::nullopt;
  const auto real = value.get<double>();
  if (real != std::trunc(real) || std::abs(real) >= 0x1p63) return std::nullopt;
  return value.get<int64_t>();
}

std::string Describe(const SortedJson& value) {
  if (value.is_null()) return "missing";
  if (value.is_number_float()) return Cat(value.get<double>());
  if (value.is_string()) return Quote(value.get_ref<const std::string&>());
  const std::string text = value.dump(-1, ' ', true, SortedJson::error_handler_t::replace);
  return text.size() <= 80 ? text : text.substr(0, 80) + "...";
}

template <typename T>
SortedJson Collapsed(const std::vector<T>& list) {
  const bool uniform = !list.empty() && std::equal(list.begin() + 1, list.end(), list.begin());
  return uniform ? SortedJson(T{list[0]}) : SortedJson(list);
}

SortedJson GgufValue(const GgufFile& file, std::string_view key) {
  if (const auto integers = file.Integers(key); integers.ok()) return Collapsed(*integers);
  if (const auto reals = file.Reals(key); reals.ok()) return Collapsed(*reals);
  if (const auto texts = file.Strings(key); texts.ok()) {
    return Collapsed(std::vector<std::string>(texts->begin(), texts->end()));
  }
  if (const auto flags = file.Bools(key); flags.ok()) return Collapsed(*flags);
  return SortedJson::array();
}

}  // namespace

struct Settings::Document {
  SortedJson root;
  std::string source;
  absl::Status status;
};

Settings::Settings(SortedJson root, std::string source, std::string prefix)
    : document_(new Document{std::move(root), std::move(source)}),
      object_(&document_->root),
      prefix_(std::move(prefix)) {}

absl::StatusOr<Settings> Settings::Parse(std::string_view text, const std::string& source) {
  ASSIGN_OR_RETURN(SortedJson root, ParseJson<SortedJson>(text, source));
  if (!root.is_object()) return Damaged(source, "it should hold a JSON object");
  return Settings(std::move(root), source, "");
}

absl::StatusOr<Settings> Settings::Read(const std::filesystem::path& path) {
  RETURN_IF_ERROR(MapModelFile(path).status());  // It knows what a failed download leaves.
  ASSIGN_OR_RETURN(const std::string text, ReadSideFile(path));
  return Parse(text, path);
}

absl::StatusOr<Settings> Settings::ReadIfPresent(const std::filesystem::path& path) {
  return IsPresent(path) ? Read(path) : Parse("{}", path);
}

Settings Settings::FromGguf(const GgufFile& file, const std::string& prefix) {
  SortedJson root = SortedJson::object();
  for (const std::string_view key : file.KeysStartingWith(prefix)) {
    root[key.substr(prefix.size())] = GgufValue(file, key);
  }
  return {std::move(root), file.path(), prefix};
}

const SortedJson& Settings::Find(std::string_view key) const {
  static const SortedJson kNull;
  const auto found = object_->find(key);
  return found == object_->end() ? kNull : *found;
}

std::vector<std::string> Settings::Keys() const {
  std::vector<std::string> keys;
  if (!object_->is_object()) return keys;
  for (const auto& item : object_->items()) keys.push_back(item.key());
  return keys;
}

bool Settings::Has(std::string_view key) const { return !Find(key).is_null(); }
bool Settings::Contains(std::string_view key) const { return object_->contains(key); }
bool Settings::IsNull(std::string_view key) const { return Contains(key) && !Has(key); }
bool Settings::IsNumber(std::string_view key) const { return Find(key).is_number(); }
bool Settings::IsString(std::string_view key) const { return Find(key).is_string(); }
bool Settings::IsObject(std::string_view key) const { return Find(key).is_object(); }

int64_t Settings::Integer(std::string_view key, int64_t low, int64_t high,
                          std::optional<int64_t> fallback) const {
  const std::optional<int64_t> value = Has(key) ? AsInteger(Find(key)) : fallback;
  if (value && low <= *value && *value <= high) return *value;
  Refuse(key, Cat("it must be one integer from ", low, " to ", high));
  return low;
}

double Settings::Real(std::string_view key, double low, double high,
                      std::optional<double> fallback) const {
  if (!Has(key) && fallback) return *fallback;
  const double value = Find(key).is_number() ? Find(key).get<double>() : NAN;
  if (low <= value && value <= high) return value;
  Refuse(key, Cat("it must be a number from ", low, " to ", high));
  return low;
}

bool Settings::Bool(std::string_view key, bool fallback) const {
  if (Find(key).is_boolean()) return Find(key).get<bool>();
  if (Has(key)) Refuse(key, "it must be true or false");
  return fallback;
}

std::string Settings::String(std::string_view key, std::optional<std::string_view> fallback) const {
  if (IsString(key)) return Find(key).get<std::string>();
  if (Has(key) || !fallback) Refuse(key, "it must be a string");
  return std::string(fallback.value_or(""));
}

std::string Settings::Text(std::string_view key) const { return Describe(Find(key)); }

Settings Settings::Child(std::string_view key, const SortedJson& value) const {
  if (!value.is_object() && !value.is_null()) Refuse(key, "it must hold an object");
  Settings child = *this;
  child.object_ = &value;
  child.prefix_.append(key).append(".");
  return child;
}

Settings Settings::Object(std::string_view key) const { return Child(key, Find(key)); }

std::vector<const SortedJson*> Settings::Elements(std::string_view key) const {
  if (IsObject(key)) return {&Find(key)};
  std::vector<const SortedJson*> elements;
  for (const SortedJson& element : Find(key)) elements.push_back(&element);
  return elements;
}

std::vector<bool> Settings::Bools(std::string_view key) const {
  std::vector<bool> flags;
  for (const SortedJson* element : Elements(key)) {
    if (!element->is_boolean()) Refuse(key, "it must hold true or false");
    flags.push_back(*element == true);
  }
  return flags;
}

std::vector<int64_t> Settings::Integers(std::string_view key) const {
  std::vector<int64_t> integers;
  for (const SortedJson* element : Elements(key)) {
    const std::optional<int64_t> integer = AsInteger(*element);
    if (!integer) {
      Refuse(key, "it must hold integers");
      break;
    }
    integers.push_back(*integer);
  }
  return integers;
}

std::vector<double> Settings::Reals(std::string_view key) const {
  std::vector<double> reals;
  for (const SortedJson* element : Elements(key)) {
    if (!element->is_number() && !element->is_boolean()) {
      Refuse(key, "it must hold numbers");
      break;
    }
    reals.push_back(element->is_number() ? element->get<double>() : *element == true);
  }
  return reals;
}

std::vector<std::string> Settings::Strings(std::string_view key) const {
  std::vector<std::string> strings;
  for (const SortedJson* element : Elements(key)) {
    if (!element->is_string()) {
      Refuse(key, "it must hold strings");
      break;
    }
    strings.push_back(element->get<std::string>());
  }
  return strings;
}

std::vector<Settings> Settings::Objects(std::string_view key) const {
  std::vector<Settings> objects;
  for (const SortedJson* element : Elements(key)) objects.push_back(Child(key, *element));
  return objects;
}

void Settings::Refuse(std::string_view key, std::string_view complaint) const {
  if (!document_->status.ok()) return;
  document_->status = Invalid(document_->source, ": ", Quote(Cat(prefix_, key)), " is ",
                              Describe(Find(key)), ", but ", complaint);
}

absl::Status Settings::status() const { return document_->status; }

}  // namespace lathe
