// RUN: lathe-opt %s --outline-kernels --plan-memory | lathe-opt | FileCheck %s
// RUN: not lathe-opt %s --plan-memory 2>&1 | FileCheck %s --check-prefix=REFUSED

// REFUSED: be outlined

!rows = tensor<?x32xf32>
!w = !graph.weight<32x32, f16>
!keys = !graph.cache<keys, 4x8xf16>

// CHECK:       plan.load @w from "w"

// A dead buffer's bytes are taken again, but never by a launch that still reads it.
// CHECK-LABEL: plan.phase @prefill attributes {row_bytes = 256 : i64, score_bytes = 0 : i64}
// CHECK:         %[[A:.*]] = plan.buffer at 0
// CHECK-NEXT:    plan.launch @embed_f16({{.*}}) into(%[[A]])
// CHECK-NEXT:    plan.cache "k0" at 0
// CHECK-NEXT:    plan.launch @append({{.*}}) into()
// CHECK-NEXT:    %[[B:.*]] = plan.buffer at 128
// CHECK-NEXT:    plan.launch @silu(%[[A]]) into(%[[B]])
// CHECK-NEXT:    plan.cache "k1" at 4096
// CHECK:         %[[C:.*]] = plan.buffer at 0
// CHECK-NEXT:    plan.launch @take_rows wanted(%[[B]], %{{.*}}) into(%[[C]])
// CHECK:         %[[LOGITS:.*]] = plan.port "logits"
// CHECK-NEXT:    plan.launch @matmul_f16 wanted(%[[C]], %{{.*}}) into(%[[LOGITS]])
func.func @prefill(%tokens: tensor<?xi32>, %at: tensor<?xi32>, %wanted: tensor<?xi32>) -> !rows {
  %w = graph.weight "w" : !w
  %a = graph.embed %w, %tokens : !w -> !rows
  %k0 = graph.cache "k0" : !keys
  %k1 = graph.cache "k1" : !keys
  %0 = graph.append %a, %k0, %at : !rows, !keys
  %b = graph.silu %a : !rows
  %1 = graph.append %b, %k1, %at : !rows, !keys
  %c = graph.take_rows %b, %wanted : !rows
  %y = graph.matmul %c, %w : !rows, !w -> !rows
  return %y : !rows
}

// The phases share their weights and caches.
// CHECK-NOT:   plan.load
// CHECK-LABEL: plan.phase @decode
// CHECK:         plan.weight @w
// CHECK:         plan.cache "k1" at 4096
func.func @decode(%tokens: tensor<?xi32>, %at: tensor<?xi32>) -> !rows {
  %w = graph.weight "w" : !w
  %a = graph.embed %w, %tokens : !w -> !rows
  %k1 = graph.cache "k1" : !keys
  %0 = graph.append %a, %k1, %at : !rows, !keys
  %y = graph.matmul %a, %w : !rows, !w -> !rows
  return %y : !rows
}
