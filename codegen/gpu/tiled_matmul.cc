// Many rows times packed weights. A workgroup walks the width in steps. In each, the rows' records
// are copied to shared memory while every thread unpacks 32 weights of one column there.
#include <bit>

#include "codegen/gpu/fused_matmul.h"
#include "codegen/gpu/tile_product.h"

namespace lathe::gpu {
namespace {

constexpr int kThreads = TileProduct::kThreads;
constexpr int kColumns = TileProduct::kColumns;
constexpr int kDepth = FusedMatmul::kDepth;
constexpr int kThreadValues = kColumns * kDepth / kThreads;

class TiledMatmul {
 public:
  TiledMatmul(kernel::FusedMatmulOp op, GpuEmitter& emitter)
      : matmul_(op, emitter),
        dot_(matmul_.dot()),
        target_(emitter.target()),
        rows_(static_cast<int>(emitter.schedule().getTaskRows())),
        record_bytes_(4 * dot_.RecordWords(kDepth)),
        records_{0, record_bytes_ + TileProduct::kSkew},
        weights_{rows_ * records_.stride, dot_.halves() ? records_.stride : 4 * kColumns} {
    if (rows_ * products_.stride < kMaxSharedBytes) products_.stride += TileProduct::kSkew;
  }

  void Emit() {
    // The weights of one output, such as gate and up, share the tile's columns.
    const auto cut = [](const Output& output) {
      return Strips(output, kColumns / static_cast<int>(std::bit_ceil(output.weights.size())));
    };
    matmul_.Emit(
        {.task_rows = rows_, .work = rows_ * kColumns * matmul_.width()}, kThreads, cut,
        [&](Task& task, const Strips& strips, Val strip) { Multiply(task, strips, strip); });
  }

 private:
  int64_t SharedBytes() const {
    const int weight_rows = dot_.halves() ? kColumns : dot_.OperandWords(kDepth);
    return std::max(rows_ * records_.stride + weight_rows * weights_.stride,
                    rows_ * products_.stride);
  }

  void CopyRecords(const Task& task, Val step) const {
    const int chunks = record_bytes_ / 16;
    for (int first = 0; first < rows_ * chunks; first += kThreads) {
      const Val row = (Thread() + first) / chunks;
      const Val byte = (Thread() + first) % chunks * 16;
      const Val records = matmul_.Records(task, Min(task.first_row + row, task.end_row - 1));
      CopyAsync(records_.At(row, byte).offset, records + byte + step * record_bytes_);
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

  void Multiply(Task& task, const Strips& strips, Val strip) const {
    if (task.scratch.size() == 0) task.scratch.Take(SharedBytes());
    const int width = strips.width();
    const Val live_rows = task.end_row - task.first_row;
    const TileProduct product(target_, dot_, rows_, live_rows);
    const Val column = strips.Column(strip, Thread() % width);
    Vals sums = product.Zeros();
    For(0, CeilDiv(matmul_.width(), kDepth), 1, sums, [&](Val step) {
      CopyRecords(task, step);
      for (size_t n = 0; n < strips.weights.size(); ++n) {
        const auto unpack = [&] { Unpack(matmul_.Weight(task, strips, n), column, step); };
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
      const Val begin = strips.Column(strip, item % (width / each) * each);
      matmul_.Finish(
          task, strips, task.first_row + row, begin, each, [&](size_t n, Val at, int lanes) {
            return SharedLoad(F32[lanes],
                              products_.At(row, (strips.Local(at) + n * width) * 4).offset);
          });
    });
  }

  FusedMatmul matmul_;
  const Dot& dot_;
  GpuTarget target_;
  int rows_;
  int record_bytes_;
  Tile records_;
  Tile weights_;
  Tile products_ = {0, 4 * kColumns};  // In the place of the other two, once they are done with.
};

}  // namespace

void EmitTiledMatmul(kernel::FusedMatmulOp matmul, GpuEmitter& emitter) {
  TiledMatmul(matmul, emitter).Emit();
}

}  // namespace lathe::gpu
