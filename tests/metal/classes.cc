// The parts of Foundation and Metal that the driver uses, with the rules of Metal's validation
// layer. Work runs as late, and in as wrong an order, as Metal allows. docs/metal.md lists the
// environment variables.
#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <vector>

#include "absl/strings/str_split.h"
#include "support/status.h"
#include "tests/metal/gpu.h"
#include "tests/metal/objects.h"

namespace stand_in {
namespace {

using lathe::Cat;
using std::make_shared;
using std::shared_ptr;
using Number = uint64_t;

struct Triple {
  Number x, y, z;
};

Number ToNumber(const char* text) { return std::strtoull(text, nullptr, 10); }

Number Setting(const char* name, Number otherwise) {
  const char* text = std::getenv(Cat("STAND_IN_METAL_", name).c_str());
  return text ? ToNumber(text) : otherwise;
}

struct Settings {
  Number system = Setting("SYSTEM", 15);
  Number family = Setting("FAMILY", 7);
  Number devices = Setting("DEVICES", 1);
  Number memory = Setting("MEMORY", 1 << 30);
  std::vector<std::string> faults = absl::StrSplit(
      std::getenv("STAND_IN_METAL_FAULT") ? std::getenv("STAND_IN_METAL_FAULT") : "", ';');
  Number buffers = 0;
  Number commits = 0;

