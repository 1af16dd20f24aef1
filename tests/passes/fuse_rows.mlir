// RUN: lathe-opt %s --fuse-rows | lathe-opt | FileCheck %s

!rows = tensor<?x64xf32>
!head = tensor<?x16xf32>
!part = tensor<?x2xf32>
!gain = !graph.weight<1x16, f32>
!keys = !graph.cache<keys, 4x16xf16>
!at = tensor<?xi32>

// CHECK-LABEL: @queries_and_keys_share_a_launch
// CHECK-NEXT:    graph.cache
// CHECK-NEXT:    %[[Y:.*]]:2 = kernel.rows : tensor<?x64xf32>, !graph.cache
// CHECK:           graph.rms_norm {{.*}} groups = 4
// CHECK:           %[[Q:.*]] = graph.rope
// CHECK:           %[[K:.*]] = graph.append
// CHECK-NEXT:      kernel.yield %[[Q]], %[[K]]
// CHECK:         graph.scores %[[Y]]#0, %[[Y]]#1
func.func @queries_and_keys_share_a_launch(%q: !rows, %k: !rows, %gain: !gain, %cos: !head, %sin: !head, %at: !at) -> tensor<?x4x?xf32> {
  %0 = graph.rms_norm %q {epsilon = 1.0e-5 : f32, groups = 4} : !rows
  %1 = graph.mul %0, %gain : !rows, !gain
  %2 = graph.rope %1, %cos, %sin : !rows, !head
  %3 = graph.rope %k, %cos, %sin : !rows, !head
  %old = graph.cache "k" : !keys
  %new = graph.append %3, %old, %at : !rows, !keys
  %s = graph.scores %2, %new, %at : !rows, !keys -> tensor<?x4x?xf32>
  return %s : tensor<?x4x?xf32>
}

// CHECK-LABEL: @ops_wait_for_a_kernel_that_needs_them
// CHECK-NEXT:    graph.matmul
// CHECK-NEXT:    kernel.rows : tensor<?x64xf32> {
// CHECK-NEXT:      graph.softplus
// CHECK-NEXT:      graph.add
func.func @ops_wait_for_a_kernel_that_needs_them(%x: !rows, %w: !graph.weight<64x64, f16>) -> !rows {
  %a = graph.softplus %x : !rows
  %p = graph.matmul %x, %w : !rows, !graph.weight<64x64, f16> -> !rows
  %y = graph.add %a, %p : !rows, !rows
  return %y : !rows
}

// CHECK-LABEL: @what_every_head_reads_is_stored
// CHECK-NEXT:    kernel.rows
// CHECK-NEXT:      graph.cos
// CHECK-NEXT:      kernel.yield
// CHECK:         kernel.rows
// CHECK-NEXT:      graph.rope
func.func @what_every_head_reads_is_stored(%x: !rows, %angles: !head) -> !rows {
  %cos = graph.cos %angles : !head
  %y = graph.rope %x, %cos, %cos : !rows, !head
  return %y : !rows
}

// CHECK-LABEL: @slices_join_without_a_store
// CHECK-NEXT:    kernel.rows : tensor<?x16xf32> {
// CHECK-NEXT:      graph.slice %arg0 {groups = 2 : i64, offset = 3 : i64}
// CHECK-NEXT:      graph.slice
// CHECK-NEXT:      graph.concat
// CHECK-NEXT:      kernel.yield
func.func @slices_join_without_a_store(%x: !rows) -> !head {
  %a = graph.slice %x {groups = 2, offset = 3} : !rows -> tensor<?x14xf32>
  %b = graph.slice %x : !rows -> !part
  %y = graph.concat %a, %b {groups = 2} : tensor<?x14xf32>, !part -> !head
  return %y : !head
}
