// The library of the language: filters.cc, tests.cc, methods.cc and globals.cc.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string_view>

#include "runtime/text/jinja/value.h"

namespace lathe::jinja {

// Filters, tests and methods all take a subject and arguments.
using Self = const Value&;
using Args = const Arguments&;
using Builtin = Value (*)(Self, Args);
using Builtins = std::map<std::string_view, Builtin>;

Value ApplyFilter(std::string_view name, Self self, Args arguments);
bool ApplyTest(std::string_view name, Self self, Args arguments);
std::optional<Value> BindMethod(Self self, std::string_view name);

// `namespaces` will own what `namespace()` makes.
Dict Globals(std::deque<Namespace>& namespaces);

}  // namespace lathe::jinja
