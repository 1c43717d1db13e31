// What upstream's lowering of TOSA emits, with a dynamic size.
// RUN: mlir-opt %s -o %t.mlir \
// RUN:   --pass-pipeline='builtin.module(func.func(tosa-to-linalg-named,tosa-to-linalg,tosa-to-arith,tosa-to-tensor),canonicalize,cse)'
// RUN: raddle-opt %t.mlir --convert-linalg-to-raddle | FileCheck %s
// RUN: raddle-run %t.mlir --function=layer --device=sim --check --shape=1x5x32 | FileCheck %s --check-prefix=CALL

// CHECK-LABEL: @layer
// CHECK-NOT: {{linalg\.|scf\.}}
// CALL: launches: 2
// CALL: check: passed
func.func @layer(%x: tensor<1x?x32xf32>, %w: tensor<1x32x16xf32>, %bias: tensor<1x1x16xf32>) -> tensor<1x16x?xf32> {
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf32>}> : () -> tensor<1xf32>
  %0 = tosa.matmul %x, %w, %zero, %zero : (tensor<1x?x32xf32>, tensor<1x32x16xf32>, tensor<1xf32>, tensor<1xf32>) -> tensor<1x?x16xf32>
  %1 = tosa.add %0, %bias : (tensor<1x?x16xf32>, tensor<1x1x16xf32>) -> tensor<1x?x16xf32>
  %2 = tosa.reduce_max %1 {axis = 2 : i32} : (tensor<1x?x16xf32>) -> tensor<1x?x1xf32>
  %3 = tosa.sub %1, %2 : (tensor<1x?x16xf32>, tensor<1x?x1xf32>) -> tensor<1x?x16xf32>
  %4 = tosa.sigmoid %3 : (tensor<1x?x16xf32>) -> tensor<1x?x16xf32>
  %5 = tosa.add %4, %1 : (tensor<1x?x16xf32>, tensor<1x?x16xf32>) -> tensor<1x?x16xf32>
  %6 = tosa.transpose %5 {perms = array<i32: 0, 2, 1>} : (tensor<1x?x16xf32>) -> tensor<1x16x?xf32>
  return %6 : tensor<1x16x?xf32>
}

// CHECK-LABEL: @either_may_broadcast
// CHECK-COUNT-2: scf.if
func.func @either_may_broadcast(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %0 = tosa.add %x, %y : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}
