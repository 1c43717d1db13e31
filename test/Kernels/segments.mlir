// RUN: raddle-opt %s --raddle-fuse=target=sm_80 --convert-raddle-to-plan=target=sm_80 --cse | FileCheck %s
// RUN: raddle-compile %s --target=sm_80 --report=json | FileCheck %s --check-prefix=REPORT

//      REPORT: "algorithm":
// REPORT-SAME: "bucket"
//      REPORT: "algorithm":
// REPORT-SAME: "segment sum"

// The sort counts, places the buckets and fills them, with barriers between.
// CHECK-LABEL: gpu.func @bucket_0
//       CHECK:   tile.store {{.*}} {add}
//       CHECK:   gpu.barrier
//       CHECK:   tile.fetch_add
//       CHECK:   gpu.barrier
//       CHECK:   tile.fetch_add
// The rows are read in vectors, and again as integers only if a warp has a bucket of more than two.
// CHECK-LABEL: gpu.func @segment_sum_1
//       CHECK:   scf.while
//       CHECK:     tile.load {{.*}}width = 4{{.*}} -> tensor<512x1xf32
//       CHECK:   tile.vote
//       CHECK:   scf.while
//       CHECK:     arith.fptosi
//   CHECK-NOT:   gpu.barrier
// CHECK-LABEL:   gpu.return
!rows = tensor<512x256xf32>
func.func @main(%x: !rows, %dest: !rows, %at: tensor<512x1xi64>) -> !rows {
  %y = raddle.scatter %x into %dest[%at] {dims = array<i64: 0>, accumulate} : (!rows, !rows, tensor<512x1xi64>) -> !rows
  return %y : !rows
}
