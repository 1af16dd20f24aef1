// The Python values that a template sees. All are immutable, and so cheap to copy, but namespaces.
#pragma once

#include <array>
#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "runtime/text/jinja/error.h"
#include "runtime/text/jinja/text.h"

namespace lathe::jinja {

class Value;
struct Arguments;
using List = std::vector<Value>;
using Dict = std::vector<std::pair<Value, Value>>;  // In order of insertion.

struct Undefined {
  Undefined() = default;
  explicit Undefined(std::string_view wanted) : name(wanted.substr(0, 40)) {}
  std::string name;  // For error messages; short, as values are copied freely.
};

struct None {};

// An integer in JSON that needs more than 64 bits. It prints, but takes no part in arithmetic.
struct HugeInteger {
  std::shared_ptr<const std::string> digits;
};

// Belongs to the rendering that made it, so namespaces can refer to each other without leaking.
struct Namespace {
  Dict attributes;
};

// A function, a macro, a bound method or `loop`.
struct Object {
  std::function<Value(const Arguments&)> call;
  std::function<Value(std::string_view)> attribute;
  int depth = 0;  // Of the deepest value that it holds.
};

// The Python type that a list stands for. Generators are true even when empty.
enum class ListType { kList, kTuple, kGenerator, kKeys, kValues, kItems };

// The constructors are implicit, so that built-in functions can return what they compute.
// NOLINTBEGIN(google-explicit-constructor)
class Value {
 public:
  Value() = default;
  Value(Undefined undefined) : data_(std::move(undefined)) {}
  Value(None none) : data_(none) {}
  Value(std::same_as<bool> auto boolean) : data_(boolean) {}
  template <std::integral T>
    requires(!std::same_as<T, bool>)
  Value(T integer) : data_(static_cast<int64_t>(integer)) {}
  Value(double number) : data_(number) {}
  Value(HugeInteger integer) : data_(std::move(integer)) {}
  Value(Text text, bool is_markup = false);
  Value(const char* text) : Value(Text(text)) {}
  Value(List list, ListType type = ListType::kList);
  Value(Dict dict);
  Value(Namespace* space) : data_(space) {}
  Value(Object object);
  // NOLINTEND(google-explicit-constructor)

  // The content if it is a T, and otherwise null.
  template <typename T>
  const T* If() const {
    if constexpr (std::same_as<T, Text> || std::same_as<T, List> || std::same_as<T, Dict> ||
                  std::same_as<T, Object>) {
      const auto* shared = std::get_if<std::shared_ptr<const T>>(&data_);
      return shared ? shared->get() : nullptr;
    } else {
      return std::get_if<T>(&data_);
    }
  }
  template <typename T>
  bool Is() const {
    return If<T>() != nullptr;
  }

  bool IsDefined() const { return !Is<Undefined>(); }
  bool IsMissing() const { return Is<Undefined>() || Is<None>(); }
  bool IsInteger() const { return Is<int64_t>() || Is<bool>(); }
  bool IsNumber() const { return IsInteger() || Is<double>(); }
  bool IsText(std::string_view text) const { return Is<Text>() && If<Text>()->view() == text; }
  bool IsTrue() const;

  // These fail on a value of another type.
  int64_t AsInteger() const;
  double AsNumber() const;
  const Text& AsText() const;
  const Dict& AsDict() const;
  List Items() const;  // What a `for` loop sees.
  size_t Length() const;

  Value Or(const Value& fallback) const { return IsDefined() ? *this : fallback; }
  std::string_view TypeName() const;
  [[noreturn]] void FailExpected(std::string_view expected) const;

  bool is_markup() const { return is_markup_; }  // Whether `safe` or `escape` made this string.
  ListType list_type() const { return list_type_; }
  int depth() const { return depth_; }

 private:
  void Contain(int inner_depth);

  std::variant<Undefined, None, bool, int64_t, double, HugeInteger, std::shared_ptr<const Text>,
               std::shared_ptr<const List>, std::shared_ptr<const Dict>, Namespace*,
               std::shared_ptr<const Object>>
      data_;
  bool is_markup_ = false;
  ListType list_type_ = ListType::kList;
  int depth_ = 0;  // Bounded, so that no walk over a value, or its destructor, overflows the stack.
};

bool Equal(const Value& a, const Value& b);
bool Less(const Value& a, const Value& b);

const Value* Find(const Dict& dict, const Value& key);
const Value* FindName(const Dict& dict, std::string_view name);
void Set(Dict& dict, const Value& key, Value value);
Dict SortByKey(const Dict& entries, bool reverse = false);  // Stable.

struct Arguments {
  List positional;
  Dict named;

  // One value for each parameter, undefined where the caller gave none.
  template <typename... Names>
  std::array<Value, sizeof...(Names)> Bind(const Names&... names) const {
    std::array<Value, sizeof...(Names)> values;
    BindTo(std::array<std::string_view, sizeof...(Names)>{names...}, values);
    return values;
  }
  void BindTo(std::span<const std::string_view> names, std::span<Value> values) const;

  Arguments Without(size_t leading) const;
};

}  // namespace lathe::jinja
