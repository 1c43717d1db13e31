// RUN: raddle-opt %s --raddle-fuse=target=sm_100f --convert-raddle-to-plan=target=sm_100f --cse | FileCheck %s
// RUN: raddle-compile %s --target=sm_100f --report=json | FileCheck %s --check-prefix=REPORT

//      REPORT: "algorithm":
// REPORT-SAME: "tensor-memory GEMM (pairs)"

// A third coordinate selects the group's matrix.
// CHECK-LABEL: gpu.func @grouped_0
//       CHECK:   producer {
//       CHECK:     tile.tma_load {{.*}}[%{{.*}}, %{{.*}}, %{{.*}}] signal
//       CHECK:   } consumer {
//       CHECK:     tile.tmem_load
//       CHECK:     tile.tmem_mma
!x = tensor<4096x512xbf16>
!w = tensor<8x512x1024xbf16>
func.func @main(%x: !x, %w: !w, %ends: tensor<8xi32>) -> tensor<4096x1024xbf16> {
  %y = raddle.grouped_mm %x, %w, %ends : (!x, !w, tensor<8xi32>) -> tensor<4096x1024xbf16>
  return %y : tensor<4096x1024xbf16>
}
