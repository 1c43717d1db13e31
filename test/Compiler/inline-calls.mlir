// RUN: raddle-opt %s --raddle-inline-calls | FileCheck %s

func.func private @twice(%x: i32) -> i32 attributes {no_inline} {
  %y = arith.addi %x, %x : i32
  return %y : i32
}

// Nothing is folded.
// CHECK-LABEL: @main
//  CHECK-NEXT:   %[[ONE:.*]] = arith.constant 1
//  CHECK-NEXT:   arith.addi %[[ONE]], %[[ONE]]
func.func @main() -> i32 {
  %one = arith.constant 1 : i32
  %y = call @twice(%one) : (i32) -> i32
  return %y : i32
}
