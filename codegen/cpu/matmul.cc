// A fused matmul in two stages. The first runs the prologue and prepares each row for the dot
// instructions. In the second, a task multiplies a strip of columns and runs the epilogue on it.
//
// With stacks of matrices, the first stage also sorts the slots into blocks. The second runs
// through the strips of the blocks that there are, so a matrix that no slot takes costs nothing.
// Nor does a streamed one that the wave lacks: its slots are neither prepared nor sorted.
#include <numeric>

#include "codegen/argmax.h"
#include "codegen/cpu/grouping.h"
#include "codegen/cpu/kernels.h"
#include "codegen/cpu/panels.h"
#include "codegen/outputs.h"
#include "codegen/own_part.h"
#include "codegen/row.h"
#include "support/arithmetic.h"

namespace lathe::cpu {
namespace {

using graph::Width;

// The rows that share one pass over packed weights, in a launch of few.
constexpr int kStreamTile = 4;

// Enough for many cores, and so few that a task of many rows repays gathering them.
constexpr int64_t kMostStackUnits = 256;

// After any nominees or blocks, the workspace holds the input once for each format of the weights.
struct Workspace {
  llvm::MapVector<llvm::StringRef, std::pair<size_t, int64_t>> parts;  // A weight, and an offset.
  int64_t row_bytes;

  Workspace(kernel::FusedMatmulOp matmul, const Target& target) : row_bytes(NomineeBytes(matmul)) {
    const Slots slots(matmul);
    if (slots.matrices > 1) row_bytes += Grouping::RowBytes(slots);
    for (size_t i = 0; i < matmul.getWeights().size(); ++i) {
      const graph::WeightType type = WeightTypeOf(matmul, i);
      if (parts.try_emplace(type.getFormatName(), i, row_bytes).second) {
        const Panels panels(type, target, InF32(matmul));
        row_bytes += RoundUp(slots.inputs() * panels.record_row_bytes(), 64);
      }
    }
  }
};

// One slot of an output, cut into strips of columns.
struct Strips : Output {
  int64_t width;

  int64_t count() const { return CeilDiv(columns, width); }
};

// The slots that a task multiplies with one matrix of each weight.
struct Batch {
  Val count;
  Val company;  // The rows that decide how records are tiled.
  llvm::function_ref<Val(size_t weight)> records;
  llvm::function_ref<Val(Val i)> slot;  // Numbered as Grouping does.
  Val matrix = 0;
  Val next = 0;  // The matrix that the thread takes after this one.
};

class Matmul {
 public:
  Matmul(kernel::FusedMatmulOp op, const Target& target, KernelEmitter& emitter)
      : op_(op),
        panel_(target.panel()),
        emitter_(emitter),
        schedule_(emitter.schedule()),
        slots_(op),
        workspace_(op, target) {
    for (size_t i = 0; i < op.getWeights().size(); ++i) {
      panels_.emplace_back(WeightTypeOf(op, i), target, InF32(op));
    }
    for (Output output : OutputsOf(op)) {
      const int64_t multiple = std::lcm(panel_, ColumnGranule(output.yielded));
      output.columns /= slots_.count;
      outputs_.push_back({output, RoundUp(schedule_.getTaskColumns(), multiple)});
      strip_count_ += outputs_.back().count();
    }
  }

  void Emit() {
    emitter_.AddStage({"prepare"}, [&](Task& task) { Prepare(task); });
    if (stacked()) {
      const int64_t units = std::min(slots_.count * strip_count_, kMostStackUnits);
      const StageShape shape = {"", units, 2 * schedule_.getTaskRows()};
      return emitter_.AddStage(shape, [&](Task& task) { MultiplyBlocks(task, shape); });
    }
    emitter_.AddStage({"", strip_count_, schedule_.getTaskRows()}, [&](Task& task) {
      const auto records = [&](size_t weight) {
        return Records(task, weight) + task.first_row * panels_[weight].record_row_bytes();
      };
      const auto slot = [&](Val i) { return task.first_row + i; };
      Multiply(task, {task.end_row - task.first_row, task.rows, records, slot}, task.unit);
    });
    if (const Strips& only = outputs_.front(); only.argmax) {
      emitter_.AddStage({"choose"},
                        [&](Task& task) { Choose(task, only.argmax, only.result, only.width); });
    }
  }

