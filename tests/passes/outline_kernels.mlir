// RUN: lathe-opt %s --fuse-epilogues --outline-kernels | FileCheck %s

!rows = tensor<?x64xf32>
!w = !graph.weight<64x64, q4_0>

// A kernel takes its operands, then what its regions use from outside.
// CHECK:       kernel.define @matmul_q4_0_add {
// CHECK-NEXT:  ^bb0(%[[W:.*]]: !graph.weight<64x64, q4_0>, %[[X:.*]]: tensor<?x64xf32>, %[[R:.*]]: tensor<?x64xf32>):
// CHECK:         graph.add %{{.*}}, %[[R]]
// CHECK:       kernel.define @rms_norm {
// CHECK:       func.func @decode
// CHECK-NEXT:    %[[WEIGHT:.*]] = graph.weight "w"
// CHECK-NEXT:    %[[S:.*]] = kernel.call @matmul_q4_0_add(%[[WEIGHT]], %arg0, %arg1)
// CHECK-NEXT:    kernel.call @rms_norm(%[[S]])
func.func @decode(%x: !rows, %residual: !rows) -> !rows {
  %w = graph.weight "w" : !w
  %p = graph.matmul %x, %w : !rows, !w -> !rows
  %s = graph.add %p, %residual : !rows, !rows
  %n = graph.rms_norm %s {epsilon = 1.0e-5 : f32} : !rows
  return %n : !rows
}
