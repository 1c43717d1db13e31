// RUN: raddle-opt %s --raddle-fuse=target=sm_80 --convert-raddle-to-plan=target=sm_80 --cse | FileCheck %s
// RUN: raddle-compile %s --target=sm_80 --report=json | FileCheck %s --check-prefix=REPORT

//      REPORT: "algorithm":
// REPORT-SAME: "sampling"

// Bisection finds the thresholds, so nothing is sorted.
// CHECK-LABEL: gpu.func @sample_0
//   CHECK-NOT:   tile.sort
//       CHECK:   scf.{{for|while}}
//       CHECK:   tile.reduce
//   CHECK-NOT:   tile.sort
// CHECK-LABEL:   gpu.return
func.func @main(%x: tensor<2x4096xf32>, %real: tensor<2xf32>, %whole: tensor<2xi64>) -> tensor<2xi64> {
  %y = raddle.sample %x, %real, %whole, %real, %whole
      : (tensor<2x4096xf32>, tensor<2xf32>, tensor<2xi64>, tensor<2xf32>, tensor<2xi64>) -> tensor<2xi64>
  return %y : tensor<2xi64>
}
