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

// CHECK-LABEL: @what_others_need_stays_outside
// CHECK-NEXT:    graph.add
// CHECK-NEXT:    kernel.matmul {{.*}} prologue {
// CHECK-NEXT:      graph.silu
func.func @what_others_need_stays_outside(%x: !rows, %w: !w) -> (!rows, !rows) {
  %residual = graph.add %x, %x : !rows, !rows
  %a = graph.silu %residual : !rows
  %p = graph.matmul %a, %w : !rows, !w -> !rows
  return %p, %residual : !rows, !rows
}
