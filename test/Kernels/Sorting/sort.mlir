// RUN: raddle-opt %s --raddle-fuse=target=sm_80 --convert-raddle-to-plan=target=sm_80 --cse | FileCheck %s
// RUN: raddle-compile %s --target=sm_80 --report=json | FileCheck %s --check-prefix=REPORT

//      REPORT: "algorithm":
// REPORT-SAME: "sort (network)"
//      REPORT: "name": "sort_2"
//      REPORT: "algorithm":
// REPORT-SAME: "sort (merge)"

// A block sorts each span in its registers. The merge then needs only binary searches, and no barrier.
// CHECK-LABEL: gpu.func @sort_0
//       CHECK:   tile.sort
// CHECK-LABEL: gpu.func @sort_2
//   CHECK-NOT:   gpu.barrier
//       CHECK:   scf.for
//   CHECK-NOT:   gpu.barrier
// CHECK-LABEL:   gpu.return
func.func @main(%x: tensor<20000xf32>) -> tensor<20000xi64> {
  %values, %at = raddle.sort %x {dim = 0} : (tensor<20000xf32>) -> (tensor<20000xf32>, tensor<20000xi64>)
  return %at : tensor<20000xi64>
}
