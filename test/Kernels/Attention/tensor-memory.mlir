// RUN: raddle-opt %s --raddle-fuse=target=sm_100f --convert-raddle-to-plan=target=sm_100f --cse | FileCheck %s
// RUN: raddle-compile %s --target=sm_100f --report=json | FileCheck %s --check-prefix=REPORT

//      REPORT: "algorithm":
// REPORT-SAME: "tensor-memory attention"

// A thread has a whole row of scores, so the softmax needs no shuffle. The weights replace the scores.
//       CHECK: #[[ROWS:.*]] = #tile.layout<registers = [cols(128, 1)], threads = [rows(128, 1)]>
// CHECK-LABEL: gpu.func @attention_0
//       CHECK:   } consumer {
//       CHECK:     tile.tmem_load %[[SCORES:.*]] : tensor<128x128xf32, #[[ROWS]]>
//       CHECK:     tile.tmem_store %{{.*}}, %[[SCORES]] : tensor<128x128xf16, #[[ROWS]]>

// Another warp multiplies them with the values, and then computes the next scores.
//       CHECK:     tile.tmem_mma {{.*}} : index, !tile.shared
//       CHECK:     tile.tmem_mma {{.*}} : !tile.shared<{{.*}}>, !tile.shared
!t = tensor<1x4x1024x128xf16>
func.func @main(%q: !t, %k: !t, %v: !t) -> !t {
  %o = raddle.sdpa %q, %k, %v {causal, raddle.schedule = #raddle.schedule<tile = [256, 128], warps = [8], stages = 2, tma = true>}
      : (!t, !t, !t) -> !t
  return %o : !t
}
