#include "runtime/journal.h"

#include <algorithm>
#include <unordered_map>
#include <vector>

#include "runtime/memory.h"
#include "support/arithmetic.h"

namespace lathe {
namespace {

// A buffer of the row arena, from the launch that writes it to the last that reads it.
struct Lifetime {
  int64_t stride = 0;
  int64_t replayed_on = -1;  // The device of its writer, if a replay runs that too.
  bool journaled = false;
  std::vector<const int64_t*> uses;
  std::bitset<kMaxDevices> devices;
};

std::vector<Lifetime> FindLifetimes(const Program& program, const Phase& phase) {
  std::vector<Lifetime> all;
  std::unordered_map<int64_t, size_t> living;  // By offset.
  const auto begin = [&](int64_t offset, int64_t stride, int64_t replayed_on) {
    living[offset] = all.size();
    all.push_back({stride, replayed_on});
  };
  const auto use = [&](const int64_t& offset, int64_t device) -> Lifetime* {
    const auto found = living.find(offset);
    if (found == living.end()) return nullptr;
    Lifetime& lifetime = all[found->second];
    lifetime.uses.push_back(&offset);
    lifetime.devices[device] = true;
    return &lifetime;
  };

  for (const Port& port : phase.features) {
    if (!living.contains(port.offset)) begin(port.offset, port.stride, -1);
    use(port.offset, port.device);
  }
  for (const Launch& launch : phase.launches) {
    const Kernel& kernel = program.kernels[launch.kernel];
    const bool replayed = TouchesState(program, launch);
    for (const Transfer& transfer : launch.transfers) use(transfer.offset, kernel.device);
    for (const Binding& binding : launch.bindings) {
      if (binding.kind != Binding::Kind::kRows) continue;
      if (kernel.workspace > 0 && &binding == &launch.bindings.back()) break;
      if (binding.written > 0) begin(binding.value, binding.stride, replayed ? kernel.device : -1);
      if (Lifetime* lifetime = use(binding.value, kernel.device); lifetime && replayed) {
        lifetime->journaled |= lifetime->replayed_on != kernel.device;
      }
    }
  }
  for (const Port& port : phase.taps) use(port.offset, port.device);
  return all;
}

}  // namespace

Journal::Journal(const Program& program) : program_(program) {
  if (std::ranges::count(program.caches, Pool::kState, &CacheRegion::pool) == 0) return;
  for (const Phase* phase : PhasesOf(program)) Add(*phase);
}

void Journal::Add(const Phase& phase) {
  int64_t end = 0;
  for (const Lifetime& lifetime : FindLifetimes(program_, phase)) {
    if (!lifetime.journaled) continue;
    for (const int64_t* use : lifetime.uses) buffers_[use] = {end, lifetime.stride};
    devices_ |= lifetime.devices;
    end += RoundUp(lifetime.stride, kAlignment);
  }
  row_bytes_ = std::max(row_bytes_, end);
}

int64_t Journal::Bytes(int64_t rows) const {
  return RoundUp(CappedProduct(row_bytes_, RoundUp(rows, program_.row_multiple)), kGpuAlignment);
}

const Journal::Buffer* Journal::Find(const int64_t& use) const {
  const auto found = buffers_.find(&use);
  return found == buffers_.end() ? nullptr : &found->second;
}

}  // namespace lathe
