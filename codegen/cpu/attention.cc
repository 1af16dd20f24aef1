// Attention by blockwise softmax. A block is a page of the cache, and the blocks are dealt in turn
// to a fixed number of strands. A strand keeps a running softmax over its blocks, and the strands
// fold from first to last. In decode each strand is a task, and in prefill one task does them all,
// with the same bits. A task takes some rows, with all the query heads that share one cached head.
#include <limits>
#include <numbers>

#include "codegen/cache.h"
#include "codegen/cpu/attention_block.h"
#include "codegen/cpu/kernels.h"

namespace lathe::cpu {
namespace {

// Two tasks for each of 64 threads, where the model has heads enough.
int64_t Strands(const HeadShape& heads) {
  return std::min<int64_t>(16, CeilDiv(128, heads.cached));
}

class Attention {
 public:
  Attention(kernel::AttentionOp op, const Target& target, KernelEmitter& emitter)
      : op_(op),
        heads_(op, target),
        emitter_(emitter),
        strands_(Strands(heads_)),
        window_(op.getWindow() > 0 ? static_cast<int64_t>(op.getWindow()) : int64_t{1} << 40),
        task_rows_(emitter.schedule().getTaskRows()) {}

  // Where the rows are of many sequences, several tasks take turns at them.
  void EmitWhole() {
    constexpr int kTurns = 8;
    emitter_.AddStage({"", heads_.cached * kTurns, task_rows_}, [&](Task& task) {
      TakeScratch(task);
      const Val totals = task.scratch.Take(task_rows_ * heads_.row_states());
      const Val states = task.scratch.Take(task_rows_ * heads_.row_states());
      ForRows(task, task.unit / kTurns, [&](const Rows& rows) {
        If(Equal(rows.number % kTurns, task.unit % kTurns), [&] {
          ScaleQueries(task, rows);
          Total(task, rows, totals, [&](Val strand) {
            Attend(task, rows, strand, states);
            return states;
          });
        });
      });
    });
  }

  // The workspace holds states by head, strand and row.
  void EmitSplit() {
    const auto states = [&](const Task& task, const Rows& rows, Val strand) {
      const Val index = (rows.head * strands_ + strand) * task.rows + rows.first;
      return task.workspace + index * heads_.row_states();
    };
    emitter_.AddStage({"", heads_.cached * strands_, task_rows_}, [&](Task& task) {
      TakeScratch(task);
      const Val strand = task.unit % strands_;
      ForRows(task, task.unit / strands_, [&](const Rows& rows) {
        If(FirstBlock(rows, strand) < rows.end_block(), [&] {
          ScaleQueries(task, rows);
          Attend(task, rows, strand, states(task, rows, strand));
        });
      });
    });
    emitter_.AddStage({"fold", heads_.cached, task_rows_}, [&](Task& task) {
      const Val totals = task.scratch.Take(task_rows_ * heads_.row_states());
      ForRows(task, task.unit, [&](const Rows& rows) {
        Total(task, rows, totals, [&](Val strand) { return states(task, rows, strand); });
      });
    });
  }

 private:
  // Neighbouring rows of one sequence, and so at consecutive positions, for one cached head.
  struct Rows {
    Val head;
    Val first;
    Val count;
    Val position;  // Of the first.
    Val number;    // Counts the task's sequences, from the number of its group of rows.
    Val end;       // Of the positions that any of them sees.

    Val end_block() const { return (end + (kBlock - 1)) / kBlock; }
  };

  void ForRows(const Task& task, Val head, llvm::function_ref<void(const Rows&)> body) {
    ForSequences(task, [&](const Run& run, Val number) {
      const Val position = task.Index(op_.getPositions(), run.first);
      const Val end = VisibleEnd(task, run.end - 1, position + run.count() - 1, op_.getAhead());
      body({head, run.first, run.count(), position, task.first_row / task_rows_ + number, end});
    });
  }

  // The first block of a strand that any of the rows sees. It may lie past their last.
  Val FirstBlock(const Rows& rows, Val strand) const {
    const Val first = Max(rows.position + (1 - window_), 0) / kBlock;
    return first + (strand + strands_ - first % strands_) % strands_;
  }

  // Calls `body` with each query's number and its place in a value of the kernel.
  void ForQueries(const Task& task, const Rows& rows, mlir::Value value,
                  llvm::function_ref<void(Val query, Val address)> body) const {
    For(rows.count, [&](Val row) {
      For(heads_.sharing, [&](Val h) {
        const Val column = (rows.head * heads_.sharing + h) * heads_.size;
        body(row * heads_.sharing + h, task.RowAddress(value, rows.first + row) + column * 4);
      });
    });
  }

  void ForVectors(llvm::function_ref<void(Val offset)> body) const {
    For(0, 4 * heads_.size, int64_t{4} * heads_.piece.lanes, body);
  }

  void TakeScratch(Task& task) {
    queries_ = task.scratch.Take(task_rows_ * heads_.sharing * heads_.size * 4);
    scratch_ = task.scratch.Take(BlockScratchBytes(heads_, task_rows_));
  }

  // After this, scores are logarithms to the base 2.
  void ScaleQueries(const Task& task, const Rows& rows) {
    const double scale = op_.getScale().convertToFloat() * std::numbers::log2e;
    ForQueries(task, rows, op_.getQueries(), [&](Val query, Val from) {
      const Val to = queries_ + query * (4 * heads_.size);
      ForVectors([&](Val i) { Store(to + i, Load(heads_.piece, from + i) * scale); });
    });
  }

