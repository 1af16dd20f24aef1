// RUN: lathe-opt %s --split-input-file --verify-diagnostics

!rows = tensor<?x64xf32>
!w = !graph.weight<64x64, f32>
func.func @f(%x: !rows, %w: !w) {
  %y = kernel.matmul %w : !w -> !rows prologue {
    kernel.yield %x : !rows
  } epilogue {
  ^bb0(%product: !rows):
    // expected-error @+1 {{must yield only what comes from the products}}
    kernel.yield %x : !rows
  }
  return
}

// -----

!rows = tensor<?x64xf32>
!wide = tensor<?x128xf32>
!w = !graph.weight<64x64, f32>
func.func @f(%x: !rows, %wide: !wide, %w: !w) {
  %y = kernel.matmul %w : !w -> !wide prologue {
    kernel.yield %x : !rows
  } epilogue {
  ^bb0(%product: !rows):
    // expected-error @+1 {{reads a product at other columns}}
    %sum = graph.add %wide, %product : !wide, !rows
    kernel.yield %sum : !wide
  }
  return
}

// -----

!scores = tensor<?x4x?xf32>
func.func @f(%x: tensor<?x64xf32>, %s: !scores) {
  %y = kernel.rows : tensor<?x64xf32> {
    // expected-error @+1 {{cannot be in a kernel of rows}}
    %scaled = graph.scale %s by 2.0 : !scores
    kernel.yield %x : tensor<?x64xf32>
  }
  return
}

// -----

!keys = !graph.cache<keys, 2x32xf16>
func.func @f(%keys: !keys) {
  %y = kernel.rows : !keys {
    // expected-error @+1 {{only the caches that it has appended to}}
    kernel.yield %keys : !keys
  }
  return
}

// -----

kernel.define @k {
  // expected-error @+1 {{cannot be a kernel}}
  %w = graph.weight "w" : !graph.weight<64x64, f32>
  kernel.yield %w : !graph.weight<64x64, f32>
}

// -----

// expected-error @+1 {{a task must hold all that streams}}
func.func private @f() attributes {s = #kernel.schedule<task_rows = 6, tile_rows = 6, stream_rows = 8>}
