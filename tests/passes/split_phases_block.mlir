// RUN: lathe-opt %s --fuse-rows --split-phases | FileCheck %s

!rows = tensor<?x32xf32>
!keys = !graph.cache<keys, 4x8xf16>
!values = !graph.cache<values, 4x8xf16>

// Every row brings its features to the caches. Only the block is stored over them, and attends.
// CHECK-LABEL: func.func @prefill
// CHECK:         %[[X:.*]] = graph.embed
// CHECK:         %[[F:.*]] = graph.features
// CHECK:         kernel.rows
// CHECK-NEXT:      graph.append %[[F]]
// CHECK:         kernel.rows
// CHECK-NEXT:      graph.append %[[F]]
// CHECK:         %[[BLOCK:.*]] = graph.take_rows %[[X]], %arg2
// CHECK-NEXT:    kernel.rows
// CHECK-COUNT-2:   graph.append %[[BLOCK]], {{.*}} {wanted}
// CHECK:         kernel.attention %[[BLOCK]], {{.*}} {ahead,
// CHECK-NEXT:    return
func.func @forward(%tokens: tensor<?xi32>, %at: tensor<?xi32>) -> !rows {
  %w = graph.weight "w" : !graph.weight<32x32, f16>
  %k = graph.cache "k" : !keys
  %v = graph.cache "v" : !values
  %x = graph.embed %w, %tokens : !graph.weight<32x32, f16> -> !rows
  %f = graph.features : !rows
  %k1 = graph.append %f, %k, %at : !rows, !keys
  %v1 = graph.append %f, %v, %at : !rows, !values
  %k2 = graph.append %x, %k1, %at {wanted} : !rows, !keys
  %v2 = graph.append %x, %v1, %at {wanted} : !rows, !values
  %a = kernel.attention %x, %k2, %v2, %at {ahead, scale = 1.0 : f32} : !rows, !keys, !values
  return %a : !rows
}
