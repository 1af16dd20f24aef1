#include "runtime/devices/metal/objc.h"

#include <dlfcn.h>

#include <cstdlib>
#include <mutex>

#include "support/status.h"

namespace lathe::metal {
namespace {

// Symbols of the Objective-C runtime are found through Metal, which depends on it.
constexpr const char* kFramework = "/System/Library/Frameworks/Metal.framework/Metal";

EntryPoints entry_points;

}  // namespace

absl::Status LoadLibrary() {
  const char* chosen = std::getenv("LATHE_METAL_LIBRARY");
  const char* path = chosen && *chosen ? chosen : kFramework;
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);  // Objective-C code cannot be unloaded.
  if (!library) {
    return absl::NotFoundError(
        path == kFramework ? "this system has no Metal, which is part of macOS"
                           : Cat("cannot open Metal: ", dlerror(), "; check LATHE_METAL_LIBRARY"));
  }
  EntryPoints found;
  const char* missing = nullptr;
  const auto find = [&]<typename Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(dlsym(library, name));
    if (!function) missing = name;
  };
  find(found.objc_msgSend, "objc_msgSend");
  find(found.objc_getClass, "objc_getClass");
  find(found.sel_registerName, "sel_registerName");
  find(found.objc_autoreleasePoolPush, "objc_autoreleasePoolPush");
  find(found.objc_autoreleasePoolPop, "objc_autoreleasePoolPop");
  find(found.MTLCopyAllDevices, "MTLCopyAllDevices");
  if (missing) {
    return absl::FailedPreconditionError(
        Cat(path, " lacks ", missing, "; lathe needs the Metal of macOS 13 or later"));
  }
  static std::once_flag first;  // A process has only one Objective-C runtime.
  std::call_once(first, [&] { entry_points = found; });
  return absl::OkStatus();
}

const EntryPoints& Library() { return entry_points; }

Id ToString(const char* text) {
  return Send<Id>(Library().objc_getClass("NSString"), "stringWithUTF8String:", text);
}

std::string FromString(Id string) {
  const char* text = Send<const char*>(string, "UTF8String");
  return text ? text : "";
}

std::string Describe(Id error) {
  return error ? FromString(Send<Id>(error, "localizedDescription")) : "no reason was given";
}

}  // namespace lathe::metal
