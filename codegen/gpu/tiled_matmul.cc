// Many rows times packed weights. A workgroup walks the width in steps. In each, the rows' records
// are copied to shared memory while every thread unpacks 32 weights of one column there. With ids,
// a tile's rows are slots that chose the same matrix. For sparse tensor cores, the weights go
// straight to registers.
#include <bit>
#include <utility>

#include "codegen/gpu/fused_matmul.h"
#include "codegen/gpu/sparse_dot.h"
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
        emitter_(emitter),
        task_(task),
        job_(job),
        dot_(job.dot),
        rows_(std::min<int>(emitter.schedule().getTaskRows(),
                            dot_.floats() ? kFloatTileRows : kThreads)),
        record_bytes_(4 * dot_.RecordWords(kDepth)),
        records_{0, record_bytes_ + (dot_.sparse() ? 0 : TileProduct::kSkew)},
        weights_{rows_ * records_.stride, dot_.halves() ? records_.stride : 4 * kColumns} {
    if (rows_ * products_.stride < kMaxSharedBytes) products_.stride += TileProduct::kSkew;
    const int weight_rows = dot_.sparse()   ? 0
                            : dot_.halves() ? kColumns
                                            : dot_.OperandWords(kDepth);
    task.scratch.Take(std::max(rows_ * records_.stride + weight_rows * weights_.stride,
                               rows_ * products_.stride));
    for (size_t n = 0; n < job.strips.weights.size(); ++n) {
      matrices_.push_back(matmul.Weight(task, job.strips, n, job.group));
    }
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
      const auto copy = [&, slot = slot] {
        CopyAsync(records_.At(chunk / chunks, byte).offset,
                  matmul_.Records(task_, dot_, slot) + byte + step * record_bytes_);
      };
      const bool all_threads = std::cmp_less(i, rows_ * chunks / kThreads);
      all_threads ? copy() : If(chunk < rows_ * chunks, copy);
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

  // Starts to copy a step's records.
  using Copy = llvm::function_ref<void(Val step)>;

  void StoreProducts(Val live_rows, Copy copy) const {
    const Strips& strips = job_.strips;
    const int width = strips.width();
    const TileProduct product(emitter_.target(), dot_, rows_, live_rows);
    const Val column = strips.Column(job_.strip, Thread() % width);
    Vals sums = product.Zeros();
    For(0, CeilDiv(slots_.width, kDepth), 1, sums, [&](Val step) {
      copy(step);
      for (size_t n = 0; n < strips.weights.size(); ++n) {
        const auto unpack = [&] { Unpack(matrices_[n], column, step); };
        width == kColumns ? unpack() : If(Equal(Thread() % kColumns / width, n), unpack);
      }
      WaitForCopies();
      product.Add(sums, records_, weights_, kDepth, /*transposed=*/true);
      Barrier();
    });
    product.Store(sums, products_);
  }

  // `local` is the thread's first column in the tile.
  Vals SparseOperands(const SparseDot& dot, Val local, Val step) const {
    const Strips& strips = job_.strips;
    const Val column = strips.Column(job_.strip, local % strips.width());
    const auto read = [&](size_t n) {
      const Packed& weight = matrices_[n];
      return dot.Operands(weight, Min(column, weight.padded_rows() - dot.lanes()), step);
    };
    if (strips.width() == kColumns) return read(0);
    Vals operands = dot.NoOperands();
    for (size_t n = 0; n < strips.weights.size(); ++n) {
      For(0, Select(Equal(local / strips.width(), n), 1, 0), 1, operands,
          [&](Val) { operands = read(n); });
    }
    return operands;
  }

  // Each of the four warps takes half of the columns and half of the rows.
  void StoreSparseProducts(Val live_rows, Copy copy) const {
    static_assert(kDepth == SparseDot::kDepth && kThreads == 4 * SparseDot::kThreads);
    const SparseDot dot(matrices_[0].format(), kColumns / 2, emitter_.two_pass());
    const Val local = Subgroup() % 2 * (kColumns / 2) + dot.FirstColumn();
    const Val first_row = Subgroup() / 2 * (rows_ / 2);
    const int tiles = rows_ / 2 / SparseDot::kRows;
    const auto at = [&](Tile tile, Val row, Val byte, int t) {
      return tile.At(first_row + row, byte).offset + t * SparseDot::kRows * tile.stride;
    };
    Vals sums(2 * tiles, Val(0).As(F32[dot.lanes()]));
    For(0, slots_.width / kDepth, 1, sums, [&](Val step) {
      copy(step);
      const Vals operands = SparseOperands(dot, local, step);
      WaitForCopies();
      For(0, Select(first_row < live_rows, 1, 0), 1, sums, [&](Val) {
        for (int t = 0; t < tiles; ++t) {
          const Val codes = at(records_, SparseDot::InputRow(), SparseDot::CodesOffset(), t);
          const std::array products = dot.Products(operands, SharedLoad(I32[4], codes));
          for (int i = 0; i < 2; ++i) {
            const Val scale = at(records_, SparseDot::OutputRow(i), SparseDot::kScaleOffset, t);
            sums[2 * t + i] = Fma(products[i], SharedLoad(F32, scale), sums[2 * t + i]);
          }
        }
      });
      Barrier();
    });
    for (int i = 0; i < 2 * tiles; ++i) {
      SharedStore(at(products_, SparseDot::OutputRow(i % 2), local * 4, i / 2), sums[i]);
    }
  }

  void Multiply(Val first_place, Val live_rows) const {
    const Strips& strips = job_.strips;
    const int width = strips.width();
    // Sorted slots are loaded once. Others are cheap to find again, which saves 24 registers.
    std::vector<Slot> copied;
    if (slots_.ids) copied = CopiedSlots(first_place, live_rows);
    const auto copy = [&](Val step) {
      CopyRecords(slots_.ids ? copied : CopiedSlots(first_place, live_rows), step);
    };
    dot_.sparse() ? StoreSparseProducts(live_rows, copy) : StoreProducts(live_rows, copy);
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
  const GpuEmitter& emitter_;
  const Task& task_;
  const FusedMatmul::Job& job_;
  const Dot& dot_;
  std::vector<Packed> matrices_;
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
                slots.IfPresent(task, job.group,
                                [&] { Tiles(matmul, emitter, task, job).Emit(task_rows); });
              });
}

}  // namespace lathe::gpu
