// RUN: raddle-opt %s --one-shot-bufferize=bufferize-function-boundaries -o %t
// RUN: FileCheck %s --implicit-check-not=tensor --implicit-check-not='= raddle.' < %t
// RUN: mlir-opt %t --convert-linalg-to-loops --convert-scf-to-cf --expand-strided-metadata --lower-affine \
// RUN:   --convert-to-llvm --reconcile-unrealized-casts \
// RUN:   | mlir-runner -entry-point-result=void --shared-libs=%mlir_lib_dir/libmlir_runner_utils.so \
// RUN:       --shared-libs=%mlir_lib_dir/libmlir_c_runner_utils.so | FileCheck %s --check-prefix=RESULT

// CHECK: linalg.matmul
func.func private @printMemrefF32(tensor<*xf32> {bufferization.access = "read"})

// Neither the scatter nor a write to the view's result changes the product.
// RESULT:      [7, 10],
// RESULT-NEXT: [15, 22]
// RESULT:      [7, 10],
// RESULT-NEXT: [-1, -1]
// RESULT:      [0, 10, 15, 22]
func.func @main() {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %x = arith.constant dense<[[1.0, 2.0], [3.0, 4.0]]> : tensor<2x2xf32>
  %row = arith.constant dense<-1.0> : tensor<1x2xf32>
  %at = arith.constant dense<1> : tensor<1x1xi32>
  %product = raddle.matmul %x, %x : (tensor<2x2xf32>, tensor<2x2xf32>) -> tensor<2x2xf32>
  %scattered = raddle.scatter %row into %product[%at] {dims = array<i64: 0>}
    : (tensor<1x2xf32>, tensor<2x2xf32>, tensor<1x1xi32>) -> tensor<2x2xf32>
  %flat = raddle.reshape %product : (tensor<2x2xf32>) -> tensor<4xf32>
  %changed = tensor.insert %zero into %flat[%c0] : tensor<4xf32>
  %first = tensor.cast %product : tensor<2x2xf32> to tensor<*xf32>
  %second = tensor.cast %scattered : tensor<2x2xf32> to tensor<*xf32>
  %third = tensor.cast %changed : tensor<4xf32> to tensor<*xf32>
  call @printMemrefF32(%first) : (tensor<*xf32>) -> ()
  call @printMemrefF32(%second) : (tensor<*xf32>) -> ()
  call @printMemrefF32(%third) : (tensor<*xf32>) -> ()
  return
}
