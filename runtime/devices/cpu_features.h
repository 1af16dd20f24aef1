// What this machine's CPU can do.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lathe {

// "x86-64" or "aarch64", which are also the names of the targets that run on any such CPU.
std::string_view HostArchitecture();
// That of code with these features. All Arm code has "neon".
std::string_view ArchitectureOf(std::span<const std::string> features);

// Whether both the CPU and the operating system support a feature, such as "avx512vnni". Names that
// we do not know are false.
bool HostHas(std::string_view llvm_feature_name);

// Those of the features that this machine lacks.
std::vector<std::string> HostLacks(std::span<const std::string> features);

// The maker's name for the CPU, for people to read.
std::string HostCpuName();

}  // namespace lathe
