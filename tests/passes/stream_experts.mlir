// RUN: lathe-opt %s --stream-experts | lathe-opt --stream-experts | FileCheck %s
// RUN: lathe-opt %s --stream-experts --pack-weights | lathe-opt | FileCheck %s --check-prefix=PACKED

!rows = tensor<?x64xf32>
!two = tensor<?x2xf32>
!slots = tensor<?x128xf32>
!stack = !graph.weight<8x64x64, f32>
!dense = !graph.weight<64x64, f32>

// CHECK: graph.decisions
// CHECK-SAME: "always resident", "one needs what another has made"
// CHECK-SAME: "always resident", "a stack has other readers"

// Dense work moves between the fetch and the experts, from before the router and from after them.
// CHECK-LABEL: @order
// CHECK-NEXT:    graph.silu
// CHECK-NEXT:    %[[IDS:.*]], %[[SHARES:.*]] = graph.route
// CHECK-NEXT:    %[[F:.*]] = graph.fetch 0 of %[[IDS]]
// CHECK-NEXT:    graph.weight "early"
// CHECK-NEXT:    graph.matmul
// CHECK-NEXT:    graph.weight "late"
// CHECK-NEXT:    graph.matmul
// CHECK-NEXT:    graph.weight "up"
// CHECK-NEXT:    graph.matmul {{.*}} by %[[F]]
// CHECK-NEXT:    graph.rms_norm
// CHECK-NEXT:    graph.hadamard
// CHECK-NEXT:    graph.weight "down"
// CHECK-NEXT:    graph.matmul {{.*}} by %[[F]]
// CHECK-NEXT:    graph.combine %{{.*}}, %[[SHARES]]
// CHECK-NOT:     graph.fetch
// PACKED-LABEL: @order
// PACKED-COUNT-2: graph.convert {{.*}} to !graph.weight<8x64x64, f32, streamed>
// PACKED-LABEL: @mixed_slots
// PACKED-NOT:    streamed
func.func @order(%x: !rows) -> !rows {
  %early = graph.weight "early" : !dense
  %0 = graph.matmul %x, %early : !rows, !dense -> !rows
  %logits = graph.silu %x : !rows
  %ids, %shares = graph.route %logits : !rows -> !two
  %up = graph.weight "up" : !stack
  %1 = graph.matmul %x, %up by %ids : !rows, !stack by !two -> !slots
  %2 = graph.rms_norm %1 {epsilon = 1.0e-6 : f32, groups = 2} : !slots
  %3 = graph.hadamard %2 {block = 64} : !slots
  %down = graph.weight "down" : !stack
  %4 = graph.matmul %3, %down by %ids : !slots, !stack by !two -> !slots
  %5 = graph.combine %4, %shares : !slots, !two -> !rows
  %late = graph.weight "late" : !dense
  %6 = graph.matmul %0, %late : !rows, !dense -> !rows
  %7 = graph.add %5, %6 : !rows, !rows
  return %7 : !rows
}

// The norm needs both slots, which may come in different waves.
// CHECK-LABEL: @mixed_slots
// CHECK-NOT:     graph.fetch
func.func @mixed_slots(%x: !rows) -> !slots {
  %ids, %shares = graph.route %x : !rows -> !two
  %up = graph.weight "up" : !stack
  %0 = graph.matmul %x, %up by %ids : !rows, !stack by !two -> !slots
  %1 = graph.rms_norm %0 {epsilon = 1.0e-6 : f32} : !slots
  %down = graph.weight "down" : !stack
  %2 = graph.matmul %1, %down by %ids : !slots, !stack by !two -> !slots
  return %2 : !slots
}

// CHECK-LABEL: @one_stack_twice
// CHECK-NOT:     graph.fetch
func.func @one_stack_twice(%x: !rows) -> !slots {
  %ids, %shares = graph.route %x : !rows -> !two
  %w = graph.weight "w" : !stack
  %0 = graph.matmul %x, %w by %ids : !rows, !stack by !two -> !slots
  %1 = graph.matmul %0, %w by %ids : !slots, !stack by !two -> !slots
  return %1 : !slots
}
