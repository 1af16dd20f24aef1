#include "codegen/hadamard.h"

#include <cmath>

namespace lathe::emit {
namespace {

int64_t BlockOf(graph::HadamardOp op) { return op.getBlockAttr().getInt(); }
double FactorOf(graph::HadamardOp op) { return 1 / std::sqrt(static_cast<double>(BlockOf(op))); }

Val AcrossLanes(Val x) {
  for (int distance = 1; distance < x.lanes(); distance *= 2) {
    const Val signs = Select(Equal(Iota(I32[x.lanes()]) & distance, 0), 1.0, -1.0);
    x = Fma(x, signs, Permute(x, x.lanes(), [=](int i) { return i ^ distance; }));
  }
  return x;
}

void AcrossVectors(Vals& x) {
  for (size_t distance = 1; distance < x.size(); distance *= 2) {
    for (size_t i = 0; i < x.size(); ++i) {
      if ((i & distance) != 0) continue;
      const Val difference = x[i] - x[i + distance];
      x[i] = x[i] + x[i + distance];
      x[i + distance] = difference;
    }
  }
}

}  // namespace

void EmitPlainHadamard(graph::HadamardOp op, KernelEmitter& emitter) {
  constexpr Type kVector = F32[kRowLanes];
  const int64_t block = BlockOf(op);
  const StageShape shape = {"", graph::Width(op.getInput()) / kRowLanes,
                            emitter.schedule().getTaskRows(), 8 * kRowLanes * block};
  emitter.AddStage(shape, [&](Task& task) {
    const Val column = task.unit * kRowLanes;
    const Val i = Convert(column % block, I32) + Iota(I32[kRowLanes]);
    task.ForRows([&](Val row) {
      const Val input = task.RowAddress(op.getInput(), row) + column / block * (4 * block);
      Vals sum = {Val(0).As(kVector)};
      For(0, block, 1, sum, [&](Val j) {
        Val parity = i & Convert(j, I32);
        for (const int shift : {8, 4, 2, 1}) parity = parity ^ (parity >> shift);
        sum[0] = Fma(Select(Equal(parity & 1, 0), 1.0, -1.0), Load(F32, input + j * 4), sum[0]);
      });
      Store(task.RowAddress(op, row) + column * 4, sum[0] * FactorOf(op));
    });
  });
}

void EmitHadamard(graph::HadamardOp op, KernelEmitter& emitter) {
  const int64_t blocks = graph::Width(op.getInput()) / BlockOf(op);
  emitter.AddStage({"", blocks, emitter.schedule().getTaskRows()}, [&](Task& task) {
    const Val buffer = task.scratch.Take(4 * BlockOf(op));
    task.ForRows([&](Val row) { Butterflies(task, op, row, buffer); });
  });
}

void Butterflies(const Task& task, graph::HadamardOp op, Val row, Val buffer, const Team& team,
                 const Exchange& exchange) {
  const Type vector = F32[task.lanes];
  const int64_t vectors = BlockOf(op) / task.lanes;
  const Val input = task.RowAddress(op.getInput(), row) + task.unit * (4 * BlockOf(op));
  const Val result = task.RowAddress(op, row) + task.unit * (4 * BlockOf(op));
  for (int64_t distance = 1;; distance *= kButterflyVectors) {
    const int64_t count = std::min<int64_t>(kButterflyVectors, vectors / distance);
    const bool last = distance * count == vectors;
    For(team.member, vectors / count, team.size, [&](Val n) {
      const auto at = [&](Val start, int64_t i) {
        return start + (n / distance * (distance * count) + n % distance) * (4 * task.lanes) +
               i * distance * 4 * task.lanes;
      };
      Vals x;
      for (int64_t i = 0; i < count; ++i) {
        x.push_back(distance == 1 ? AcrossLanes(Load(vector, at(input, i)))
                                  : exchange.load(vector, at(buffer, i)));
      }
      AcrossVectors(x);
      for (int64_t i = 0; i < count; ++i) {
        last ? Store(at(result, i), x[i] * FactorOf(op)) : exchange.store(at(buffer, i), x[i]);
      }
    });
    if (last) return;
    exchange.wait();
  }
}

}  // namespace lathe::emit
