// Compiles MSL as C++ into a shared object, which is kept on disk under a hash of all its inputs.
#include <dlfcn.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "absl/strings/str_split.h"
#include "support/files.h"
#include "support/hash.h"
#include "support/status.h"
#include "tests/metal/gpu.h"

namespace stand_in {
namespace {

namespace fs = std::filesystem;
using lathe::Cat;

// Optimising a long kernel takes more time than it saves on a tiny model.
constexpr const char* kFlags =
    " -x c++ -std=c++14 -O0 -nostdinc -nostdlib -shared -fPIC -fuse-ld=lld "
    "-fvisibility-inlines-hidden"
    " -fno-exceptions -flax-vector-conversions=none -Werror -Wno-unknown-pragmas"
    " -Wno-unknown-attributes -Wno-keyword-macro -Wno-shift-count-overflow -Wno-division-by-zero"
    " -Wno-tautological-compare -ferror-limit=3";

// Takes the attributes off the kernel's parameters, and adds a caller that passes what they name.
absl::StatusOr<std::string> AddCaller(const std::string& source, const std::string& name) {
  const std::string head = "kernel void " + name + "(";
  const size_t found = source.find(head);
  const size_t end = source.find(") {", found);
  if (end == std::string::npos) return lathe::Invalid("error: there is no kernel ", name);
  const size_t begin = found + head.size();
  std::string parameters;
  std::string arguments;
  const std::vector<std::string> list = absl::StrSplit(source.substr(begin, end - begin), ',');
  for (const std::string& parameter : list) {
    const size_t open = parameter.find("[[");
    if (open == std::string::npos) return lathe::Invalid("error: no attribute on ", parameter);
    std::string attribute = parameter.substr(open + 2, parameter.find("]]") - open - 2);
    if (attribute == "buffer(0)") attribute = "buffer";
    if (attribute == "threadgroup(0)") attribute = "threadgroup_memory";
    const std::string type = parameter.substr(0, parameter.rfind(' ', open - 2));
    const char* comma = parameters.empty() ? "" : ",";
    parameters += comma + parameter.substr(0, open);
    arguments += Cat(comma, '(', type, ")inputs.", attribute);
  }
  return Cat(source.substr(0, begin), parameters, source.substr(end),
             "\nextern \"C\" void Enter(const stand_in::Inputs& inputs) { ", name, '(', arguments,
             "); }\n");
}

}  // namespace

absl::StatusOr<Entry> Compile(const std::string& source, const std::string& name, int family) {
  // Many kernels differ only in the name on their first line.
  const size_t start = source.starts_with("//") ? source.find('\n') : 0;
  ASSIGN_OR_RETURN(const std::string text, AddCaller(source.substr(start), name));
  const fs::path headers = STAND_IN_HEADERS;
  const fs::path self = STAND_IN_LIBRARY;
  const bool modern = __builtin_cpu_supports("fma") && __builtin_cpu_supports("f16c");
  const std::string command = Cat(STAND_IN_COMPILER, kFlags, modern ? " -mfma -mf16c" : "",
                                  " -DSTAND_IN_FAMILY=", family, " -I '", headers, "'");
  ASSIGN_OR_RETURN(const std::string library, lathe::ReadFile(headers / "metal_stdlib"));
  ASSIGN_OR_RETURN(const std::string calls, lathe::ReadFile(headers / "kernel_calls.h"));
  const fs::path cache = self.parent_path() / "metal-cache";
  const fs::path object = cache / (lathe::HashHex(command + library + calls + text) + ".so");

  if (!fs::exists(object)) {
    fs::create_directories(cache);
    const std::string stem = Cat(cache, '/', getpid());
    std::ofstream(stem + ".metal") << text;
    const std::string line = Cat(command, " '", stem, ".metal' -x none '", self, "' -o '", stem,
                                 ".new' 2> '", stem, ".log'");
    // NOLINTNEXTLINE(bugprone-command-processor): the line holds only the build's own paths.
    const bool compiled = std::system(line.c_str()) == 0;
    const std::string log = lathe::ReadFile(stem + ".log").value_or("");
    for (const char* suffix : {".metal", ".log"}) fs::remove(stem + suffix);
    if (!compiled) return lathe::Invalid(log);
    fs::rename(stem + ".new", object);
  }
  void* loaded = dlopen(object.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!loaded) return lathe::Invalid(dlerror());
  return reinterpret_cast<Entry>(dlsym(loaded, "Enter"));
}

}  // namespace stand_in
