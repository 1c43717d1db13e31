// RUN: raddle-opt %s --convert-linalg-to-raddle | FileCheck %s --implicit-check-not=linalg. --implicit-check-not=tensor.empty
// RUN: raddle-test-greedy-patterns %s from-linalg | FileCheck %s --check-prefix=GREEDY --implicit-check-not=linalg.
// GREEDY: raddle.matmul

// CHECK-LABEL: @zero_fill_is_free(
// CHECK-NEXT: %[[Y:.+]] = raddle.matmul %arg0, %arg1 : (tensor<?x8xf16>, tensor<8x4xf16>) -> tensor<?x4xf32>
// CHECK-NEXT: return %[[Y]]
func.func @zero_fill_is_free(%a: tensor<?x8xf16>, %b: tensor<8x4xf16>) -> tensor<?x4xf32> {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %m = tensor.dim %a, %c0 : tensor<?x8xf16>
  %e = tensor.empty(%m) : tensor<?x4xf32>
  %z = linalg.fill ins(%zero : f32) outs(%e : tensor<?x4xf32>) -> tensor<?x4xf32>
  %y = linalg.matmul ins(%a, %b : tensor<?x8xf16>, tensor<8x4xf16>) outs(%z : tensor<?x4xf32>) -> tensor<?x4xf32>
  return %y : tensor<?x4xf32>
}

// CHECK-LABEL: @transposed_onto_initial_value(
// CHECK-NEXT: %[[T:.+]] = raddle.transpose %arg1 {permutation = array<i64: 0, 2, 1>}
// CHECK-NEXT: %[[Y:.+]] = raddle.bmm %arg0, %[[T]]
// CHECK-NEXT: arith.addf %[[Y]], %arg2
func.func @transposed_onto_initial_value(%a: tensor<2x3x8xf32>, %b: tensor<2x4x8xf32>, %c: tensor<2x3x4xf32>) -> tensor<2x3x4xf32> {
  %y = linalg.batch_matmul indexing_maps = [affine_map<(b, m, n, k) -> (b, m, k)>, affine_map<(b, m, n, k) -> (b, n, k)>, affine_map<(b, m, n, k) -> (b, m, n)>]
      ins(%a, %b : tensor<2x3x8xf32>, tensor<2x4x8xf32>) outs(%c : tensor<2x3x4xf32>) -> tensor<2x3x4xf32>
  return %y : tensor<2x3x4xf32>
}

// CHECK-LABEL: @shared_weights_are_not_repeated(
// CHECK-NEXT: raddle.matmul %arg0, %arg1
func.func @shared_weights_are_not_repeated(%a: tensor<2x3x8xf32>, %b: tensor<8x4xf32>) -> tensor<2x3x4xf32> {
  %z = arith.constant dense<0.0> : tensor<2x3x4xf32>
  %y = linalg.batch_matmul indexing_maps = [affine_map<(b, m, n, k) -> (b, m, k)>, affine_map<(b, m, n, k) -> (k, n)>, affine_map<(b, m, n, k) -> (b, m, n)>]
      ins(%a, %b : tensor<2x3x8xf32>, tensor<8x4xf32>) outs(%z : tensor<2x3x4xf32>) -> tensor<2x3x4xf32>
  return %y : tensor<2x3x4xf32>
}

// CHECK-LABEL: @maximum_of_perhaps_nothing(
// CHECK-NEXT: %[[Y:.+]] = raddle.reduce max %arg0 {allow_empty, dims = array<i64: 1>}
// CHECK-NEXT: return %[[Y]]
func.func @maximum_of_perhaps_nothing(%x: tensor<4x?xf32>) -> tensor<4xf32> {
  %least = arith.constant dense<0xFF800000> : tensor<4xf32>
  %y = linalg.reduce { arith.maximumf } ins(%x : tensor<4x?xf32>) outs(%least : tensor<4xf32>) dimensions = [1]
  return %y : tensor<4xf32>
}

// CHECK-LABEL: @views(
// CHECK-NEXT: raddle.slice %arg0[%arg1, 1, 0] {steps = array<i64: 1, 2, 1>} : (tensor<4x9x6xf32>) -> tensor<1x4x6xf32>
// CHECK-NEXT: raddle.reshape {{.*}} -> tensor<4x6xf32>
// CHECK-NEXT: raddle.softmax {{.*}} {dim = 1 : i64}
// CHECK-NEXT: raddle.transpose {{.*}} -> tensor<6x4xf32>
// CHECK-NEXT: raddle.reshape {{.*}} -> tensor<24xf32>
// CHECK-NEXT: raddle.broadcast {{.*}} -> tensor<2x24xf32>
func.func @views(%x: tensor<4x9x6xf32>, %i: index) -> tensor<2x24xf32> {
  %0 = tensor.extract_slice %x[%i, 1, 0] [1, 4, 6] [1, 2, 1] : tensor<4x9x6xf32> to tensor<4x6xf32>
  %1 = linalg.softmax dimension(1) ins(%0 : tensor<4x6xf32>) outs(%0 : tensor<4x6xf32>) -> tensor<4x6xf32>
  %e = tensor.empty() : tensor<6x4xf32>
  %2 = linalg.transpose ins(%1 : tensor<4x6xf32>) outs(%e : tensor<6x4xf32>) permutation = [1, 0]
  %3 = tensor.collapse_shape %2 [[0, 1]] : tensor<6x4xf32> into tensor<24xf32>
  %f = tensor.empty() : tensor<2x24xf32>
  %4 = linalg.broadcast ins(%3 : tensor<24xf32>) outs(%f : tensor<2x24xf32>) dimensions = [0]
  return %4 : tensor<2x24xf32>
}
