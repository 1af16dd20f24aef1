// The workspace holds the number of blocks, a slot for each place, and then the blocks.
#include "codegen/cpu/grouping.h"

namespace lathe::cpu {
namespace {

constexpr int kBlockBytes = 12;

Val Get(Val address) { return Convert(Load(I32, address), I64); }
void Put(Val address, Val number) { Store(address, Convert(number, I32)); }

}  // namespace

int64_t Grouping::RowBytes(const Slots& slots) {
  return RoundUp(4 + slots.count * (4 + kBlockBytes), 64);
}

Val Grouping::Place(Val place) const { return task_.workspace + (place + 1) * 4; }
Val Grouping::Entry(Val block) const {
  return Place(task_.rows * slots_.count) + block * kBlockBytes;
}

Val Grouping::blocks() const { return Get(task_.workspace); }
Val Grouping::SlotAt(Val place) const { return Get(Place(place)); }
Grouping::Block Grouping::BlockAt(Val index) const {
  const Val entry = Entry(index);
  return {Get(entry), Get(entry + 4), Get(entry + 8)};
}

void Grouping::Sort(int64_t block_rows, Scratch& scratch) const {
  // For each matrix, first how many slots take it, and then the place of its next one.
  const Val counters = scratch.Take(4 * slots_.matrices);
  const auto count_slots = [&](llvm::function_ref<void(Val number, Val before)> visit) {
    For(task_.rows, [&](Val row) {
      For(slots_.count, [&](Val slot) {
        const Val matrix = slots_.Matrix(task_, row, slot);
        slots_.IfPresent(task_, matrix, [&] {
          const Val counter = counters + matrix * 4;
          const Val before = Get(counter);
          Put(counter, before + 1);
          visit(row * slots_.count + slot, before);
        });
      });
    });
  };
  For(slots_.matrices, [&](Val matrix) { Put(counters + matrix * 4, 0); });
  count_slots([](Val, Val) {});

  Vals next = {Val(0).As(I64), Val(0).As(I64)};  // Place and block.
  For(0, slots_.matrices, 1, next, [&](Val matrix) {
    const Val end = next[0] + Get(counters + matrix * 4);
    Put(counters + matrix * 4, next[0]);
    Vals block = {next[1]};
    For(next[0], end, block_rows, block, [&](Val first) {
      const Val entry = Entry(block[0]);
      Put(entry, matrix);
      Put(entry + 4, first);
      Put(entry + 8, Min(end - first, block_rows));
      block[0] = block[0] + 1;
    });
    next = {end, block[0]};
  });
  Put(task_.workspace, next[1]);
  count_slots([&](Val number, Val place) { Put(Place(place), number); });
}

}  // namespace lathe::cpu
