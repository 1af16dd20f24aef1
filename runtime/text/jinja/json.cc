#include "runtime/text/jinja/json.h"

#include <map>
#include <nlohmann/json.hpp>

namespace lathe::jinja {
namespace {

// Building values from events, with no document between, keeps the order of keys and the digits of
// huge integers, and stops deep nesting before anything recurses over it.
class ValueBuilder final : public nlohmann::json::json_sax_t {
 public:
  ValueBuilder() { Open(); }
  Value Take() { return std::move(open_.back().front()); }

  bool null() override { return Add(None{}); }
  bool boolean(bool value) override { return Add(value); }
  bool number_integer(int64_t value) override { return Add(value); }
  bool number_unsigned(uint64_t value) override {
    return std::in_range<int64_t>(value) ? Add(value) : AddHuge(std::to_string(value));
  }
  bool number_float(double value, const std::string& digits) override {
    const bool is_integer = digits.find_first_not_of("-0123456789") == std::string::npos;
    return is_integer ? AddHuge(digits) : Add(value);
  }
  bool string(std::string& text) override { return Add(Text(text, /*marked=*/true)); }
  bool key(std::string& text) override { return string(text); }
  bool binary(binary_t&) override { return false; }
  bool start_array(size_t) override { return Open(); }
  bool start_object(size_t) override { return Open(); }
  bool end_array() override { return Add(Close()); }

  bool end_object() override {
    const List items = Close();
    Dict dict;
    std::map<std::string_view, size_t> places;
    for (size_t i = 0; i < items.size(); i += 2) {
      const auto [place, is_new] = places.emplace(items[i].AsText().view(), dict.size());
      if (is_new) dict.emplace_back(items[i], Value());
      dict[place->second].second = items[i + 1];
    }
    return Add(std::move(dict));
  }

  bool parse_error(size_t, const std::string&, const nlohmann::json::exception& error) override {
    const std::string_view message = error.what();  // Starts with the library's "[error id] ".
    Fail(message.substr(message.find(' ') + 1, 300));
  }

 private:
  bool Add(Value value) {
    open_.back().push_back(std::move(value));
    return true;
  }
  bool AddHuge(const std::string& digits) {
    return Add(HugeInteger{std::make_shared<const std::string>(digits)});
  }
  bool Open() {
    CheckDepth(open_.size());
    open_.emplace_back();
    return true;
  }
  List Close() {
    List items = std::move(open_.back());
    open_.pop_back();
    return items;
  }

  std::vector<List> open_;  // The items of each unfinished array; keys and values for an object.
};

}  // namespace

absl::StatusOr<Value> ParseJson(std::string_view json) try {
  ValueBuilder builder;
  nlohmann::json::sax_parse(json, &builder);
  return builder.Take();
} catch (const Error& error) {
  return error.ToStatus();
}

}  // namespace lathe::jinja
