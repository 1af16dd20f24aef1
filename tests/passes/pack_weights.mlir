// RUN: lathe-opt %s --fuse-epilogues --pack-weights=panel=16 | FileCheck %s
// RUN: lathe-opt %s --pack-weights=panel=16 | FileCheck %s --check-prefix=PLAIN

!rows = tensor<?x64xf32>
!w = !graph.weight<64x64, q4_0>

// CHECK-LABEL: @a_tied_head_is_held_once
// CHECK:         %[[W:.*]] = graph.convert {{.*}} to !graph.weight<64x64, q4_0, panel = 16>
// CHECK-NEXT:    graph.embed %[[W]]
// CHECK-NEXT:    kernel.matmul %[[W]]
// PLAIN-LABEL: @a_tied_head_is_held_once
// PLAIN-NOT:     graph.convert
func.func @a_tied_head_is_held_once(%tokens: tensor<?xi32>) -> !rows {
  %w = graph.weight "w" : !w
  %x = graph.embed %w, %tokens : !w -> !rows
  %y = graph.matmul %x, %w : !rows, !w -> !rows
  return %y : !rows
}

// CHECK-LABEL: @a_table_stays_in_the_file
// CHECK-NOT:     graph.convert
// PLAIN-LABEL: @a_table_stays_in_the_file
func.func @a_table_stays_in_the_file(%tokens: tensor<?xi32>) -> !rows {
  %w = graph.weight "w" : !w
  %x = graph.embed %w, %tokens : !w -> !rows
  return %x : !rows
}

// CHECK-LABEL: @a_vector_becomes_f32
// CHECK:         graph.convert {{.*}} to !graph.weight<1x64, f32, panel = 1>
func.func @a_vector_becomes_f32(%x: !rows) -> !rows {
  %w = graph.weight "gain" : !graph.weight<1x64, bf16>
  %y = graph.mul %x, %w : !rows, !graph.weight<1x64, bf16>
  return %y : !rows
}

// CHECK-LABEL: @quantizing_and_packing_are_one_step
// CHECK:         graph.convert {{.*}} bf16> to !graph.weight<64x64, q4_0, panel = 16>
// CHECK-NOT:     graph.convert
func.func @quantizing_and_packing_are_one_step(%x: !rows) -> !rows {
  %w = graph.weight "w" : !graph.weight<64x64, bf16>
  %q = graph.convert %w : !graph.weight<64x64, bf16> to !w
  %y = graph.matmul %x, %q : !rows, !w -> !rows
  return %y : !rows
}