  // Of the fault "KIND:N".
  Number Limit(std::string_view kind, Number otherwise = -1) const {
    for (const std::string& fault : faults) {
      if (fault.starts_with(kind)) return ToNumber(&fault[kind.size()]);
    }
    return otherwise;
  }
  // Whether there is a fault "KIND:TEXT" whose text is in the source.
  bool Hits(std::string_view kind, const std::string& source) const {
    return std::ranges::any_of(faults, [&](const std::string& fault) {
      return fault.starts_with(kind) && source.find(&fault[kind.size()]) != std::string::npos;
    });
  }
} settings;

std::vector<Region> regions(1);
Number allocated = 0;

template <typename Class>
shared_ptr<Class> Share(Class& object) {
  return std::static_pointer_cast<Class>(object.shared_from_this());
}

//===- Foundation ---------------------------------------------------------------------------===//

struct StringClass : Object {};
struct ProcessInfo : Object {};
struct String : Object {
  std::string text;
};
struct Error : String {};
struct Array : Object {
  std::vector<shared_ptr<Object>> items;
};

template <typename Class = String>
Id Text(std::string text) {
  auto string = make_shared<Class>();
  string->text = std::move(text);
  return Autoreleased(string);
}

void AddFoundation() {
  AddClass("NSString", make_shared<StringClass>());
  On("stringWithUTF8String:",
     [](StringClass&, const char* text) { return std::strchr(text, '\xFF') ? Id{0} : Text(text); });
  On("UTF8String", [](String& self) { return self.text.c_str(); });
  On("localizedDescription", [](Error& self) { return Text(self.text); });
  On("count", [](Array& self) { return self.items.size(); });
  On("objectAtIndex:", [](Array& self, Number i) { return Autoreleased(self.items.at(i)); });
  AddClass("NSProcessInfo", make_shared<ProcessInfo>());
  On("processInfo", [](ProcessInfo& self) { return Autoreleased(Share(self)); });
  On("operatingSystemVersionString",
     [](ProcessInfo&) { return Text(Cat("Version ", settings.system, ".0 (Build stand-in)")); });
  On("isOperatingSystemAtLeastVersion:",
     [](ProcessInfo&, Triple version) { return settings.system >= version.x; });
}

//===- The device and its memory ------------------------------------------------------------===//

struct Device : Object {
  Number family = settings.family;
};

struct Buffer : Object {
  explicit Buffer(Number bytes) : index(regions.size()) {
    auto* host = static_cast<std::byte*>(std::malloc(bytes));
    std::memset(host, 0xFF, std::min<Number>(bytes, 1 << 24));
    regions.push_back({host, settings.Limit("offset:", 0), bytes});
    allocated += bytes;
  }
  ~Buffer() override {
    allocated -= regions[index].bytes;
    std::free(std::exchange(regions[index].host, nullptr));
  }
  Number index;
};

void AddDevice() {
  On("name", [](Device&) { return Text("Stand-in Apple GPU"); });
  On("supportsFamily:", [](Device& self, Number family) {
    return family == 5001 ? settings.system >= 13 : family > 1000 && family <= 1000 + self.family;
  });
  On("hasUnifiedMemory", [](Device& self) { return self.family > 0; });
  On("recommendedMaxWorkingSetSize", [](Device&) { return settings.memory; });
  On("maxBufferLength", [](Device&) { return settings.memory; });
  On("currentAllocatedSize", [](Device&) { return allocated; });
  On("maxThreadgroupMemoryLength", [](Device&) { return 32768; });
  On("newBufferWithLength:options:", [](Device&, Number bytes, Number options) {
    Require(bytes > 0 && bytes <= settings.memory, "a buffer's length is out of range");
    Require(options == 0, "only shared buffers with tracked hazards are mapped and kept in order");
    if (++settings.buffers >= settings.Limit("memory:")) return Id{0};
    return Retained(make_shared<Buffer>(bytes));
  });
  On("contents", [](Buffer& self) { return regions[self.index].host; });
  On("gpuAddress",
     [](Buffer& self) { return (self.index << kOffsetBits) + regions[self.index].first; });
}

//===- Code ---------------------------------------------------------------------------------===//

struct OptionsClass : Object {};
struct Options : Object {
  bool fast_math = true;
  Number language = 0;
};
struct Library : String {};
struct Function : String {
  std::string name;
};
struct Pipeline : Object {
  shared_ptr<Function> function;
  Number family;
  Number max_threads;
  Corruption corruption;
  Entry entry = nullptr;  // Compiled at its first dispatch, as many kernels never run.
};

void AddCode() {
  AddClass("MTLCompileOptions", make_shared<OptionsClass>());
  On("new", [](OptionsClass&) { return Retained(make_shared<Options>()); });
  On("setFastMathEnabled:", [](Options& self, int enabled) { self.fast_math = enabled & 0xFF; });
  On("setLanguageVersion:", [](Options& self, Number version) { self.language = version; });
  On("newLibraryWithSource:options:error:", [](Device&, Id source, Id options, Id* error) {
    Require(!As<Options>(options)->fast_math, "fast math is on");
    Require(As<Options>(options)->language == 0x30000, "the language is not Metal 3.0");
    auto library = make_shared<Library>();
    library->text = As<String>(source)->text;
    const bool valid = library->text.ends_with("}\n") && !settings.Hits("compile:", library->text);
    *error = Text<Error>(valid ? "warning: unused variable" : "error: expected expression");
    return valid ? Retained(library) : 0;
  });
  On("newFunctionWithName:", [](Library& self, Id name) {
    auto function = make_shared<Function>();
    function->text = self.text;
    function->name = As<String>(name)->text;
    const bool found = self.text.find("kernel void " + function->name + "(") != std::string::npos;
    return found ? Retained(function) : 0;
  });
  On("newComputePipelineStateWithFunction:error:", [](Device& self, Id function, Id*) {
    auto pipeline = make_shared<Pipeline>();
    pipeline->function = As<Function>(function);
    pipeline->family = self.family;
    const std::string& source = pipeline->function->text;
    constexpr std::string_view kAttribute = "[[max_total_threads_per_threadgroup(";
    const size_t at = source.find(kAttribute);
    pipeline->max_threads = settings.Limit(
        "threads:", at == std::string::npos ? 64 : ToNumber(&source[at + kAttribute.size()]));
    pipeline->corruption = settings.Hits("nan:", source)     ? Corruption::kNan
                           : settings.Hits("wrong:", source) ? Corruption::kWrong
                                                             : Corruption::kNone;
    return Retained(pipeline);
  });
  On("maxTotalThreadsPerThreadgroup", [](Pipeline& self) { return self.max_threads; });
}

//===- Commands -----------------------------------------------------------------------------===//

struct Dispatch {
  shared_ptr<Pipeline> pipeline;
  Grid grid;
};

struct Commands;
struct Queue : Object {
  std::deque<std::weak_ptr<Commands>> committed;
};

struct Commands : Object {
  enum Status : uint8_t { kNew = 0, kCommitted = 2, kCompleted = 4, kError = 5 };
  ~Commands() override { Require(status != kCommitted, "nothing waited for a command buffer"); }

