#include "codegen/cpu/target.h"

#include <algorithm>

namespace lathe::cpu {

bool Target::Has(std::string_view feature) const {
  return std::ranges::find(features, feature) != features.end();
}

std::span<const Target> AllTargets() {
  static const std::vector<Target> targets = {
      {"x86-64", {}, "generic", 4, 16},
      {"x86-64-v3", {"avx2", "fma", "f16c"}, "znver3", 8, 16},
      {"x86-64-v4-vnni",
       {"avx2", "fma", "f16c", "avx512f", "avx512bw", "avx512dq", "avx512vl", "avx512vnni",
        "avx512bf16"},
       "znver5",
       16,
       32},
  };
  return targets;
}

const Target* FindTarget(std::string_view name) {
  const auto found = std::ranges::find(AllTargets(), name, &Target::name);
  return found == AllTargets().end() ? nullptr : &*found;
}

}  // namespace lathe::cpu
