// Each matrix has a workgroup, which reads all the ids twice: to count, and to list its own. So
// nothing is atomic, and no workgroup waits for another.
#include "codegen/gpu/sorted_slots.h"

namespace lathe::gpu {
namespace {

constexpr int kThreads = 128;
constexpr int64_t kAllRows = 1 << 24;
constexpr int kPlacesBytes = 8;

}  // namespace

int64_t SortedSlots::RowBytes() const {
  return slots_.ids ? RoundUp(kPlacesBytes * slots_.matrices + 4 * slots_.count, 16) : 0;
}

void SortedSlots::AddSortingStage(GpuEmitter& emitter) const {
  emitter.AddGroupStage({"sort", slots_.matrices, kAllRows}, kThreads,
                        [&](Task& task) { Sort(task); });
}

SortedSlots::Places SortedSlots::Of(const Task& task, Val matrix) {
  const Val places = Convert(Load(I32[2], task.workspace + matrix * kPlacesBytes), I64);
  return {Lane(places, 0), Lane(places, 1)};
}

Slot SortedSlots::Numbered(Val number) const {
  number = Convert(number, I64);
  return {number / slots_.count, number % slots_.count};
}

Val SortedSlots::Entry(const Task& task, Val place) const {
  return task.workspace + kPlacesBytes * slots_.matrices + Convert(place, I64) * 4;
}

void SortedSlots::Sort(Task& task) const {
  const auto for_slots = [&](Vals& carried, llvm::function_ref<void(Val number, Val matrix)> body) {
    For(Thread(), task.rows * slots_.count, kThreads, carried, [&](Val number) {
      const Slot slot = Numbered(number);
      body(number, slots_.Matrix(task, slot.row, slot.index));
    });
  };
  const auto count = [](Val& sum, Val condition) { sum = Select(condition, sum + 1, sum); };

  Vals counts(2, Val(0).As(I32));
  for_slots(counts, [&](Val, Val matrix) {
    count(counts[0], matrix < task.unit);
    count(counts[1], Equal(matrix, task.unit));
  });
  const Val own = task.scratch.Take(4 * kThreads);
  SharedStore(own + Thread() * 4, counts[1]);
  const Val begin = Workgroup(kThreads, task.scratch).fold(counts[0], Sum);

  Vals place = {begin};
  For(0, Thread(), 1, place, [&](Val t) { place[0] = place[0] + SharedLoad(I32, own + t * 4); });
  for_slots(place, [&](Val number, Val matrix) {
    If(Equal(matrix, task.unit), [&] { Store(Entry(task, place[0]), Convert(number, I32)); });
    count(place[0], Equal(matrix, task.unit));
  });
  If(Equal(Thread(), kThreads - 1),
     [&] { Store(task.workspace + task.unit * kPlacesBytes, Concatenate(Vals{begin, place[0]})); });
}

}  // namespace lathe::gpu
