// RUN: lathe-opt %s --quantize-weights=format=q8_0 | FileCheck %s
// RUN: not lathe-opt %s --quantize-weights=format=iq2_xs 2>&1 | FileCheck %s --check-prefix=REFUSED

// REFUSED: cannot quantize to iq2_xs
// CHECK: "1 matrices become q8_0"
// CHECK-SAME: "they are no larger than q8_0 already", true
// CHECK-SAME: "q8_0 needs widths that are multiples of 32", true

// CHECK-LABEL: @a_tied_matrix_is_converted_once
// CHECK:         %[[W:.*]] = graph.convert {{.*}} to !graph.weight<8x64, q8_0>
// CHECK:         graph.embed %[[W]]
// CHECK:         graph.matmul %{{.*}}, %[[W]]
func.func @a_tied_matrix_is_converted_once(%tokens: tensor<?xi32>) -> tensor<?x8xf32> {
  %w = graph.weight "w" : !graph.weight<8x64, bf16>
  %x = graph.embed %w, %tokens : !graph.weight<8x64, bf16> -> tensor<?x64xf32>
  %y = graph.matmul %x, %w : tensor<?x64xf32>, !graph.weight<8x64, bf16> -> tensor<?x8xf32>
  return %y : tensor<?x8xf32>
}

// CHECK-LABEL: @vectors_odd_widths_and_smaller_formats_stay
// CHECK-NOT:     graph.convert
func.func @vectors_odd_widths_and_smaller_formats_stay() {
  %norm = graph.weight "norm" : !graph.weight<1x64, f32>
  %odd = graph.weight "odd" : !graph.weight<8x48, f32>
  %small = graph.weight "small" : !graph.weight<8x64, q4_0>
  return
}
