#include "runtime/text/jinja/print.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "absl/strings/str_format.h"
#include "runtime/text/jinja/unicode.h"

namespace lathe::jinja {
namespace {

std::string FloatRepr(double number) {
  if (std::isnan(number)) return "nan";
  const double size = std::abs(number);
  const bool is_fixed = size == 0 || (size >= 1e-4 && size < 1e16);
  const auto format = is_fixed ? std::chars_format::fixed : std::chars_format::scientific;
  std::array<char, 32> buffer{};
  const std::string digits(buffer.data(),
                           std::to_chars(buffer.begin(), buffer.end(), number, format).ptr);
  return is_fixed && digits.find('.') == std::string::npos ? digits + ".0" : digits;
}

void AppendQuoted(const Text& text, char quote, std::string_view short_escapes,
                  const std::function<std::string(uint32_t)>& spell, Text& out) {
  constexpr std::string_view kLetters = "nrtbf";
  out.Append(std::string_view(&quote, 1));
  out.Append(text.Map([&](char32_t code, size_t) -> std::string {
    if (code == '\\' || code == static_cast<char32_t>(quote))
      return {'\\', static_cast<char>(code)};
    const size_t index = code < ' ' ? short_escapes.find(static_cast<char>(code)) : Text::npos;
    return index == Text::npos ? spell(code) : std::string{'\\', kLetters[index]};
  }));
  out.Append(std::string_view(&quote, 1));
}

std::string SpellInPython(uint32_t code) {
  if (IsPrintable(code)) return Utf8(code);
  if (code <= 0xFF) return absl::StrFormat("\\x%02x", code);
  return code <= 0xFFFF ? absl::StrFormat("\\u%04x", code) : absl::StrFormat("\\U%08x", code);
}

std::string SpellInJson(uint32_t code, bool ensure_ascii) {
  if (code >= ' ' && (code < 0x7F || !ensure_ascii)) return Utf8(code);
  if (code <= 0xFFFF) return absl::StrFormat("\\u%04x", code);
  return absl::StrFormat("\\u%04x\\u%04x", 0xD7C0 + (code >> 10), 0xDC00 + (code & 0x3FF));
}

std::pair<std::string_view, std::string_view> Brackets(ListType type, size_t size) {
  if (type == ListType::kTuple) return {"(", size == 1 ? ",)" : ")"};
  if (type == ListType::kKeys) return {"dict_keys([", "])"};
  if (type == ListType::kValues) return {"dict_values([", "])"};
  if (type == ListType::kItems) return {"dict_items([", "])"};
  return {"[", "]"};
}

void AppendRepr(const Value& value, Text& out) {
  Spend();
  if (const auto* text = value.If<Text>()) {
    const bool use_double = text->Find("'") != Text::npos && text->Find("\"") == Text::npos;
    if (value.is_markup()) out.Append("Markup(");
    AppendQuoted(*text, use_double ? '"' : '\'', "\n\r\t", SpellInPython, out);
    if (value.is_markup()) out.Append(")");
  } else if (const auto* list = value.If<List>()) {
    const auto [open, close] = Brackets(value.list_type(), list->size());
    out.Append(open);
    for (const Value& item : *list) {
      if (&item != list->data()) out.Append(", ");
      AppendRepr(item, out);
    }
    out.Append(close);
  } else if (const auto* dict = value.If<Dict>()) {
    out.Append("{");
    for (const auto& entry : *dict) {
      if (&entry != dict->data()) out.Append(", ");
      AppendRepr(entry.first, out);
      out.Append(": ");
      AppendRepr(entry.second, out);
    }
    out.Append("}");
  } else if (const auto* boolean = value.If<bool>()) {
    out.Append(*boolean ? "True" : "False");
  } else if (const auto* integer = value.If<int64_t>()) {
    out.Append(std::to_string(*integer));
  } else if (const auto* number = value.If<double>()) {
    out.Append(FloatRepr(*number));
  } else if (const auto* huge = value.If<HugeInteger>()) {
    out.Append(*huge->digits);
  } else if (value.IsMissing()) {
    out.Append(value.IsDefined() ? "None" : "Undefined");
  } else {
    Fail("cannot print ", value.TypeName());
  }
}

class JsonWriter {
 public:
  explicit JsonWriter(const JsonStyle& style) : style_(style) {}

  void Write(const Value& value) {
    Spend();
    if (const auto* text = value.If<Text>()) {
      const auto spell = [this](uint32_t code) { return SpellInJson(code, style_.ensure_ascii); };
      AppendQuoted(*text, '"', "\n\r\t\b\f", spell, out_);
    } else if (const auto* list = value.If<List>()) {
      WriteAll("[", *list, "]");
    } else if (const auto* dict = value.If<Dict>()) {
      WriteAll("{", style_.sort_keys ? SortByKey(*dict) : *dict, "}");
    } else {
      out_.Append(Scalar(value));
    }
  }

  Text Take() { return std::move(out_); }

