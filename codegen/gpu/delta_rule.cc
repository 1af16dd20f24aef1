// The gated delta rule, row by row. A workgroup takes a panel of one head's state, and each thread
// keeps a part of one column in registers. The parts meet once for each row.
#include <numeric>

#include "codegen/gpu/kernels.h"
#include "codegen/recurrent.h"

namespace lathe::gpu {
namespace {

int64_t Parts(graph::DeltaRuleOp rule) { return std::gcd(rule.keySize(), 8); }

// What a loop carries: the state, and a row's inputs, which are loaded while the last row computes.
enum Carried : uint8_t { kState, kKey, kQuery, kValue, kDecay, kStrength };

}  // namespace

int64_t TaskColumns(graph::DeltaRuleOp rule) {
  const int panel = DeltaColumns::PanelColumns(rule);
  return panel * Parts(rule) % 32 == 0 ? panel : 1;
}

void EmitDeltaRule(graph::DeltaRuleOp rule, GpuEmitter& emitter) {
  const int panel = DeltaColumns::PanelColumns(rule);
  const int64_t parts = Parts(rule);
  const int64_t size = rule.keySize() / parts;
  const int64_t threads = panel * parts;
  const int64_t stride = int64_t{4} * panel;
  const int64_t rows = emitter.schedule().getTaskRows();
  const StageShape shape = {"", graph::Width(rule.getResult()) / panel, rows,
                            8 * size * threads * rows};
  emitter.AddGroupStage(shape, static_cast<int>(threads), [&](Task& task) {
    const Val local = Thread() % panel;
    const Val part = Thread() / panel;
    const DeltaColumns column(task, rule, task.unit * panel + local);
    const auto with_inputs = [&](Val state, Val row) {
      return Vals{state,
                  LoadFloats(column.Key(row) + part * (4 * size), size),
                  LoadFloats(column.Query(row) + part * (4 * size), size),
                  Load(F32, column.Values(row)),
                  column.Decay(row),
                  column.Strength(row)};
    };
    // Even and odd rows have a buffer each, so that one barrier for each row will do.
    const Val quads = task.scratch.Take(2 * threads * 4 * kQuad);
    const Val squares = task.scratch.Take(2 * threads * 4);
    const auto total = [&](Type type, Val buffer, Val first) {
      const auto of = [&](int64_t p) {
        return SharedLoad(type, buffer + (first + local + p * panel) * (4 * type.lanes));
      };
      Val sum = of(0);
      for (int64_t p = 1; p < parts; ++p) sum = sum + of(p);
      return sum;
    };

    column.ForWholeSequences([&](const Run& run, Val before, Val after) {
      const Val offset = part * (size * stride);
      Vals x = with_inputs(LoadSpaced(before + offset, size, stride), run.first);
      For(run.first, run.end, 1, x, [&](Val row) {
        Vals next = with_inputs(x[kState], Min(row + 1, run.end - 1));
        const auto dot = [&](Carried a, Carried b) { return InnerProduct(x[a], x[b]); };
        const Val first = row % 2 * threads;
        SharedStore(quads + (first + Thread()) * (4 * kQuad),
                    Concatenate(Vals{dot(kState, kKey), dot(kKey, kKey), dot(kState, kQuery),
                                     dot(kKey, kQuery)}));
        SharedStore(squares + (first + Thread()) * 4, dot(kQuery, kQuery));
        Barrier();
        const Val sums = total(F32[kQuad], quads, first);
        const Val factor = column.KeyFactor(Lane(sums, 1));
        const Val change =
            (x[kValue] - Lane(sums, 0) * (x[kDecay] * factor)) * (x[kStrength] * factor);
        If(Equal(part, 0), [&] {
          // The query's product with the new state follows from those with the old one and the key.
          Store(column.Results(row), Updated(Lane(sums, 2), x[kDecay], Lane(sums, 3), change) *
                                         column.QueryFactor(total(F32, squares, first)));
        });
        next[kState] = Updated(x[kState], x[kDecay], x[kKey], change);
        x = next;
      });
      StoreSpaced(after + offset, x[kState], stride);
    });
  });
}

}  // namespace lathe::gpu
