// RUN: raddle-opt %s --raddle-fuse=target=sm_80 --convert-raddle-to-plan=target=sm_80 --cse | FileCheck %s
// RUN: raddle-compile %s --target=sm_80 --report=json | FileCheck %s --check-prefix=REPORT

//      REPORT: "algorithm":
// REPORT-SAME: "binary search"

// The values are loaded once, and each step loads one element of the row for each of them.
// CHECK-LABEL: gpu.func @search_0
//       CHECK:   tile.load
//       CHECK:   scf.while
//       CHECK:     tile.load
//       CHECK:   tile.store
func.func @main(%sorted: tensor<1000xf32>, %values: tensor<5000xf32>) -> tensor<5000xi64> {
  %at = raddle.search %sorted, %values : (tensor<1000xf32>, tensor<5000xf32>) -> tensor<5000xi64>
  return %at : tensor<5000xi64>
}
