// What operators, dots and brackets do.
#pragma once

#include <string_view>

#include "runtime/text/jinja/value.h"

namespace lathe::jinja {

// Any binary operator that evaluates both its sides, as it is spelled: "+", "<=", "not in", ...
Value Operate(std::string_view op, const Value& a, const Value& b);

// `x.name` prefers a method to an item, and `x[key]` an item to a method.
Value GetAttribute(const Value& value, std::string_view name);
Value GetItem(const Value& value, const Value& key);
Value Slice(const Value& value, const Value& start, const Value& stop, const Value& step);

Value Call(const Value& function, const Arguments& arguments);

}  // namespace lathe::jinja
