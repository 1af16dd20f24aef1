// A GPU's plain kernels: the ops that read packed weights, and the twins of the fused ones. They
// use no shared memory, barrier, integer dot product or matrix unit, so they can judge those that
// do.
#include "codegen/plain.h"

#include <numeric>

#include "codegen/cache.h"
#include "codegen/gpu/fused_matmul.h"
#include "codegen/gpu/heads.h"
#include "codegen/row.h"
#include "codegen/sparse_attention.h"

namespace lathe::gpu {
namespace {

// Two columns, which rope may pair, keep the code small.
constexpr int kLanes = 2;

Val Product(const Packed& weight, Val input, int64_t width, Val column, int lanes) {
  const int values = weight.group_values();
  const int aligned = std::gcd<int64_t>(width, kQuad);  // As a slot's part of the row is.
  Vals sum = {Val(0).As(F32[lanes])};
  For(0, weight.groups(), 1, sum, [&](Val group) {
    GroupReader reader(weight, column, group, lanes);
    Vals parts;
    for (int i = 0; i < values; i += aligned) {
      parts.push_back(Load(F32[aligned], input + group * (4 * values) + 4 * i));
    }
    const Val x = ZeroPadding(Concatenate(parts), group * values, width);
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
  const Slots slots(op);
  for (const auto& [index, weight, product] : llvm::enumerate(op.getWeights(), op.getProducts())) {
    const auto type = mlir::cast<graph::WeightType>(weight.getType());
    const int lanes = std::gcd<int64_t>(type.getRows(), kLanes);
    const StageShape shape = {index == 0 ? "" : std::to_string(index),
                              slots.count * type.getRows() / lanes, 1, 8 * slots.width};
    emitter.AddStage(shape, [&](Task& task) {
      const Val row = task.first_row;
      const Val column = task.unit * lanes;
      const Val slot = column / type.getRows();
      const Val id = slots.Matrix(task, row, slot);
      slots.IfPresent(task, id, [&] {
        const Val matrix = MatrixAddress(type, task.places.at(weight), id);
        const Val input = task.RowAddress(op.getInput(), row) + slots.InputColumn(slot) * 4;
        Store(task.RowAddress(product, row) + column * 4,
              Product({type, matrix}, input, slots.width, column % type.getRows(), lanes));
      });
    });
  }
}

void Matmul(kernel::FusedMatmulOp op, GpuEmitter& emitter) {
  FusedMatmul matmul(op, emitter, /*plain=*/true);
  const auto cut = [](const Output& output) {
    return Strips(output, output.argmax ? kRowLanes : kLanes, /*paired=*/false);
  };
  const Slots& slots = matmul.slots();
  const auto multiply = [&](Task& task, const FusedMatmul::Job& job) {
    const Slot slot = {task.first_row, job.group};
    const Val matrix = slots.Matrix(task, slot.row, slot.index);
    task.lanes = kLanes;
    slots.IfPresent(task, matrix, [&] {
      matmul.Finish(task, job, slot, job.strips.Column(job.strip, 0), job.strips.width(),
                    [&](size_t n, Val column, int lanes) {
                      return Product(matmul.Weight(task, job.strips, n, matrix),
                                     matmul.Records(task, job.dot, slot), slots.width, column,
                                     lanes);
                    });
    });
  };
  matmul.Emit({.units = slots.count, .work = 16 * slots.width}, 1, cut, multiply);
}

// A thread makes some values of the output, position by position.
void Attention(kernel::AttentionOp op, GpuEmitter& emitter) {
  constexpr Type kPiece = F32[2 * kQuad];
  const Heads heads(op);
  const Type own = F32[std::gcd(heads.size, 4 * kPiece.lanes)];
  const int pieces = heads.size / own.lanes;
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
    Vals state = {Val(0).As(own), heads.FirstMaximum(task, head), heads.FirstSum()};
    For(visible.begin, visible.end, 1, state, [&](Val position) {
      const Val score = heads.scale * Total(heads.size, kPiece.lanes, kPiece, [&](Val d) {
                          Vals key;
                          for (int i = 0; i < kPiece.lanes; ++i)
                            key.push_back(cached(heads.keys, position, d + i, 1));
                          return Load(kPiece, query + d * 4) * Concatenate(key);
                        });
      const Val value = cached(heads.values, position, task.unit % pieces * own.lanes, own.lanes);
      Merge(state, value, score, 1);
    });
    Store(task.RowAddress(heads.result, row) + task.unit * (4 * own.lanes), state[0] / state[2]);
  });
}

}  // namespace

void EmitPlainKernel(mlir::Operation* op, GpuEmitter& emitter) {
  llvm::TypeSwitch<mlir::Operation*>(op)
      .Case([&](graph::EmbedOp embed) { Embed(embed, emitter); })
      .Case<graph::MatmulOp, kernel::FusedMatmulOp>([&](auto matmul) { Matmul(matmul, emitter); })
      .Case([&](kernel::AttentionOp attention) { Attention(attention, emitter); })
      .Case([&](kernel::LatentAttentionOp latent) { EmitPlainLatentAttention(latent, emitter); })
      .Case([&](kernel::IndexerOp indexer) { EmitIndexer(indexer, {}, emitter); })
      .Default([&](mlir::Operation*) { EmitPlain(op, emitter); });
}

}  // namespace lathe::gpu
