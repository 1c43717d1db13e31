// RUN: raddle-opt %s --raddle-fuse=target=sm_100f --convert-raddle-to-plan=target=sm_100f --cse | FileCheck %s
// RUN: raddle-compile %s --target=sm_100f --report=json | FileCheck %s --check-prefix=REPORT

//      REPORT: "algorithm":
// REPORT-SAME: "tensor-memory GEMM"

// The producer takes the next tile from a counter, and posts it to the epilogue and to the warp that multiplies.
// CHECK-LABEL: gpu.func @block_sparse_0
//       CHECK:   producer {
//       CHECK:     tile.next_work_item
//       CHECK:     tile.post
//       CHECK:   } consumer {
//       CHECK:     tile.tmem_load
//       CHECK:     tile.collect
//       CHECK:     tile.tmem_mma
//       CHECK:     tile.collect
!dense = tensor<256x256xf16>
func.func @main(%bias: !dense, %crow: tensor<5xi32>, %col: tensor<9xi32>, %blocks: tensor<9x64x64xf16>, %x: !dense) -> !dense {
  %y = raddle.addmm_bsr %bias, %crow, %col, %blocks, %x
      : (!dense, tensor<5xi32>, tensor<9xi32>, tensor<9x64x64xf16>, !dense) -> !dense
  return %y : !dense
}
