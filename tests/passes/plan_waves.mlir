// RUN: lathe-opt %s --split-input-file --verify-diagnostics --pack-weights --outline-kernels \
// RUN:   --plan-memory | lathe-opt --split-input-file | FileCheck %s

!rows = tensor<?x16xf32>
!two = tensor<?x2xf32>
!slots = tensor<?x32xf32>
!stack = !graph.weight<4x16x16, f32>
!table = !graph.weight<16x16, f32>

// Only what leads to the guess is marked. The tanh needs no expert, and leaves the loop. The loop's
// results have their bytes before it starts, and none takes those of its input or its ids.
// CHECK-LABEL: plan.phase @decode
// CHECK:         plan.launch @embed{{.*}} into(%[[X:[0-9]+]]) :
// CHECK:         plan.launch @gelu{{.*}} {look_ahead = 2 : i64}
// CHECK:         plan.launch @route{{.*}} into(%[[GUESS:[0-9]+]], %{{.*}}) {look_ahead = 2 : i64}
// CHECK-NEXT:    plan.guess %[[GUESS]] for 0 {two_step}
// CHECK:         plan.launch @route{{.*}} into(%[[IDS:[0-9]+]], %{{[0-9]+}}) :
// CHECK-NEXT:    plan.fetch 0 of %[[IDS]]
// CHECK:         plan.launch @tanh{{.*}}) :
// CHECK-NEXT:    %[[A:.*]] = plan.buffer at 256
// CHECK-NEXT:    %[[B:.*]] = plan.buffer at 384
// CHECK-NEXT:    %[[C:.*]] = plan.buffer at 512
// CHECK:         plan.launch @matmul{{.*}}(%[[X]], %{{.*}}, %[[IDS]]) into(%[[A]]) {wave}
// CHECK-NEXT:    plan.launch @silu(%[[A]]) into(%[[B]]) {wave}
// CHECK:         plan.launch @matmul{{.*}}(%[[B]], %{{.*}}, %[[IDS]]) into(%[[C]]) {wave}
// CHECK-NEXT:    plan.buffer at 0
// CHECK-NEXT:    plan.launch @combine{{.*}}) :
func.func @decode(%tokens: tensor<?xi32>, %at: tensor<?xi32>) -> !rows {
  %table = graph.weight "table" : !table
  %x = graph.embed %table, %tokens : !table -> !rows
  %near = graph.gelu %x : !rows
  %guess, %unused = graph.route %near : !rows -> !two
  graph.guess %guess for 0 {two_step} : !two
  %ids, %shares = graph.route %x : !rows -> !two
  %f = graph.fetch 0 of %ids : !two
  %up = graph.weight "up" : !stack
  %0 = graph.matmul %x, %up by %f : !rows, !stack by !two -> !slots
  %dense = graph.tanh %x : !rows
  %1 = graph.silu %0 : !slots
  %down = graph.weight "down" : !stack
  %2 = graph.matmul %1, %down by %f : !slots, !stack by !two -> !slots
  %3 = graph.combine %2, %shares : !slots, !two -> !rows
  %4 = graph.add %3, %dense : !rows, !rows
  return %4 : !rows
}

// -----

!rows = tensor<?x16xf32>
!two = tensor<?x2xf32>
!table = !graph.weight<16x16, f32>

func.func @decode(%tokens: tensor<?xi32>, %at: tensor<?xi32>) -> !rows {
  %table = graph.weight "table" : !table
  %x = graph.embed %table, %tokens : !table -> !rows
  %ids, %shares = graph.route %x : !rows -> !two
  // expected-error @+1 {{as many as a later fetch of this number has}}
  graph.guess %ids for 3 : !two
  return %x : !rows
}

// -----

!rows = tensor<?x16xf32>
!two = tensor<?x2xf32>
!slots = tensor<?x32xf32>
!stack = !graph.weight<4x16x16, f32>
!table = !graph.weight<16x16, f32>

func.func @decode(%tokens: tensor<?xi32>, %at: tensor<?xi32>) -> !slots {
  %table = graph.weight "table" : !table
  %x = graph.embed %table, %tokens : !table -> !rows
  %ids, %shares = graph.route %x : !rows -> !two
  %f = graph.fetch 0 of %ids : !two
  %up = graph.weight "up" : !stack
  %0 = graph.matmul %x, %up by %f : !rows, !stack by !two -> !slots
  // expected-error @+1 {{must be a kernel of rows and weights on their device, 0}}
  %1 = graph.silu %0 {kernel.device = 1} : !slots
  %down = graph.weight "down" : !stack
  %2 = graph.matmul %1, %down by %f : !slots, !stack by !two -> !slots
  return %2 : !slots
}
