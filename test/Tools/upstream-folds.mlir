// RUN: raddle-opt %s --canonicalize | FileCheck %s
// RUN: raddle-opt %s --inline | FileCheck %s
// RUN: raddle-opt %s --sccp | FileCheck %s --check-prefix=SCCP

// Upstream would make NaN of what saturates.
// CHECK-LABEL: @overflow
// CHECK: arith.mulf
// CHECK: arith.truncf
// SCCP-LABEL: @overflow
// SCCP: arith.mulf
func.func @overflow() -> (tensor<2xf8E4M3FN>, tensor<2xf8E4M3FN>) {
  %small = arith.constant dense<32.0> : tensor<2xf8E4M3FN>
  %large = arith.constant dense<1000.0> : tensor<2xf32>
  %0 = arith.mulf %small, %small : tensor<2xf8E4M3FN>
  %1 = arith.truncf %large : tensor<2xf32> to tensor<2xf8E4M3FN>
  return %0, %1 : tensor<2xf8E4M3FN>, tensor<2xf8E4M3FN>
}

// A constant cannot have a dynamic size.
// CHECK-LABEL: @cancel
// CHECK-NEXT: arith.cmpi sle, %arg0, %arg0
// CHECK-NEXT: arith.subi %arg0, %arg1
// CHECK-NEXT: arith.subi
// CHECK-NEXT: return
func.func @cancel(%x: tensor<?xi32>, %y: tensor<?xi32>) -> (tensor<?xi1>, tensor<?xi32>) {
  %0 = arith.cmpi sle, %x, %x : tensor<?xi32>
  %1 = arith.subi %x, %y : tensor<?xi32>
  %2 = arith.subi %1, %x : tensor<?xi32>
  %unused = arith.xori %x, %x : tensor<?xi32>
  return %0, %2 : tensor<?xi1>, tensor<?xi32>
}

// CHECK-LABEL: @two_roundings
// CHECK-NEXT: arith.sitofp %arg0 : tensor<4xi32> to tensor<4xf32>
// CHECK-NEXT: arith.truncf
func.func @two_roundings(%x: tensor<4xi32>) -> tensor<4xbf16> {
  %0 = arith.sitofp %x : tensor<4xi32> to tensor<4xf32>
  %1 = arith.truncf %0 : tensor<4xf32> to tensor<4xbf16>
  return %1 : tensor<4xbf16>
}

// CHECK-LABEL: @other_folds_still_run
// CHECK-NEXT: arith.constant dense<0> : tensor<4xi32>
// CHECK-NEXT: return
func.func @other_folds_still_run(%x: tensor<4xi32>) -> tensor<4xi32> {
  %0 = arith.xori %x, %x : tensor<4xi32>
  return %0 : tensor<4xi32>
}
