// DEFINE: %{fused} = lathe-opt %s --fuse-epilogues --split-phases
// DEFINE: %{plan} = --pack-weights=panel=16 --outline-kernels --plan-memory
// RUN: %{fused} --place="prefill=1 decode=1" %{plan} | lathe-opt | FileCheck %s --check-prefix=ALL
// RUN: %{fused} --place="decode=1 memory=507000" %{plan} | lathe-opt | FileCheck %s --check-prefix=SPLIT
// RUN: %{fused} --place="decode=1 largest=100000" | FileCheck %s --check-prefix=LARGE
// RUN: %{fused} --place="decode=1 f32-prefill" | FileCheck %s --check-prefix=F32
// RUN: sed s/1x128xf16/32x4xf16/ %s | lathe-opt --fuse-epilogues --split-phases --place=decode=1 | FileCheck %s --check-prefix=UNABLE

!rows = tensor<?x128xf32>
!logits = tensor<?x512xf32>
!w = !graph.weight<128x128, f32>
!table = !graph.weight<512x128, f16>
!keys = !graph.cache<keys, 1x128xf16>
!values = !graph.cache<values, 1x128xf16>

// ALL:     every kernel on the GPU
// ALL:     plan.load @table {{.*}}device = 1{{.*}} panel = 32>
// ALL-NOT: plan.load @table
// ALL-NOT: plan.transfer

// The head and the last matmul fit. The lookup shares the head's table, but comes before the cut.
// SPLIT:       2 of 6 kernels on the GPU
// SPLIT-LABEL: plan.phase @decode
// SPLIT:         plan.launch @attention{{.*}} into(%[[MIXED:.*]]) :
// SPLIT-NEXT:    plan.transfer %[[MIXED]] from 0
// SPLIT-NOT:     plan.transfer

// LARGE:       table is larger than
// LARGE-LABEL: @decode
// LARGE:         graph.embed {{.*}}kernel.device = 0
// LARGE:         kernel.attention {{.*}}kernel.device = 1
// LARGE:         kernel.matmul {{.*}}kernel.device = 1
// LARGE:         kernel.matmul {{.*}}kernel.device = 0

// F32-LABEL: @prefill
// F32:         kernel.attention {{.*}} {kernel.arithmetic = "f32", scale
// F32-LABEL: @decode
// F32-NOT:     kernel.arithmetic

// A cache keeps its writers with its reader.
// UNABLE:         a head size that is a multiple of 8 up to 512, not 4", true]
// UNABLE-LABEL: @decode
// UNABLE:         graph.embed {{.*}}kernel.device = 1
// UNABLE-COUNT-2: kernel.matmul {{.*}}kernel.device = 0
// UNABLE:         kernel.attention {{.*}}kernel.device = 0
// UNABLE-COUNT-2: kernel.matmul {{.*}}kernel.device = 1
func.func @forward(%tokens: tensor<?xi32>, %at: tensor<?xi32>) -> !logits {
  %table = graph.weight "table" : !table
  %x = graph.embed %table, %tokens : !table -> !rows
  %wk = graph.weight "k" : !w
  %k = graph.matmul %x, %wk : !rows, !w -> !rows
  %k0 = graph.cache "keys" : !keys
  %keys = graph.append %k, %k0, %at : !rows, !keys
  %wv = graph.weight "v" : !w
  %v = graph.matmul %x, %wv : !rows, !w -> !rows
  %v0 = graph.cache "values" : !values
  %values = graph.append %v, %v0, %at : !rows, !values
  %mixed = kernel.attention %x, %keys, %values, %at {scale = 1.0 : f32} : !rows, !keys, !values
  %wo = graph.weight "o" : !w
  %o = graph.matmul %mixed, %wo : !rows, !w -> !rows
  %y = graph.matmul %o, %table : !rows, !table -> !logits
  return %y : !logits
}
