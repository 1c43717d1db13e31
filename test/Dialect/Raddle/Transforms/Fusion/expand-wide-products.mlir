// RUN: raddle-opt %s --raddle-expand-wide-products | FileCheck %s

// Bytes are exact in f16, and the sum of 1024 of their products is exact in f32. So K is cut into two such pieces.
// CHECK-LABEL: @bytes
//       CHECK:   raddle.bmm {{.*}} : (tensor<2x4x1024xf16>, tensor<2x1024x4xf16>) -> tensor<2x4x4xf32>
//  CHECK-NEXT:   %[[PIECES:.*]] = arith.fptosi
//  CHECK-NEXT:   raddle.reduce sum %[[PIECES]] {dims = array<i64: 0>}
func.func @bytes(%a: tensor<4x2048xi8>, %b: tensor<2048x4xi8>) -> tensor<4x4xi32> {
  %left = arith.extsi %a : tensor<4x2048xi8> to tensor<4x2048xi32>
  %right = arith.extsi %b : tensor<2048x4xi8> to tensor<2048x4xi32>
  %c = raddle.matmul %left, %right : (tensor<4x2048xi32>, tensor<2048x4xi32>) -> tensor<4x4xi32>
  return %c : tensor<4x4xi32>
}

// CHECK-LABEL: @has_a_kernel
//  CHECK-NEXT:   raddle.matmul %arg0, %arg1
func.func @has_a_kernel(%a: tensor<4x2048xi8>, %b: tensor<2048x4xi8>) -> tensor<4x4xi32> {
  %c = raddle.matmul %a, %b : (tensor<4x2048xi8>, tensor<2048x4xi8>) -> tensor<4x4xi32>
  return %c : tensor<4x4xi32>
}

// CHECK-LABEL: @words
//       CHECK:   %[[TERMS:.*]] = arith.muli {{.*}} : tensor<4x8x2xi32>
//  CHECK-NEXT:   raddle.reduce sum %[[TERMS]] {dims = array<i64: 1>}
func.func @words(%a: tensor<4x8xi32>, %b: tensor<8x2xi32>) -> tensor<4x2xi32> {
  %c = raddle.matmul %a, %b : (tensor<4x8xi32>, tensor<8x2xi32>) -> tensor<4x2xi32>
  return %c : tensor<4x2xi32>
}