  shared_ptr<Queue> queue;
  Status status = kNew;
  int encoders = 0;
  bool encoding = false;
  absl::Status error;
  std::vector<std::pair<Number, Number>> usages;  // By region. These do not keep a buffer alive.
  std::vector<std::vector<Dispatch>> stretches = {{}};  // From barrier to barrier.
};

struct Encoder : Object {
  ~Encoder() override { Require(!commands, "an encoder is released before endEncoding"); }
  Commands& Open() {
    Require(commands != nullptr, "an encoder is used after endEncoding");
    return *commands;
  }
  shared_ptr<Commands> commands;
  Dispatch next;
};

absl::Status Execute(const Commands& commands) {
  for (Region& region : regions) region.usage = 0;
  for (const auto& [index, usage] : commands.usages) {
    Require(regions[index].host, "a buffer is freed while a command buffer uses it");
    regions[index].usage |= usage;
  }
  for (const auto& stretch : commands.stretches) {
    for (size_t i = stretch.size(); i-- > 0;) {
      Pipeline& pipeline = *stretch[i].pipeline;
      const auto& [source, name] = std::tie(pipeline.function->text, pipeline.function->name);
      if (!pipeline.entry) {
        ASSIGN_OR_RETURN(pipeline.entry, Compile(source, name, pipeline.family));
      }
      const absl::Status ran = Run(pipeline.entry, stretch[i].grid, regions, pipeline.corruption);
      if (!ran.ok()) return lathe::WithContext(ran, source.substr(0, source.find('\n')));
    }
  }
  return absl::OkStatus();
}

void AddEncoder() {
  On("computeCommandEncoderWithDispatchType:", [](Commands& self, Number type) {
    Require(self.status == Commands::kNew && self.encoders++ == 0, "one encoder is supported");
    Require(type == 1, "only concurrent encoders are supported");
    self.encoding = true;
    auto encoder = make_shared<Encoder>();
    encoder->commands = Share(self);
    return Autoreleased(encoder);
  });
  On("useResources:count:usage:", [](Encoder& self, const Id* ids, Number count, Number usage) {
    Require(count > 0, "no resources are given");
    for (const Id id : std::span(ids, count)) {
      self.Open().usages.emplace_back(As<Buffer>(id)->index, usage);
    }
  });
  On("setComputePipelineState:",
     [](Encoder& self, Id pipeline) { self.next.pipeline = As<Pipeline>(pipeline); });
  On("setBytes:length:atIndex:", [](Encoder& self, const char* bytes, Number length, Number slot) {
    Require(slot == 0 && length > 0 && length <= 4096, "setBytes takes 1 to 4096 bytes, in slot 0");
    self.next.grid.bytes.assign(bytes, length);
  });
  On("setThreadgroupMemoryLength:atIndex:", [](Encoder& self, Number length, Number slot) {
    Require(slot == 0 && length % 16 == 0 && length <= 32768, "bad threadgroup memory length");
    self.next.grid.shared_bytes = length;
  });
  On("dispatchThreadgroups:threadsPerThreadgroup:", [](Encoder& self, Triple groups, Triple size) {
    Require(self.next.pipeline && !self.next.grid.bytes.empty(), "a dispatch lacks a binding");
    Require(groups.y == 1 && groups.z == 1 && size.y == 1 && size.z == 1, "one axis is supported");
    Require(size.x <= self.next.pipeline->max_threads, "a threadgroup has too many threads");
    Require(groups.x * size.x > 0 && groups.x * size.x >> 32 == 0, "a grid is empty or too large");
    self.next.grid.groups = groups.x;
    self.next.grid.threads = size.x;
    self.Open().stretches.back().push_back(self.next);
  });
  On("memoryBarrierWithScope:", [](Encoder& self, Number scope) {
    if (scope & 1) self.Open().stretches.emplace_back();
  });
  On("endEncoding", [](Encoder& self) {
    self.Open().encoding = false;
    self.commands = nullptr;
  });
}

void AddQueue() {
  On("newCommandQueue", [](Device&) { return Retained(make_shared<Queue>()); });
  On("commandBuffer", [](Queue& self) {
    Require(self.committed.size() < 64, "a queue with 64 command buffers in flight would block");
    auto commands = make_shared<Commands>();
    commands->queue = Share(self);
    return Autoreleased(commands);
  });
  On("commit", [](Commands& self) {
    Require(self.status == Commands::kNew && !self.encoding, "commit comes twice, or too early");
    self.status = Commands::kCommitted;
    self.queue->committed.push_back(Share(self));
    if (++settings.commits >= settings.Limit("lost:")) {
      self.error = absl::InternalError("Caused GPU Hang Error");
    }
  });
  On("waitUntilCompleted", [](Commands& self) {
    Require(self.status != Commands::kNew, "waiting before commit would never end");
    for (auto& line = self.queue->committed; self.status == Commands::kCommitted;
         line.pop_front()) {
      const shared_ptr<Commands> first = line.front().lock();
      if (first->error.ok()) {
        first->error = Execute(*first);
        const std::string report = Cat("stand-in metal: ", first->error.message(), '\n');
        if (!first->error.ok()) std::fputs(report.c_str(), stderr);
      }
      first->status = first->error.ok() ? Commands::kCompleted : Commands::kError;
    }
  });
  On("status", [](Commands& self) { return self.status; });
  On("error", [](Commands& self) {
    return self.status == Commands::kError ? Text<Error>(Cat(self.error.message())) : 0;
  });
}

}  // namespace

void AddClasses() {
  for (const auto add : {AddFoundation, AddDevice, AddCode, AddEncoder, AddQueue}) add();
}

extern "C" Id MTLCopyAllDevices() {
  const std::scoped_lock held(lock);
  settings = {};
  auto all = make_shared<Array>();
  while (all->items.size() < settings.devices) all->items.push_back(make_shared<Device>());
  return Retained(all);
}

}  // namespace stand_in