 private:
  bool stacked() const { return slots_.matrices > 1; }
  bool tiled() const { return schedule_.getTileRows() > 1; }
  Val Streams(Val rows) const { return rows <= schedule_.getStreamRows(); }
  static Val OneByOne(Val rows) { return rows < kStreamTile - 1; }
  Val TileRows(Val rows) const {
    if (!tiled()) return 1;
    return Select(Streams(rows), Select(OneByOne(rows), 1, kStreamTile), schedule_.getTileRows());
  }
  // With those that fill up its last tile.
  int64_t BatchRows() const { return RoundUp(schedule_.getTaskRows(), RowMultiple(schedule_)); }
  int64_t ProductsBytes(const Strips& strips) const { return BatchRows() * strips.width * 4; }
  llvm::StringRef FormatOf(size_t weight) const {
    return WeightTypeOf(op_, weight).getFormatName();
  }

  Val Records(const Task& task, size_t weight) const {
    const int64_t tile = RowMultiple(schedule_);
    const int64_t offset = workspace_.parts.lookup(FormatOf(weight)).second;
    return task.workspace + (task.rows + (tile - 1)) / tile * (tile * offset);
  }

  // Which inputs will share a stack's tile is not known yet, so there each is prepared alone.
  void Prepare(Task& task) {
    const int64_t inputs = slots_.inputs();
    const int64_t padding = RoundUp(slots_.width, kRowLanes) - slots_.width;
    const Val floats = task.scratch.Take(4 * RoundUp(Width(op_.input()) + padding, kRowLanes));
    const Val tile_rows = stacked() ? 1 : TileRows(task.rows);
    task.ForRows([&](Val row) {
      Row values(task, row);
      values.Keep(op_);
      if (slots_.split) values.Measure(op_.input());
      For(inputs, [&](Val input) {
        slots_.IfRead(task, row, input, [&] {
          const Val begin = slots_.split ? slots_.InputColumn(input) : 0;
          const Val end = begin + slots_.width;
          values.ForVectors(op_.input(), begin / kRowLanes * kRowLanes, end,
                            [&](Val column, Val x) { Store(floats + column * 4, x); });
          // The next slot's values may be of no wave yet, so they cannot serve as padding.
          for (int64_t i = 0; i < padding; ++i) Store(floats + (end + i) * 4, 0.0);
          for (const auto& [format, part] : workspace_.parts) {
            panels_[part.first].Prepare(floats + begin * 4, Records(task, part.first),
                                        row * inputs + input, tile_rows);
          }
        });
      });
    });
    if (!stacked()) return;
    If(Equal(task.first_row, 0),
       [&] { Grouping(task, slots_).Sort(schedule_.getTaskRows(), task.scratch); });
  }

  // The stage's tasks take equal runs of all the blocks' strips.
  void MultiplyBlocks(Task& task, const StageShape& shape) {
    // No vector may run on into the next slot's columns.
    for (const Strips& strips : outputs_) task.lanes = std::gcd<int>(task.lanes, strips.columns);
    const Grouping grouping(task, slots_);
    const Val blocks = grouping.blocks();
    const Val row_groups = (task.rows + (shape.task_rows - 1)) / shape.task_rows;
    const Val number = task.unit * row_groups + task.first_row / shape.task_rows;
    const auto start = [&](Val n) {
      return n * blocks * strip_count_ / (row_groups * shape.units);
    };
    const Val begin = start(number);
    const Val end = start(number + 1);

    llvm::StringMap<Val> gathered;
    for (const auto& [format, part] : workspace_.parts) {
      gathered[format] = task.scratch.Take(BatchRows() * panels_[part.first].record_row_bytes());
    }
    const auto records = [&](size_t weight) { return gathered[FormatOf(weight)]; };
    For(begin / strip_count_, (end + (strip_count_ - 1)) / strip_count_, 1, [&](Val index) {
      const Grouping::Block block = grouping.BlockAt(index);
      const auto slot = [&](Val i) { return grouping.SlotAt(block.first + i); };
      For(block.count, [&](Val i) {
        const Val input = slot(i) / (slots_.count / slots_.inputs());
        for (const auto& [format, part] : workspace_.parts) {
          const Panels& panels = panels_[part.first];
          panels.Copy(Records(task, part.first) + input * panels.record_row_bytes(),
                      gathered[format], i, TileRows(block.count));
        }
      });
      const Val next = grouping.BlockAt(Min(index + 1, blocks - 1)).matrix;
      For(Max(begin - index * strip_count_, 0), Min(end - index * strip_count_, strip_count_), 1,
          [&](Val strip) {
            Multiply(task, {block.count, block.count, records, slot, block.matrix, next}, strip);
          });
    });
  }

