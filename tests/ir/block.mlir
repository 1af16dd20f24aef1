// RUN: lathe-opt %s --split-input-file --verify-diagnostics | lathe-opt --split-input-file | FileCheck %s

!taps = !graph.weight<1x128, f32>

// CHECK: graph.filter {{.*}} {count = 2 : i64, first = 2 : i64}
func.func @parses_back(%x: tensor<?x32xf32>, %w: !taps, %c: tensor<?x8xf32>) {
  %y = graph.filter %x, %w, %c {first = 2, count = 2} : tensor<?x32xf32>, !taps, tensor<?x8xf32>
  return
}

// -----

!taps = !graph.weight<1x128, f32>
func.func @f(%x: tensor<?x32xf32>, %w: !taps, %c: tensor<?x8xf32>) {
  // expected-error @+1 {{needs one row that holds its taps}}
  %y = graph.filter %x, %w, %c {first = 3, count = 2} : tensor<?x32xf32>, !taps, tensor<?x8xf32>
  return
}

// -----

!taps = !graph.weight<1x128, f32>
func.func @f(%x: tensor<?x32xf32>, %w: !taps, %c: tensor<?x2xf32>) {
  // expected-error @+1 {{needs a change for each tap}}
  %y = graph.filter %x, %w, %c {count = 2} : tensor<?x32xf32>, !taps, tensor<?x2xf32>
  return
}
