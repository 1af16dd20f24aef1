#include "codegen/cpu/panels.h"

#include "codegen/emitter.h"
#include "support/arithmetic.h"
#include "support/status.h"

namespace lathe::cpu {
namespace {

constexpr int kCacheLine = 64;
// How far ahead of the weights to prefetch: about the bytes in flight at the memory's latency. It
// runs on into the next panel, which is the same thread's next task.
constexpr int kWeightLead = 8192;
// Many rows' records outgrow the L2 cache.
constexpr int kRecordLead = 2048;
// Launches that do not stream have about this many tiles, or more.
constexpr int kFewestTiles = 3;

// Zen 3's own prefetcher outruns ours, but only in a loop that has nothing to unpack.
bool HardwarePrefetchesBetter(const Format& format, const Target& target) {
  return target.tune == "znver3" && format.code.kind() == Expression::Kind::kPlane &&
         format.planes[format.code.plane()].element == Element::kF32;
}

}  // namespace

Panels::Panels(graph::WeightType type, const Target& target, bool f32)
    : layout_(Layout::Of(type)),
      name_(layout_.name() + (f32 ? "_in_f32" : "")),
      dot_(Dot::For(type.format(), target, f32)),
      width_(type.getWidth()),
      runs_(CeilDiv(width_, dot_->shape().run)),
      lanes_(target.lanes),
      vectors_(layout_.panel() / target.lanes),
      prefetches_alone_(!HardwarePrefetchesBetter(type.format(), target)) {}

int64_t Panels::unpacked_bytes() const {
  return dot_->shape().unpack ? runs_ * dot_->shape().operands * layout_.panel() * 4 : 0;
}

Val Panels::FirstRecord(Val records, Val row, Val tile_rows) const {
  return records + row / tile_rows * tile_rows * record_row_bytes() +
         row % tile_rows * dot_->shape().record_bytes;
}

void Panels::Copy(Val alone, Val records, Val row, Val tile_rows) const {
  const int bytes = dot_->shape().record_bytes;
  const Val first = FirstRecord(records, row, tile_rows);
  For(runs_, [&](Val run) {
    Store(first + run * tile_rows * bytes, Load(I32[bytes / 4], alone + run * bytes));
  });
}

void Panels::Prepare(Val floats, Val records, Val row, Val tile_rows) const {
  const Dot::Shape& shape = dot_->shape();
  const Val first = FirstRecord(records, row, tile_rows);
  const Vals arguments = {floats, first, tile_rows * shape.record_bytes, runs_};
  Subroutine("prepare_" + name_, arguments, [&](const Vals& p) {
    For(p[3], [&](Val run) {
      const Val values = Load(F32[shape.run], p[0] + run * (4 * shape.run));
      dot_->Prepare(values, p[1] + run * p[2]);
    });
  });
}

// With a load for each entry, the code for both vectors would outgrow the CPU's cache of decoded
// instructions.
int Panels::PackedVectors() const {
  return StacksIndices(layout_.format().code, lanes_) ? 1 : vectors_;
}

void Panels::ForPackedRuns(Val panel, Val column, Val runs, Vals& carried, RunBody body) const {
  const int run = dot_->shape().run;
  const int per_block = layout_.values() / run;
  const int block_bytes = layout_.bytes() * layout_.panel();
  For(0, runs / per_block, 1, carried, [&](Val b) {
    const Val block = panel + b * block_bytes;
    std::vector<BlockReader> readers;
    for (int v = 0; v < PackedVectors(); ++v) {
      readers.emplace_back(layout_, block, column + v * lanes_, lanes_);
    }
    for (int r = 0; r < per_block; ++r) {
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

// Memory must stay busy during every pass over the panel. So a lone pass prefetches just ahead of
// itself, and several passes each prefetch their share of the next panel, which is this thread's
// next.
void Panels::Multiply(const std::string& name, const Job& job, int64_t tile_rows, int fewest_passes,
                      std::optional<Val> unpacked) const {
  const int record_bytes = dot_->shape().record_bytes;
  const int64_t run_bytes = panel_bytes() / runs_;
  const int vectors = unpacked ? vectors_ : PackedVectors();
  const int parts = vectors_ / vectors;  // A tile's passes.
  const int64_t prefetches = CeilDiv(run_bytes, kCacheLine * fewest_passes * parts);
  const Vals arguments = {job.panel,
                          job.records,
                          job.rows,
                          job.products,
                          job.stride,
                          runs_,
                          unpacked.value_or(job.panel),
                          job.next};
  Subroutine(name, arguments, [&](const Vals& p) {
    const Job inner = {p[0], p[1], p[2], p[3], p[4], p[7]};
    const Val runs = p[5];
    const Val passes = (inner.rows + (tile_rows - 1)) / tile_rows * parts;
    const Val pace = (run_bytes - 1) / (passes * prefetches) + 1;
    const Val lead = Select(passes > 1, runs * run_bytes, kWeightLead);
    // From this run on, the prefetches lie in the next panel.
    const Val turn = runs - lead / run_bytes;
    const Val beyond = inner.next - runs * run_bytes;
    For(passes, [&](Val pass) {
      const Val first_row = pass / parts * tile_rows;
      const Val column = pass % parts * (vectors * lanes_);
      const Val tile = inner.records + first_row * runs * record_bytes;
      // The sums, and then the offset to prefetch.
      Vals carried(tile_rows * vectors, Val(0).As(F32[lanes_]));
      carried.push_back(lead + pass * runs * prefetches * pace);
      const auto accumulate = [&](Val run, Dot::Operands operands) {
        Val next = carried.back();
        carried.pop_back();
        const Val base = fewest_passes > 1 ? beyond : Select(run < turn, inner.panel, beyond);
        if (tile_rows > 1 || prefetches_alone_) {
          for (int i = 0; i < prefetches; ++i, next = next + pace) Prefetch(base + next);
        }
        const Val first = tile + run * (tile_rows * record_bytes);
        for (int i = 0; fewest_passes > 1 && i < tile_rows * record_bytes; i += kCacheLine) {
          Prefetch(first + (kRecordLead + i));
        }
        Vals records;
        for (int row = 0; row < tile_rows; ++row) records.push_back(first + row * record_bytes);
        dot_->Accumulate(operands, records, carried);
        // Or LLVM gathers a block's prefetches into one burst, most of which the CPU drops.
        for (Val& sum : carried) sum = Pin(sum);
        carried.push_back(next);
      };
      if (unpacked) {
        ForUnpackedRuns(p[6], runs, carried, accumulate);
      } else {
        ForPackedRuns(inner.panel, column, runs, carried, accumulate);
      }
      for (const auto& [i, sum] : llvm::enumerate(llvm::drop_end(carried))) {
        const Val row = inner.products + (first_row + i / vectors) * inner.stride;
        Store(row + column * 4 + i % vectors * 4 * lanes_, sum);
      }
    });
  });
}

void Panels::Stream(const Job& job, int64_t tile_rows) const {
  Multiply(Cat("stream", tile_rows > 1 ? Cat(tile_rows) : "", "_", name_), job, tile_rows, 1);
}

void Panels::Tile(const Job& job, int64_t tile_rows, Val unpacked) const {
  const std::string name = Cat("tile", tile_rows, "_", name_);
  if (!dot_->shape().unpack) return Multiply(name, job, tile_rows, kFewestTiles);
  Subroutine("unpack_" + name_, {job.panel, unpacked, runs_}, [&](const Vals& p) {
    const auto unpack = [&](Val column) {
      Vals nothing;
      ForPackedRuns(p[0], column, p[2], nothing, [&](Val run, Dot::Operands operands) {
        for (int operand = 0; operand < dot_->shape().operands; ++operand) {
          for (int v = 0; v < PackedVectors(); ++v) {
            const Val value = operands(v, operand);
            Store(OperandAddress(p[1] + column * 4, run, v, operand), value);
          }
        }
      });
    };
    if (PackedVectors() == vectors_) return unpack(0);
    For(0, layout_.panel(), lanes_, unpack);
  });
  Multiply(name, job, tile_rows, kFewestTiles, unpacked);
}

}  // namespace lathe::cpu
