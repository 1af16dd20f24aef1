// RUN: lathe-opt %s --pack-weights --outline-kernels --schedule-cpu=target=x86-64-v3 | FileCheck %s -D#RULE=16
// RUN: lathe-opt %s --pack-weights --outline-kernels --schedule-cpu=target=x86-64-v4-vnni | FileCheck %s -D#RULE=32
// RUN: lathe-opt %s --outline-kernels --schedule-cpu=plain | FileCheck %s --check-prefix=PLAIN

!rows = tensor<?x1024xf32>
!heads = tensor<?x4xf32>
!taps = !graph.weight<1024x4, bf16>
!tail = !graph.cache<state, 3x1024xf32>
!state = !graph.cache<state, 4x16384xf32>

// The taps of neighbouring columns become vectors of f32. A task takes two vectors' worth of the
// rule's columns, or one block to rotate.
// CHECK: kernel.define @convolve
// CHECK-NEXT: !graph.weight<1024x4, f32, panel = 16>
// CHECK: kernel.define @delta_rule {{.*}} task_columns = [[#RULE]]>
// CHECK: kernel.define @hadamard {{.*}} task_columns = 256>
// PLAIN: kernel.define @delta_rule {{.*}}<task_rows = 16>
// PLAIN: kernel.define @hadamard {{.*}}<task_rows = 16>
func.func @prefill(%x: !rows, %g: !heads) -> tensor<?x512xf32> {
  %w = graph.weight "taps" : !taps
  %t = graph.cache "conv" : !tail
  %s = graph.cache "state" : !state
  %c:2 = graph.convolve %x, %w, %t : !rows, !taps, !tail -> !rows
  %y:2 = graph.delta_rule %c#0, %g, %g, %s {key_heads = 2, epsilon = 1.0e-6 : f32}
      : !rows, !heads, !heads, !state -> tensor<?x512xf32>
  %h = graph.hadamard %y#0 {block = 256} : tensor<?x512xf32>
  return %h : tensor<?x512xf32>
}
