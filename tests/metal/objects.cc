#include "tests/metal/objects.h"

#include <cstdio>
#include <cstdlib>
#include <map>
#include <string_view>
#include <vector>

namespace stand_in {
namespace {

struct Handle {
  std::shared_ptr<Object> object;
  int references = 1;
};

struct Runtime {
  ~Runtime() {
    if (handles.size() == classes.size()) return;
    const Object& last = *handles.rbegin()->second.object;
    Misuse(std::string("objects have leaked, the last a ") + typeid(last).name());
  }

  std::map<Id, Handle> handles;
  Id last_id = 0;
  std::map<std::string_view, Id> classes;
  std::map<std::pair<std::type_index, std::string_view>, Method> methods;
} runtime;

thread_local std::vector<std::vector<Id>> pools;

Handle& HandleOf(Id id) {
  const auto found = runtime.handles.find(id);
  Require(found != runtime.handles.end(), "an object is nil, or is used after its last release");
  return found->second;
}

void Release(Id id) {
  if (--HandleOf(id).references == 0) runtime.handles.erase(id);
}

void Log(const char* selector) {
  const char* path = std::getenv("STAND_IN_METAL_LOG");
  if (std::FILE* log = path ? std::fopen(path, "a") : nullptr) {
    std::fprintf(log, "%s\n", selector);
    std::fclose(log);
  }
}

}  // namespace

std::mutex lock;

void Misuse(const std::string& what) {
  std::fprintf(stderr, "stand-in metal: %s\n", what.c_str());
  std::abort();
}

Id Retained(std::shared_ptr<Object> object) {
  runtime.handles[++runtime.last_id] = {std::move(object)};
  return runtime.last_id;
}

Id Autoreleased(std::shared_ptr<Object> object) {
  Require(!pools.empty(), "there is no autorelease pool");
  return pools.back().emplace_back(Retained(std::move(object)));
}

std::shared_ptr<Object> Find(Id id) { return HandleOf(id).object; }

void AddMethod(std::type_index type, const char* selector, Method method) {
  runtime.methods[{type, selector}] = std::move(method);
}

void AddClass(const char* name, std::shared_ptr<Object> object) {
  runtime.classes[name] = Retained(std::move(object));
}

extern "C" {

Id objc_getClass(const char* name) {
  const std::scoped_lock held(lock);
  if (!runtime.classes.contains(name)) Misuse(std::string("unknown class ") + name);
  return runtime.classes[name];
}

const char* sel_registerName(const char* name) { return name; }

size_t objc_autoreleasePoolPush() {
  const std::scoped_lock held(lock);
  if (runtime.classes.empty()) AddClasses();
  pools.emplace_back();
  return pools.size();
}

void objc_autoreleasePoolPop(size_t pool) {
  const std::scoped_lock held(lock);
  Require(pool == pools.size(), "autorelease pools end out of order");
  for (const Id id : pools.back()) Release(id);
  pools.pop_back();
}

// On x86-64, integers and structs are passed alike to a variadic function and to any other.
uintptr_t objc_msgSend(Id id, const char* selector, ...) {
  if (id == 0) return 0;
  const std::scoped_lock held(lock);
  Require(!pools.empty(), "there is no autorelease pool");
  Log(selector);
  const std::string_view name = selector;
  if (name == "retain") return ++HandleOf(id).references, id;
  if (name == "release") return Release(id), 0;
  Object& self = *HandleOf(id).object;
  const auto method = runtime.methods.find({typeid(self), name});
  if (method == runtime.methods.end()) {
    Misuse(std::string("unknown selector ") + selector + " for a " + typeid(self).name());
  }
  va_list arguments;
  va_start(arguments, selector);
  const uintptr_t result = method->second(self, arguments);
  va_end(arguments);
  return result;
}

}  // extern "C"

}  // namespace stand_in
