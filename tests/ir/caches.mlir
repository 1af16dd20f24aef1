// RUN: lathe-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{a cache holds keys, values or state}}
!cache = !graph.cache<queries, 1x8xf16>

// -----

// expected-error @+1 {{a window cannot be negative}}
!cache = !graph.cache<keys, 1x8xf16, window = -1>

// -----

// expected-error @+1 {{a state is f32, and has no window}}
!cache = !graph.cache<state, 1x8xf16>

// -----

!state = !graph.cache<state, 1x8xf32>
func.func @append(%x: tensor<?x8xf32>, %state: !state, %at: tensor<?xi32>) {
  // expected-error @+1 {{needs a cache of keys or values}}
  %0 = graph.append %x, %state, %at : tensor<?x8xf32>, !state
  return
}

// -----

func.func @sinks(%scores: tensor<?x4x?xf32>, %sinks: !graph.weight<1x3, f32>) {
  // expected-error @+1 {{needs sinks of width 4, not 3}}
  %0 = graph.softmax %scores sinks(%sinks : !graph.weight<1x3, f32>) : tensor<?x4x?xf32>
  return
}

// -----

!keys = !graph.cache<keys, 1x8xf16, window = 16>
!values = !graph.cache<values, 1x8xf16, window = 16>
func.func @no_window(%q: tensor<?x8xf32>, %k: !keys, %v: !values, %at: tensor<?xi32>) {
  // expected-error @+1 {{looks further back than its caches keep}}
  %0 = kernel.attention %q, %k, %v, %at {scale = 1.0 : f32} : tensor<?x8xf32>, !keys, !values
  return
}
