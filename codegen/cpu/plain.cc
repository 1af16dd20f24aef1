// The plain kernels that read weights. They decode a row at a time, from any layout.
#include "codegen/plain.h"

#include "codegen/conversion.h"
#include "codegen/cpu/kernels.h"
#include "codegen/row.h"
#include "codegen/slots.h"

namespace lathe::cpu {

void EmitPlainMatmul(graph::MatmulOp matmul, KernelEmitter& emitter) {
  constexpr Type kVector = F32[kRowLanes];
  const Slots slots(matmul);
  const int64_t width = slots.width;
  const int64_t strip = emitter.schedule().getTaskColumns();
  for (const auto& [index, weight, product] :
       llvm::enumerate(matmul.getWeights(), matmul.getProducts())) {
    const auto type = mlir::cast<graph::WeightType>(weight.getType());
    const int64_t strips = CeilDiv(type.getRows(), strip);
    const StageShape shape = {index == 0 ? "" : std::to_string(index), slots.matrices * strips,
                              emitter.schedule().getTaskRows()};
    emitter.AddStage(shape, [&](Task& task) {
      const Val matrix = task.unit / strips;
      // The numbers of the task's slots that take this matrix.
      const Val takers = task.scratch.Take(8 * shape.task_rows * slots.count);
      Vals count = {Val(0).As(I64)};
      For(task.first_row * slots.count, task.end_row * slots.count, 1, count, [&](Val number) {
        Store(takers + count[0] * 8, number);
        const Val taken = slots.Matrix(task, number / slots.count, number % slots.count);
        count[0] = Select(Equal(taken, matrix), count[0] + 1, count[0]);
      });
      const Val busy = count[0] * slots.Present(task, matrix) > 0;
      const Val decoded = task.scratch.Take(4 * RoundUp(width, kRowLanes));
      const Val begin = task.unit % strips * strip;
      For(begin, Select(busy, Min(begin + strip, type.getRows()), 0), 1, [&](Val column) {
        DecodeRow(type, MatrixAddress(type, task.places.at(weight), matrix), column, decoded,
                  task.scratch);
        For(count[0], [&](Val i) {
          const Val number = Load(I64, takers + i * 8);
          const Val row = number / slots.count;
          const Val slot = number % slots.count;
          const Val input = task.RowAddress(matmul.getInput(), row) + slots.InputColumn(slot) * 4;
          const Val sum = Total(width, kRowLanes, kVector, [&](Val k) {
            return ZeroPadding(Load(kVector, input + k * 4) * Load(kVector, decoded + k * 4), k,
                               width);
          });
          Store(task.RowAddress(product, row) + (slot * type.getRows() + column) * 4, sum);
        });
      });
    });
  }
}

void EmitEmbed(graph::EmbedOp embed, KernelEmitter& emitter) {
  emitter.AddStage({.task_rows = emitter.schedule().getTaskRows()}, [&](Task& task) {
    task.ForRows([&](Val row) {
      DecodeRow(embed.getTable().getType(), task.places.at(embed.getTable()),
                task.Index(embed.getTokens(), row), task.RowAddress(embed, row), task.scratch);
    });
  });
}

}  // namespace lathe::cpu
