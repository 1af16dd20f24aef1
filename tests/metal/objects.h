// The stand-in's Objective-C runtime. It aborts at any misuse: an unknown selector, a dead or
// mistyped object, a message outside an autorelease pool, or a leak at exit.
#pragma once

#include <cstdarg>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <tuple>
#include <typeindex>

namespace stand_in {

// A number that is never used again, so that a stale one is always noticed. 0 is nil.
using Id = uintptr_t;

struct Object : std::enable_shared_from_this<Object> {
  virtual ~Object() = default;
};

// Each entry point holds it.
extern std::mutex lock;

[[noreturn]] void Misuse(const std::string& what);
inline void Require(bool condition, const char* rule) {
  if (!condition) Misuse(rule);
}

// The caller owns the first, and the innermost pool the second.
Id Retained(std::shared_ptr<Object> object);
Id Autoreleased(std::shared_ptr<Object> object);
std::shared_ptr<Object> Find(Id id);

template <typename Class>
std::shared_ptr<Class> As(Id id) {
  auto object = std::dynamic_pointer_cast<Class>(Find(id));
  Require(object != nullptr, "an argument is of the wrong class");
  return object;
}

using Method = std::function<uintptr_t(Object& self, va_list arguments)>;
void AddMethod(std::type_index type, const char* selector, Method method);
void AddClass(const char* name, std::shared_ptr<Object> object);

template <typename Result, typename Class, typename... Arguments>
void AddMethod(const char* selector, Result (*body)(Class&, Arguments...)) {
  AddMethod(typeid(Class), selector, [body](Object& self, va_list list) -> uintptr_t {
    // Braces read the arguments in order.
    const std::tuple<Class&, Arguments...> all{static_cast<Class&>(self),
                                               va_arg(list, Arguments)...};
    if constexpr (std::is_void_v<Result>) {
      return std::apply(body, all), 0;
    } else {
      return (uintptr_t)std::apply(body, all);
    }
  });
}

template <typename Lambda>
void On(const char* selector, Lambda body) {
  AddMethod(selector, +body);
}

// Metal's classes; called once.
void AddClasses();

}  // namespace stand_in
