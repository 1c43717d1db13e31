// RUN: raddle-opt %s --raddle-fuse=target=sm_90a --convert-raddle-to-plan=target=sm_90a --cse | FileCheck %s
// RUN: raddle-compile %s --target=sm_90a --report=json | FileCheck %s --check-prefix=REPORT

//      REPORT: "algorithm":
// REPORT-SAME: "warp-specialized GEMM"

// The producer finds the group of each tile, which selects the matrix through a third coordinate.
// CHECK-LABEL: gpu.func @grouped_0
//       CHECK:   producer {
//       CHECK:     tile.scan
//       CHECK:     tile.tma_load {{.*}}[%{{.*}}, %{{.*}}, %{{.*}}] signal
!x = tensor<4096x512xbf16>
!w = tensor<8x512x1024xbf16>
func.func @main(%x: !x, %w: !w, %ends: tensor<8xi32>) -> tensor<4096x1024xbf16> {
  %y = raddle.grouped_mm %x, %w, %ends : (!x, !w, tensor<8xi32>) -> tensor<4096x1024xbf16>
  return %y : tensor<4096x1024xbf16>
}
