// A GPU's plain kernels: the ops that read packed weights, and the twins of the fused ones. They
// use no shared memory, barrier, integer dot product or matrix unit, so they can judge those that
// do.
#include "codegen/plain.h"

#include "codegen/cache.h"
#include "codegen/gpu/fused_matmul.h"
#include "codegen/gpu/heads.h"
#include "codegen/row.h"

namespace lathe::gpu {
namespace {

// Two columns, which rope may pair, keep the code small.
constexpr int kLanes = 2;

Val Product(const Packed& weight, Val input, int64_t width, Val column, int lanes) {
  const int values = weight.group_values();
  Vals sum = {Val(0).As(F32[lanes])};
  For(0, weight.groups(), 1, sum, [&](Val group) {
    GroupReader reader(weight, column, group, lanes);
    const Val x =
        ZeroPadding(Load(F32[values], input + group * (4 * values)), group * values, width);
    Val part = reader.Decoded(0) * Lane(x, 0);
    for (int i = 1; i < values; ++i) part = Fma(reader.Decoded(i), Lane(x, i), part);
    sum[0] = sum[0] + part;
  });
  return sum[0];
}

void Embed(graph::EmbedOp op, GpuEmitter& emitter) {
  const graph::WeightType type = op.getTable().getType();
  emitter.AddStage({.units = Packed(type, 0).groups()}, [&](Task& task) {
    const Packed table(type, task.places.at(op.getTable()));
    GroupReader reader(table, task.Index(op.getTokens(), task.first_row), task.unit, 1);
    Vals values;
    for (int i = 0; i < reader.values(); ++i) values.push_back(reader.Decoded(i));
    Store(task.RowAddress(op, task.first_row) + task.unit * (4 * reader.values()),
          Concatenate(values));
  });
}

void Matmul(graph::MatmulOp op, GpuEmitter& emitter) {
  const int64_t width = graph::Width(op.getInput());
  for (const auto& [index, weight, product] : llvm::enumerate(op.getWeights(), op.getProducts())) {
    const auto type = mlir::cast<graph::WeightType>(weight.getType());
    const StageShape shape = {index == 0 ? "" : std::to_string(index),
                              CeilDiv(type.getRows(), kLanes), 1, 8 * width};
    emitter.AddStage(shape, [&](Task& task) {
      const Val input = task.RowAddress(op.getInput(), task.first_row);
      Store(task.RowAddress(product, task.first_row) + task.unit * (4 * kLanes),
            Product({type, task.places.at(weight)}, input, width, task.unit * kLanes, kLanes));
    });
  }
}

void Matmul(kernel::FusedMatmulOp op, GpuEmitter& emitter) {
  FusedMatmul matmul(op, emitter, /*plain=*/true);
  const auto cut = [](const Output& output) {
    return Strips(output, output.argmax ? kRowLanes : kLanes, /*paired=*/false);
  };
  matmul.Emit({.work = 16 * matmul.width()}, 1, cut,
              [&](Task& task, const Strips& strips, Val strip) {
                task.lanes = kLanes;
                matmul.Finish(task, strips, task.first_row, strips.Column(strip, 0), strips.width(),
                              [&](size_t n, Val column, int lanes) {
                                return Product(matmul.Weight(task, strips, n),
                                               matmul.Records(task, task.first_row), matmul.width(),
                                               column, lanes);
                              });
              });
}

// A thread makes eight values of the output, position by position.
void Attention(kernel::AttentionOp op, GpuEmitter& emitter) {
  constexpr Type kPiece = F32[2 * kQuad];
  const Heads heads(op);
  const int pieces = heads.size / kPiece.lanes;
  emitter.AddStage({"", heads.count * pieces, 1, 0, 8 * heads.size}, [&](Task& task) {
    const Val row = task.first_row;
    const Val head = task.unit / pieces;
    const Val query = task.RowAddress(heads.queries, row) + head * (4 * heads.size);
    const auto cached = [&](mlir::Value cache, Val position, Val dimension, int lanes) {
      const CacheView view(task, cache);
      const Val first = view.Head(row, position / kPagePositions, head / heads.sharing);
      return view.Read(view.Address(first, position % kPagePositions, dimension), lanes);
    };
    const Heads::Range visible = heads.Visible(task, row);
    Vals state = {Val(0).As(kPiece), Val(kHidden).As(F32), Val(0).As(F32)};
    For(visible.begin, visible.end, 1, state, [&](Val position) {
      const Val score = heads.scale * Total(heads.size, kPiece.lanes, kPiece, [&](Val d) {
                          Vals key;
                          for (int i = 0; i < kPiece.lanes; ++i)
                            key.push_back(cached(heads.keys, position, d + i, 1));
                          return Load(kPiece, query + d * 4) * Concatenate(key);
                        });
      const Val factor = Raise(state[1], score);
      const Val share = Exp(score - state[1]);
      const Val value =
          cached(heads.values, position, task.unit % pieces * kPiece.lanes, kPiece.lanes);
      state[0] = Fma(value, share, state[0] * factor);
      state[2] = Fma(state[2], factor, share);
    });
    Store(task.RowAddress(heads.result, row) + task.unit * (4 * kPiece.lanes), state[0] / state[2]);
  });
}

}  // namespace

void EmitPlainKernel(mlir::Operation* op, GpuEmitter& emitter) {
  llvm::TypeSwitch<mlir::Operation*>(op)
      .Case([&](graph::EmbedOp embed) { Embed(embed, emitter); })
      .Case<graph::MatmulOp, kernel::FusedMatmulOp>([&](auto matmul) { Matmul(matmul, emitter); })
      .Case([&](kernel::AttentionOp attention) { Attention(attention, emitter); })
      .Default([&](mlir::Operation*) { EmitPlain(op, emitter); });
}

}  // namespace lathe::gpu
