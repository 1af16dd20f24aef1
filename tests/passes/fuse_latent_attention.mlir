// RUN: lathe-opt %s --fuse-attention | lathe-opt | FileCheck %s

!at = tensor<?xi32>
!mixed = tensor<?x128xf32>
!rotary = tensor<?x32xf32>
!queries = tensor<?x160xf32>
!weights = tensor<?x4xf32>
!scores = tensor<?x4x?xf32>
!relevance = tensor<?x1x?xf32>
!selection = tensor<?x100xf32>
!latents = !graph.cache<values, 1x40xf16>
!keys = !graph.cache<keys, 1x8xf16>

// CHECK-LABEL: @the_queries_are_never_joined
// CHECK-NEXT:    kernel.latent_attention %arg0, %arg1, %arg2, %arg3 {scale = 2.500000e-01 : f32}
// CHECK-NEXT:    return
func.func @the_queries_are_never_joined(%q: !mixed, %r: !rotary, %c: !latents, %at: !at) -> !mixed {
  %0 = graph.concat %q, %r {groups = 4} : !mixed, !rotary -> !queries
  %1 = graph.scores %0, %c, %at : !queries, !latents -> !scores
  %2 = graph.scale %1 by 0.25 : !scores
  %3 = graph.mask %2, %at : !scores
  %4 = graph.softmax %3 : !scores
  %5 = graph.mix %4, %c, %at : !scores, !latents -> !mixed
  return %5 : !mixed
}

// CHECK-LABEL: @sparse
// CHECK-NEXT:    %[[RATED:.*]] = kernel.indexer %arg1, %arg4, %arg5, %arg3 {top_k = 100 : i64}
// CHECK-NEXT:    %[[TOP:.*]] = graph.top_positions %[[RATED]], %arg3
// CHECK-NEXT:    kernel.latent_attention %arg0, %arg1, %arg2, %arg3 keep(%[[TOP]] :
// CHECK-NEXT:    return
func.func @sparse(%q: !mixed, %r: !rotary, %c: !latents, %at: !at, %w: !weights, %k: !keys) -> !mixed {
  %0 = graph.scores %r, %k, %at : !rotary, !keys -> !scores
  %1 = graph.relevance %0, %w : !scores, !weights -> !relevance
  %2 = graph.top_positions %1, %at : !relevance -> !selection
  %3 = graph.concat %q, %r {groups = 4} : !mixed, !rotary -> !queries
  %4 = graph.scores %3, %c, %at : !queries, !latents -> !scores
  %5 = graph.keep %4, %at, %2 : !scores, !selection
  %6 = graph.softmax %5 : !scores
  %7 = graph.mix %6, %c, %at : !scores, !latents -> !mixed
  return %7 : !mixed
}

// The kernel would leave out scores that the caller wants.
// CHECK-LABEL: @relevance_that_is_returned
// CHECK-NOT:     kernel.
func.func @relevance_that_is_returned(%q: !rotary, %w: !weights, %k: !keys, %at: !at) -> (!selection, !relevance) {
  %0 = graph.scores %q, %k, %at : !rotary, !keys -> !scores
  %1 = graph.relevance %0, %w : !scores, !weights -> !relevance
  %2 = graph.top_positions %1, %at : !relevance -> !selection
  return %2, %1 : !selection, !relevance
}

// CHECK-LABEL: @queries_not_joined_by_head
// CHECK-NOT:     kernel.
func.func @queries_not_joined_by_head(%q: !mixed, %r: !rotary, %c: !latents, %at: !at) -> !mixed {
  %0 = graph.concat %q, %r : !mixed, !rotary -> !queries
  %1 = graph.scores %0, %c, %at : !queries, !latents -> !scores
  %2 = graph.mask %1, %at : !scores
  %3 = graph.softmax %2 : !scores
  %4 = graph.mix %3, %c, %at : !scores, !latents -> !mixed
  return %4 : !mixed
}

// CHECK-LABEL: @a_window
// CHECK-NOT:     kernel.
func.func @a_window(%q: !mixed, %r: !rotary, %c: !latents, %at: !at) -> !mixed {
  %0 = graph.concat %q, %r {groups = 4} : !mixed, !rotary -> !queries
  %1 = graph.scores %0, %c, %at : !queries, !latents -> !scores
  %2 = graph.mask %1, %at {window = 16} : !scores
  %3 = graph.softmax %2 : !scores
  %4 = graph.mix %3, %c, %at : !scores, !latents -> !mixed
  return %4 : !mixed
}
