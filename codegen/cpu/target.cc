#include "codegen/cpu/target.h"

#include <algorithm>

namespace lathe::cpu {
namespace {

using Features = std::vector<std::string>;

Features operator+(Features some, const Features& more) {
  some.insert(some.end(), more.begin(), more.end());
  return some;
}

}  // namespace

bool Target::Has(std::string_view feature) const {
  return std::ranges::find(features, feature) != features.end();
}

std::span<const Target> AllTargets() {
  static const Features v3 = {"avx2", "fma", "f16c"};
  static const Features v4 = v3 + Features{"avx512f", "avx512bw", "avx512dq", "avx512vl"};
  static const std::vector<Target> targets = {
      {"x86-64", {}, "generic", 4, 16},
      {"x86-64-v3", v3, "znver3", 8, 16},
      {"x86-64-v3-vnni", v3 + Features{"avxvnni"}, "alderlake", 8, 16},
      {"x86-64-v4-int8", v4 + Features{"avx512vnni"}, "icelake-server", 16, 32},
      {"x86-64-v4-vnni", v4 + Features{"avx512vnni", "avx512bf16", "avx512vbmi", "gfni"}, "znver5",
       16, 32},
      {"aarch64", {"neon"}, "generic", 4, 32},
      {"aarch64-dotprod", {"neon", "dotprod"}, "neoverse-n1", 4, 32},
  };
  return targets;
}

const Target* FindTarget(std::string_view name) {
  const auto found = std::ranges::find(AllTargets(), name, &Target::name);
  return found == AllTargets().end() ? nullptr : &*found;
}

}  // namespace lathe::cpu
