// RUN: lathe-opt %s | lathe-opt --quantize-weights=format=q8_0 --merge-matmuls --fuse-epilogues \
// RUN:   --fuse-prologues --pack-weights=panel=32 | lathe-opt | FileCheck %s

!rows = tensor<?x64xf32>
!two = tensor<?x2xf32>
!slots = tensor<?x80xf32>
!router = !graph.weight<8x64, bf16>
!stack = !graph.weight<8x40x64, bf16>
!table = !graph.weight<8x40, bf16>

// The router and the tables stay exact. Gate and up share a launch, which a plain matmul on the same
// input does not join.
// CHECK-LABEL: @experts
// CHECK-DAG:     %[[R:.*]] = graph.convert {{.*}} to !graph.weight<8x64, bf16, panel = 32>
// CHECK:         %[[L:.*]] = kernel.matmul %[[R]] {exact}
// CHECK:         %[[IDS:.*]], %[[SHARES:.*]] = graph.route %[[L]] {normalize}
// CHECK:         to !graph.weight<8x40, f32, panel = 1>
// CHECK:         %[[S:.*]] = kernel.matmul %{{.*}}, %{{.*}} by %[[IDS]] : !graph.weight<8x40x64, q8_0, panel = 32>, !graph.weight<8x40x64, q8_0, panel = 32> by
// CHECK:           graph.slot_add %{{.*}} by %[[IDS]]
// CHECK-NEXT:      graph.mul
// CHECK:         graph.combine %[[S]], %[[SHARES]]
// CHECK:         kernel.matmul %{{[0-9]+}} : !graph.weight<8x64, q8_0, panel = 32>
func.func @experts(%x: !rows) -> (tensor<?x40xf32>, tensor<?x8xf32>) {
  %router = graph.weight "router" : !router
  %logits = graph.matmul %x, %router {exact} : !rows, !router -> tensor<?x8xf32>
  %ids, %shares = graph.route %logits {normalize} : tensor<?x8xf32> -> !two
  %gate = graph.weight "gate" : !stack
  %0 = graph.matmul %x, %gate by %ids : !rows, !stack by !two -> !slots
  %bias = graph.weight "bias" : !table
  %1 = graph.slot_add %0, %bias by %ids : !slots, !table by !two
  %up = graph.weight "up" : !stack
  %2 = graph.matmul %x, %up by %ids : !rows, !stack by !two -> !slots
  %3 = graph.mul %1, %2 : !slots, !slots
  %4 = graph.combine %3, %shares : !slots, !two -> tensor<?x40xf32>
  %dense = graph.weight "dense" : !router
  %5 = graph.matmul %x, %dense : !rows, !router -> tensor<?x8xf32>
  return %4, %5 : tensor<?x40xf32>, tensor<?x8xf32>
}

// A task holds part of one slot, so rope, which may reach into another, stays outside.
// CHECK-LABEL: @per_head
// CHECK:         %[[P:.*]] = kernel.matmul %arg1 : !graph.weight<2x40x32, f32>
// CHECK:         graph.rope %[[P]]
func.func @per_head(%x: !rows, %w: !graph.weight<2x40x32, f32>, %turn: tensor<?x16xf32>) -> !slots {
  %0 = graph.matmul %x, %w : !rows, !graph.weight<2x40x32, f32> -> !slots
  %1 = graph.rope %0, %turn, %turn : !slots, tensor<?x16xf32>
  return %1 : !slots
}
