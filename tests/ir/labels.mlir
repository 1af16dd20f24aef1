// RUN: lathe-opt %s | FileCheck %s
// RUN: lathe-opt %s | lathe-opt | FileCheck %s
// RUN: lathe-opt %s --merge-matmuls --outline-kernels --deduplicate-kernels | FileCheck %s --check-prefix=SHARED

!rows = tensor<?x64xf32>
!w = !graph.weight<64x64, q4_0>

// CHECK: %q_0 = graph.matmul %input, %input2 {{.*}} loc("h.0.q")
// CHECK: %q_1 = graph.matmul %k_0, %input2 {{.*}} loc("h.1.q")
// CHECK: %k.silu_3 = graph.silu %k_3
// CHECK: %k.silu2_3 = graph.silu %k.silu_3

// A label may hold anything, and an op may have none.
// CHECK: %x9___0__.exp = graph.exp %k.silu2_3 {{.*}} loc("9\22\0A%0}{")
// CHECK: %tanh = graph.tanh %x9___0__.exp : tensor<?x64xf32>{{$}}

// SHARED: graph.matmul {{.*}} loc("h.0-1,3.q+k")
// SHARED: %q_1, %k_1 = kernel.call @matmul_q4_0(%k_0, {{.*}} loc("h.1.q+k")
func.func @decode(%x: !rows, %a: !w, %b: !w) -> !rows {
  %0 = graph.matmul %x, %a : !rows, !w -> !rows loc("h.0.q")
  %1 = graph.matmul %x, %b : !rows, !w -> !rows loc("h.0.k")
  %2 = graph.matmul %1, %a : !rows, !w -> !rows loc("h.1.q")
  %3 = graph.matmul %1, %b : !rows, !w -> !rows loc("h.1.k")
  %4 = graph.matmul %3, %a : !rows, !w -> !rows loc("h.3.q")
  %5 = graph.matmul %3, %b : !rows, !w -> !rows loc("h.3.k")
  %6 = graph.silu %5 : !rows loc("h.3.k")
  %7 = graph.silu %6 : !rows loc("h.3.k")
  %8 = graph.exp %7 : !rows loc("9\22\0A%0}{")
  %9 = graph.tanh %8 : !rows
  return %9 : !rows
}
