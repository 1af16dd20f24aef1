// RUN: lathe-opt %s --outline-kernels --deduplicate-kernels | FileCheck %s

!rows = tensor<?x64xf32>

// Other weights share a kernel. Another format or another constant does not.
// CHECK:         "4 for 6 launches"
// CHECK-COUNT-4: kernel.define
// CHECK-NOT:     kernel.define
// CHECK:         kernel.call @matmul_q4_0(
// CHECK-NEXT:    kernel.call @matmul_q4_0(
// CHECK-NEXT:    kernel.call @matmul_q8_0(
// CHECK-NEXT:    kernel.call @scale(
// CHECK-NEXT:    kernel.call @scale_{{[0-9]+}}(
// CHECK-NEXT:    kernel.call @scale(
func.func @decode(%x: !rows, %a: !graph.weight<64x64, q4_0>, %b: !graph.weight<64x64, q4_0>,
                  %c: !graph.weight<64x64, q8_0>) -> !rows {
  %0 = graph.matmul %x, %a : !rows, !graph.weight<64x64, q4_0> -> !rows
  %1 = graph.matmul %0, %b : !rows, !graph.weight<64x64, q4_0> -> !rows
  %2 = graph.matmul %1, %c : !rows, !graph.weight<64x64, q8_0> -> !rows
  %3 = graph.scale %2 by 2.0 : !rows
  %4 = graph.scale %3 by 3.0 : !rows
  %5 = graph.scale %4 by 2.0 : !rows
  return %5 : !rows
}
