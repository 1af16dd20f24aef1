// A fused matmul in two stages. The first runs the prologue and prepares each row for the dot
// instructions. In the second, a task multiplies a strip of columns and runs the epilogue on it.
#include <numeric>

#include "codegen/cpu/panels.h"
#include "codegen/cpu/row.h"
#include "support/arithmetic.h"

namespace lathe::cpu {
namespace {

using graph::Width;

graph::WeightType WeightTypeOf(kernel::FusedMatmulOp matmul, size_t index) {
  return mlir::cast<graph::WeightType>(matmul.getWeights()[index].getType());
}

// The workspace holds the input once for each format among the weights.
struct Workspace {
  llvm::MapVector<llvm::StringRef, std::pair<size_t, int64_t>> parts;  // A weight, and an offset.
  int64_t row_bytes = 0;

  Workspace(kernel::FusedMatmulOp matmul, const Target& target) {
    for (size_t i = 0; i < matmul.getWeights().size(); ++i) {
      const graph::WeightType type = WeightTypeOf(matmul, i);
      if (parts.try_emplace(type.getFormatName(), i, row_bytes).second) {
        row_bytes += RoundUp(Dot::For(type.format(), target)->RowBytes(type.getWidth()), 64);
      }
    }
  }
};

// Weights whose products meet in the epilogue, so that one task must take the same columns of each.
struct Group {
  llvm::SmallVector<unsigned> weights;
  mlir::Value yielded;
  mlir::Value output;
  int64_t columns;
  int64_t strip;

  int64_t strips() const { return CeilDiv(columns, strip); }
};

class Matmul {
 public:
  Matmul(kernel::FusedMatmulOp op, KernelEmitter& emitter)
      : op_(op),
        emitter_(emitter),
        schedule_(emitter.schedule()),
        workspace_(op, emitter.target()) {
    for (size_t i = 0; i < op.getWeights().size(); ++i) {
      panels_.emplace_back(WeightTypeOf(op, i), emitter.target());
    }
  }

  void Emit() {
    emitter_.AddStage("prepare", 1, schedule_.getTileRows(), [&](Task& task) { Prepare(task); });

    const std::vector<Group> groups = FindGroups();
    int64_t strips = 0;
    int64_t products_bytes = 0;
    int64_t unpacked_bytes = 0;
    for (const Group& group : groups) {
      strips += group.strips();
      products_bytes = std::max(products_bytes, std::ssize(group.weights) * ProductsBytes(group));
    }
    for (const Panels& panels : panels_)
      unpacked_bytes = std::max(unpacked_bytes, panels.unpacked_bytes());

    emitter_.AddStage("", strips, schedule_.getTaskRows(), [&](Task& task) {
      const Val unpacked = task.scratch.Take(tiled() ? unpacked_bytes : 0);
      const Val products = task.scratch.Take(products_bytes);
      int64_t first = 0;
      for (const Group& group : groups) {
        If((task.unit >= first) & (task.unit < first + group.strips()),
           [&] { Strip(task, group, (task.unit - first) * group.strip, products, unpacked); });
        first += group.strips();
      }
    });
  }

 private:
  bool tiled() const { return schedule_.getTileRows() > 1; }
  Val Streams(const Task& task) const { return task.rows <= schedule_.getStreamRows(); }
  int64_t ProductsBytes(const Group& group) const {
    return schedule_.getTaskRows() * group.strip * 4;
  }

  Val Records(const Task& task, size_t weight) const {
    const int64_t tile = schedule_.getTileRows();
    const int64_t offset =
        workspace_.parts.lookup(WeightTypeOf(op_, weight).getFormatName()).second;
    return task.workspace + (task.rows + (tile - 1)) / tile * (tile * offset);
  }

  std::vector<Group> FindGroups() {
    mlir::Block& epilogue = op_.getEpilogue().front();
    std::vector<Group> groups;
    for (const auto& [yielded, output] :
         llvm::zip(epilogue.back().getOperands(), op_.getResults())) {
      const int64_t multiple = std::lcm(emitter_.target().panel(), ColumnGranule(yielded));
      Group group{
          {}, yielded, output, Width(yielded), RoundUp(schedule_.getTaskColumns(), multiple)};
      const auto ancestry = Ancestry(yielded);
      for (const mlir::BlockArgument product : epilogue.getArguments()) {
        if (llvm::is_contained(ancestry, product)) group.weights.push_back(product.getArgNumber());
      }
      groups.push_back(group);
    }
    return groups;
  }

  void Prepare(Task& task) {
    const int64_t width = Width(op_.input());
    const int64_t padded = RoundUp(width, kRowLanes);
    const Val floats = task.scratch.Take(4 * padded);
    const Val tile_rows = Select(Streams(task), 1, schedule_.getTileRows());
    task.ForRows([&](Val row) {
      Row(task, row).ForVectors(op_.input(), 0, width,
                                [&](Val column, Val x) { Store(floats + column * 4, x); });
      for (int64_t i = width; i < padded; ++i) Store(floats + 4 * i, 0.0);
      for (const auto& [format, part] : workspace_.parts) {
        panels_[part.first].Prepare(floats, Records(task, part.first), row, tile_rows);
      }
    });
  }

  void Strip(const Task& task, const Group& group, Val begin, Val products, Val unpacked) {
    const Val end = Min(begin + group.strip, group.columns);
    const int64_t stride = 4 * group.strip;
    const int panel = emitter_.target().panel();
    // Where column 0 would lie, in the first row of the n-th weight's products.
    const auto origin = [&](size_t n) { return products + n * ProductsBytes(group) - begin * 4; };

    for (const auto& [n, weight] : llvm::enumerate(group.weights)) {
      const Panels& panels = panels_[weight];
      const Val weights = task.places.at(op_.getWeights()[weight]);
      const Val records = Records(task, weight) + task.first_row * panels.record_row_bytes();
      For(begin, end, panel, [&](Val column) {
        const Panels::Job job = {weights + column / panel * panels.panel_bytes(), records,
                                 task.end_row - task.first_row, origin(n) + column * 4, stride};
        if (!tiled()) return panels.Stream(job);
        If(
            Streams(task), [&] { panels.Stream(job); },
            [&] { panels.Tile(job, schedule_.getTileRows(), unpacked); });
      });
    }
    task.ForRows([&](Val row) {
      Row values(task, row);
      for (const auto& [n, weight] : llvm::enumerate(group.weights)) {
        values.Bind(op_.getEpilogue().getArgument(weight),
                    origin(n) + (row - task.first_row) * stride);
      }
      values.Write(group.yielded, group.output, begin, end);
    });
  }

  kernel::FusedMatmulOp op_;
  KernelEmitter& emitter_;
  kernel::ScheduleAttr schedule_;
  Workspace workspace_;
  std::vector<Panels> panels_;
};

}  // namespace

int64_t WorkspaceBytes(kernel::FusedMatmulOp matmul, const Target& target) {
  return Workspace(matmul, target).row_bytes;
}

void EmitMatmul(kernel::FusedMatmulOp matmul, KernelEmitter& emitter) {
  Matmul(matmul, emitter).Emit();
}

}  // namespace lathe::cpu
