// Plain structs as MessagePack maps with named fields. A heavy header: keep it out of other
// headers.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <string_view>

#include "support/status.h"

// Makes a struct serializable. The list fails to compile unless it names every field.
#define LATHE_SERIALIZED_FIELDS(Type, ...)               \
  NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Type, __VA_ARGS__)  \
  inline void NamesEveryField(const Type& object) {      \
    [[maybe_unused]] const auto& [__VA_ARGS__] = object; \
  }

namespace lathe {

template <typename Struct>
std::string ToMsgpack(const Struct& object) {
  std::string bytes;
  nlohmann::json::to_msgpack(nlohmann::json(object), bytes);
  return bytes;
}

// The parser recurses, so give it only bytes whose checksum has been verified.
template <typename Struct>
absl::StatusOr<Struct> FromMsgpack(std::string_view bytes) {
  try {
    return nlohmann::json::from_msgpack(bytes).get<Struct>();
  } catch (const nlohmann::json::exception& error) {
    return Invalid("malformed data: ", error.what());
  }
}

}  // namespace lathe
