// RUN: lathe-opt %s --fuse-epilogues --fuse-head | lathe-opt | FileCheck %s
// RUN: lathe-opt %s --fuse-head | FileCheck %s --check-prefix=PLAIN
// RUN: lathe-opt %s --fuse-epilogues --fuse-head --outline-kernels --plan-memory | FileCheck %s --check-prefix=PLAN

!rows = tensor<?x64xf32>
!w = !graph.weight<64x64, q4_0>

// CHECK-LABEL: @decode
// CHECK-NOT:     graph.argmax
// CHECK-LABEL: @greedy(%{{.*}}) -> tensor<?xi32>
// CHECK:         epilogue
// CHECK:           %[[CHOICES:.*]] = graph.argmax
// CHECK-NEXT:      kernel.yield %[[CHOICES]]

// An unfused head has no epilogue to take it.
// PLAIN-LABEL: @greedy
// PLAIN:         %[[LOGITS:.*]] = graph.matmul
// PLAIN-NEXT:    graph.argmax %[[LOGITS]]

// PLAN-LABEL: plan.phase @greedy
// PLAN-NOT:     "logits"
// PLAN:         plan.port "choices"
func.func @decode(%tokens: tensor<?xi32>) -> !rows {
  %w = graph.weight "w" : !w
  %x = graph.embed %w, %tokens : !w -> !rows
  %y = graph.matmul %x, %w : !rows, !w -> !rows
  return %y : !rows
}
