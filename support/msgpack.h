// Plain structs as MessagePack maps with named fields. A heavy header: keep it out of other
// headers.
#pragma once

#include <nlohmann/json.hpp>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>

#include "absl/functional/function_ref.h"
#include "support/status.h"

// Makes a struct serializable. The list fails to compile unless it names every field.
#define LATHE_SERIALIZED_FIELDS(Type, ...)                          \
  inline void to_json(nlohmann::json& json, const Type& object) {   \
    [[maybe_unused]] const auto& [__VA_ARGS__] = object;            \
    NLOHMANN_JSON_PASTE(LATHE_PUT, __VA_ARGS__)                     \
  }                                                                 \
  inline void from_json(const nlohmann::json& json, Type& object) { \
    NLOHMANN_JSON_PASTE(LATHE_GET, __VA_ARGS__)                     \
  }
#define LATHE_PUT(field) json[#field] = object.field;
#define LATHE_GET(field) GetField(json.at(#field), object.field);

namespace lathe {

// As get_to, which would cast any number to an integer field, whether or not it fits.
template <typename Field>
void GetField(const nlohmann::json& json, Field& field) {
  if constexpr (std::is_enum_v<Field>) {
    std::underlying_type_t<Field> number = 0;
    GetField(json, number);
    field = static_cast<Field>(number);
  } else if constexpr (std::is_integral_v<Field> && !std::is_same_v<Field, bool>) {
    if (!json.is_number_integer() || json != json.get_to(field)) {
      throw std::range_error("a field holds no integer of its size");
    }
  } else if constexpr (requires { field.emplace_back(); }) {
    for (const nlohmann::json& element : json.get_ref<const nlohmann::json::array_t&>()) {
      GetField(element, field.emplace_back());
    }
  } else if constexpr (requires { typename Field::mapped_type; }) {
    for (const auto& [key, value] : json.get_ref<const nlohmann::json::object_t&>()) {
      GetField(value, field[key]);
    }
  } else {
    json.get_to(field);
  }
}

template <typename Struct>
std::string ToMsgpack(const Struct& object) {
  std::string bytes;
  nlohmann::json::to_msgpack(nlohmann::json(object), bytes);
  return bytes;
}

// Gives `read` the parsed value. What GetField throws there becomes the status.
absl::Status ReadMsgpack(std::string_view bytes,
                         absl::FunctionRef<void(const nlohmann::json&)> read);

template <typename Struct>
absl::StatusOr<Struct> FromMsgpack(std::string_view bytes) {
  Struct object;
  RETURN_IF_ERROR(ReadMsgpack(bytes, [&](const nlohmann::json& json) { GetField(json, object); }));
  return object;
}

}  // namespace lathe
