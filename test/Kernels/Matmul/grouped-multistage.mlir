// RUN: raddle-opt %s --raddle-fuse=target=sm_80 --convert-raddle-to-plan=target=sm_80 --cse | FileCheck %s
// RUN: raddle-compile %s --target=sm_80 --report=json | FileCheck %s --check-prefix=REPORT

//      REPORT: "algorithm":
// REPORT-SAME: "multistage GEMM (mma.sync)"

// A block checks the ends, and finds its group by a scan of the groups' tiles.
// CHECK-LABEL: gpu.func @grouped_0
//       CHECK:   tile.report
//       CHECK:   tile.scan
//       CHECK:   tile.mma
!x = tensor<4096x512xbf16>
!w = tensor<8x512x1024xbf16>
func.func @main(%x: !x, %w: !w, %ends: tensor<8xi32>) -> tensor<4096x1024xbf16> {
  %y = raddle.grouped_mm %x, %w, %ends : (!x, !w, tensor<8xi32>) -> tensor<4096x1024xbf16>
  return %y : tensor<4096x1024xbf16>
}
