// RUN: raddle-compile %s --target=sm_80 -o %t.rdl
// RUN: raddle-test-c-api %t.rdl | FileCheck %s

// CHECK: device: {{.+}}
// CHECK-NEXT: 3 rows, shifted by 0: right
// CHECK-NEXT: 100 rows, shifted by 0: right
// CHECK-NEXT: 100 rows, shifted by 1: right
// CHECK-NEXT: 0 rows, shifted by 0: right
// CHECK-NEXT: in host memory: right
// CHECK-NEXT: refused: argument 0 of @scale must be tensor<?x8xf32>, but is tensor<3x9xf32>

func.func @scale(%x: tensor<?x8xf32> {raddle.name = "x"}) -> (tensor<?x8xf32>, tensor<?xf32> {raddle.name = "sums"}) {
  %c0 = arith.constant 0 : index
  %rows = tensor.dim %x, %c0 : tensor<?x8xf32>
  %factors = arith.constant dense<[1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0]> : tensor<8xf32>
  %wide = raddle.broadcast %factors sizes(%rows) : (tensor<8xf32>) -> tensor<?x8xf32>
  %y = arith.mulf %x, %wide : tensor<?x8xf32>
  %sums = raddle.reduce sum %y {dims = array<i64: 1>} : (tensor<?x8xf32>) -> tensor<?xf32>
  return %y, %sums : tensor<?x8xf32>, tensor<?xf32>
}
