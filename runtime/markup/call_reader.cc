#include "runtime/markup/call_reader.h"

#include <string>
#include <utility>
#include <vector>

namespace lathe {
namespace {

using Body = CallSpelling::Body;

// The text of a JSON string. Any other value stays as it is.
std::string Unquote(const std::string& json) {
  return json.starts_with('"') ? Json::parse(json).get<std::string>() : json;
}

// The members may come in any order, and beside others, such as an id.
bool ReadObject(Cursor& cursor, ReplyPiece& call) {
  if (!cursor.Take("{")) return false;
  do {
    const std::optional<std::string> key = cursor.TakeJson();
    if (!key || !key->starts_with('"') || !cursor.Take(":")) return false;
    const std::optional<std::string> value = cursor.TakeJson();
    if (!value) return false;
    if (*key == R"("name")" && value->starts_with('"')) call.name = Unquote(*value);
    if (*key == R"("arguments")" || *key == R"("parameters")") call.text = Unquote(*value);
  } while (cursor.Take(","));
  return cursor.Take("}");
}

// Bare text is a string, unless it reads as another type that the schema allows.
std::string BareValueAsJson(std::string_view text, const std::set<std::string>& types) {
  std::string json(FromPython(TrimSpace(text)));
  const bool fits =
      IsJson(json) && !json.starts_with('"') &&
      (!types.contains("string") || types.contains(SortedJson::parse(json).type_name()));
  return fits ? json : QuoteJson(text);
}

class TagReader {
 public:
  TagReader(Cursor& cursor, const CallSpelling& spelling) : cursor_(cursor), spelling_(spelling) {}

  bool ReadArguments() {
    while (cursor_.Take(spelling_.key_open)) {
      Argument& argument = arguments_.emplace_back();
      if (!ReadKey(argument) || !ReadValue(argument)) return false;
    }
    return true;
  }

  std::string AsJson(const Tool* tool) const {
    grammar::Budget budget;
    std::string json = "{";
    for (const auto& [key, value, is_string] : arguments_) {
      if (json.size() > 1) json += ", ";
      json += QuoteJson(key) + ": ";
      if (is_string) {
        json += QuoteJson(value);
      } else if (!spelling_.string_key_close.empty() && IsJson(value)) {
        json += TrimSpace(value);
      } else {
        json += BareValueAsJson(value, tool ? tool->TypesOf(key, budget) : std::set<std::string>());
      }
    }
    return json + "}";
  }

 private:
  struct Argument {
    std::string_view key;
    std::string_view value;
    bool is_string = false;
  };

  bool ReadKey(Argument& argument) {
    argument.key = TrimSpace(cursor_.TakeWhile(IsKeyPart));
    argument.is_string =
        !spelling_.string_key_close.empty() && cursor_.Take(spelling_.string_key_close);
    return !argument.key.empty() && (argument.is_string || cursor_.Take(spelling_.key_close));
  }

  // Of the white space around a value, only the markers' own is dropped.
  bool ReadValue(Argument& argument) {
    const std::string_view before = spelling_.key_close, after = spelling_.value_close;
    cursor_.TakeExactly(before.substr(before.find_last_not_of(kWhiteSpace) + 1));
    const std::string_view padding = after.substr(0, after.find_first_not_of(kWhiteSpace));
    const size_t start = cursor_.position();
    while (cursor_.Seek(TrimSpace(after))) {
      argument.value = cursor_.Since(start);
      if (argument.value.ends_with(padding)) argument.value.remove_suffix(padding.size());
      cursor_.Take(after);
      // A value may itself spell the marker, but hardly together with the one that comes next.
      const size_t end = cursor_.position();
      if (cursor_.Take(spelling_.key_open) || cursor_.Take(spelling_.close)) {
        cursor_.MoveTo(end);
        return true;
      }
    }
    return false;
  }

  Cursor& cursor_;
  const CallSpelling& spelling_;
  std::vector<Argument> arguments_;
};

}  // namespace

std::optional<ReplyPiece> ReadCall(Cursor& cursor, const CallSpelling& spelling,
                                   std::span<const Tool> tools) {
  ReplyPiece call = {.kind = ReplyPiece::Kind::kToolCall};
  TagReader tags(cursor, spelling);
  if (spelling.body == Body::kObject) {
    if (!ReadObject(cursor, call)) return std::nullopt;
  } else {
    call.name = cursor.TakeWhile(IsToolNamePart);
    if (call.name.empty() || !cursor.Take(spelling.after_name)) return std::nullopt;
    if (spelling.body == Body::kTags) {
      if (!tags.ReadArguments()) return std::nullopt;
    } else {
      call.text = cursor.TakeJson(spelling.quote).value_or("");
      if (call.text.empty()) return std::nullopt;
    }
  }
  if (!cursor.Take(spelling.close)) return std::nullopt;

  // A call to an unknown tool is the client's to answer, if markers show that it is a call.
  const Tool* tool = FindTool(tools, call.name);
  if (spelling.body == Body::kTags) call.text = tags.AsJson(tool);
  if (call.name.empty() || !call.text.starts_with('{') || !IsJson(call.text) ||
      (!tool && spelling.IsUnmarked())) {
    return std::nullopt;
  }
  return call;
}

}  // namespace lathe
