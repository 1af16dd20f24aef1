#include "codegen/cpu/panels.h"

#include "codegen/emitter.h"
#include "support/arithmetic.h"
#include "support/status.h"

namespace lathe::cpu {
namespace {

constexpr int kCacheLine = 64;
// How far ahead of the weights to prefetch: about the bytes in flight at the memory's latency. It
// runs on into the next panel, which is the same thread's next task.
constexpr int kWeightLead = 3072;

}  // namespace

Panels::Panels(graph::WeightType type, const Target& target, bool f32)
    : layout_(Layout::Of(type)),
      name_(layout_.name() + (f32 ? "_in_f32" : "")),
      dot_(Dot::For(type.format(), target, f32)),
      width_(type.getWidth()),
      runs_(CeilDiv(width_, dot_->shape().run)),
      lanes_(target.lanes),
      vectors_(layout_.panel() / target.lanes) {}

int64_t Panels::unpacked_bytes() const {
  return dot_->shape().unpack ? runs_ * dot_->shape().operands * layout_.panel() * 4 : 0;
}

void Panels::Prepare(Val floats, Val records, Val row, Val tile_rows) const {
  const Dot::Shape& shape = dot_->shape();
  const Val first = records + row / tile_rows * tile_rows * record_row_bytes() +
                    row % tile_rows * shape.record_bytes;
  const Vals arguments = {floats, first, tile_rows * shape.record_bytes, runs_};
  Subroutine("prepare_" + name_, arguments, [&](const Vals& p) {
    For(p[3], [&](Val run) {
      const Val values = Load(F32[shape.run], p[0] + run * (4 * shape.run));
      dot_->Prepare(values, p[1] + run * p[2]);
    });
  });
}

void Panels::ForPackedRuns(Val panel, Val runs, Vals& carried, RunBody body) const {
  const int run = dot_->shape().run;
  const int per_block = layout_.values() / run;
  const int block_bytes = layout_.bytes() * layout_.panel();
  For(0, runs / per_block, 1, carried, [&](Val b) {
    const Val block = panel + b * block_bytes;
    std::vector<BlockReader> readers;
    for (int v = 0; v < vectors_; ++v) readers.emplace_back(layout_, block, v * lanes_, lanes_);
    for (int r = 0, line = 0; r < per_block; ++r) {
      for (; line * per_block < (r + 1) * block_bytes; line += kCacheLine) {
        Prefetch(block + (kWeightLead + line));
      }
      body(b * per_block + r,
           [&](int v, int operand) { return dot_->Operand(readers[v], r * run, operand); });
    }
  });
}

Val Panels::OperandAddress(Val unpacked, Val run, int vector, int operand) const {
  const int operand_bytes = 4 * layout_.panel();
  const Val first = unpacked + run * (dot_->shape().operands * operand_bytes);
  return first + (operand * operand_bytes + vector * 4 * lanes_);
}

void Panels::ForUnpackedRuns(Val unpacked, Val runs, Vals& carried, RunBody body) const {
  For(0, runs, 1, carried, [&](Val run) {
    body(run, [&](int v, int operand) {
      return Load(I32[lanes_], OperandAddress(unpacked, run, v, operand));
    });
  });
}

void Panels::Multiply(const std::string& name, const Job& job, int64_t tile_rows,
                      bool packed) const {
  const int record_bytes = dot_->shape().record_bytes;
  const Vals arguments = {job.panel, job.records, job.rows, job.products, job.stride, runs_};
  Subroutine(name, arguments, [&](const Vals& p) {
    const Job inner = {p[0], p[1], p[2], p[3], p[4]};
    const Val runs = p[5];
    For(0, inner.rows, tile_rows, [&](Val first_row) {
      const Val tile = inner.records + first_row * runs * record_bytes;
      Vals sums(tile_rows * vectors_, Val(0).As(F32[lanes_]));
      const auto accumulate = [&](Val run, Dot::Operands operands) {
        const Val first = tile + run * (tile_rows * record_bytes);
        Vals records;
        for (int row = 0; row < tile_rows; ++row) records.push_back(first + row * record_bytes);
        dot_->Accumulate(operands, records, sums);
      };
      if (packed) {
        ForPackedRuns(inner.panel, runs, sums, accumulate);
      } else {
        ForUnpackedRuns(inner.panel, runs, sums, accumulate);
      }
      for (const auto& [i, sum] : llvm::enumerate(sums)) {
        const Val row = inner.products + (first_row + i / vectors_) * inner.stride;
        Store(row + i % vectors_ * 4 * lanes_, sum);
      }
    });
  });
}

void Panels::Stream(const Job& job) const { Multiply("stream_" + name_, job, 1, /*packed=*/true); }

void Panels::Tile(const Job& job, int64_t tile_rows, Val unpacked) const {
  const std::string name = Cat("tile", tile_rows, "_", name_);
  if (!dot_->shape().unpack) return Multiply(name, job, tile_rows, /*packed=*/true);
  Subroutine("unpack_" + name_, {job.panel, unpacked, runs_}, [&](const Vals& p) {
    Vals nothing;
    ForPackedRuns(p[0], p[2], nothing, [&](Val run, Dot::Operands operands) {
      for (int operand = 0; operand < dot_->shape().operands; ++operand) {
        for (int v = 0; v < vectors_; ++v) {
          const Val value = operands(v, operand);
          Store(OperandAddress(p[1], run, v, operand), value);
        }
      }
    });
  });
  Job over_unpacked = job;
  over_unpacked.panel = unpacked;
  Multiply(name, over_unpacked, tile_rows, /*packed=*/false);
}

}  // namespace lathe::cpu
