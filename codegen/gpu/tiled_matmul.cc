// Many rows times packed weights. A workgroup walks the width in steps. In each, the rows' records
// are copied to shared memory while every thread unpacks 32 weights of one column there. With ids,
// a tile's rows are slots that chose the same matrix.
#include <bit>

#include "codegen/gpu/fused_matmul.h"
#include "codegen/gpu/tile_product.h"

namespace lathe::gpu {
namespace {

constexpr int kThreads = TileProduct::kThreads;
constexpr int kColumns = TileProduct::kColumns;
constexpr int kDepth = FusedMatmul::kDepth;
constexpr int kThreadValues = kColumns * kDepth / kThreads;
// A matrix has this many workgroups for each tile that even routing would give it. So a popular one
// does not finish long after the others, and the spare workgroups end at once.
constexpr int kSpare = 4;

// One task.
class Tiles {
 public:
  Tiles(const FusedMatmul& matmul, const GpuEmitter& emitter, Task& task,
        const FusedMatmul::Job& job)
      : matmul_(matmul),
        slots_(matmul.slots()),
        target_(emitter.target()),
        task_(task),
        job_(job),
        dot_(job.dot),
        rows_(std::min<int>(emitter.schedule().getTaskRows(),
                            dot_.floats() ? kFloatTileRows : kThreads)),
        record_bytes_(4 * dot_.RecordWords(kDepth)),
        records_{0, record_bytes_ + TileProduct::kSkew},
        weights_{rows_ * records_.stride, dot_.halves() ? records_.stride : 4 * kColumns} {
    if (rows_ * products_.stride < kMaxSharedBytes) products_.stride += TileProduct::kSkew;
    const int weight_rows = dot_.halves() ? kColumns : dot_.OperandWords(kDepth);
    task.scratch.Take(std::max(rows_ * records_.stride + weight_rows * weights_.stride,
                               rows_ * products_.stride));
  }

  void Emit(int64_t task_rows) const {
    SortedSlots::Places own = {task_.first_row, task_.end_row};
    if (slots_.ids) {
      const SortedSlots::Places all = SortedSlots::Of(task_, job_.group);
      const Val round = (task_.rows + (task_rows - 1)) / task_rows * rows_;
      const Val share = (all.end - all.begin + round - 1) / round * rows_;
      own.begin = all.begin + task_.first_row / task_rows * share;
      own.end = Min(own.begin + share, all.end);
    } else if (task_rows == rows_) {
      return Multiply(own.begin, own.end - own.begin);
    }
    For(own.begin, own.end, rows_, [&](Val first) {
      Multiply(first, Min(own.end - first, rows_));
      Barrier();
    });
  }

 private:
  Slot SlotAt(Val place) const {
    return slots_.ids ? SortedSlots(slots_).At(task_, place) : Slot{place, job_.group};
  }

  // Those whose records the thread copies a piece of, in each step.
  std::vector<Slot> CopiedSlots(Val first_place, Val live_rows) const {
    const int chunks = record_bytes_ / 16;
    std::vector<Slot> copied;
    for (int first = 0; first < rows_ * chunks; first += kThreads) {
      const Val place = first_place + (Thread() + first) / chunks;
      copied.push_back(SlotAt(Min(place, first_place + live_rows - 1)));
    }
    return copied;
  }

  void CopyRecords(std::span<const Slot> copied, Val step) const {
    const int chunks = record_bytes_ / 16;
    for (const auto& [i, slot] : llvm::enumerate(copied)) {
      const Val chunk = Thread() + i * kThreads;
      const Val byte = chunk % chunks * 16;
      CopyAsync(records_.At(chunk / chunks, byte).offset,
                matmul_.Records(task_, dot_, slot) + byte + step * record_bytes_);
    }
  }

  void Unpack(const Packed& weight, Val column, Val step) const {
    const int values = weight.group_values();
    for (int i = 0; i < kThreadValues; i += values) {
      const Val local = Thread() % kColumns;
      const Val within = Thread() / kColumns * (kThreadValues / values) + i / values;
      // Past the weight's end any group will do, since the records are zero there.
      const Val group = Min(step * (kDepth / values) + within, weight.groups() - 1);
      GroupReader reader(weight, Min(column, weight.padded_rows() - 1), group, 1);
      const Vals words = dot_.Operands(reader);
      if (dot_.halves()) {
        SharedStore(weights_.At(local, within * (2 * values)).offset, Concatenate(words));
        continue;
      }
      const Tile first = weights_.At(within * words.size(), local * 4);
      for (const auto& [w, word] : llvm::enumerate(words)) SharedStore(first.At(w, 0).offset, word);
    }
  }

  void Multiply(Val first_place, Val live_rows) const {
    const Strips& strips = job_.strips;
    const int width = strips.width();
    const TileProduct product(target_, dot_, rows_, live_rows);
    const Val column = strips.Column(job_.strip, Thread() % width);
    // Sorted slots are loaded once. Others are cheap to find again, which saves 24 registers.
    std::vector<Slot> copied;
    if (slots_.ids) copied = CopiedSlots(first_place, live_rows);
    Vals sums = product.Zeros();
    For(0, CeilDiv(slots_.width, kDepth), 1, sums, [&](Val step) {
      CopyRecords(slots_.ids ? copied : CopiedSlots(first_place, live_rows), step);
      for (size_t n = 0; n < strips.weights.size(); ++n) {
        const auto unpack = [&] {
          Unpack(matmul_.Weight(task_, strips, n, job_.group), column, step);
        };
        width == kColumns ? unpack() : If(Equal(Thread() % kColumns / width, n), unpack);
      }
      WaitForCopies();
      product.Add(sums, records_, weights_, kDepth, /*transposed=*/true);
      Barrier();
    });
    product.Store(sums, products_);
    Barrier();

    const int each = strips.argmax ? width : kQuad;
    For(Thread(), live_rows * (width / each), kThreads, [&](Val item) {
      const Val row = item / (width / each);
      const Val begin = strips.Column(job_.strip, item % (width / each) * each);
      matmul_.Finish(
          task_, job_, SlotAt(first_place + row), begin, each, [&](size_t n, Val at, int lanes) {
            return SharedLoad(F32[lanes],
                              products_.At(row, (strips.Local(at) + n * width) * 4).offset);
          });
    });
  }

  const FusedMatmul& matmul_;
  const Slots& slots_;
  const GpuTarget& target_;
  const Task& task_;
  const FusedMatmul::Job& job_;
  const Dot& dot_;
  int rows_;
  int record_bytes_;
  Tile records_;
  Tile weights_;
  Tile products_ = {0, 4 * kColumns};  // In the place of the other two, once they are done with.
};

}  // namespace

void EmitTiledMatmul(kernel::FusedMatmulOp op, GpuEmitter& emitter) {
  FusedMatmul matmul(op, emitter);
  const Slots& slots = matmul.slots();
  const int64_t tile_rows = emitter.schedule().getTaskRows();
  const int64_t task_rows = tile_rows * CeilDiv(slots.matrices, kSpare * slots.count);
  if (slots.ids) SortedSlots(slots).AddSortingStage(emitter);
  // The weights of one output, such as gate and up, share the tile's columns.
  const auto cut = [](const Output& output) {
    return Strips(output, kColumns / static_cast<int>(std::bit_ceil(output.weights.size())));
  };
  matmul.Emit({"", slots.matrices, task_rows, tile_rows * kColumns * slots.width}, kThreads, cut,
              [&](Task& task, const FusedMatmul::Job& job) {
                Tiles(matmul, emitter, task, job).Emit(task_rows);
              });
}

}  // namespace lathe::gpu
