// The gated delta rule, row by row in both phases. A task keeps a strip of one head's state in the
// L1 cache, and lanes are its columns. One pass over the strip updates it, multiplies it with the
// row's query and multiplies it with the next row's key.
#include <numeric>

#include "codegen/cpu/kernels.h"
#include "codegen/plain.h"
#include "codegen/recurrent.h"

namespace lathe::cpu {
namespace {

// Rows lie too far apart for the hardware to prefetch them.
constexpr int kRowsAhead = 3;
constexpr int kStateBytesAhead = 2048;

class DeltaStrip {
 public:
  DeltaStrip(const Task& task, graph::DeltaRuleOp op, int64_t strip)
      : columns_(task, op, task.unit * strip),
        size_(op.keySize()),
        vector_(F32[DeltaColumns::PanelColumns(op)]),
        panels_(static_cast<int>(strip / vector_.lanes)) {}

  void Emit() const {
    columns_.ForWholeSequences([&](const Run& run, Val before, Val after) {
      Vals recalled = Copy(before, after, columns_.Key(run.first));
      For(run.first, run.end, 1, recalled, [&](Val row) {
        PrefetchRow(Min(row + kRowsAhead, run.end - 1));
        recalled = Advance(after, row, columns_.Key(Min(row + 1, run.end - 1)), recalled);
      });
    });
  }

 private:
  int64_t VectorBytes() const { return int64_t{4} * vector_.lanes; }
  Val At(Val state, int panel, Val i) const {
    return state + i * VectorBytes() + panel * size_ * VectorBytes();
  }

  void ForKeys(Vals& sums, llvm::function_ref<void(Val i)> body) const {
    const int64_t step = std::gcd(size_, 4);
    For(0, size_, step, sums, [&](Val first) {
      for (int64_t i = 0; i < step; ++i) body(first + i);
    });
  }

  // Gives the state's product with the key, summed as Advance sums it: so chunks change no bit.
  Vals Copy(Val from, Val to, Val key) const {
    Vals sums(panels_, Val(0).As(vector_));
    ForKeys(sums, [&](Val i) {
      for (int p = 0; p < panels_; ++p) {
        Prefetch(At(from, p, i) + kStateBytesAhead);
        Prefetch(At(to, p, i) + kStateBytesAhead);
        const Val state = Load(vector_, At(from, p, i));
        Store(At(to, p, i), state);
        sums[p] = Fma(state, Load(F32, key + i * 4), sums[p]);
      }
    });
    return sums;
  }

  // Takes the state's product with the row's key, and gives the new state's with the next key.
  Vals Advance(Val strip, Val row, Val next_key, const Vals& recalled) const {
    const Val key = columns_.Key(row);
    const Val query = columns_.Query(row);
    const Val decay = columns_.Decay(row);
    const Val key_factor = columns_.KeyFactor(Squares(key));
    const Val query_factor = columns_.QueryFactor(Squares(query));
    Vals changes;
    for (int p = 0; p < panels_; ++p) {
      const Val value = Load(vector_, columns_.Values(row) + p * VectorBytes());
      changes.push_back((value - recalled[p] * (decay * key_factor)) *
                        (columns_.Strength(row) * key_factor));
    }
    Vals sums(2 * static_cast<size_t>(panels_), Val(0).As(vector_));
    ForKeys(sums, [&](Val i) {
      const auto element = [&](Val address) { return Load(F32, address + i * 4).As(vector_); };
      const Vals factors = {element(key), element(next_key), element(query)};
      for (int p = 0; p < panels_; ++p) {
        const Val state = Updated(Load(vector_, At(strip, p, i)), decay, factors[0], changes[p]);
        Store(At(strip, p, i), state);
        sums[p] = Fma(state, factors[1], sums[p]);
        sums[panels_ + p] = Fma(state, factors[2], sums[panels_ + p]);
      }
    });
    for (int p = 0; p < panels_; ++p) {
      Store(columns_.Results(row) + p * VectorBytes(), sums[panels_ + p] * query_factor);
    }
    sums.resize(panels_);
    return sums;
  }

  Val Squares(Val address) const {
    const Type type = F32[std::gcd(size_, kRowLanes)];
    return Total(size_, type.lanes, type, [&](Val i) {
      const Val x = Load(type, address + i * 4);
      return x * x;
    });
  }

  void PrefetchRow(Val row) const {
    const auto prefetch = [](Val address, int64_t bytes) {
      for (int64_t offset = 0; offset < bytes; offset += 64) Prefetch(address + offset);
    };
    for (const Val start : {columns_.Key(row), columns_.Query(row)}) prefetch(start, 4 * size_);
    for (const Val start : {columns_.Values(row), columns_.Results(row)}) {
      prefetch(start, panels_ * VectorBytes());
    }
  }

  DeltaColumns columns_;
  int64_t size_;
  Type vector_;
  int panels_;
};

}  // namespace

// Two vectors use each broadcast twice, and their four sums hide a multiply-add's latency.
int64_t TaskColumns(graph::DeltaRuleOp rule, const Target& target) {
  return std::gcd(rule.valueSize(), std::max(kRowLanes, 2 * target.lanes));
}

void EmitDeltaRule(graph::DeltaRuleOp rule, const Target& target, KernelEmitter& emitter) {
  const int64_t strip = TaskColumns(rule, target);
  emitter.AddStage({"", graph::Width(rule.getResult()) / strip, emitter.schedule().getTaskRows()},
                   [&](Task& task) { DeltaStrip(task, rule, strip).Emit(); });
}

}  // namespace lathe::cpu
