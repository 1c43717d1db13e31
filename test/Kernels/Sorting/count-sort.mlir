// RUN: raddle-opt %s --raddle-fuse=target=sm_80 --convert-raddle-to-plan=target=sm_80 --cse | FileCheck %s
// RUN: raddle-compile %s --target=sm_80 --report=json | FileCheck %s --check-prefix=REPORT

//      REPORT: "algorithm":
// REPORT-SAME: "counting sort"

// One loop counts the keys, and a second one places them.
// CHECK-LABEL: gpu.func @count_sort_0
//       CHECK:   scf.for
//       CHECK:   gpu.barrier
//       CHECK:   scf.for
//       CHECK:     tile.store
!keys = tensor<9000xi32>
func.func @main(%keys: !keys) -> (!keys, !keys, tensor<8xi32>) {
  %order, %ranks, %ends = raddle.count_sort %keys : (!keys) -> (!keys, !keys, tensor<8xi32>)
  return %order, %ranks, %ends : !keys, !keys, tensor<8xi32>
}