  // `strip` counts through all the outputs.
  void Multiply(Task& task, const Batch& batch, Val strip) {
    int64_t products_bytes = 0;
    int64_t unpacked_bytes = 0;
    for (const Strips& strips : outputs_)
      products_bytes = std::max(products_bytes, std::ssize(strips.weights) * ProductsBytes(strips));
    for (const Panels& panels : panels_)
      unpacked_bytes = std::max(unpacked_bytes, panels.unpacked_bytes());
    const Val unpacked = task.scratch.Take(tiled() ? unpacked_bytes : 0);
    const Val products = task.scratch.Take(products_bytes);
    ForOwnPart(strip, outputs_, &Strips::count, [&](const Strips& strips, Val number) {
      Strip(task, batch, strips, number * strips.width, products, unpacked);
    });
  }

  void Strip(const Task& task, const Batch& batch, const Strips& strips, Val begin, Val products,
             Val unpacked) {
    const Val end = Min(begin + strips.width, strips.columns);
    const int64_t stride = 4 * strips.width;
    // Where column 0 would lie, in the first row of the n-th weight's products.
    const auto origin = [&](size_t n) { return products + n * ProductsBytes(strips) - begin * 4; };
    const auto panel_at = [&](size_t n, Val matrix, Val column) {
      const size_t weight = strips.weights[n];
      const Val stack = task.places.at(op_.getWeights()[weight]);
      return MatrixAddress(WeightTypeOf(op_, weight), stack, matrix) +
             column / panel_ * panels_[weight].panel_bytes();
    };
    Val onward = panel_at(0, batch.matrix, end);
    if (stacked()) onward = Select(end < strips.columns, onward, panel_at(0, batch.next, 0));

    for (const auto& [n, weight] : llvm::enumerate(strips.weights)) {
      const Panels& panels = panels_[weight];
      const Val records = batch.records(weight);
      // What the thread reads after this weight's strip: the next weight's, or its next task's.
      const Val after =
          n + 1 < strips.weights.size() ? panel_at(n + 1, batch.matrix, begin) : onward;
      For(begin, end, panel_, [&](Val column) {
        const Val panel = panel_at(n, batch.matrix, column);
        const Val next = Select(column + panel_ < end, panel + panels.panel_bytes(), after);
        const Panels::Job job = {panel, records, batch.count, origin(n) + column * 4, stride, next};
        const auto stream = [&](int64_t rows) { return [&, rows] { panels.Stream(job, rows); }; };
        if (!tiled()) return stream(1)();
        If(
            Streams(batch.company),
            [&] { If(OneByOne(batch.company), stream(1), stream(kStreamTile)); },
            [&] { panels.Tile(job, schedule_.getTileRows(), unpacked); });
      });
    }
    For(batch.count, [&](Val i) {
      const Val slot = batch.slot(i);
      const Val offset = slot % slots_.count * strips.columns;
      Row values(task, slot / slots_.count);
      for (const auto& [n, weight] : llvm::enumerate(strips.weights)) {
        const Val first = origin(n) + (i * stride - offset * 4);
        values.Bind(op_.getEpilogue().getArgument(weight),
                    [=](Val column, int lanes) { return Load(F32[lanes], first + column * 4); });
      }
      values.Write(strips.yielded, strips.result, offset + begin, offset + end);
    });
  }

  kernel::FusedMatmulOp op_;
  int panel_;
  KernelEmitter& emitter_;
  kernel::ScheduleAttr schedule_;
  Slots slots_;
  Workspace workspace_;
  std::vector<Panels> panels_;
  std::vector<Strips> outputs_;
  int64_t strip_count_ = 0;  // Of one slot.
};

}  // namespace

bool InF32(kernel::FusedMatmulOp matmul) {
  return matmul.getExact() || matmul->getParentOfType<kernel::DefineOp>().getArithmetic() == "f32";
}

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
