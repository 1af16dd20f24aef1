// RUN: lathe-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{unknown weight format q9_9}}
func.func private @f(!graph.weight<8x64, q9_9>)

// -----

// expected-error @+1 {{q4_k needs a width that is a multiple of 256}}
func.func private @f(!graph.weight<8x576, q4_k>)

// -----

// expected-error @+1 {{a cache holds f16, f32 or i8}}
func.func private @f(!graph.cache<keys, 2x8xi4>)

// -----

func.func @f(%x: tensor<?x32xf32>, %w: !graph.weight<8x64, f16>) {
  // expected-error @+1 {{needs weights of width 32, not 64}}
  %y = graph.matmul %x, %w : tensor<?x32xf32>, !graph.weight<8x64, f16> -> tensor<?x8xf32>
  return
}

// -----

func.func @f(%x: tensor<?x64xf32>, %w: !graph.weight<8x64, f32>) {
  // expected-error @+1 {{needs a weight of one row}}
  %y = graph.add %x, %w : tensor<?x64xf32>, !graph.weight<8x64, f32>
  return
}

// -----

func.func @f(%w: !graph.weight<8x256, f32>) {
  // expected-error @+1 {{cannot quantize to iq2_xs}}
  %q = graph.convert %w : !graph.weight<8x256, f32> to !graph.weight<8x256, iq2_xs>
  return
}

// -----

func.func @f(%x: tensor<?x64xf32>, %cos: tensor<?x24xf32>) {
  // expected-error @+1 {{needs whole heads of an even size}}
  %y = graph.rope %x, %cos, %cos : tensor<?x64xf32>, tensor<?x24xf32>
  return
}

// -----

!keys = !graph.cache<keys, 2x8xf16>
func.func @f(%x: tensor<?x16xf32>, %old: !keys, %at: tensor<?xi32>) -> !keys {
  // expected-error @+1 {{must be its only user}}
  %new = graph.append %x, %old, %at : tensor<?x16xf32>, !keys
  return %old : !keys
}

// -----

!keys = !graph.cache<keys, 2x8xf16>
func.func @f(%q: tensor<?x16xf32>, %k: !keys, %at: tensor<?xi32>) {
  // expected-error @+1 {{has keys and values mixed up}}
  %y = kernel.attention %q, %k, %k, %at {scale = 1.0 : f32} : tensor<?x16xf32>, !keys, !keys
  return
}

// -----

!rows = tensor<?x64xf32>
func.func @f(%x: !rows, %w: !graph.weight<64x64, f16>) {
  %y = kernel.matmul %w : !graph.weight<64x64, f16> -> !rows prologue {
    kernel.yield %x : !rows
  } epilogue {
  ^bb0(%p: !rows):
    // expected-error @+1 {{cannot be in an epilogue}}
    %n = graph.rms_norm %p {epsilon = 1.0e-5 : f32} : !rows
    kernel.yield %n : !rows
  }
  return
}

// -----

!rows = tensor<?x64xf32>
// expected-error @+1 {{must hold one op and yield its results}}
kernel.define @k {
^bb0(%x: !rows):
  kernel.yield %x : !rows
}

// -----

// expected-error @+1 {{a task must hold whole tiles}}
func.func private @f() attributes {s = #kernel.schedule<task_rows = 512, tile_rows = 6>}

// -----

func.func @f(%x: tensor<?x64xf32>) {
  // expected-error @+1 {{names no kernel}}
  kernel.call @nothing(%x) : (tensor<?x64xf32>) -> ()
  return
}

// -----

!rows = tensor<?x32xf32>
kernel.define @k {
^bb0(%x: !rows):
  %y = graph.silu %x : !rows
  kernel.yield %y : !rows
}
plan.phase @decode attributes {row_bytes = 256, score_bytes = 0} {
  %a = plan.buffer at 0 : !rows
  // expected-error @+1 {{overlaps a buffer that is still in use}}
  %b = plan.buffer at 64 : !rows
  plan.launch @k(%a) into(%b) : (!rows) -> !rows
}

// -----

plan.phase @decode attributes {row_bytes = 128, score_bytes = 0} {
  // expected-error @+1 {{ends past its arena}}
  %a = plan.buffer at 64 : tensor<?x32xf32>
}

// -----

// expected-error @+1 {{must pack what it converts}}
plan.load @w from "w" : !graph.weight<8x64, f16> to !graph.weight<8x64, q8_0>

// -----

!w = !graph.weight<8x64, f16>
kernel.define @k attributes {device = 1} {
^bb0(%w: !w, %tokens: tensor<?xi32>):
  %y = graph.embed %w, %tokens : !w -> tensor<?x64xf32>
  kernel.yield %y : tensor<?x64xf32>
}
plan.load @w from "w" : !w to !w
plan.phase @decode attributes {row_bytes = 256, score_bytes = 0} {
  %w = plan.weight @w : !w
  %tokens = plan.port "tokens" : tensor<?xi32>
  %y = plan.buffer at 0 : tensor<?x64xf32>
  // expected-error @+1 {{reads a weight that lies on another device}}
  plan.launch @k(%w, %tokens) into(%y) : (!w, tensor<?xi32>) -> tensor<?x64xf32>
}

// -----

// expected-error @+1 {{needs a workgroup that not every device has}}
simt.kernel @k attributes {threads = 1024, shared_bytes = 0} {
^bb0:
}

// -----

simt.kernel @k attributes {threads = 32, shared_bytes = 0} {
  // expected-error @+1 {{is not among what a GPU emitter takes}}
  %wide = arith.constant 1 : i64
}
