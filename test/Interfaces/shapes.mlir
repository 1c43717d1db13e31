// RUN: raddle-opt %s --resolve-shaped-type-result-dims --cse | FileCheck %s
// RUN: raddle-opt %s --pass-pipeline='builtin.module(func.func(affine-simplify-min-max))' | FileCheck %s --check-prefix=BOUNDS

// CHECK-LABEL: @reified
//   CHECK-NOT:   raddle.
//   CHECK-DAG:   %[[ROWS:.*]] = tensor.dim %arg0, %c0
//   CHECK-DAG:   %[[COLS:.*]] = tensor.dim %arg1, %c1
//   CHECK-DAG:   %[[BOTH:.*]] = arith.muli {{.*}}%[[ROWS]]
//       CHECK:   return %[[ROWS]], %[[COLS]], %[[BOTH]], %[[ROWS]]
func.func @reified(%x: tensor<?x8xf32>, %w: tensor<8x?xf32>) -> (index, index, index, index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %y = raddle.matmul %x, %w : (tensor<?x8xf32>, tensor<8x?xf32>) -> tensor<?x?xf32>
  %both = raddle.concat %x, %x {dim = 0} : (tensor<?x8xf32>, tensor<?x8xf32>) -> tensor<?x8xf32>
  %q, %scale = raddle.quantize_fp8_rowwise %x : (tensor<?x8xf32>) -> (tensor<?x8xf8E4M3FN>, tensor<?xf32>)
  %rows = tensor.dim %y, %c0 : tensor<?x?xf32>
  %cols = tensor.dim %y, %c1 : tensor<?x?xf32>
  %twice = tensor.dim %both, %c0 : tensor<?x8xf32>
  %scales = tensor.dim %scale, %c0 : tensor<?xf32>
  return %rows, %cols, %twice, %scales : index, index, index, index
}

// BOUNDS-LABEL: @bounded
//       BOUNDS:   %[[ROWS:.*]] = tensor.dim %{{.*}} : tensor<?x4xf32>
//   BOUNDS-NOT:   affine.m
//       BOUNDS:   return %[[ROWS]], %[[ROWS]], %arg2
func.func @bounded(%x: tensor<?x8xf32>, %w: tensor<8x4xf32>, %n: index) -> (index, index, index) {
  %c0 = arith.constant 0 : index
  %tokens = tensor.dim %x, %c0 : tensor<?x8xf32>
  raddle.assume %tokens {max = 64}
  raddle.assume %n {min = 1, multiple_of = 8}
  %y = raddle.matmul %x, %w : (tensor<?x8xf32>, tensor<8x4xf32>) -> tensor<?x4xf32>
  %rows = tensor.dim %y, %c0 : tensor<?x4xf32>
  %same = affine.min affine_map<()[a, b] -> (a, b + 1)>()[%rows, %tokens]
  %few = affine.min affine_map<()[a] -> (a, 128)>()[%rows]
  %many = affine.max affine_map<()[a] -> (a, 7)>()[%n]
  return %same, %few, %many : index, index, index
}

// What only one branch assumes does not hold outside it.
// BOUNDS-LABEL: @conditional
//       BOUNDS:   affine.min
func.func @conditional(%n: index, %flag: i1) -> index {
  scf.if %flag {
    raddle.assume %n {max = 64}
  }
  %few = affine.min affine_map<()[a] -> (a, 128)>()[%n]
  return %few : index
}
