// RUN: raddle-opt %s --raddle-mark-batch-invariant | FileCheck %s
// RUN: raddle-compile %s --target=sm_80 --emit=ptx | FileCheck %s --check-prefix=SPLIT
// RUN: raddle-compile %s --target=sm_80 --batch-invariant --emit=ptx | FileCheck %s --check-prefix=WHOLE

// CHECK: func @main{{.*}} attributes {raddle.batch_invariant}
// SPLIT-COUNT-2: .entry reduction_{{[0-9]}}
// WHOLE:         .entry reduction_{{[0-9]}}
// WHOLE-NOT:     .entry reduction_{{[0-9]}}
func.func @main(%x: tensor<2x1000000xf32>) -> tensor<2xf32> {
  %y = raddle.reduce sum %x {dims = array<i64: 1>} : (tensor<2x1000000xf32>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}
