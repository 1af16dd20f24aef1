#include "runtime/text/chat_messages.h"

#include <algorithm>

#include "runtime/text/jinja/json.h"

namespace lathe {
namespace {

using jinja::Dict;
using jinja::Fail;
using jinja::List;
using jinja::Text;
using jinja::Value;
using NoContent = MessageShape::NoContent;
using Parts = MessageShape::Parts;

Value Field(const Value& object, std::string_view name) {
  const Value* found = object.Is<Dict>() ? FindName(object.AsDict(), name) : nullptr;
  return found ? *found : Value();
}

Value With(const Value& object, const char* name, Value value) {
  Dict fields = object.AsDict();
  Set(fields, name, std::move(value));
  return fields;
}

// Templates build control tokens from roles, as in "<|" + role + "|>". So the usual roles count as
// the template's own text, while a role such as "end" stays plain.
Value ShapeRole(const Value& role) {
  if (!role.Is<Text>()) Fail("a message must be an object with a string \"role\"");
  for (const char* usual : {"system", "developer", "user", "assistant", "model", "tool", "function",
                            "ipython", "observation"}) {
    if (role.IsText(usual)) return usual;
  }
  return role;
}

// A tool's result may be any JSON, so its list is one of parts only if it looks like one.
bool HasParts(const Value& message) {
  const Value content = Field(message, "content");
  const auto is_typed = [](const Value& part) { return Field(part, "type").IsDefined(); };
  const bool is_result =
      Field(message, "role").IsText("tool") || Field(message, "role").IsText("ipython");
  return content.Is<List>() && (!is_result || std::ranges::any_of(*content.If<List>(), is_typed));
}

Value ShapeParts(const Value& parts, Parts shape) {
  Text joined;
  for (const Value& part : *parts.If<List>()) {
    const Value type = Field(part, "type"), text = Field(part, "text");
    if (type.Is<Text>() && !type.IsText("text")) {
      Fail("content of type '", type.AsText().view(), "' is not supported; send only text");
    }
    if (!type.Is<Text>() || !text.Is<Text>()) {
      Fail(R"(a part of the content must be {"type": "text", "text": "..."})");
    }
    joined.Append(text.AsText());
  }
  if (shape == Parts::kAsGiven) return parts;
  if (shape == Parts::kAsOnePart) return List{Dict{{"type", "text"}, {"text", joined}}};
  return shape == Parts::kJoined ? joined : Text();
}

// The arguments are in the call's "function" or, in the short form, in the call itself.
Value ShapeCall(const Value& call, MessageShape shape, ShapedMessages& result) {
  if (const Value function = Field(call, "function"); function.Is<Dict>()) {
    return With(call, "function", ShapeCall(function, shape, result));
  }
  const Value arguments = Field(call, "arguments");
  if (!arguments.Is<Text>()) return call;
  result.has_string_arguments = true;
  if (!shape.parse_arguments) return call;
  const auto parsed = jinja::ParseJson(arguments.IsTrue() ? arguments.AsText().view() : "{}");
  if (!parsed.ok()) Fail("a tool call's arguments are not JSON: ", parsed.status().message());
  return With(call, "arguments", *parsed);
}

// What transformers does to every message: it drops null fields, and gives the reasoning under both
// of the names that templates read.
Value Standardize(const Value& message) {
  const Value role = ShapeRole(Field(message, "role"));
  Dict fields = message.AsDict();
  Set(fields, "role", role);
  std::erase_if(fields, [](const auto& field) { return field.second.IsMissing(); });
  for (const char* name : {"reasoning_content", "thinking", "reasoning"}) {
    const Value reasoning = Field(message, name);
    if (reasoning.IsMissing()) continue;
    const Value* own = FindName(fields, "thinking");
    const Value thinking = own ? *own : reasoning;
    std::erase_if(fields, [](const auto& field) { return field.first.IsText("thinking"); });
    fields.emplace(fields.begin(), "thinking", thinking);
    Set(fields, "reasoning_content", reasoning);
    break;
  }
  return fields;
}

Value ShapeMessage(const Value& original, MessageShape shape, ShapedMessages& result) {
  Value message = Standardize(original);
  // Most likely a misspelled key, and filling it in would ask the model an empty question.
  if (Field(original, "role").IsText("user") && !Field(original, "content").IsDefined()) {
    Fail("a user message needs a \"content\"");
  }
  if (const Value content = Field(message, "content"); content.IsMissing()) {
    result.lacks_content = true;
    if (shape.no_content == NoContent::kNull) message = With(message, "content", jinja::None{});
    if (shape.no_content == NoContent::kEmpty) message = With(message, "content", "");
  } else if (HasParts(message)) {
    result.has_parts = true;
    message = With(message, "content", ShapeParts(content, shape.parts));
  }
  if (const Value given = Field(message, "tool_calls"); !given.IsMissing()) {
    if (!given.Is<List>()) Fail("\"tool_calls\" must be a list");
    List calls = given.Items();
    for (Value& call : calls) call = ShapeCall(call, shape, result);
    message = With(message, "tool_calls", std::move(calls));
  }
  return message;
}

}  // namespace

absl::StatusOr<ShapedMessages> ShapeMessages(const List& messages, MessageShape shape) {
  ShapedMessages result;
  List shaped;
  try {
    for (const Value& message : messages) shaped.push_back(ShapeMessage(message, shape, result));
    result.messages = shaped;
  } catch (const jinja::Error& error) {
    return WithContext(error.ToStatus(), "messages[", shaped.size(), "]");
  }
  return result;
}

}  // namespace lathe
