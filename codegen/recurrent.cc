#include "codegen/recurrent.h"

#include <cmath>
#include <numeric>

#include "codegen/layout.h"
#include "codegen/math.h"

namespace lathe::emit {

void EmitConvolve(graph::ConvolveOp op, KernelEmitter& emitter) {
  const int64_t width = graph::Width(op.getInput());
  const int64_t past = graph::Width(op.getTaps()) - 1;
  const int64_t panel = op.getTaps().getType().getPanel();
  const int64_t panel_bytes = Layout::Of(op.getTaps().getType()).Bytes(panel, past + 1);
  const int64_t strip = RoundUp(emitter.schedule().getTaskColumns(), kRowLanes);
  emitter.AddStage({"", CeilDiv(width, strip), emitter.schedule().getTaskRows()}, [&](Task& task) {
    const Type vector = F32[std::gcd(std::gcd(width, panel), task.lanes)];
    const StateView state(task, op.getState());
    task.ForRows([&](Val row) {
      const Run run = SequenceOf(task, row);
      const Val before = state.Before(row);
      const Val after = state.After(row);
      For(task.unit * strip, Min((task.unit + 1) * strip, width), vector.lanes, [&](Val column) {
        const auto read = [&](Val address) { return Load(vector, address + column * 4); };
        const Val taps =
            task.places.at(op.getTaps()) + column / panel * panel_bytes + column % panel * 4;
        Vals inputs;
        Val sum = Val(0).As(vector);
        for (int64_t j = 0; j <= past; ++j) {
          const Val source = row + (j - past);
          const Val fresh = read(task.RowAddress(op.getInput(), Max(source, run.first)));
          const Val kept = read(before + Min(row - run.first + j, past - 1) * (4 * width));
          inputs.push_back(j == past ? fresh : Select(source < run.first, kept, fresh));
          sum = Fma(inputs.back(), Load(vector, taps + j * 4 * panel), sum);
        }
        Store(task.RowAddress(op.getResult(), row) + column * 4, Silu(sum));
        If(Equal(row + 1, run.end), [&] {
          for (int64_t j = 0; j < past; ++j) Store(after + (column + j * width) * 4, inputs[j + 1]);
        });
      });
    });
  });
}

// A task makes one column.
void EmitPlainDeltaRule(graph::DeltaRuleOp op, KernelEmitter& emitter) {
  const int64_t size = op.keySize();
  const int64_t stride = 4 * DeltaColumns::PanelColumns(op);
  const int64_t rows = emitter.schedule().getTaskRows();
  emitter.AddStage({"", graph::Width(op.getResult()), rows, 8 * size * rows}, [&](Task& task) {
    const DeltaColumns column(task, op, task.unit);
    column.ForWholeSequences([&](const Run& run, Val before, Val after) {
      Vals state = {LoadSpaced(before, size, stride)};
      For(run.first, run.end, 1, state, [&](Val row) {
        Val key = LoadFloats(column.Key(row), size);
        Val query = LoadFloats(column.Query(row), size);
        key = key * column.KeyFactor(InnerProduct(key, key));
        query = query * column.QueryFactor(InnerProduct(query, query));
        state[0] = state[0] * column.Decay(row);
        const Val error = Load(F32, column.Values(row)) - InnerProduct(state[0], key);
        state[0] = state[0] + key * (column.Strength(row) * error);
        Store(column.Results(row), InnerProduct(state[0], query));
      });
      StoreSpaced(after, state[0], stride);
    });
  });
}

DeltaColumns::DeltaColumns(const Task& task, graph::DeltaRuleOp op, Val column)
    : task_(task),
      op_(op),
      key_size_(op.keySize()),
      keys_width_(op.keyHeads() * key_size_),
      column_(column),
      head_(column / op.valueSize()),
      key_head_(op.getTiled() ? head_ % op.keyHeads() : head_ / (op.valueHeads() / op.keyHeads())) {
}

int DeltaColumns::PanelColumns(graph::DeltaRuleOp op) {
  return static_cast<int>(std::gcd(op.valueSize(), kRowLanes));
}

void DeltaColumns::ForWholeSequences(llvm::function_ref<void(const Run&, Val, Val)> body) const {
  const StateView state(task_, op_.getState());
  const int panel = PanelColumns(op_);
  const Val offset = column_ / panel * (4 * panel * key_size_) + column_ % panel * 4;
  const Run oldest = SequenceOf(task_, task_.first_row);
  const Val begin = Select(oldest.first < task_.first_row, oldest.end, task_.first_row);
  For(begin, task_.end_row, 1, [&](Val row) {
    const Run run = SequenceOf(task_, row);
    If(Equal(row, run.first),
       [&] { body(run, state.Before(row) + offset, state.After(row) + offset); });
  });
}

Val DeltaColumns::KeyFactor(Val squares) const {
  return NanUnlessFinite(squares, 1 / Sqrt(squares + op_.getEpsilon().convertToFloat()));
}

Val DeltaColumns::QueryFactor(Val squares) const {
  return KeyFactor(squares) * (1 / std::sqrt(static_cast<double>(key_size_)));
}

Val DeltaColumns::OfHead(mlir::Value rows, Val row) const {
  return Load(F32, task_.RowAddress(rows, row) + head_ * 4);
}

Val LoadSpaced(Val address, int64_t count, int64_t stride) {
  Vals values;
  for (int64_t i = 0; i < count; ++i) values.push_back(Load(F32, address + i * stride));
  return Concatenate(values);
}

void StoreSpaced(Val address, Val vector, int64_t stride) {
  for (int i = 0; i < vector.lanes(); ++i) Store(address + i * stride, Lane(vector, i));
}

Val LoadFloats(Val address, int64_t count) {
  return count % 4 == 0 ? Load(F32[count], address) : LoadSpaced(address, count, 4);
}

Val InnerProduct(Val a, Val b) {
  Val sum = Lane(a, 0) * Lane(b, 0);
  for (int i = 1; i < a.lanes(); ++i) sum = Fma(Lane(a, i), Lane(b, i), sum);
  return sum;
}

}  // namespace lathe::emit
