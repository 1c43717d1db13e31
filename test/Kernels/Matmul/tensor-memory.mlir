// RUN: raddle-opt %s --raddle-fuse=target=sm_100f --convert-raddle-to-plan=target=sm_100f --cse | FileCheck %s
// RUN: raddle-compile %s --target=sm_100f --report=json | FileCheck %s --check-prefix=REPORT

//      REPORT: "algorithm":
// REPORT-SAME: "tensor-memory GEMM (pairs)"

// Two accumulators of 256 columns fill tensor memory.
// CHECK-LABEL: gpu.func @matmul_0
//       CHECK:   tile.tmem_alloc 512 {{.*}}pair
//       CHECK:   producer {
//       CHECK:     tile.tma_load {{.*}}pair

// The epilogue's warps never multiply.
//       CHECK:   } consumer {
//   CHECK-NOT:     tile.tmem_mma
//       CHECK:     tile.tmem_load
//       CHECK:     math.tanh
//       CHECK:     tile.tma_store %

// One warp starts the products of both blocks, and its commits release the stages.
//       CHECK:     tile.tmem_mma {{.*}}pair
//       CHECK:     tile.tmem_commit {{.*}}pair
//       CHECK:   tile.tmem_free
!t = tensor<2048x2048xf16>
func.func @main(%a: !t, %b: !t) -> !t {
  %c = raddle.matmul %a, %b {raddle.schedule = #raddle.schedule<tile = [128, 256, 64], warps = [4, 2], stages = 4, tma = true, cluster = 2>}
      : (!t, !t) -> !t
  %y = math.tanh %c : !t
  return %y : !t
}
