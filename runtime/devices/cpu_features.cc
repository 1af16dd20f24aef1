#include "runtime/devices/cpu_features.h"

#ifdef __aarch64__
#include <sys/auxv.h>
#else
#include <cpuid.h>
#endif

#include <algorithm>
#include <array>
#include <cstdint>

#include "absl/strings/ascii.h"

namespace lathe {
namespace {

#ifdef __aarch64__

std::vector<std::string_view> DetectFeatures() {
  std::vector<std::string_view> names = {"neon"};
  if ((getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0) names.emplace_back("dotprod");
  return names;
}

std::string Brand() { return ""; }

#else

enum Register : uint8_t { kEax, kEbx, kEcx, kEdx };

// The registers that the operating system must save on a switch of threads, as bits of XCR0.
constexpr uint32_t kYmmState = 0x06;
constexpr uint32_t kZmmState = 0xE6;

struct Feature {
  std::string_view name;
  uint32_t leaf;
  uint32_t subleaf;
  Register reg;
  int bit;
  uint32_t state = 0;
};

constexpr auto kFeatures = std::to_array<Feature>({
    {"sse", 1, 0, kEdx, 25},
    {"sse2", 1, 0, kEdx, 26},
    {"sse3", 1, 0, kEcx, 0},
    {"ssse3", 1, 0, kEcx, 9},
    {"cx16", 1, 0, kEcx, 13},
    {"sse4.1", 1, 0, kEcx, 19},
    {"sse4.2", 1, 0, kEcx, 20},
    {"movbe", 1, 0, kEcx, 22},
    {"popcnt", 1, 0, kEcx, 23},
    {"lzcnt", 0x80000001, 0, kEcx, 5},
    {"bmi", 7, 0, kEbx, 3},
    {"bmi2", 7, 0, kEbx, 8},
    {"gfni", 7, 0, kEcx, 8},
    {"fma", 1, 0, kEcx, 12, kYmmState},
    {"avx", 1, 0, kEcx, 28, kYmmState},
    {"f16c", 1, 0, kEcx, 29, kYmmState},
    {"avx2", 7, 0, kEbx, 5, kYmmState},
    {"avxvnni", 7, 1, kEax, 4, kYmmState},
    {"avx512f", 7, 0, kEbx, 16, kZmmState},
    {"avx512dq", 7, 0, kEbx, 17, kZmmState},
    {"avx512cd", 7, 0, kEbx, 28, kZmmState},
    {"avx512bw", 7, 0, kEbx, 30, kZmmState},
    {"avx512vl", 7, 0, kEbx, 31, kZmmState},
    {"avx512vbmi", 7, 0, kEcx, 1, kZmmState},
    {"avx512vnni", 7, 0, kEcx, 11, kZmmState},
    {"avx512bf16", 7, 1, kEax, 5, kZmmState},
});

// All zero for a leaf that the CPU does not have.
std::array<uint32_t, 4> Cpuid(uint32_t leaf, uint32_t subleaf = 0) {
  std::array<uint32_t, 4> r{};
  __get_cpuid_count(leaf, subleaf, &r[kEax], &r[kEbx], &r[kEcx], &r[kEdx]);
  return r;
}

uint32_t SavedState() {
  constexpr int kOsxsaveBit = 27;
  if ((Cpuid(1)[kEcx] >> kOsxsaveBit & 1) == 0) return 0;
  uint32_t state = 0;
  __asm__ volatile("xgetbv" : "=a"(state) : "c"(0) : "edx");
  return state;
}

std::vector<std::string_view> DetectFeatures() {
  const uint32_t saved = SavedState();
  std::vector<std::string_view> names;
  for (const auto& [name, leaf, subleaf, reg, bit, state] : kFeatures) {
    if ((Cpuid(leaf, subleaf)[reg] >> bit & 1) && (saved & state) == state) names.push_back(name);
  }
  return names;
}

std::string Brand() {
  const std::array<std::array<uint32_t, 4>, 4> brand = {
      Cpuid(0x80000002), Cpuid(0x80000003), Cpuid(0x80000004), {/* ends the string */}};
  return reinterpret_cast<const char*>(brand.data());
}

#endif

}  // namespace

std::string_view HostArchitecture() { return HostHas("neon") ? "aarch64" : "x86-64"; }

std::string_view ArchitectureOf(std::span<const std::string> features) {
  return std::ranges::count(features, "neon") > 0 ? "aarch64" : "x86-64";
}

bool HostHas(std::string_view llvm_feature_name) {
  static const std::vector<std::string_view> present = DetectFeatures();
  return std::ranges::find(present, llvm_feature_name) != present.end();
}

std::vector<std::string> HostLacks(std::span<const std::string> features) {
  std::vector<std::string> lacking(features.begin(), features.end());
  std::erase_if(lacking, HostHas);
  return lacking;
}

std::string HostCpuName() {
  std::string name = Brand();
  absl::RemoveExtraAsciiWhitespace(&name);
  return name.empty() ? std::string(HostArchitecture()) + " CPU" : name;
}

}  // namespace lathe
