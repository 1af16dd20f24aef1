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
  %later = graph.center %x : !rows
  %s = graph.add %p, %later : !rows, !rows
  return %s : !rows
}

// CHECK-LABEL: @an_operand_that_the_epilogue_can_make
// CHECK:         ^bb0
// CHECK-NEXT:      graph.broadcast
// CHECK-NEXT:      graph.exp
// CHECK-NEXT:      graph.mul
// CHECK-NEXT:      kernel.yield
func.func @an_operand_that_the_epilogue_can_make(%x: !rows, %w: !w, %a: !graph.weight<1x16, f32>) -> !rows {
  %p = graph.matmul %x, %w : !rows, !w -> !rows
  %b = graph.broadcast %a : !graph.weight<1x16, f32> -> !head
  %e = graph.exp %b : !head
  %y = graph.mul %p, %e : !rows, !head
  return %y : !rows
}

// CHECK-LABEL: @two_uses_that_meet_again
// CHECK:         ^bb0
// CHECK-NEXT:      graph.clamp
// CHECK-NEXT:      graph.sigmoid
// CHECK-NEXT:      graph.mul
// CHECK-NEXT:      kernel.yield
func.func @two_uses_that_meet_again(%x: !rows, %w: !w) -> !rows {
  %p = graph.matmul %x, %w : !rows, !w -> !rows
  %c = graph.clamp %p {low = -7.0 : f32, high = 7.0 : f32} : !rows
  %s = graph.sigmoid %c : !rows
  %y = graph.mul %c, %s : !rows, !rows
  return %y : !rows
}

// CHECK-LABEL: @two_uses_that_stay_apart
// CHECK:         ^bb0
// CHECK-NEXT:      graph.shift
// CHECK-NEXT:      kernel.yield
func.func @two_uses_that_stay_apart(%x: !rows, %w: !w) -> (!rows, !rows) {
  %p = graph.matmul %x, %w : !rows, !w -> !rows
  %c = graph.shift %p by 1.0 : !rows
  %a = graph.tanh %c : !rows
  %b = graph.gelu %c : !rows
  return %a, %b : !rows, !rows
}

// CHECK-LABEL: @a_product_that_repeats
// CHECK:         ^bb0
// CHECK-NEXT:      kernel.yield
func.func @a_product_that_repeats(%x: !rows, %w: !graph.weight<16x64, f16>) -> !rows {
  %p = graph.matmul %x, %w : !rows, !graph.weight<16x64, f16> -> !head
  %y = graph.mul %x, %p : !rows, !head
  return %y : !rows
}

// CHECK-LABEL: @a_head_that_turns_in_part
// CHECK:         ^bb0
// CHECK-NEXT:      kernel.yield
func.func @a_head_that_turns_in_part(%x: !rows, %w: !w, %cos: !head, %sin: !head) -> !rows {
  %p = graph.matmul %x, %w : !rows, !w -> !rows
  %y = graph.rope %p, %cos, %sin {after = 16} : !rows, !head
  return %y : !rows
}
