// What this machine's CPU can do.
#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace lathe {

// Whether both the CPU and the operating system support a feature, such as "avx512vnni". Names that
// we do not know are false.
bool HostHas(std::string_view llvm_feature_name);

// Those of the features that this machine lacks.
std::vector<std::string> HostLacks(std::span<const std::string> features);

// The maker's name for the CPU, for people to read.
std::string HostCpuName();

}  // namespace lathe
