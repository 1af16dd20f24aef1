#include "runtime/grammar/grammar.h"

#include <nlohmann/json.hpp>
#include <utility>

namespace lathe {

Grammar Grammar::Sequence(std::vector<Grammar> parts) { return {.parts = std::move(parts)}; }

Grammar Grammar::Choice(std::vector<Grammar> parts) {
  return {.kind = Kind::kChoice, .parts = std::move(parts)};
}

Grammar Grammar::Optional(Grammar part) { return Choice({std::move(part), Grammar()}); }

Grammar Grammar::Repeat(Grammar part) {
  return {.kind = Kind::kRepeat, .parts = {std::move(part)}};
}

Grammar Grammar::Literal(std::string text) {
  return {.kind = Kind::kLiteral, .text = std::move(text)};
}

Grammar Grammar::Text(std::vector<std::string> excluded) {
  return {.kind = Kind::kText, .excluded = std::move(excluded)};
}

Grammar Grammar::Through(std::string marker) {
  Grammar text = Text({marker});
  return Sequence({std::move(text), Literal(std::move(marker))});
}

Grammar Grammar::Space() { return {.kind = Kind::kSpace}; }

Grammar Grammar::Schema(const Json& schema, std::string name) {
  const auto root = std::make_shared<const Json>(schema);
  return Schema(root, *root, std::move(name));
}

Grammar Grammar::Schema(std::shared_ptr<const Json> root, const Json& schema, std::string name) {
  return {
      .kind = Kind::kSchema, .text = std::move(name), .root = std::move(root), .schema = &schema};
}

}  // namespace lathe
