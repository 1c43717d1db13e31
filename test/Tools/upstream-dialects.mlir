// RUN: raddle-opt %s --convert-raddle-to-linalg --linalg-generalize-named-ops --convert-complex-to-standard | FileCheck %s

// CHECK: linalg.generic
// CHECK: vector.broadcast
// CHECK: math.sqrt
func.func @main(%x: tensor<4x4xf32>, %z: complex<f32>, %s: f32) -> (tensor<4x4xf32>, vector<4xf32>, f32) {
  %y = raddle.matmul %x, %x : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  %v = vector.broadcast %s : f32 to vector<4xf32>
  %length = complex.abs %z : complex<f32>
  return %y, %v, %length : tensor<4x4xf32>, vector<4xf32>, f32
}