  void Clear(const Rows& rows, Val states) const {
    For(rows.count * heads_.sharing, [&](Val query) {
      const Softmax state = heads_.StateOf(states, query);
      Store(state.maximum(), std::numeric_limits<float>::lowest());
      Store(state.sums(), Val(0).As(heads_.vector));
      ForVectors([&](Val i) { Store(state.outputs() + i, Val(0).As(heads_.piece)); });
    });
  }

  void Attend(const Task& task, const Rows& rows, Val strand, Val states) {
    const CacheView keys(task, op_.getKeys());
    const CacheView values(task, op_.getValues());
    const Val end = rows.end_block();
    Clear(rows, states);
    For(FirstBlock(rows, strand), end, strands_, [&](Val number) {
      const Val next =
          Select(number + strands_ < end, number + strands_, FirstBlock(rows, strand + 1));
      const auto block_for = [&](Val row) -> BlockJob {
        return {keys.Head(rows.first, number, rows.head),
                values.Head(rows.first, number, rows.head),
                keys.Head(rows.first, Min(next, end - 1), rows.head),
                queries_ + row * (heads_.sharing * heads_.size * 4),
                states + row * heads_.row_states(),
                scratch_};
      };
      // The rows that see all of the block go in tiles, and the others one by one.
      const Val age = rows.position - number * kBlock;  // Of slot 0, for the first row.
      const Val filled = rows.end - number * kBlock;
      const Val skipped =
          op_.getAhead() ? Select(filled < kBlock, rows.count, 0) : Max((kBlock - 1) - age, 0);
      const Val tiled = Max(Min(window_ - age, rows.count) - skipped, 0) / kBlockTile * kBlockTile;
      If(tiled > 0, [&] { AttendInTiles(heads_, keys, values, block_for(skipped), tiled); });
      For(rows.count - tiled, [&](Val i) {
        const Val row = Select(i < skipped, i, i + tiled);
        const Range slots = {Max(age + row + (1 - window_), 0),
                             Min(op_.getAhead() ? filled : age + row + 1, kBlock)};
        If(slots.begin < slots.end,
           [&] { AttendOneRow(heads_, keys, values, block_for(row), slots); });
      });
    });
  }

  // A sink is the first score that a query meets, and has no value.
  void AddSinks(const Task& task, const Rows& rows, Val states) {
    const Val sinks = task.places.at(op_.getSinks()) + rows.head * (4 * heads_.sharing);
    For(rows.count * heads_.sharing, [&](Val query) {
      const Softmax state = heads_.StateOf(states, query);
      Store(state.maximum(), Load(F32, sinks + query % heads_.sharing * 4) * std::numbers::log2e);
      Store(state.sums(), 1.0);
    });
  }

  void Merge(const Softmax& total, const Softmax& part) const {
    const Val top = Load(F32, part.maximum());
    const Val old_factor = Exp2(total.Raise(top));
    const Val new_factor = Exp2(top - Load(F32, total.maximum()));
    const auto add = [&](Type type, Val to, Val from) {
      Store(to, Fma(Load(type, from), new_factor, Load(type, to) * old_factor));
    };
    add(heads_.vector, total.sums(), part.sums());
    ForVectors([&](Val i) { add(heads_.piece, total.outputs() + i, part.outputs() + i); });
  }

  // Folds the strands and writes the result. One in which a row sees nothing changes nothing.
  void Total(const Task& task, const Rows& rows, Val totals,
             llvm::function_ref<Val(Val strand)> states_of) {
    Clear(rows, totals);
    if (op_.getSinks()) AddSinks(task, rows, totals);
    For(strands_, [&](Val strand) {
      If(FirstBlock(rows, strand) < rows.end_block(), [&] {
        const Val states = states_of(strand);
        For(rows.count * heads_.sharing, [&](Val query) {
          Merge(heads_.StateOf(totals, query), heads_.StateOf(states, query));
        });
      });
    });
    ForQueries(task, rows, op_.getResult(), [&](Val query, Val out) {
      const Softmax total = heads_.StateOf(totals, query);
      const Val inverse = 1 / Fold(Load(heads_.vector, total.sums()), Sum);
      ForVectors([&](Val i) { Store(out + i, Load(heads_.piece, total.outputs() + i) * inverse); });
    });
  }

  kernel::AttentionOp op_;
  HeadShape heads_;
  KernelEmitter& emitter_;
  int64_t strands_;
  int64_t window_;
  int64_t task_rows_;
  Val queries_;
  Val scratch_;
};

}  // namespace

int64_t TaskRows(kernel::AttentionOp attention, const Target& target) {
  constexpr int kQueries = 96;  // Enough to make converting a block negligible.
  return RoundUp(CeilDiv(kQueries, HeadShape(attention, target).sharing), kBlockTile);
}

int64_t WorkspaceBytes(kernel::AttentionOp attention, const Target& target) {
  const HeadShape heads(attention, target);
  return heads.cached * Strands(heads) * heads.row_states();
}

void EmitAttention(kernel::AttentionOp attention, const Target& target, KernelEmitter& emitter) {
  Attention schedule(attention, target, emitter);
  emitter.define().getWorkspace() > 0 ? schedule.EmitSplit() : schedule.EmitWhole();
}

}  // namespace lathe::cpu
