// TOSA as it is, and what upstream's own pipeline makes of it, with a dynamic size.
// RUN: mlir-opt %s -o %t.mlir \
// RUN:   --pass-pipeline='builtin.module(func.func(tosa-to-linalg-named,tosa-to-linalg,tosa-to-arith,tosa-to-tensor),canonicalize,cse)'
// RUN: raddle-opt %t.mlir --convert-linalg-to-raddle | FileCheck %s
// RUN: raddle-run %t.mlir --function=layer --device=sim --check --shape=1x5x32 | FileCheck %s --check-prefix=CALL
// RUN: raddle-opt %s --convert-linalg-to-raddle | FileCheck %s
// RUN: raddle-run %s --function=layer --device=sim --check --shape=1x5x32 | FileCheck %s --check-prefix=CALL
// RUN: raddle-compile %s -o %t.rdl
// RUN: raddle-run %t.rdl --function=either_may_broadcast --device=sim --check --shape=1 --shape=7
// RUN: not raddle-run %t.rdl --function=either_may_broadcast --device=sim --shape=2 --shape=7 2>&1 \
// RUN: | FileCheck %s --check-prefix=UNFIT
// RUN: raddle-opt %s --raddle-count-flops | FileCheck %s --check-prefix=FLOPS

// CHECK-LABEL: @layer
// CHECK-NOT: {{linalg\.|scf\.|tosa\.}}
// CALL: launches: 2
// CALL: check: passed
// FLOPS: @layer({{.*}} {raddle.flops = "1024*arg0.dim1"}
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
// CHECK-NOT: scf.if
// UNFIT: sizes that broadcast must agree, or be 1
func.func @either_may_broadcast(%x: tensor<?xf32>, %y: tensor<?xf32>) -> tensor<?xf32> {
  %0 = tosa.add %x, %y : (tensor<?xf32>, tensor<?xf32>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}

// CHECK-LABEL: @pooled
// CHECK: raddle.conv
// CHECK-SAME: padding = array<i64: 1, 1>
// CHECK: raddle.reduce max
// FLOPS: @pooled({{.*}} {raddle.flops = 73728 : i64}
func.func @pooled(%x: tensor<1x8x8x8xf16>, %w: tensor<8x3x3x8xf16>, %bias: tensor<8xf16>) -> tensor<1x4x4x8xf16> {
  %zero = "tosa.const"() <{values = dense<0.0> : tensor<1xf16>}> : () -> tensor<1xf16>
  %0 = tosa.conv2d %x, %w, %bias, %zero, %zero
      {acc_type = f32, dilation = array<i64: 1, 1>, pad = array<i64: 1, 1, 1, 1>, stride = array<i64: 1, 1>}
      : (tensor<1x8x8x8xf16>, tensor<8x3x3x8xf16>, tensor<8xf16>, tensor<1xf16>, tensor<1xf16>) -> tensor<1x8x8x8xf16>
  %1 = tosa.max_pool2d %0 {kernel = array<i64: 2, 2>, pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 2, 2>}
      : (tensor<1x8x8x8xf16>) -> tensor<1x4x4x8xf16>
  return %1 : tensor<1x4x4x8xf16>
}

// CHECK-LABEL: @reduces_once
// CHECK: raddle.reduce sum %arg0 {dims = array<i64: 1, 2>}
// CHECK-NOT: raddle.reduce
func.func @reduces_once(%x: tensor<4x5x6xf32>) -> tensor<4x1x1xf32> {
  %0 = tosa.reduce_sum %x {axis = 1 : i32} : (tensor<4x5x6xf32>) -> tensor<4x1x6xf32>
  %1 = tosa.reduce_sum %0 {axis = 2 : i32} : (tensor<4x1x6xf32>) -> tensor<4x1x1xf32>
  return %1 : tensor<4x1x1xf32>
}
