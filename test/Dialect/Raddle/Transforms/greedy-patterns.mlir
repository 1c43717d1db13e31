// RUN: raddle-test-greedy-patterns %s | FileCheck %s --implicit-check-not=raddle.reduce
// RUN: raddle-test-greedy-patterns %s to-linalg | mlir-opt | FileCheck %s --check-prefix=LINALG
// LINALG: linalg.generic

// CHECK-LABEL: @patterns
// CHECK: raddle.bmm
// CHECK: raddle.reduce max
// CHECK: raddle.reduce sum
// CHECK: raddle.bmm
// CHECK: raddle.fp8_rowwise_mm {{.*}} -> tensor<16x8xf32>
// CHECK: raddle.reduce sum {{.*}} -> tensor<852xf32>
// CHECK: raddle.reduce sum {{.*}} -> tensor<f32>
// CHECK: raddle.reduce sum %arg4 {dims = array<i64: 0>, keepdim}
func.func @patterns(%q: tensor<2x8x8xf8E4M3FN>, %w: tensor<8x8xf8E4M3FN>, %s: tensor<2x8xf32>, %t: tensor<8xf32>, %x: tensor<?xf32>)
    -> (tensor<2x8x8xf16>, tensor<2x8x8xf32>, tensor<f32>, tensor<1xf32>) {
  %0 = raddle.sdpa %q, %q, %q : (tensor<2x8x8xf8E4M3FN>, tensor<2x8x8xf8E4M3FN>, tensor<2x8x8xf8E4M3FN>) -> tensor<2x8x8xf16>
  %1 = raddle.fp8_rowwise_mm %q, %w, %s, %t : (tensor<2x8x8xf8E4M3FN>, tensor<8x8xf8E4M3FN>, tensor<2x8xf32>, tensor<8xf32>) -> tensor<2x8x8xf32>
  %2 = raddle.reduce sum %x {dims = array<i64: 0>} : (tensor<?xf32>) -> tensor<f32>
  %3 = raddle.reduce sum %x {dims = array<i64: 0>, keepdim} : (tensor<?xf32>) -> tensor<1xf32>
  return %0, %1, %2, %3 : tensor<2x8x8xf16>, tensor<2x8x8xf32>, tensor<f32>, tensor<1xf32>
}
