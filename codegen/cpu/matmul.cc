// A fused matmul in two stages. The first runs the prologue and prepares each row for the dot
// instructions. In the second, a task multiplies a strip of columns and runs the epilogue on it.
#include <numeric>

#include "codegen/choice.h"
#include "codegen/cpu/kernels.h"
#include "codegen/cpu/panels.h"
#include "codegen/outputs.h"
#include "codegen/row.h"
#include "support/arithmetic.h"

namespace lathe::cpu {
namespace {

using graph::Width;

// The rows that share one pass over packed weights, in a launch of few.
constexpr int kStreamTile = 4;

bool InF32(kernel::FusedMatmulOp matmul) {
  return matmul->getParentOfType<kernel::DefineOp>().getArithmetic() == "f32";
}

// After any nominees, the workspace holds the input once for each format among the weights.
struct Workspace {
  llvm::MapVector<llvm::StringRef, std::pair<size_t, int64_t>> parts;  // A weight, and an offset.
  int64_t row_bytes;

  Workspace(kernel::FusedMatmulOp matmul, const Target& target) : row_bytes(NomineeBytes(matmul)) {
    for (size_t i = 0; i < matmul.getWeights().size(); ++i) {
      const graph::WeightType type = WeightTypeOf(matmul, i);
      if (parts.try_emplace(type.getFormatName(), i, row_bytes).second) {
        row_bytes += RoundUp(Panels(type, target, InF32(matmul)).record_row_bytes(), 64);
      }
    }
  }
};

// An output, cut into strips of columns.
struct Group : Output {
  int64_t strip;

  int64_t strips() const { return CeilDiv(columns, strip); }
};

class Matmul {
 public:
  Matmul(kernel::FusedMatmulOp op, const Target& target, KernelEmitter& emitter)
      : op_(op),
        panel_(target.panel()),
        emitter_(emitter),
        schedule_(emitter.schedule()),
        workspace_(op, target) {
    for (size_t i = 0; i < op.getWeights().size(); ++i) {
      panels_.emplace_back(WeightTypeOf(op, i), target, InF32(op));
    }
  }

  void Emit() {
    emitter_.AddStage({"prepare"}, [&](Task& task) { Prepare(task); });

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

    emitter_.AddStage({"", strips, schedule_.getTaskRows()}, [&](Task& task) {
      const Val unpacked = task.scratch.Take(tiled() ? unpacked_bytes : 0);
      const Val products = task.scratch.Take(products_bytes);
      int64_t first = 0;
      for (const Group& group : groups) {
        If((task.unit >= first) & (task.unit < first + group.strips()),
           [&] { Strip(task, group, (task.unit - first) * group.strip, products, unpacked); });
        first += group.strips();
      }
    });
    if (const Group& only = groups.front(); only.argmax) {
      emitter_.AddStage({"choose"},
                        [&](Task& task) { Choose(task, only.argmax, only.result, only.strip); });
    }
  }

 private:
  bool tiled() const { return schedule_.getTileRows() > 1; }
  Val Streams(const Task& task) const { return task.rows <= schedule_.getStreamRows(); }
  static Val OneByOne(const Task& task) { return task.rows < kStreamTile - 1; }
  Val TileRows(const Task& task) const {
    if (!tiled()) return 1;
    return Select(Streams(task), Select(OneByOne(task), 1, kStreamTile), schedule_.getTileRows());
  }
  int64_t ProductsBytes(const Group& group) const {
    return schedule_.getTaskRows() * group.strip * 4;
  }

  Val Records(const Task& task, size_t weight) const {
    const int64_t tile = RowMultiple(schedule_);
    const int64_t offset =
        workspace_.parts.lookup(WeightTypeOf(op_, weight).getFormatName()).second;
    return task.workspace + (task.rows + (tile - 1)) / tile * (tile * offset);
  }

  std::vector<Group> FindGroups() {
    std::vector<Group> groups;
    for (const Output& output : OutputsOf(op_)) {
      const int64_t multiple = std::lcm(panel_, ColumnGranule(output.yielded));
      groups.push_back({output, RoundUp(schedule_.getTaskColumns(), multiple)});
    }
    return groups;
  }

  void Prepare(Task& task) {
    const int64_t width = Width(op_.input());
    const int64_t padded = RoundUp(width, kRowLanes);
    const Val floats = task.scratch.Take(4 * padded);
    const Val tile_rows = TileRows(task);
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
    // Where column 0 would lie, in the first row of the n-th weight's products.
    const auto origin = [&](size_t n) { return products + n * ProductsBytes(group) - begin * 4; };

    for (const auto& [n, weight] : llvm::enumerate(group.weights)) {
      const Panels& panels = panels_[weight];
      const Val weights = task.places.at(op_.getWeights()[weight]);
      const Val records = Records(task, weight) + task.first_row * panels.record_row_bytes();
      For(begin, end, panel_, [&](Val column) {
        const Panels::Job job = {weights + column / panel_ * panels.panel_bytes(), records,
                                 task.end_row - task.first_row, origin(n) + column * 4, stride};
        const auto stream = [&](int64_t rows) { return [&, rows] { panels.Stream(job, rows); }; };
        if (!tiled()) return stream(1)();
        If(
            Streams(task), [&] { If(OneByOne(task), stream(1), stream(kStreamTile)); },
            [&] { panels.Tile(job, schedule_.getTileRows(), unpacked); });
      });
    }
    task.ForRows([&](Val row) {
      Row values(task, row);
      for (const auto& [n, weight] : llvm::enumerate(group.weights)) {
        const Val first = origin(n) + (row - task.first_row) * stride;
        values.Bind(op_.getEpilogue().getArgument(weight),
                    [=](Val column, int lanes) { return Load(F32[lanes], first + column * 4); });
      }
      values.Write(group.yielded, group.result, begin, end);
    });
  }

  kernel::FusedMatmulOp op_;
  int panel_;
  KernelEmitter& emitter_;
  kernel::ScheduleAttr schedule_;
  Workspace workspace_;
  std::vector<Panels> panels_;
};

}  // namespace

int64_t RowMultiple(kernel::ScheduleAttr schedule) {
  return schedule.getTileRows() > 1 ? std::lcm(schedule.getTileRows(), kStreamTile) : 1;
}

int64_t WorkspaceBytes(kernel::FusedMatmulOp matmul, const Target& target) {
  return Workspace(matmul, target).row_bytes;
}

void EmitMatmul(kernel::FusedMatmulOp matmul, const Target& target, KernelEmitter& emitter) {
  Matmul(matmul, target, emitter).Emit();
}

}  // namespace lathe::cpu
