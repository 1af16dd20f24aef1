// RUN: lathe-opt %s --split-input-file --verify-diagnostics | lathe-opt --split-input-file | FileCheck %s

!taps = !graph.weight<48x4, f32>
!tail = !graph.cache<state, 3x48xf32>
!state = !graph.cache<state, 4x32xf32>
!heads = tensor<?x4xf32>

// CHECK: graph.convolve {{.*}} !graph.cache<state, 3x48xf32> -> tensor<?x48xf32>
// CHECK: graph.delta_rule {{.*}} key_heads = 2 : i64, tiled}
// CHECK: graph.hadamard {{.*}} {block = 16 : i64}
func.func @parses_back(%x: tensor<?x48xf32>, %w: !taps, %t: !tail, %s: !state, %g: !heads) {
  %c, %t2 = graph.convolve %x, %w, %t : tensor<?x48xf32>, !taps, !tail -> tensor<?x48xf32>
  %y, %s2 = graph.delta_rule %c, %g, %g, %s {key_heads = 2, epsilon = 1.0e-6 : f32, tiled}
      : tensor<?x48xf32>, !heads, !heads, !state -> tensor<?x16xf32>
  %h = graph.hadamard %y {block = 16} : tensor<?x16xf32>
  return
}

// -----

!tail = !graph.cache<state, 4x48xf32>
func.func @f(%x: tensor<?x48xf32>, %w: !graph.weight<48x4, f32>, %t: !tail) {
  // expected-error @+1 {{needs a state of 3 rows of its input}}
  %c:2 = graph.convolve %x, %w, %t : tensor<?x48xf32>, !graph.weight<48x4, f32>, !tail -> tensor<?x48xf32>
  return
}

// -----

!tail = !graph.cache<state, 3x48xf32>
func.func @f(%x: tensor<?x48xf32>, %w: !graph.weight<32x4, f32>, %t: !tail) {
  // expected-error @+1 {{needs a row of taps and a column of results for each column}}
  %c:2 = graph.convolve %x, %w, %t : tensor<?x48xf32>, !graph.weight<32x4, f32>, !tail -> tensor<?x48xf32>
  return
}

// -----

!state = !graph.cache<state, 4x32xf32>
func.func @f(%x: tensor<?x48xf32>, %g: tensor<?x2xf32>, %s: !state) {
  // expected-error @+1 {{needs a decay and a strength for each value head}}
  %y:2 = graph.delta_rule %x, %g, %g, %s {key_heads = 2, epsilon = 0.0 : f32}
      : tensor<?x48xf32>, tensor<?x2xf32>, tensor<?x2xf32>, !state -> tensor<?x16xf32>
  return
}

// -----

!state = !graph.cache<state, 4x32xf32>
func.func @f(%x: tensor<?x64xf32>, %g: tensor<?x4xf32>, %s: !state) {
  // expected-error @+1 {{the same number for each key head}}
  %y:2 = graph.delta_rule %x, %g, %g, %s {key_heads = 3, epsilon = 0.0 : f32}
      : tensor<?x64xf32>, tensor<?x4xf32>, tensor<?x4xf32>, !state -> tensor<?x16xf32>
  return
}

// -----

!state = !graph.cache<state, 4x32xf32>
func.func @f(%x: tensor<?x64xf32>, %g: tensor<?x4xf32>, %s: !state) {
  // expected-error @+1 {{needs queries, keys and values of the sizes that its state has}}
  %y:2 = graph.delta_rule %x, %g, %g, %s {key_heads = 2, epsilon = 0.0 : f32}
      : tensor<?x64xf32>, tensor<?x4xf32>, tensor<?x4xf32>, !state -> tensor<?x16xf32>
  return
}

// -----

func.func @f(%x: tensor<?x96xf32>) {
  // expected-error @+1 {{needs whole blocks of a power of two from 16 to 4096}}
  %y = graph.hadamard %x {block = 48} : tensor<?x96xf32>
  return
}
