// One row times packed weights, at the speed of memory. A thread takes four neighbouring columns,
// so its loads are 16 bytes wide and its neighbours' adjoin them, and one slice of the row's
// groups. Narrow strips and many slices keep even a small matrix's loads all in flight at once.
// Each of the row's slots has workgroups of its own. On sparse tensor cores a warp takes a slice.
#include <bit>

#include "codegen/gpu/fused_matmul.h"
#include "codegen/gpu/sparse_dot.h"

namespace lathe::gpu {
namespace {

// Slices' sums are added up in two steps, with this many left after the first.
constexpr int kParts = 8;

class Matvec {
 public:
  Matvec(kernel::FusedMatmulOp op, GpuEmitter& emitter)
      : matmul_(op, emitter),
        strip_(static_cast<int>(emitter.schedule().getTaskColumns())),
        quads_(strip_ / kQuad),
        slice_threads_(matmul_.sparse() ? SparseDot::kThreads : quads_),
        slices_(std::clamp<int>(std::bit_ceil<uint64_t>(CeilDiv(matmul_.slots().width, 32)), kParts,
                                kMaxGroupThreads / slice_threads_)),
        two_pass_(emitter.two_pass()) {}

  void Emit() {
    matmul_.Emit(
        {.units = matmul_.slots().count, .work = strip_ * matmul_.slots().width},
        slice_threads_ * slices_, [&](const Output& output) { return Strips(output, strip_); },
        [&](Task& task, const FusedMatmul::Job& job) {
          const Val matrix = matmul_.slots().Matrix(task, task.first_row, job.group);
          matmul_.slots().IfPresent(task, matrix, [&] { Multiply(task, job, matrix); });
        });
  }

 private:
  Val Sums(const Dot& dot, Val records, const Packed& weight, Val column, Val slice) const {
    const int words = dot.RecordWords(weight.group_values());
    const Val first = Min(column, weight.padded_rows() - kQuad);
    // With two groups at a time, the second's loads are under way while the first is multiplied.
    const int unrolled = weight.groups() % (2 * slices_) == 0 && !dot.floats() ? 2 : 1;
    Vals sums = {Val(0).As(F32[kQuad])};
    For(slice, weight.groups(), unrolled * slices_, sums, [&](Val start) {
      for (int i = 0; i < unrolled; ++i) {
        const Val group = start + i * slices_;
        GroupReader reader(weight, first, group, kQuad);
        const Vals operands = dot.Operands(reader);
        sums[0] =
            dot.Accumulate(sums[0], operands, Load(I32[words], records + group * (4 * words)));
      }
    });
    return sums[0];
  }

  // All eight rows of the instruction are the same one.
  void StoreSparseSums(const FusedMatmul::Job& job, Val records, const Packed& weight, Val slice,
                       Tile partial) const {
    const SparseDot dot(weight.format(), strip_, two_pass_);
    const Val first =
        Min(job.strips.Column(job.strip, dot.FirstColumn()), weight.padded_rows() - dot.lanes());
    const int64_t blocks = matmul_.slots().width / SparseDot::kDepth;
    const int unrolled = blocks % slices_ == 0 ? LargestDivisor(blocks / slices_, 4) : 1;
    Vals sums = {Val(0).As(F32[dot.lanes()])};
    For(slice, blocks, unrolled * slices_, sums, [&](Val start) {
      for (int i = 0; i < unrolled; ++i) {
        const Val block = start + i * slices_;
        const Val record = records + block * SparseDot::kRecordBytes;
        const Vals operands = dot.Operands(weight, first, block);
        const Val products =
            dot.Products(operands, Load(I32[4], record + SparseDot::CodesOffset()))[0];
        sums[0] = Fma(products, Load(F32, record + SparseDot::kScaleOffset), sums[0]);
      }
    });
    If(Equal(SparseDot::OutputRow(0), 0),
       [&] { SharedStore(partial.At(slice, dot.FirstColumn() * 4).offset, sums[0]); });
  }

  void Multiply(Task& task, const FusedMatmul::Job& job, Val matrix) const {
    const Strips& strips = job.strips;
    const Slot slot = {task.first_row, job.group};
    const Val local = Thread() % quads_ * kQuad;
    const Val first = strips.Column(job.strip, local);
    const Val slice = Thread() / slice_threads_;
    std::vector<Tile> partial;
    for (size_t n = 0; n < strips.weights.size(); ++n) {
      partial.push_back({task.scratch.Take(slices_ * strip_ * 4), strip_ * 4});
      const Val records = matmul_.Records(task, job.dot, slot);
      const Packed weight = matmul_.Weight(task, strips, n, matrix);
      if (job.dot.sparse()) {
        StoreSparseSums(job, records, weight, slice, partial[n]);
        continue;
      }
      SharedStore(partial[n].At(slice, local * 4).offset,
                  Sums(job.dot, records, weight, first, slice));
    }
    const auto total = [](Tile sums, int count, int step, int lanes) {
      Val sum = SharedLoad(F32[lanes], sums.offset);
      for (int i = 1; i < count; ++i)
        sum = sum + SharedLoad(F32[lanes], sums.At(i * step, 0).offset);
      return sum;
    };
    Barrier();
    if (slices_ > kParts) {
      If(slice < kParts, [&] {
        for (const Tile& sums : partial) {
          const Tile own = sums.At(slice, local * 4);
          SharedStore(own.offset, total(own, slices_ / kParts, kParts, kQuad));
        }
      });
      Barrier();
    }
    const int each = strips.argmax ? strip_ : kQuad;
    If(Thread() < strip_ / each, [&] {
      matmul_.Finish(task, job, slot, first, each, [&](size_t n, Val column, int lanes) {
        return total(partial[n].At(0, strips.Local(column) * 4), kParts, 1, lanes);
      });
    });
  }

  FusedMatmul matmul_;
  int strip_;
  int quads_;
  int slice_threads_;
  int slices_;
  bool two_pass_;
};

}  // namespace

void EmitMatvec(kernel::FusedMatmulOp matmul, GpuEmitter& emitter) {
  Matvec(matmul, emitter).Emit();
}

}  // namespace lathe::gpu
