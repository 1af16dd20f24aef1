// RUN: lathe-opt %s --merge-matmuls | FileCheck %s

!rows = tensor<?x256xf32>
!q4 = !graph.weight<256x256, q4_k>
!q6 = !graph.weight<64x256, q6_k>

// CHECK-LABEL: @siblings_of_any_format_and_size
// CHECK:         %[[Q:.*]] = graph.weight "q"
// CHECK:         %[[V:.*]] = graph.weight "v"
// CHECK:         %[[P:.*]]:2 = graph.matmul %arg0, %[[Q]], %[[V]]
// CHECK:         %[[S:.*]] = graph.silu %[[P]]#0
// CHECK-NEXT:    return %[[S]], %[[P]]#1
func.func @siblings_of_any_format_and_size(%x: !rows) -> (!rows, tensor<?x64xf32>) {
  %q = graph.weight "q" : !q4
  %0 = graph.matmul %x, %q : !rows, !q4 -> !rows
  %1 = graph.silu %0 : !rows
  %v = graph.weight "v" : !q6
  %2 = graph.matmul %x, %v : !rows, !q6 -> tensor<?x64xf32>
  return %1, %2 : !rows, tensor<?x64xf32>
}

// CHECK-LABEL: @different_inputs
// CHECK-COUNT-2: graph.matmul
func.func @different_inputs(%x: !rows, %w: !q4) -> !rows {
  %0 = graph.matmul %x, %w : !rows, !q4 -> !rows
  %1 = graph.matmul %0, %w : !rows, !q4 -> !rows
  return %1 : !rows
}
