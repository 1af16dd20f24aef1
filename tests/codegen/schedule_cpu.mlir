// RUN: lathe-opt %s --fuse-epilogues --outline-kernels --schedule-cpu=target=x86-64-v3 | FileCheck %s --check-prefixes=CHECK,AVX2
// RUN: lathe-opt %s --fuse-epilogues --outline-kernels --schedule-cpu=target=x86-64-v4-vnni | FileCheck %s --check-prefixes=CHECK,VNNI
// RUN: not lathe-opt %s --schedule-cpu=target=z80 2>&1 | FileCheck %s --check-prefix=REFUSED

// REFUSED: there is no CPU target z80

!rows = tensor<?x256xf32>
!w = !graph.weight<256x256, q4_0>

// Prefill keeps a tile of rows in registers; decode streams. Both prepare the same input.
// AVX2:  kernel.define {{.*}} tile_rows = 4, stream_rows = 8>, workspace = 320
// VNNI:  kernel.define {{.*}} tile_rows = 6, stream_rows = 16>, workspace = 320
// CHECK: kernel.define {{.*}} #kernel.schedule<task_rows = 2, task_columns = 32>, workspace = 320
func.func @prefill(%x: !rows, %w: !w) -> !rows {
  %y = graph.matmul %x, %w : !rows, !w -> !rows
  return %y : !rows
}

func.func @decode(%x: !rows, %w: !w) -> !rows {
  %y = graph.matmul %x, %w : !rows, !w -> !rows
  return %y : !rows
}