 private:
  static Text Scalar(const Value& value) {
    if (value.Is<None>()) return Text("null");
    if (value.Is<bool>()) return Text(value.IsTrue() ? "true" : "false");
    if (!value.IsNumber() && !value.Is<HugeInteger>()) value.FailExpected("a value that JSON has");
    const auto* number = value.If<double>();
    if (!number || std::isfinite(*number)) return Repr(value);
    return Text(std::isnan(*number) ? "NaN" : *number > 0 ? "Infinity" : "-Infinity");
  }

  void Write(const Dict::value_type& entry) {
    Write(entry.first.Is<Text>() ? entry.first : Value(Scalar(entry.first)));
    out_.Append(style_.colon);
    Write(entry.second);
  }

  template <typename Item>
  void WriteAll(std::string_view open, const std::vector<Item>& items, std::string_view close) {
    out_.Append(open);
    ++level_;
    for (const Item& item : items) {
      if (&item != items.data()) out_.Append(style_.comma);
      BreakLine();
      Write(item);
    }
    --level_;
    if (!items.empty()) BreakLine();
    out_.Append(close);
  }

  void BreakLine() {
    if (!style_.indent) return;
    out_.Append("\n");
    for (int i = 0; i < level_; ++i) out_.Append(*style_.indent);
  }

  const JsonStyle& style_;
  Text out_;
  int level_ = 0;
};

}  // namespace

Text Str(const Value& value) {
  if (const auto* text = value.If<Text>()) return text->Substr(0);
  return value.IsDefined() ? Repr(value) : Text();
}

Text Repr(const Value& value) {
  Text out;
  AppendRepr(value, out);
  return out;
}

Text ToJson(const Value& value, const JsonStyle& style) {
  JsonWriter writer(style);
  writer.Write(value);
  return writer.Take();
}

Text EscapeHtml(const Value& value) {
  if (value.is_markup()) return Str(value);
  return Str(value).Map([](char32_t code, size_t) -> std::string {
    static constexpr std::array kEntities = {"&amp;", "&lt;", "&gt;", "&#39;", "&#34;"};
    const size_t index = std::u32string_view(U"&<>'\"").find(code);
    return index == Text::npos ? Utf8(code) : kEntities[index];
  });
}

Text FormatPercent(const Text& format, const List& values) {
  const std::string_view view = format.view();
  Text out;
  size_t at = 0, used = 0;
  for (size_t percent; (percent = format.Find("%", at)) != Text::npos;) {
    out.Append(format, at, percent);
    at = std::min(view.find_first_not_of(".0123456789", percent + 1), view.size() - 1) + 1;
    const std::string_view spec = view.substr(percent, at - percent);
    if (spec == "%%") {
      out.Append(format, percent + 1, at);
      continue;
    }
    if (used == values.size()) Fail("too few values for the format string");
    const Value& value = values[used++];
    if (spec == "%s" || spec == "%r") {
      out.Append(spec == "%s" ? Str(value) : Repr(value));
    } else if (spec == "%d") {
      out.Append(value.IsInteger() ? std::to_string(value.AsInteger())
                                   : Fixed(std::trunc(value.AsNumber()) + 0.0, 0));
    } else if (spec == "%f") {
      out.Append(Fixed(value.AsNumber(), 6));
    } else if (spec.size() == 4 && spec[1] == '.' && spec[2] != '.' && spec[3] == 'f') {
      out.Append(Fixed(value.AsNumber(), spec[2] - '0'));
    } else {
      Fail("the format '", spec, "' is not supported");
    }
  }
  if (used < values.size()) Fail("too many values for the format string");
  out.Append(format, at);
  return out;
}

Text FormatBraces(const Text& format, const Arguments& arguments) {
  const std::string_view view = format.view();
  Text out;
  size_t at = 0, next = 0;
  SpendBytes(4 * view.size());
  for (size_t brace; (brace = view.find_first_of("{}", at)) != Text::npos;) {
    Spend();
    const bool is_doubled = brace + 1 < view.size() && view[brace + 1] == view[brace];
    out.Append(format, at, is_doubled ? brace + 1 : brace);
    const size_t close = is_doubled ? brace + 1 : view.find('}', brace);
    if (close == brace || close == Text::npos) Fail("the format string has an unmatched brace");
    at = close + 1;
    if (is_doubled) continue;
    const std::string_view field = view.substr(brace + 1, close - brace - 1);
    size_t index = field.empty() ? next++ : Text::npos;
    const bool is_index = std::from_chars(field.begin(), field.end(), index).ptr == field.end();
    const Value* value = is_index && index < arguments.positional.size()
                             ? &arguments.positional[index]
                             : FindName(arguments.named, field);
    if (!value) Fail("the format field '{", field, "}' has no value or is not supported");
    out.Append(Str(*value));
  }
  out.Append(format, at);
  return out;
}

std::string Fixed(double number, int64_t digits) {
  return absl::StrFormat("%.*f", static_cast<int>(std::clamp<int64_t>(digits, 0, 323)), number);
}

}  // namespace lathe::jinja
