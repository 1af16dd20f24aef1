#include "tests/devices/conformance.h"

#include <algorithm>
#include <cstdlib>
#include <map>
#include <set>

#include "support/status.h"

namespace lathe {
namespace {

std::string Expand(const KernelText& kernel) {
  const std::string body =
      Cat("%thread = simt.thread_id\n%group = simt.group_id\n%first = arith.muli %group, %c",
          kernel.threads, " : i32\n%id = arith.addi %first, %thread : i32\n", kernel.body);
  std::set<int> constants;
  for (size_t at = body.find("%c"); at != body.npos; at = body.find("%c", at + 1)) {
    const char* digits = body.c_str() + at + 2;
    char* end = nullptr;
    const int value = std::strtol(digits, &end, 10);
    if (end != digits) constants.insert(value);
  }
  std::string text =
      Cat("simt.kernel @", kernel.name, " attributes {threads = ", kernel.threads,
          ", shared_bytes = ", kernel.shared_bytes, "} {\n",
          "^entry(%rows: i32, %span: i32, %pages: !simt.pointer, ", kernel.bindings, "):\n");
  for (const int value : constants)
    text += Cat("%c", value, " = arith.constant ", value, " : i32\n");
  return text + body + "\n}\n";
}

}  // namespace

Words Pattern(size_t count, uint32_t seed) {
  Words words(count);
  uint32_t state = seed * 0x9e3779b9;
  for (uint32_t& word : words) word = state = state * 1664525 + 1013904223;
  return words;
}

testing::AssertionResult Same(const Words& actual, const Words& expected) {
  if (actual == expected) return testing::AssertionSuccess();
  if (actual.size() != expected.size()) return testing::AssertionFailure() << "the sizes differ";
  const auto [got, wanted] = std::ranges::mismatch(actual, expected);
  return testing::AssertionFailure() << Cat("word ", got - actual.begin(), " is 0x", std::hex, *got,
                                            " and should be 0x", *wanted);
}

std::vector<BackendVariant> Conformance::Variants() {
  const Backend backend = TheBackend();
  if (backend.list == nullptr || std::getenv("LATHE_TEST_HARDWARE") == nullptr) {
    return backend.variants;
  }
  const auto devices = backend.list();
  std::vector<BackendVariant> variants;
  for (const DeviceInfo& info : devices.value_or(std::vector<DeviceInfo>())) {
    if (info.software) continue;
    variants.push_back({Cat(ApiName(info.api), '_', info.index),
                        [open = backend.open, index = info.index] { return open(index); }});
  }
  // Hardware that was asked for and is absent must not pass.
  absl::Status absent = devices.ok() ? absl::NotFoundError("no real GPU") : devices.status();
  if (variants.empty()) variants.push_back({"absent", [absent] { return absl::Status(absent); }});
  return variants;
}

std::string Conformance::Target() const {
  return GetParam().target.empty() ? device_->info().target : GetParam().target;
}

DeviceAddress Conformance::Put(const Words& words) {
  const DeviceAddress address = Must(device_->Allocate(4 * std::ssize(words)));
  Must(device_->Upload(address, std::as_bytes(std::span(words))));
  return address;
}

Words Conformance::Get(DeviceAddress address, size_t count) {
  Words words(count);
  Must(device_->Download(std::as_writable_bytes(std::span(words)), address));
  return words;
}

int64_t Conformance::Load(const KernelText& kernel) {
  static std::map<std::string, Stage> compiled;
  const std::string text = Expand(kernel);
  const std::string key = Target() + text;
  if (!compiled.contains(key)) compiled[key] = Must(TheBackend().compile(text, Target()));
  return Must(device_->Load(compiled[key]));
}

void Conformance::Execute(const std::vector<Dispatch>& dispatches) {
  const auto recording = Must(device_->Record(dispatches));
  Must(device_->Launch(*recording));
  Must(device_->Wait());
}

}  // namespace lathe
