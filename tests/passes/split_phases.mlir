// RUN: lathe-opt %s --split-phases | FileCheck %s

!rows = tensor<?x32xf32>
!w = !graph.weight<32x32, f16>
!keys = !graph.cache<keys, 4x8xf16>
!values = !graph.cache<values, 4x8xf16>

// Attention needs every row. What follows it needs only the rows that want logits.
// CHECK-LABEL: func.func @prefill
// CHECK-SAME:    %arg1: tensor<?xi32>, %[[WANTED:.*]]: tensor<?xi32>)
// CHECK:         %[[X:.*]] = graph.embed
// CHECK:         %[[A:.*]] = kernel.attention %[[X]]
// CHECK-NEXT:    %[[FEW_A:.*]] = graph.take_rows %[[A]], %[[WANTED]]
// CHECK-NEXT:    %[[P:.*]] = graph.matmul %[[FEW_A]]
// CHECK-NEXT:    %[[FEW_X:.*]] = graph.take_rows %[[X]], %[[WANTED]]
// CHECK-NEXT:    graph.add %[[FEW_X]], %[[P]]
// CHECK-LABEL: func.func @decode
// CHECK-NOT:     graph.take_rows
// CHECK-NOT:   @forward
func.func @forward(%tokens: tensor<?xi32>, %at: tensor<?xi32>) -> !rows {
  %w = graph.weight "w" : !w
  %k = graph.cache "k" : !keys
  %v = graph.cache "v" : !values
  %x = graph.embed %w, %tokens : !w -> !rows
  %k1 = graph.append %x, %k, %at : !rows, !keys
  %v1 = graph.append %x, %v, %at : !rows, !values
  %a = kernel.attention %x, %k1, %v1, %at {scale = 1.0 : f32} : !rows, !keys, !values
  %p = graph.matmul %a, %w : !rows, !w -> !rows
  %y = graph.add %x, %p : !rows, !rows
  return %y : !rows
}
