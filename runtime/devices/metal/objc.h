// Objective-C messages from plain C++, so that the Metal driver compiles on any system.
#pragma once

#include <memory>
#include <string>

#include "absl/status/status.h"

namespace lathe::metal {

using Id = struct ObjectiveCObject*;

struct EntryPoints {
  void (*objc_msgSend)();
  Id (*objc_getClass)(const char* name);
  void* (*sel_registerName)(const char* name);
  void* (*objc_autoreleasePoolPush)();
  void (*objc_autoreleasePoolPop)(void* pool);
  Id (*MTLCopyAllDevices)();
};

// Opens Metal, or LATHE_METAL_LIBRARY. Nothing below may be used until this has succeeded.
absl::Status LoadLibrary();
const EntryPoints& Library();

// The types must be exactly the method's. A message to null does nothing and gives zero. No result
// may be a struct, which x86-64 returns through another entry point.
template <typename Result = void, typename... Arguments>
Result Send(Id receiver, const char* selector, Arguments... arguments) {
  const auto send = reinterpret_cast<Result (*)(Id, void*, Arguments...)>(Library().objc_msgSend);
  return send(receiver, Library().sel_registerName(selector), arguments...);
}

// Every message needs one on its thread. Results that the caller does not own last until its end.
class AutoreleasePool {
 public:
  AutoreleasePool() : pool_(Library().objc_autoreleasePoolPush()) {}
  AutoreleasePool(const AutoreleasePool&) = delete;
  AutoreleasePool& operator=(const AutoreleasePool&) = delete;
  ~AutoreleasePool() { Library().objc_autoreleasePoolPop(pool_); }

 private:
  void* pool_;
};

struct Release {
  void operator()(Id object) const {
    const AutoreleasePool pool;
    Send(object, "release");
  }
};

// What a method gives whose name starts with "new" or "retain", or has "Copy" in it.
using Owned = std::unique_ptr<ObjectiveCObject, Release>;

// An NSString from UTF-8, or null if it is not that; and back.
Id ToString(const char* text);
std::string FromString(Id string);

// An NSError's message.
std::string Describe(Id error);

}  // namespace lathe::metal
