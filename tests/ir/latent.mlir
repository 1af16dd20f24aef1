// RUN: lathe-opt %s --split-input-file --verify-diagnostics

func.func @f(%s: tensor<?x4x?xf32>, %w: tensor<?x3xf32>) {
  // expected-error @+1 {{needs a weight for each head, and gives one head}}
  %0 = graph.relevance %s, %w : tensor<?x4x?xf32>, tensor<?x3xf32> -> tensor<?x1x?xf32>
  return
}

// -----

func.func @f(%s: tensor<?x4x?xf32>, %at: tensor<?xi32>) {
  // expected-error @+1 {{needs scores of one head}}
  %0 = graph.top_positions %s, %at : tensor<?x4x?xf32> -> tensor<?x16xf32>
  return
}

// -----

!cache = !graph.cache<values, 1x40xf16>
func.func @f(%s: tensor<?x4x?xf32>, %c: !cache, %at: tensor<?xi32>) {
  // expected-error @+1 {{needs a result of width 160, not 164}}
  %0 = graph.mix %s, %c, %at : tensor<?x4x?xf32>, !cache -> tensor<?x164xf32>
  return
}

// -----

!cache = !graph.cache<values, 2x20xf16>
func.func @f(%q: tensor<?x128xf32>, %r: tensor<?x32xf32>, %c: !cache, %at: tensor<?xi32>) {
  // expected-error @+1 {{needs a cache of values, with one head and no window}}
  %0 = kernel.latent_attention %q, %r, %c, %at {scale = 1.0 : f32} : tensor<?x128xf32>, tensor<?x32xf32>, !cache
  return
}

// -----

!cache = !graph.cache<values, 1x48xf16>
func.func @f(%q: tensor<?x128xf32>, %r: tensor<?x32xf32>, %c: !cache, %at: tensor<?xi32>) {
  // expected-error @+1 {{needs heads whose two parts are together as wide as the cache}}
  %0 = kernel.latent_attention %q, %r, %c, %at {scale = 1.0 : f32} : tensor<?x128xf32>, tensor<?x32xf32>, !cache
  return
}

// -----

!cache = !graph.cache<values, 1x8xf16>
func.func @f(%q: tensor<?x32xf32>, %w: tensor<?x4xf32>, %c: !cache, %at: tensor<?xi32>) {
  // expected-error @+1 {{needs a cache of keys, with one head and no window}}
  %0 = kernel.indexer %q, %w, %c, %at {top_k = 16} : tensor<?x32xf32>, tensor<?x4xf32>, !cache -> tensor<?x1x?xf32>
  return
}
