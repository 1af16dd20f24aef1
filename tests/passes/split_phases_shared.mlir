// RUN: lathe-opt %s --split-phases | FileCheck %s

!rows = tensor<?x32xf32>
!keys = !graph.cache<keys, 4x8xf16>
!values = !graph.cache<values, 4x8xf16>

// Every row goes into the caches. The layers that share them need only the rows that want logits.
// CHECK-LABEL: func.func @prefill
// CHECK:         %[[X:.*]] = graph.embed
// CHECK-COUNT-2: graph.append %[[X]]
// CHECK-NEXT:    %[[FEW:.*]] = graph.take_rows %[[X]], %arg2
// CHECK-NEXT:    %[[A:.*]] = kernel.attention %[[FEW]]
// CHECK-NEXT:    kernel.attention %[[A]]
// CHECK-NEXT:    return
func.func @forward(%tokens: tensor<?xi32>, %at: tensor<?xi32>) -> !rows {
  %w = graph.weight "w" : !graph.weight<32x32, f16>
  %k = graph.cache "k" : !keys
  %v = graph.cache "v" : !values
  %x = graph.embed %w, %tokens : !graph.weight<32x32, f16> -> !rows
  %k1 = graph.append %x, %k, %at : !rows, !keys
  %v1 = graph.append %x, %v, %at : !rows, !values
  %a = kernel.attention %x, %k1, %v1, %at {scale = 1.0 : f32} : !rows, !keys, !values
  %b = kernel.attention %a, %k1, %v1, %at {scale = 1.0 : f32} : !rows, !keys, !values
  return %b : !rows
}
