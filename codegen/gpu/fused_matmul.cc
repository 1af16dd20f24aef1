#include "codegen/gpu/fused_matmul.h"

#include <bit>

#include "codegen/choice.h"
#include "codegen/math.h"
#include "codegen/row.h"

namespace lathe::gpu {
namespace {

// After a row's records: what undoes its scaling to f16's range.
constexpr int kFactorBytes = 16;

std::vector<const Format*> FormatsOf(kernel::FusedMatmulOp matmul) {
  std::vector<const Format*> formats;
  for (size_t i = 0; i < matmul.getWeights().size(); ++i) {
    formats.push_back(&WeightTypeOf(matmul, i).format());
  }
  return formats;
}

}  // namespace

Strips::Strips(const Output& output, int width, bool paired) : Output(output), width_(width) {
  for (const mlir::Value part : Ancestry(yielded)) {
    auto rope = part.getDefiningOp<graph::RopeOp>();
    if (paired && rope && !rope.getAdjacent()) half_head_ = graph::Width(rope.getCos()) / 2;
  }
}

Val Strips::Column(Val strip, Val local) const {
  if (half_head_ == 0) return strip * width_ + local;
  const Val pair = strip * (width_ / 2) + local % (width_ / 2);
  return pair + (pair / half_head_ + local / (width_ / 2)) * half_head_;
}

Val Strips::Local(Val column) const {
  if (half_head_ == 0) return column % width_;
  const Val pair = column / (2 * half_head_) * half_head_ + column % half_head_;
  return pair % (width_ / 2) + column / half_head_ % 2 * (width_ / 2);
}

int64_t WorkspaceBytes(kernel::FusedMatmulOp matmul) {
  return NomineeBytes(matmul) + 4 * RoundUp(graph::Width(matmul.input()), FusedMatmul::kDepth) +
         kFactorBytes;
}

FusedMatmul::FusedMatmul(kernel::FusedMatmulOp op, GpuEmitter& emitter, bool plain)
    : op_(op),
      emitter_(emitter),
      plain_(plain),
      width_(graph::Width(op.input())),
      dot_(plain ? "f32" : emitter.define().getArithmetic().value_or("f32"), FormatsOf(op)) {}

Val FusedMatmul::Records(const Task& task, Val row) const {
  return task.workspace + task.rows * NomineeBytes(op_) + row * (RecordBytes() + kFactorBytes);
}

Packed FusedMatmul::Weight(const Task& task, const Output& output, size_t n) const {
  return {WeightTypeOf(op_, output.weights[n]), task.places.at(op_->getOperand(output.weights[n]))};
}

void FusedMatmul::Emit(StageShape shape, int threads, llvm::function_ref<Strips(const Output&)> cut,
                       Multiply multiply) {
  AddRowStage({.role = "prepare", .work = width_},
              [&](Task& task, const Team& team) { Prepare(task, team); });

  const auto all = llvm::map_to_vector<1>(OutputsOf(op_), cut);
  shape.units = 0;
  for (const Strips& strips : all) shape.units += strips.count();
  const auto body = [&](Task& task) {
    int64_t first = 0;
    for (const Strips& strips : all) {
      If((task.unit >= first) & (task.unit < first + strips.count()),
         [&] { multiply(task, strips, task.unit - first); });
      first += strips.count();
    }
  };
  plain_ ? emitter_.AddStage(shape, body) : emitter_.AddGroupStage(shape, threads, body);

  if (const Strips& only = all.front(); only.argmax) {
    AddRowStage({.role = "choose", .work = only.count()}, [&](Task& task, const Team& team) {
      Choose(task, only.argmax, only.result, only.width(), team);
    });
  }
}

void FusedMatmul::AddRowStage(const StageShape& shape,
                              llvm::function_ref<void(Task&, const Team&)> body) {
  if (plain_) return emitter_.AddStage(shape, [&](Task& task) { body(task, {}); });
  const int threads =
      std::clamp<int>(std::bit_ceil<uint64_t>(shape.work / 8), 64, kMaxGroupThreads);
  emitter_.AddGroupStage(shape, threads,
                         [&](Task& task) { body(task, Workgroup(threads, task.scratch)); });
}

void FusedMatmul::Prepare(const Task& task, const Team& team) {
  const mlir::Value input = op_.input();
  Row row(task, task.first_row);
  row.Measure(input, team);
  const int lanes = row.Lanes(input);
  const auto read = [&](Val first, int count) {
    Vals parts;
    for (int i = 0; i < count; i += lanes) {
      const Val column = first + i;
      if (width_ % kDepth == 0) {
        parts.push_back(row.At(input, column, lanes));
      } else {
        const Val x = row.At(input, Min(column, RoundUp(width_, lanes) - lanes), lanes);
        parts.push_back(Select(Iota(I32[lanes]) < Convert(width_ - column, I32), x, 0));
      }
    }
    return Concatenate(parts);
  };

  const Val records = Records(task, task.first_row);
  Val factor = 1.0;
  if (dot_.halves()) {
    // Activations may pass f16's range, so a power of two brings the row's largest to 2^13.
    Vals largest = {Val(0).As(I32)};
    For(team.member * lanes, width_, team.size * lanes, largest, [&](Val column) {
      largest[0] = Max(largest[0], Bitcast(LargestMagnitude(read(column, lanes)), I32));
    });
    const Val bits = team.fold(largest[0], Max);
    const Val exponent = Max(bits >> 23, 14);
    factor = NanUnlessFinite(Bitcast(bits, F32), Bitcast((267 - exponent) << 23, F32));
    If(Equal(team.member, 0), [&] { Store(records + RecordBytes(), (exponent - 13) << 23); });
  }
  const int step = dot_.floats() ? kQuad : dot_.halves() ? 2 * kQuad : Dot::kRecordValues;
  For(team.member, RoundUp(width_, kDepth) / step, team.size, [&](Val i) {
    const Val values = read(i * step, step);
    Store(records + i * (4 * dot_.RecordWords(step)),
          dot_.Record(dot_.halves() ? values * factor : values));
  });
}

void FusedMatmul::Finish(const Task& task, const Output& output, Val row, Val begin, int count,
                         Products products) const {
  If(begin < output.columns, [&] {
    Row values(task, row);
    for (const auto& [n, weight] : llvm::enumerate(output.weights)) {
      values.Bind(op_->getRegion(1).getArgument(weight), [&, n = n](Val column, int lanes) {
        const Val product = products(n, column, lanes);
        return dot_.halves() ? product * Load(F32, Records(task, row) + RecordBytes()) : product;
      });
    }
    values.Write(output.yielded, output.result, begin, Min(begin + count, output.columns));
  });
}

}  // namespace lathe::gpu
