// RUN: lathe-opt %s --fuse-prologues --fuse-rows --split-phases | FileCheck %s
// RUN: lathe-opt %s --split-phases --outline-kernels --plan-memory | lathe-opt \
// RUN:   | FileCheck %s --check-prefix=PLAN

!rows = tensor<?x32xf32>
!w = !graph.weight<32x32, f16>

// What is tapped has every row. The head still has only the wanted ones.
// CHECK-LABEL: func.func @prefill
// CHECK:         graph.features
// CHECK-NOT:     graph.take_rows
// CHECK:         graph.tap 1 of
// CHECK-NOT:     graph.take_rows
// CHECK:         graph.tap 0 of %[[STATE:.*]] :
// CHECK-NEXT:    %[[FEW:.*]] = graph.take_rows %[[STATE]]
// CHECK-NEXT:    kernel.matmul
// CHECK-NEXT:      kernel.yield %[[FEW]]

// Features have their bytes from the start, and taps keep theirs to the end.
// PLAN-LABEL: plan.phase @decode
// PLAN:         %[[FEATURES:.*]] = plan.buffer at 0
// PLAN-NEXT:    plan.features %[[FEATURES]]
// PLAN:         plan.buffer at 128
// PLAN:         %[[SUM:.*]] = plan.buffer at 256
// PLAN:         %[[STATE:.*]] = plan.buffer at 0
// PLAN:         plan.launch @matmul
// PLAN-NEXT:    plan.tap %[[STATE]] from 0
// PLAN-NEXT:    plan.tap %[[SUM]] from 0
func.func @forward(%tokens: tensor<?xi32>, %at: tensor<?xi32>) -> !rows {
  %w = graph.weight "w" : !w
  %x = graph.embed %w, %tokens : !w -> !rows
  %features = graph.features : !rows
  %sum = graph.add %x, %features : !rows, !rows
  graph.tap 1 of %sum : !rows
  %state = graph.silu %sum : !rows
  graph.tap 0 of %state : !rows
  %y = graph.matmul %state, %w : !rows, !w -> !rows
  return %y : !rows
}
