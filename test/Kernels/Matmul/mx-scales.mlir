// RUN: raddle-opt %s --raddle-fuse=target=sm_100f --convert-raddle-to-plan=target=sm_100f --cse | FileCheck %s
// RUN: raddle-opt %s --raddle-fuse=target=sm_120f --convert-raddle-to-plan=target=sm_120f --cse | FileCheck %s --check-prefix=WARP
// RUN: raddle-compile %s --target=sm_100f --report=json | FileCheck %s --check-prefix=REPORT

//      REPORT: "algorithm":
// REPORT-SAME: "tensor-memory GEMM"
//      REPORT: "algorithm":
// REPORT-SAME: "multistage GEMM (widening from global memory)"

// Each step copies its scales to tensor memory just before its product.
// CHECK-LABEL: gpu.func @matmul_0
//       CHECK:   tile.tmem_copy
//       CHECK:   tile.tmem_mma {{.*}} scales {{.*}}count = 4
// CHECK-LABEL: gpu.func @matmul_general
//       CHECK:   tile.mma

// WARP-LABEL: gpu.func @matmul_0
//       WARP:   tile.scaled_mma {{.*}}count = 4
!codes = tensor<128x256xi8>
!scales = tensor<1x8x32x16xf8E4M3FN>
func.func @main(%a: !codes, %b: !codes, %s: !scales, %t: !scales) -> tensor<128x128xbf16> {
  %y = raddle.mx_mm %a, %b, %s, %t : (!codes, !codes, !scales, !scales) -> tensor<128x128xbf16>
  return %y : tensor<128x128xbf16>
}
