// RUN: lathe-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{a stack needs a matrix}}
func.func private @f(!graph.weight<0x8x64, f32>)

// -----

func.func @f(%x: tensor<?x64xf32>, %w: !graph.weight<4x8x64, f32>, %ids: tensor<?x2xf32>) {
  // expected-error @+1 {{needs a product of width 16, not 8}}
  %y = graph.matmul %x, %w by %ids
      : tensor<?x64xf32>, !graph.weight<4x8x64, f32> by tensor<?x2xf32> -> tensor<?x8xf32>
  return
}

// -----

func.func @f(%x: tensor<?x128xf32>, %w: !graph.weight<4x8x64, f32>) {
  // expected-error @+1 {{needs weights of width 128, not 64}}
  %y = graph.matmul %x, %w : tensor<?x128xf32>, !graph.weight<4x8x64, f32> -> tensor<?x32xf32>
  return
}

// -----

func.func @f(%x: tensor<?x64xf32>, %w: !graph.weight<8x64, f32>, %ids: tensor<?x2xf32>) {
  // expected-error @+1 {{needs stacks of matrices for its ids}}
  %y = graph.matmul %x, %w by %ids
      : tensor<?x64xf32>, !graph.weight<8x64, f32> by tensor<?x2xf32> -> tensor<?x16xf32>
  return
}

// -----

func.func @f(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{cannot choose 1 of 3 groups of 8 experts}}
  %ids, %shares = graph.route %x {groups = 3} : tensor<?x8xf32> -> tensor<?x2xf32>
  return
}

// -----

func.func @f(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{has fewer experts to choose from than it has slots}}
  %ids, %shares = graph.route %x {groups = 4} : tensor<?x8xf32> -> tensor<?x3xf32>
  return
}

// -----

func.func @f(%x: tensor<?x16xf32>, %table: !graph.weight<4x16, f32>, %ids: tensor<?x2xf32>) {
  // expected-error @+1 {{a table of width 1 or as wide as a slot}}
  %y = graph.slot_add %x, %table by %ids
      : tensor<?x16xf32>, !graph.weight<4x16, f32> by tensor<?x2xf32>
  return
}

// -----

func.func @f(%x: tensor<?x16xf32>, %shares: tensor<?x2xf32>) {
  // expected-error @+1 {{needs a slot as wide as its result for each share}}
  %y = graph.combine %x, %shares : tensor<?x16xf32>, tensor<?x2xf32> -> tensor<?x16xf32>
  return
}

// -----

// expected-error @+1 {{only a stack can be streamed}}
func.func private @f(!graph.weight<8x64, f32, streamed>)

// -----

!stack = !graph.weight<4x8x64, f32, panel = 8, streamed>
func.func @f(%x: tensor<?x64xf32>, %w: !stack) {
  // expected-error @+1 {{can stream its stacks only all together, and by ids}}
  %y = graph.matmul %x, %w : tensor<?x64xf32>, !stack -> tensor<?x32xf32>
  return
}
