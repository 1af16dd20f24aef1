// RUN: lathe-opt %s --split-input-file --verify-diagnostics

func.func @f(%x: tensor<?x64xf32>, %y: tensor<?x24xf32>) {
  // expected-error @+1 {{needs a right operand of width 64, not 24}}
  %z = graph.mul %x, %y : tensor<?x64xf32>, tensor<?x24xf32>
  return
}

// -----

func.func @f(%x: tensor<?x64xf32>) {
  // expected-error @+1 {{needs a low bound that is not above the high one}}
  %y = graph.clamp %x {low = 1.0 : f32, high = 0.0 : f32} : tensor<?x64xf32>
  return
}

// -----

func.func @f(%x: tensor<?x64xf32>) {
  // expected-error @+1 {{cannot divide 64 columns into 3 groups}}
  %y = graph.rms_norm %x {epsilon = 1.0e-5 : f32, groups = 3} : tensor<?x64xf32>
  return
}

// -----

func.func @f(%w: !graph.weight<2x64, f32>) {
  // expected-error @+1 {{needs a weight of one row}}
  %y = graph.broadcast %w : !graph.weight<2x64, f32> -> tensor<?x64xf32>
  return
}

// -----

func.func @f(%x: tensor<?x64xf32>) {
  // expected-error @+1 {{reaches past the end of a group}}
  %y = graph.slice %x {groups = 4, offset = 9} : tensor<?x64xf32> -> tensor<?x32xf32>
  return
}

// -----

func.func @f(%x: tensor<?x8xf32>) {
  // expected-error @+1 {{needs a result of width 16, not 24}}
  %y = graph.concat %x, %x {groups = 2} : tensor<?x8xf32>, tensor<?x8xf32> -> tensor<?x24xf32>
  return
}

// -----

func.func @f(%x: tensor<?x64xf32>, %cos: tensor<?x16xf32>) {
  // expected-error @+1 {{needs whole heads of an even size}}
  %y = graph.rope %x, %cos, %cos {before = 8} : tensor<?x64xf32>, tensor<?x16xf32>
  return
}

// -----

!rows = tensor<?x64xf32>
func.func @f(%x: !rows, %at: tensor<?xi32>) {
  %y = kernel.rows : !rows {
    // expected-error @+1 {{cannot be in a kernel of rows}}
    %t = graph.take_rows %x, %at : !rows
    kernel.yield %t : !rows
  }
  return
}

// -----

!rows = tensor<?x64xf32>
func.func @f(%x: !rows, %w: !graph.weight<64x64, f16>) {
  // expected-error @+1 {{needs an epilogue that yields its results}}
  %y = kernel.matmul %w : !graph.weight<64x64, f16> -> !rows prologue {
    kernel.yield %x, %x : !rows, !rows
  } epilogue {
  ^bb0(%p: !rows):
    kernel.yield %p : !rows
  }
  return
}
