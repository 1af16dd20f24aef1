#include "codegen/gpu/fused_matmul.h"

#include <numeric>

#include "codegen/argmax.h"
#include "codegen/gpu/sparse_dot.h"
#include "codegen/math.h"
#include "codegen/own_part.h"

namespace lathe::gpu {
namespace {

// Before an input's records: what undoes its scaling to f16's range.
constexpr int kFactorBytes = 16;

int64_t RecordBytes(const Dot& dot, const Slots& slots) {
  return kFactorBytes +
         4 * dot.RecordWords(static_cast<int>(RoundUp(slots.width, FusedMatmul::kDepth)));
}

bool SumsSlots(mlir::Value value) { return value.getDefiningOp<graph::CombineOp>() != nullptr; }

// What lies before the records, for each row.
int64_t TableBytes(kernel::FusedMatmulOp matmul) {
  return NomineeBytes(matmul) + SortedSlots(Slots(matmul)).RowBytes();
}

}  // namespace

Strips::Strips(const Output& output, int width, bool paired) : Output(output), width_(width) {
  for (const mlir::Value part : Ancestry(yielded)) {
    auto rope = part.getDefiningOp<graph::RopeOp>();
    if (paired && rope && !rope.getAdjacent()) half_head_ = graph::Width(rope.getCos()) / 2;
  }
}

Val Strips::Column(Val strip, Val local) const {
  if (half_head_ == 0) return strip * width_ + local;
  const Val pair = strip * (width_ / 2) + local % (width_ / 2);
  return pair + (pair / half_head_ + local / (width_ / 2)) * half_head_;
}

Val Strips::Local(Val column) const {
  if (half_head_ == 0) return column % width_;
  const Val pair = column / (2 * half_head_) * half_head_ + column % half_head_;
  return pair % (width_ / 2) + column / half_head_ % 2 * (width_ / 2);
}

bool IsQuantized(kernel::FusedMatmulOp matmul, const Output& output) {
  return llvm::all_of(output.weights,
                      [&](unsigned n) { return WeightTypeOf(matmul, n).format().quantized(); });
}

// The twin needs floats, and a kernel with both kinds of output needs bytes beside them.
int64_t MatmulWorkspaceBytes(kernel::FusedMatmulOp matmul) {
  const Slots slots(matmul);
  const auto quantized = [&](const Output& output) { return IsQuantized(matmul, output); };
  const bool mixed = !llvm::all_equal(llvm::map_to_vector(OutputsOf(matmul), quantized));
  const int64_t bytes =
      RecordBytes(Dot("f32"), slots) + (mixed ? RecordBytes(Dot("int8"), slots) : 0);
  return TableBytes(matmul) + slots.inputs() * bytes;
}

FusedMatmul::FusedMatmul(kernel::FusedMatmulOp op, GpuEmitter& emitter, bool plain)
    : op_(op), emitter_(emitter), plain_(plain), slots_(op) {
  for (const Output& output : OutputsOf(op)) {
    const Dot dot = DotFor(output);
    if (records_.empty() || (records_.size() == 1 && records_[0].floats() != dot.floats())) {
      records_.push_back(dot);
    }
  }
}

Dot FusedMatmul::DotFor(const Output& output) const {
  const llvm::StringRef arithmetic = emitter_.define().getArithmetic().value_or("f32");
  if (plain_ || (arithmetic == "int8" && !IsQuantized(op_, output))) return Dot("f32");
  if (arithmetic == "int8" && SparseDot::Serves(op_, emitter_.target())) return Dot::Sparse();
  return Dot(arithmetic, llvm::map_to_vector(output.weights, [&](unsigned n) {
               return &WeightTypeOf(op_, n).format();
             }));
}

Val FusedMatmul::Records(const Task& task, const Dot& dot, Slot slot) const {
  int64_t offset = 0;
  int64_t stride = 0;
  for (const Dot& kind : records_) {
    if (kind.floats() == dot.floats()) offset = stride + kFactorBytes;
    stride += RecordBytes(kind, slots_);
  }
  const Val input = slots_.split ? slot.row * slots_.count + slot.index : slot.row;
  return task.workspace + task.rows * TableBytes(op_) + input * stride + offset;
}

Packed FusedMatmul::Weight(const Task& task, const Output& output, size_t n, Val matrix) const {
  const graph::WeightType type = WeightTypeOf(op_, output.weights[n]);
  return {type, MatrixAddress(type, task.places.at(op_->getOperand(output.weights[n])), matrix)};
}

void FusedMatmul::Emit(StageShape shape, int threads, llvm::function_ref<Strips(const Output&)> cut,
                       llvm::function_ref<void(Task&, const Job&)> multiply) {
  AddRowStage({.role = "prepare", .units = slots_.inputs(), .work = slots_.width},
              [&](Task& task, const Team& team) {
                const auto prepare = [&] {
                  Row row(task, task.first_row);
                  row.Measure(op_.input(), team);
                  row.Keep(op_, team);
                  for (const Dot& dot : records_) Prepare(task, team, row, dot);
                };
                // For decode's few rows, asking would take longer than preparing.
                if (emitter_.schedule().getTaskRows() == 1) return prepare();
                slots_.IfRead(task, task.first_row, task.unit, prepare);
              });

  const int64_t groups = std::exchange(shape.units, 0);
  const auto units = [&](const Strips& strips) { return groups * strips.count(); };
  std::vector<Strips> all;
  for (Output& output : OutputsOf(op_)) {
    output.columns /= slots_.count;
    shape.units += units(all.emplace_back(cut(output)));
  }
  const auto body = [&](Task& task) {
    int64_t shared_bytes = 0;
    ForOwnPart(task.unit, all, units, [&](const Strips& strips, Val unit) {
      Task own = task;
      multiply(own, {strips, DotFor(strips), groups == 1 ? unit : unit % strips.count(),
                     groups == 1 ? Val(0) : unit / strips.count()});
      shared_bytes = std::max(shared_bytes, own.scratch.size());
    });
    task.scratch.Take(shared_bytes);
  };
  plain_ ? emitter_.AddStage(shape, body) : emitter_.AddGroupStage(shape, threads, body);

  if (const Strips& only = all.front(); only.argmax) {
    AddRowStage({.role = "choose", .work = only.count()}, [&](Task& task, const Team& team) {
      Choose(task, only.argmax, only.result, only.width(), team);
    });
  }
}

void FusedMatmul::AddRowStage(const StageShape& shape, GpuEmitter::TeamBody body) {
  if (!plain_) return emitter_.AddTeamStage(shape, body);
  emitter_.AddStage(shape, [&](Task& task) { body(task, {}); });
}

void FusedMatmul::Prepare(Task& task, const Team& team, Row& row, const Dot& dot) {
  const mlir::Value input = op_.input();
  const int64_t width = slots_.width;
  const int lanes = std::gcd<int64_t>(row.Lanes(input), slots_.split ? width : 0);
  const auto read = [&](Val first, int count) {
    const Val start = slots_.InputColumn(task.unit);
    Vals parts;
    if (width % kDepth == 0) {
      row.Within(input, start + first, count, [&] {
        for (int i = 0; i < count; i += lanes) {
          parts.push_back(row.At(input, start + first + i, lanes));
        }
      });
      return Concatenate(parts);
    }
    for (int i = 0; i < count; i += lanes) {
      const Val x = row.At(input, start + Min(first + i, RoundUp(width, lanes) - lanes), lanes);
      parts.push_back(Select(Iota(I32[lanes]) < Convert(width - (first + i), I32), x, 0));
    }
    return Concatenate(parts);
  };

  const Val records = Records(task, dot, {task.first_row, task.unit});
  Val factor = 1.0;
  if (dot.halves()) {
    // Activations may pass f16's range, so a power of two brings the input's largest to 2^13.
    Vals largest = {Val(0).As(I32)};
    For(team.member * lanes, width, team.size * lanes, largest, [&](Val column) {
      largest[0] = Max(largest[0], Bitcast(LargestMagnitude(read(column, lanes)), I32));
    });
    const Val bits = team.fold(largest[0], Max);
    const Val exponent = Max(bits >> 23, 14);
    factor = NanUnlessFinite(Bitcast(bits, F32), Bitcast((267 - exponent) << 23, F32));
    If(Equal(team.member, 0), [&] { Store(records - kFactorBytes, (exponent - 13) << 23); });
  }
  const int step = dot.floats() ? kQuad : dot.halves() ? 2 * kQuad : dot.step();
  const auto record = [&](Val column, Val values) {
    Store(records + column / step * (4 * dot.RecordWords(step)),
          dot.Record(dot.halves() ? values * factor : values));
  };
  const int64_t padded = RoundUp(width, kDepth);
  const bool many_loads = dot.sparse() || llvm::any_of(Ancestry(input), SumsSlots);
  if (step < Dot::kRecordValues || !many_loads) {
    return For(team.member * step, padded, team.size * step,
               [&](Val column) { record(column, read(column, step)); });
  }
  // A long record's loads, or those from every slot, would not fit a thread's registers. So several
  // threads share them.
  constexpr int kPart = Dot::kRecordValues / 4;
  const Val own = task.scratch.Take(4 * kPart * team.size) + team.member * (4 * kPart);
  For(0, padded, team.size * kPart, [&](Val first) {
    const Val column = first + team.member * kPart;
    If(column < padded, [&] { SharedStore(own, read(column, kPart)); });
    Barrier();
    If((column < padded) & Equal(column % step, 0),
       [&] { record(column, SharedLoad(F32[step], own)); });
    Barrier();
  });
}

void FusedMatmul::Finish(Task task, const Job& job, Slot slot, Val begin, int count,
                         Products products) const {
  const Output& output = job.strips;
  if (slots_.count > 1) task.lanes = std::gcd<int64_t>(task.lanes, output.columns);
  If(begin < output.columns, [&] {
    const Val start = slot.index * output.columns;
    Row values(task, slot.row);
    for (const auto& [n, weight] : llvm::enumerate(output.weights)) {
      values.Bind(op_->getRegion(1).getArgument(weight), [&, n = n](Val column, int lanes) {
        const Val product = products(n, column - start, lanes);
        if (!job.dot.halves()) return product;
        return product * Load(F32, Records(task, job.dot, slot) - kFactorBytes);
      });
    }
    values.Write(output.yielded, output.result, start + begin,
                 start + Min(begin + count, output.columns));
  });
}

}  // namespace lathe::gpu
