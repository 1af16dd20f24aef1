// RUN: lathe-opt %s --fuse-prologues | FileCheck %s

!rows = tensor<?x64xf32>
!w = !graph.weight<64x64, q4_0>
!vector = !graph.weight<1x64, f32>

// CHECK-LABEL: @the_norm_joins_the_matmul
// CHECK-NEXT:    kernel.matmul {{.*}} prologue {
// CHECK-NEXT:      %[[N:.*]] = graph.rms_norm %arg0
// CHECK-NEXT:      %[[M:.*]] = graph.mul %[[N]], %arg1
// CHECK-NEXT:      kernel.yield %[[M]]
func.func @the_norm_joins_the_matmul(%x: !rows, %gain: !vector, %w: !w) -> !rows {
  %n = graph.rms_norm %x {epsilon = 1.0e-5 : f32} : !rows
  %m = graph.mul %n, %gain : !rows, !vector
  %p = graph.matmul %m, %w : !rows, !w -> !rows
  return %p : !rows
}

// CHECK-LABEL: @what_others_need_later_is_kept
// CHECK-NEXT:    %[[Y:.*]]:2 = kernel.matmul {{.*}} prologue {
// CHECK-NEXT:      %[[R:.*]] = graph.add
// CHECK-NEXT:      %[[A:.*]] = graph.silu %[[R]]
// CHECK-NEXT:      kernel.yield %[[A]], %[[R]]
// CHECK:         return %[[Y]]#0, %[[Y]]#1
func.func @what_others_need_later_is_kept(%x: !rows, %w: !w) -> (!rows, !rows) {
  %residual = graph.add %x, %x : !rows, !rows
  %a = graph.silu %residual : !rows
  %p = graph.matmul %a, %w : !rows, !w -> !rows
  return %p, %residual : !rows, !rows
}

// CHECK-LABEL: @what_others_need_sooner_stays_outside
// CHECK-NEXT:    graph.add
// CHECK-NEXT:    graph.tanh
// CHECK-NEXT:    kernel.matmul {{.*}} prologue {
// CHECK-NEXT:      graph.silu
func.func @what_others_need_sooner_stays_outside(%x: !rows, %w: !w) -> (!rows, !rows) {
  %residual = graph.add %x, %x : !rows, !rows
  %other = graph.tanh %residual : !rows
  %a = graph.silu %residual : !rows
  %p = graph.matmul %a, %w : !rows, !w -> !rows
  return %p, %other : !rows, !rows
}

// CHECK-LABEL: @what_the_epilogue_needs_stays_outside
// CHECK-NEXT:    graph.silu
// CHECK-NEXT:    kernel.matmul
func.func @what_the_epilogue_needs_stays_outside(%x: !rows, %w: !w) -> !rows {
  %a = graph.silu %x : !rows
  %y = kernel.matmul %w : !w -> !rows prologue {
    kernel.yield %a : !rows
  } epilogue {
  ^bb0(%p: !rows):
    %s = graph.add %p, %a : !rows, !rows
    kernel.yield %s : !rows
  }
  return %y : !rows
}
