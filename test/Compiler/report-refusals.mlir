// RUN: not raddle-opt %s --raddle-report-refusals 2>&1 | FileCheck %s

// CHECK: :[[@LINE+2]]:{{.*}} error: 'linalg.add' op {{.*}}complex
func.func @main(%x: tensor<4xcomplex<f32>>) -> tensor<4xcomplex<f32>> {
  %y = linalg.add ins(%x, %x : tensor<4xcomplex<f32>>, tensor<4xcomplex<f32>>) outs(%x : tensor<4xcomplex<f32>>) -> tensor<4xcomplex<f32>>
  return %y : tensor<4xcomplex<f32>>
}
