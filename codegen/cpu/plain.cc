// The plain kernels that read weights. They decode a row at a time, from any layout.
#include "codegen/plain.h"

#include "codegen/conversion.h"
#include "codegen/cpu/kernels.h"
#include "codegen/row.h"

namespace lathe::cpu {

void EmitPlainMatmul(graph::MatmulOp matmul, KernelEmitter& emitter) {
  constexpr Type kVector = F32[kRowLanes];
  const int64_t width = graph::Width(matmul.getInput());
  const int64_t strip = emitter.schedule().getTaskColumns();
  for (const auto& [index, weight, product] :
       llvm::enumerate(matmul.getWeights(), matmul.getProducts())) {
    const auto type = mlir::cast<graph::WeightType>(weight.getType());
    const StageShape shape = {index == 0 ? "" : std::to_string(index),
                              CeilDiv(type.getRows(), strip), emitter.schedule().getTaskRows()};
    emitter.AddStage(shape, [&](Task& task) {
      const Val decoded = task.scratch.Take(4 * RoundUp(width, kRowLanes));
      For(task.unit * strip, Min((task.unit + 1) * strip, type.getRows()), 1, [&](Val column) {
        DecodeRow(type, task.places.at(weight), column, decoded, task.scratch);
        task.ForRows([&](Val row) {
          const Val input = task.RowAddress(matmul.getInput(), row);
          const Val sum = Total(width, kRowLanes, kVector, [&](Val k) {
            return ZeroPadding(Load(kVector, input + k * 4) * Load(kVector, decoded + k * 4), k,
                               width);
          });
          Store(task.RowAddress(product, row) + column * 4, sum);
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
