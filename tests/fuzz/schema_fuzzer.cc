// The parts of an input: a JSON schema, and the text that a model would like to write.
#include <nlohmann/json.hpp>

#include "runtime/grammar/validator.h"
#include "tests/fuzz/support/parts.h"
#include "tests/fuzz/support/require.h"
#include "tests/fuzz/support/walk.h"

namespace lathe::fuzz {
namespace {

// A grammar cannot see that a key repeats, nor what parsing rounds a long number to.
bool ReadsBackAsWritten(const Json& value, std::string text) {
  std::string written = value.dump();
  for (std::string* one : {&text, &written}) {
    std::erase_if(*one, [](char byte) { return byte == ' ' || byte == '\n'; });
  }
  return text == written;
}

void Fuzz(std::string_view source, std::string_view wanted) {
  const absl::StatusOr<Json> schema = ParseJson(source, "the schema");
  if (!schema.ok()) return;
  const std::optional<std::string> text = Walk(Grammar::Schema(*schema), wanted);
  if (!text) return;
  const Json value = Json::parse(*text, nullptr, /*allow_exceptions=*/false);
  Require(!value.is_discarded(), "this is not JSON: ", *text);
  if (!ReadsBackAsWritten(value, *text)) return;
  grammar::Budget budget;
  grammar::SchemaReader reader(budget);
  const bool meets = grammar::Meets(value, {reader.Read(*schema, *schema).value()}, budget);
  Require(meets || budget.exhausted(), "this does not meet the schema: ", *text);
}

}  // namespace
}  // namespace lathe::fuzz

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const auto [schema, wanted] = lathe::fuzz::PartsOf<2>(data, size);
  lathe::fuzz::Fuzz(schema, wanted);
  return 0;
}
