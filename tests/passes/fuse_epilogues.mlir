// RUN: lathe-opt %s --fuse-epilogues | FileCheck %s

!rows = tensor<?x64xf32>
!head = tensor<?x16xf32>
!w = !graph.weight<64x64, q4_0>
!keys = !graph.cache<keys, 4x16xf16>

// CHECK-LABEL: @residual_joins_the_matmul
// CHECK:         epilogue {
// CHECK-NEXT:    ^bb0(%[[P:.*]]: tensor
// CHECK-NEXT:      %[[S:.*]] = graph.add %arg0, %[[P]]
// CHECK-NEXT:      kernel.yield %[[S]]
// CHECK-NOT:     graph.add
func.func @residual_joins_the_matmul(%x: !rows, %w: !w) -> !rows {
  %p = graph.matmul %x, %w : !rows, !w -> !rows
  %s = graph.add %x, %p : !rows, !rows
  return %s : !rows
}

// CHECK-LABEL: @gate_and_up_give_one_result
// CHECK:         kernel.matmul {{.*}} -> tensor<?x64xf32> prologue
// CHECK:           graph.silu
// CHECK-NEXT:      graph.mul
// CHECK-NEXT:      kernel.yield
func.func @gate_and_up_give_one_result(%x: !rows, %gate: !w, %up: !w) -> !rows {
  %p:2 = graph.matmul %x, %gate, %up : !rows, !w, !w -> !rows, !rows
  %a = graph.silu %p#0 : !rows
  %y = graph.mul %a, %p#1 : !rows, !rows
  return %y : !rows
}

// CHECK-LABEL: @keys_go_straight_to_the_cache
// CHECK:         graph.cache "k"
// CHECK-NEXT:    kernel.matmul {{.*}} -> !graph.cache<keys, 4x16xf16> prologue
// CHECK:           graph.rope
// CHECK-NEXT:      graph.append
func.func @keys_go_straight_to_the_cache(%x: !rows, %w: !w, %cos: !head, %sin: !head, %at: tensor<?xi32>) -> !keys {
  %p = graph.matmul %x, %w : !rows, !w -> !rows
  %k = graph.rope %p, %cos, %sin : !rows, !head
  %old = graph.cache "k" : !keys
  %new = graph.append %k, %old, %at : !rows, !keys
  return %new : !keys
}

// CHECK-LABEL: @a_product_used_twice
// CHECK:         ^bb0
// CHECK-NEXT:      kernel.yield
func.func @a_product_used_twice(%x: !rows, %w: !w) -> (!rows, !rows) {
  %p = graph.matmul %x, %w : !rows, !w -> !rows
  %a = graph.silu %p : !rows
  return %a, %p : !rows, !rows
}

// CHECK-LABEL: @a_norm_needs_whole_rows
// CHECK:         ^bb0
// CHECK-NEXT:      kernel.yield
func.func @a_norm_needs_whole_rows(%x: !rows, %w: !w) -> !rows {
  %p = graph.matmul %x, %w : !rows, !w -> !rows
  %n = graph.rms_norm %p {epsilon = 1.0e-5 : f32} : !rows
  return %n : !rows
}

// CHECK-LABEL: @an_operand_that_comes_later
// CHECK:         ^bb0
// CHECK-NEXT:      kernel.yield
func.func @an_operand_that_comes_later(%x: !rows, %w: !w) -> !rows {
  %p = graph.matmul %x, %w : !rows, !w -> !rows
  %later = graph.silu %x : !rows
  %s = graph.add %p, %later : !rows, !rows
  return %s : !rows
}
