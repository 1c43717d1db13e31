// An op that can fail does not leave a loop that may never run.

// RUN: raddle-opt %s --loop-invariant-code-motion | FileCheck %s

// CHECK: raddle.transpose
// CHECK: scf.for
// CHECK-NEXT: raddle.gather
!t = tensor<4x4xf32>
func.func @main(%x: !t, %at: tensor<4x1xi64>, %n: index) -> !t {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %y = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %x) -> !t {
    %turned = raddle.transpose %x {permutation = array<i64: 1, 0>} : (!t) -> !t
    %rows = raddle.gather %turned[%at] {dims = array<i64: 0>} : (!t, tensor<4x1xi64>) -> !t
    %next = arith.addf %sum, %rows : !t
    scf.yield %next : !t
  }
  return %y : !t
}
