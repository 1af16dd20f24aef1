// RUN: lathe-opt %s --fuse-attention | FileCheck %s

!rows = tensor<?x32xf32>
!scores = tensor<?x4x?xf32>
!keys = !graph.cache<keys, 2x8xf16>
!values = !graph.cache<values, 2x8xf16>

// CHECK-LABEL: @no_score_matrix_is_left
// CHECK-NEXT:    kernel.attention %arg0, %arg1, %arg2, %arg3 {scale = 2.500000e-01 : f32, window = 16 : i64}
// CHECK-NEXT:    return
func.func @no_score_matrix_is_left(%q: !rows, %k: !keys, %v: !values, %at: tensor<?xi32>) -> !rows {
  %0 = graph.scores %q, %k, %at : !rows, !keys -> !scores
  %1 = graph.scale %0 by 0.25 : !scores
  %2 = graph.mask %1, %at {window = 16} : !scores
  %3 = graph.softmax %2 : !scores
  %4 = graph.mix %3, %v, %at : !scores, !values -> !rows
  return %4 : !rows
}

// CHECK-LABEL: @the_scale_is_optional
// CHECK-NEXT:    kernel.attention {{.*}} {scale = 1.000000e+00 : f32}
func.func @the_scale_is_optional(%q: !rows, %k: !keys, %v: !values, %at: tensor<?xi32>) -> !rows {
  %0 = graph.scores %q, %k, %at : !rows, !keys -> !scores
  %1 = graph.mask %0, %at : !scores
  %2 = graph.softmax %1 : !scores
  %3 = graph.mix %2, %v, %at : !scores, !values -> !rows
  return %3 : !rows
}

// CHECK-LABEL: @shares_that_are_returned
// CHECK-NOT:     kernel.attention
func.func @shares_that_are_returned(%q: !rows, %k: !keys, %v: !values, %at: tensor<?xi32>) -> (!rows, !scores) {
  %0 = graph.scores %q, %k, %at : !rows, !keys -> !scores
  %1 = graph.mask %0, %at : !scores
  %2 = graph.softmax %1 : !scores
  %3 = graph.mix %2, %v, %at : !scores, !values -> !rows
  return %3, %2 : !rows, !scores
}

// CHECK-LABEL: @no_mask
// CHECK-NOT:     kernel.attention
func.func @no_mask(%q: !rows, %k: !keys, %v: !values, %at: tensor<?xi32>) -> !rows {
  %0 = graph.scores %q, %k, %at : !rows, !keys -> !scores
  %1 = graph.softmax %0 : !scores
  %2 = graph.mix %1, %v, %at : !scores, !values -> !rows
  return %2 : !rows
}

!ring_keys = !graph.cache<keys, 2x8xf16, window = 16>
!ring_values = !graph.cache<values, 2x8xf16, window = 16>
!sinks = !graph.weight<1x4, f32>

// CHECK-LABEL: @rings_and_sinks
// CHECK-NEXT:    kernel.attention {{.*}} sinks(%arg4 : !graph.weight<1x4, f32>) {{.*}}xf16, window = 16>
func.func @rings_and_sinks(%q: !rows, %k: !ring_keys, %v: !ring_values, %at: tensor<?xi32>, %s: !sinks) -> !rows {
  %0 = graph.scores %q, %k, %at : !rows, !ring_keys -> !scores
  %1 = graph.mask %0, %at {window = 16} : !scores
  %2 = graph.softmax %1 sinks(%s : !sinks) : !scores
  %3 = graph.mix %2, %v, %at : !scores, !ring_values -> !rows
  return %3 : !rows
}

// CHECK-LABEL: @a_mask_wider_than_the_ring
// CHECK-NOT:     kernel.attention
func.func @a_mask_wider_than_the_ring(%q: !rows, %k: !ring_keys, %v: !ring_values, %at: tensor<?xi32>) -> !rows {
  %0 = graph.scores %q, %k, %at : !rows, !ring_keys -> !scores
  %1 = graph.mask %0, %at {window = 17} : !scores
  %2 = graph.softmax %1 : !scores
  %3 = graph.mix %2, %v, %at : !scores, !ring_values -> !rows
  return %3 : !rows
}
