// DEFINE: %{fused} = lathe-opt %s --split-phases
// RUN: %{fused} --place="decode=1 cpu-experts" | FileCheck %s --check-prefix=ASKED
// RUN: %{fused} --place="decode=1 context=100000 chunk=1 memory=3600000" | FileCheck %s --check-prefix=FIRST
// RUN: %{fused} --place="decode=1 context=100000 chunk=1 memory=1400000" | FileCheck %s --check-prefix=SHARED

!rows = tensor<?x128xf32>
!ids = tensor<?x2xf32>
!slots = tensor<?x256xf32>
!w = !graph.weight<128x128, f32>
!large = !graph.weight<4096x128, f32>
!stack = !graph.weight<64x128x128, f32>
!keys = !graph.cache<keys, 1x128xf16, window = 64>
!values = !graph.cache<values, 1x128xf16, window = 64>

// The slots stay with the experts until they are combined. Routing stays behind.
// ASKED:       "experts in decode", "on the CPU", "--cpu-experts asked for it", false
// ASKED-LABEL: @decode
// ASKED:         graph.route {{.*}}kernel.device = 1
// ASKED:         graph.matmul {{.*}} by {{.*}}kernel.device = 0
// ASKED:         graph.silu {{.*}}kernel.device = 0
// ASKED:         graph.combine {{.*}}kernel.device = 0
// ASKED:         kernel.attention {{.*}}kernel.device = 1

// A ring costs its window and not the context, so all but the experts fits.
// FIRST: every kernel but the experts' on the GPU
// FIRST: "on the CPU", "experts are the first to leave, and the weights and the KV cache pass

// A cache keeps its writers and readers together, but not what lies between them.
// SHARED-LABEL:   @decode
// SHARED-COUNT-2:   graph.append {{.*}}kernel.device = 1
// SHARED:           kernel.attention {{.*}}kernel.device = 1
// SHARED-NEXT:      graph.weight "large"
// SHARED-NEXT:      graph.matmul {{.*}}kernel.device = 0
// SHARED:           kernel.attention {{.*}}kernel.device = 1
func.func @forward(%x: !rows, %at: tensor<?xi32>) -> !rows {
  %k0 = graph.cache "keys" : !keys
  %keys = graph.append %x, %k0, %at : !rows, !keys
  %v0 = graph.cache "values" : !values
  %values = graph.append %x, %v0, %at : !rows, !values
  %first = kernel.attention %x, %keys, %values, %at {scale = 1.0 : f32, window = 64} : !rows, !keys, !values
  %large = graph.weight "large" : !large
  %wide = graph.matmul %first, %large : !rows, !large -> tensor<?x4096xf32>
  %logits = graph.slice %wide : tensor<?x4096xf32> -> tensor<?x64xf32>
  %ids, %shares = graph.route %logits : tensor<?x64xf32> -> !ids
  %stack = graph.weight "experts" : !stack
  %products = graph.matmul %first, %stack by %ids : !rows, !stack by !ids -> !slots
  %gated = graph.silu %products : !slots
  %mixed = graph.combine %gated, %shares : !slots, !ids -> !rows
  %second = kernel.attention %mixed, %keys, %values, %at {scale = 1.0 : f32, window = 64} : !rows, !keys, !values
  %w = graph.weight "w" : !w
  %y = graph.matmul %second, %w : !rows, !w -> !rows
  return %y : !rows
}
