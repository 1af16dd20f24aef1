// DEFINE: %{placed} = lathe-opt %s --fuse-epilogues --split-phases --place="prefill=1 decode=1" --outline-kernels
// RUN: %{placed} --schedule-gpu=targets=cuda:sm_90 | lathe-opt | FileCheck %s --check-prefixes=CHECK,MATRIX
// RUN: %{placed} --schedule-gpu="targets=vulkan:dot attention=matrix" | FileCheck %s --check-prefixes=CHECK,SCALAR
// RUN: not %{placed} --schedule-gpu=targets=voodoo 2>&1 | FileCheck %s --check-prefix=REFUSED

// REFUSED: there is no GPU target 'voodoo'

!rows = tensor<?x256xf32>
!w = !graph.weight<256x256, q4_0>
!keys = !graph.cache<keys, 2x64xf16>
!values = !graph.cache<values, 2x64xf16>

// MATRIX: @attention {{.*}}arithmetic = "f16"{{.*}}task_rows = 64>
// MATRIX: @matmul_q4_0 {{.*}}arithmetic = "f16"{{.*}}task_rows = 128, task_columns = 64>

// SCALAR: "tiled attention", "vulkan:dot has no matrix units", true]
// SCALAR: @attention {{.*}}arithmetic = "f32"{{.*}}task_rows = 32>
// SCALAR: @matmul_q4_0 {{.*}}arithmetic = "int8"{{.*}}task_rows = 64, task_columns = 64>

// Decode is the same on every GPU. Attention's workspace holds 32 splits of 4 heads.
// CHECK:  @attention_{{.*}}arithmetic = "f32"{{.*}}task_rows = 1>, workspace = 34816
// CHECK:  @matmul_q4_0_{{.*}}arithmetic = "int8"{{.*}}task_rows = 1, task_columns = 16>
func.func @forward(%x: !rows, %at: tensor<?xi32>) -> !rows {
  %keys = graph.cache "keys" : !keys
  %values = graph.cache "values" : !values
  %mixed = kernel.attention %x, %keys, %values, %at {scale = 1.0 : f32} : !rows, !keys, !values
  %w = graph.weight "w" : !w
  %y = graph.matmul %mixed, %w : !rows, !w -> !rows
  return %y : !rows
}
