// RUN: lathe-opt %s --look-ahead --mlir-print-debuginfo --mlir-print-local-scope | FileCheck %s
// RUN: lathe-opt %s --fuse-epilogues --fuse-prologues --fuse-rows --look-ahead | lathe-opt \
// RUN:   | FileCheck %s --check-prefix=FUSED

!rows = tensor<?x32xf32>
!logits = tensor<?x8xf32>
!two = tensor<?x2xf32>
!slots = tensor<?x64xf32>
!vector = !graph.weight<1x32, f32>
!router = !graph.weight<8x32, f32>
!matrix = !graph.weight<32x32, f16>
!stack = !graph.weight<8x32x32, f16>
!keys = !graph.cache<keys, 4x8xf16>
!values = !graph.cache<values, 4x8xf16>

// Layer 0 is dense, and guesses in one step only.
// CHECK-LABEL: @layers
// CHECK:         %[[R0:.*]] = graph.add {{.*}} loc("blk.0.attn")
// CHECK-NEXT:    %[[N:.*]] = graph.rms_norm %[[R0]] {{.*}} loc("blk.0.look_ahead")
// CHECK-NEXT:    %[[NORM:.*]] = graph.weight "norm1"
// CHECK-NEXT:    %[[U:.*]] = graph.mul %[[N]], %[[NORM]]
// CHECK-NEXT:    %[[ROUTER:.*]] = graph.weight "router1"
// CHECK-NEXT:    %[[L:.*]] = graph.matmul %[[U]], %[[ROUTER]] {exact}
// CHECK-NEXT:    %[[IDS:.*]], %{{.*}} = graph.route %[[L]] {sigmoid}
// CHECK-NEXT:    graph.guess %[[IDS]] for 0 :
// CHECK-NOT:     graph.guess

// Layer 1 guesses once its own reads have started, and again after its shared expert.
// CHECK:         %[[R1:.*]] = graph.add {{.*}} loc("blk.1.attn")
// CHECK:         %[[F:.*]] = graph.fetch 0
// CHECK:         graph.rms_norm %[[R1]]
// CHECK:         graph.guess %{{.*}} for 1 :
// CHECK-NEXT:    %[[SHARED:.*]] = graph.matmul
// CHECK:         %[[HALF:.*]] = graph.scale %[[SHARED]] by 5.0
// CHECK-NEXT:    %[[SUM:.*]] = graph.add %[[R1]], %[[HALF]]
// CHECK-NEXT:    graph.rms_norm %[[SUM]]
// CHECK:         graph.guess %{{.*}} for 1 {two_step}
// CHECK-NEXT:    graph.matmul {{.*}} by %[[F]]

// Layer 2 has no shared expert, and layer 3 has no next one.
// CHECK:         graph.guess %{{.*}} for 2 :
// CHECK-NOT:     graph.guess

