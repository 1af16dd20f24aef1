// What follows from a phase's launches.
#pragma once

#include <algorithm>
#include <array>
#include <bitset>
#include <cstdint>
#include <vector>

#include "runtime/program.h"

namespace lathe {

inline constexpr int64_t kMaxDevices = 8;

inline std::array<const Phase*, 3> PhasesOf(const Program& program) {
  return {&program.prefill, &program.decode, &program.greedy};
}

// A phase's results are its logits or its choices.
inline bool IsResult(const Binding& binding) {
  return binding.kind == Binding::Kind::kLogits || binding.kind == Binding::Kind::kChoices;
}

inline int64_t ResultRowBytes(const Program& program, const Phase& phase) {
  return &phase == &program.greedy ? sizeof(int32_t) : program.logits_stride * sizeof(float);
}

// Of a binding of the kind kCache.
inline CacheRegion::Place PlaceOf(const Program& program, const Phase& phase,
                                  const Binding& cache) {
  const CacheRegion& region = program.caches[cache.value];
  return &phase == &program.prefill ? region.prefill : region.decode;
}

// The names of the launch's weights and caches.
inline std::vector<std::string> TensorsOf(const Program& program, const Launch& launch) {
  using enum Binding::Kind;
  std::vector<std::string> names;
  for (const Binding& binding : launch.bindings) {
    if (binding.kind == kWeight) names.push_back(program.weights[binding.value].source);
    if (binding.kind == kCache) names.push_back(program.caches[binding.value].name);
  }
  return names;
}

// Whether the launch multiplies by experts that it finds through tables.
inline bool ReadsTables(const Program& program, const Launch& launch) {
  return std::ranges::any_of(launch.bindings, [&](const Binding& binding) {
    return binding.kind == Binding::Kind::kWeight && program.weights[binding.value].streamed;
  });
}

inline bool TouchesState(const Program& program, const Launch& launch) {
  return std::ranges::any_of(launch.bindings, [&](const Binding& binding) {
    return binding.kind == Binding::Kind::kCache &&
           program.caches[binding.value].pool == Pool::kState;
  });
}

// Whether some cache of the pool is used on both sides of a place where a sweep's chunks wait for
// one another, as when a layer reads an earlier one's keys. Its pages then serve one chunk only.
inline bool CrossesWaves(const Program& program, Pool pool) {
  for (const Phase* phase : PhasesOf(program)) {
    std::vector<bool> waits(phase->launches.size() + 1);  // Before each launch.
    for (const Fetch& fetch : phase->fetches) {
      waits[fetch.ids.launch + 1] = waits[fetch.first] = true;
    }
    for (const Guess& guess : phase->guesses) waits[guess.ids.launch + 1] = true;
    std::vector<int64_t> stretch_of(program.caches.size());
    int64_t stretch = 1;
    for (size_t i = 0; i < phase->launches.size(); ++i) {
      if (waits[i]) ++stretch;
      for (const Binding& binding : phase->launches[i].bindings) {
        if (binding.kind != Binding::Kind::kCache) continue;
        int64_t& seen = stretch_of[binding.value];
        if (seen != 0 && seen != stretch && program.caches[binding.value].pool == pool) return true;
        seen = stretch;
      }
    }
  }
  return false;
}

struct PhaseDevices {
  PhaseDevices(const Program& program, const Phase& phase) {
    for (const Launch& launch : phase.launches) {
      const int64_t device = program.kernels[launch.kernel].device;
      used[device] = true;
      for (const Transfer& transfer : launch.transfers) used[transfer.from_device] = true;
      for (const Binding& binding : launch.bindings) {
        if (IsResult(binding)) results = device;
      }
    }
  }

  std::bitset<kMaxDevices> used;
  int64_t results = 0;  // The device that writes them.
};

}  // namespace lathe
