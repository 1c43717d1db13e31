// RUN: raddle-opt %s --raddle-split-gates | FileCheck %s

!x = tensor<40x32xf16>
!w = tensor<4x32x64xf16>
!y = tensor<40x64xf16>

// CHECK-LABEL: func @halves
//   CHECK-DAG:   %[[GATE:.*]] = raddle.slice %arg1[0, 0, 0]
//   CHECK-DAG:   %[[UP:.*]] = raddle.slice %arg1[0, 0, 32]
//   CHECK-DAG:   %[[FIRST:.*]] = raddle.grouped_mm %arg0, %[[GATE]], %arg2
//   CHECK-DAG:   %[[SECOND:.*]] = raddle.grouped_mm %arg0, %[[UP]], %arg2
//       CHECK:   arith.mulf %[[FIRST]], %[[SECOND]]
func.func @halves(%x: !x, %w: !w, %ends: tensor<4xi32>) -> !x {
  %y = raddle.grouped_mm %x, %w, %ends : (!x, !w, tensor<4xi32>) -> !y
  %gate = raddle.slice %y[0, 0] : (!y) -> !x
  %up = raddle.slice %y[0, 32] : (!y) -> !x
  %z = arith.mulf %gate, %up : !x
  return %z : !x
}

// CHECK-LABEL: func @whole_is_used
//       CHECK:   raddle.grouped_mm %arg0, %arg1, %arg2
//   CHECK-NOT:   raddle.grouped_mm
func.func @whole_is_used(%x: !x, %w: !w, %ends: tensor<4xi32>) -> (!x, !y) {
  %y = raddle.grouped_mm %x, %w, %ends : (!x, !w, tensor<4xi32>) -> !y
  %gate = raddle.slice %y[0, 0] : (!y) -> !x
  %up = raddle.slice %y[0, 32] : (!y) -> !x
  %z = arith.mulf %gate, %up : !x
  return %z, %y : !x, !y
}