// Among fused kernels, a guess is one matmul and a choice, from what those kernels store.
// FUSED:       "guesses for 3 of 3 layers of experts, and for 1 in two steps too"
// FUSED:       graph.guess %{{.*}} for 1 :
// FUSED-NEXT:  %[[SHARED:.*]] = kernel.matmul
// FUSED:       %[[L:.*]] = kernel.matmul %{{.*}} {exact} {{.*}} prologue
// FUSED-NEXT:    graph.scale %[[SHARED]]
// FUSED-NEXT:    graph.add
// FUSED-NEXT:    graph.rms_norm
// FUSED-NEXT:    graph.mul
// FUSED-NEXT:    kernel.yield
// FUSED:       graph.route %[[L]]
// FUSED-NEXT:  graph.guess %{{.*}} for 1 {two_step}
func.func @layers(%x: !rows, %at: tensor<?xi32>) -> !rows {
  %k0 = graph.cache "k0" : !keys
  %v0 = graph.cache "v0" : !values
  %kk0 = graph.append %x, %k0, %at : !rows, !keys
  %vv0 = graph.append %x, %v0, %at : !rows, !values
  %a0 = kernel.attention %x, %kk0, %vv0, %at {scale = 1.0 : f32} : !rows, !keys, !values
  %r0 = graph.add %x, %a0 : !rows, !rows loc("blk.0.attn")
  %n0 = graph.rms_norm %r0 {epsilon = 1.0e-5 : f32} : !rows
  %norm0 = graph.weight "norm0" : !vector
  %u0 = graph.mul %n0, %norm0 : !rows, !vector
  %w0 = graph.weight "w0" : !matrix
  %s0 = graph.matmul %u0, %w0 : !rows, !matrix -> !rows
  %x0 = graph.add %r0, %s0 : !rows, !rows

  %k1 = graph.cache "k1" : !keys
  %v1 = graph.cache "v1" : !values
  %kk1 = graph.append %x0, %k1, %at : !rows, !keys
  %vv1 = graph.append %x0, %v1, %at : !rows, !values
  %a1 = kernel.attention %x0, %kk1, %vv1, %at {scale = 1.0 : f32} : !rows, !keys, !values
  %r1 = graph.add %x0, %a1 : !rows, !rows loc("blk.1.attn")
  %n1 = graph.rms_norm %r1 {epsilon = 1.0e-5 : f32} : !rows
  %norm1 = graph.weight "norm1" : !vector
  %u1 = graph.mul %n1, %norm1 : !rows, !vector
  %router1 = graph.weight "router1" : !router
  %l1 = graph.matmul %u1, %router1 {exact} : !rows, !router -> !logits
  %ids1, %shares1 = graph.route %l1 {sigmoid} : !logits -> !two
  %f1 = graph.fetch 0 of %ids1 : !two
  %w1 = graph.weight "w1" : !matrix
  %s1 = graph.matmul %u1, %w1 : !rows, !matrix -> !rows
  %stack1 = graph.weight "stack1" : !stack
  %e1 = graph.matmul %u1, %stack1 by %f1 : !rows, !stack by !two -> !slots
  %c1 = graph.combine %e1, %shares1 : !slots, !two -> !rows
  %y1 = graph.add %c1, %s1 : !rows, !rows
  %z1 = graph.scale %y1 by 0.5 : !rows
  %x1 = graph.add %r1, %z1 : !rows, !rows

  %k2 = graph.cache "k2" : !keys
  %v2 = graph.cache "v2" : !values
  %kk2 = graph.append %x1, %k2, %at : !rows, !keys
  %vv2 = graph.append %x1, %v2, %at : !rows, !values
  %a2 = kernel.attention %x1, %kk2, %vv2, %at {scale = 1.0 : f32} : !rows, !keys, !values
  %r2 = graph.add %x1, %a2 : !rows, !rows loc("blk.2.attn")
  %n2 = graph.rms_norm %r2 {epsilon = 1.0e-5 : f32} : !rows
  %norm2 = graph.weight "norm2" : !vector
  %u2 = graph.mul %n2, %norm2 : !rows, !vector
  %router2 = graph.weight "router2" : !router
  %l2 = graph.matmul %u2, %router2 {exact} : !rows, !router -> !logits
  %ids2, %shares2 = graph.route %l2 {sigmoid} : !logits -> !two
  %f2 = graph.fetch 1 of %ids2 : !two
  %stack2 = graph.weight "stack2" : !stack
  %e2 = graph.matmul %u2, %stack2 by %f2 : !rows, !stack by !two -> !slots
  %c2 = graph.combine %e2, %shares2 : !slots, !two -> !rows
  %x2 = graph.add %r2, %c2 : !rows, !rows

  %k3 = graph.cache "k3" : !keys
  %v3 = graph.cache "v3" : !values
  %kk3 = graph.append %x2, %k3, %at : !rows, !keys
  %vv3 = graph.append %x2, %v3, %at : !rows, !values
  %a3 = kernel.attention %x2, %kk3, %vv3, %at {scale = 1.0 : f32} : !rows, !keys, !values
  %r3 = graph.add %x2, %a3 : !rows, !rows loc("blk.3.attn")
  %n3 = graph.rms_norm %r3 {epsilon = 1.0e-5 : f32} : !rows
  %norm3 = graph.weight "norm3" : !vector
  %u3 = graph.mul %n3, %norm3 : !rows, !vector
  %router3 = graph.weight "router3" : !router
  %l3 = graph.matmul %u3, %router3 {exact} : !rows, !router -> !logits
  %ids3, %shares3 = graph.route %l3 {sigmoid} : !logits -> !two
  %f3 = graph.fetch 2 of %ids3 : !two
  %stack3 = graph.weight "stack3" : !stack
  %e3 = graph.matmul %u3, %stack3 by %f3 : !rows, !stack by !two -> !slots
  %c3 = graph.combine %e3, %shares3 : !slots, !two -> !rows
  %x3 = graph.add %r3, %c3 : !rows, !rows
  return %x3 : !rows
}

// Without attention before it, a router has nothing to be guessed from.
// CHECK-LABEL: @first_layer
// CHECK-NOT:     graph.guess
func.func @first_layer(%x: !rows, %router: !router, %stack: !stack) -> !slots {
  %logits = graph.matmul %x, %router {exact} : !rows, !router -> !logits
  %ids, %shares = graph.route %logits : !logits -> !two
  %fetched = graph.fetch 0 of %ids : !two
  %slots = graph.matmul %x, %stack by %fetched : !rows, !stack by !two -> !slots
  return %slots : !slots
}
