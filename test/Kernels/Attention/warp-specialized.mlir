// RUN: raddle-opt %s --raddle-fuse=target=sm_90a --convert-raddle-to-plan=target=sm_90a --cse | FileCheck %s
// RUN: raddle-compile %s --target=sm_90a --report=json | FileCheck %s --check-prefix=REPORT

//      REPORT: "algorithm":
// REPORT-SAME: "warp-specialized attention"

// The producer loads keys, then queries for the first tile only, then values. Causal tiles come from a counter.
//   CHECK-LABEL: gpu.func @attention_0
//         CHECK:   producer {
//         CHECK:     scf.for
//         CHECK:       tile.tma_load {{.*}}, %arg0[
//         CHECK:       scf.if
// CHECK-COUNT-2:         tile.tma_load {{.*}}, %arg3[
//         CHECK:       tile.tma_load {{.*}}, %arg1[
//         CHECK:     tile.next_work_item

// The first scores come before the loop.
//         CHECK:   } consumer {
//         CHECK:     %[[FIRST:.*]] = tile.wgmma %[[QUERIES:[^,]*]],
//    CHECK-NEXT:     tile.wgmma_wait 0(%[[FIRST]])

// In its turn, a consumer starts this tile's scores and the previous tile's output, whose weights are in registers.
//         CHECK:     scf.for
//         CHECK:       tile.pingpong_wait
//         CHECK:       %[[SCORES:.*]] = tile.wgmma %[[QUERIES]],
//         CHECK:       %[[OUTPUT:.*]] = tile.wgmma {{.*}} : (tensor<64x128xf16,
//    CHECK-NEXT:       tile.pingpong_signal

// The softmax runs while the second wgmma is in flight.
//    CHECK-NEXT:       tile.wgmma_wait 1(%[[SCORES]])
//         CHECK:       math.exp2
//         CHECK:       tile.wgmma_wait 0(%[[OUTPUT]],

// The last tile's values come after the loop.
//         CHECK:     tile.wgmma {{.*}} : (tensor<64x128xf16,
//         CHECK:     tile.tma_store %
//   CHECK-LABEL:   gpu.return
!heads = tensor<4x16x1024x128xf16>
func.func @main(%q: !heads, %k: !heads, %v: !heads) -> !heads {
  %o = raddle.sdpa %q, %k, %v {causal} : (!heads, !heads, !heads) -> !heads
  return %o : !heads
}
