// The CPU has no simt emitter, so its code only jumps to the suite's two kernels, written in C++.
#include "runtime/devices/cpu_device.h"
#include "support/records.h"
#include "support/status.h"
#include "tests/devices/backend.h"

namespace lathe {
namespace {

using Pages = std::byte* const* const*;

uint32_t* AsWords(void* pointer) { return static_cast<uint32_t*>(pointer); }

void Step(void* const* arguments, int64_t task, void*, int64_t rows, int64_t span, Pages) {
  AsWords(arguments[0])[task] = 3 * AsWords(arguments[1])[(task + 1) % rows] + span;
}

void Echo(void* const* arguments, int64_t, void*, int64_t rows, int64_t span, Pages pages) {
  uint32_t* out = AsWords(arguments[0]);
  out[0] = rows;
  out[1] = span;
  out[2] = AddressOf(arguments[1]);
  out[3] = *AsWords(pages[1][2]);
  for (int i = 0; i < 13; ++i) out[4 + i] = *AsWords(arguments[2 + i]);
}

// `movabs rax, function; jmp rax`
std::string JumpTo(CpuKernel function) {
  std::string code = "\x48\xB8";
  AppendInteger(code, reinterpret_cast<uintptr_t>(function));
  return code + "\xFF\xE0";
}

absl::StatusOr<Stage> Compile(std::string_view kernel, std::string_view) {
  if (kernel.starts_with("simt.kernel @step")) return Stage{"step", 0};
  if (kernel.starts_with("simt.kernel @echo")) return Stage{"echo", std::ssize(JumpTo(Step))};
  return Invalid("the CPU's back end does not know this kernel: ", kernel);
}

BackendVariant WithThreads(int threads) {
  return {Cat("cpu_", threads, "_threads"), [threads]() -> absl::StatusOr<std::unique_ptr<Device>> {
            static const std::string kCode = JumpTo(Step) + JumpTo(Echo);
            return CpuDevice::Open(kCode, threads);
          }};
}

}  // namespace

Backend TheBackend() { return {Compile, {WithThreads(1), WithThreads(3)}}; }

}  // namespace lathe
