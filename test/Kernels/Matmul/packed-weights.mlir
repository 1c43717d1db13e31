// RUN: raddle-opt %s --raddle-fuse=target=sm_80 --convert-raddle-to-plan=target=sm_80 --cse | FileCheck %s
// RUN: raddle-compile %s --target=sm_80 --report=json | FileCheck %s --check-prefix=REPORT

//      REPORT: "algorithm":
// REPORT-SAME: "multistage GEMM (mma.sync on packed weights)"

// The codes are copied as they are, and widened between their read and the MMA.
//   CHECK-LABEL: gpu.func @matmul_0
//         CHECK:   scf.for
//         CHECK:     tile.copy_async {{.*}} {axis = 0 : i64, width = 16 : i64}
//         CHECK:     %[[BYTES:.*]] = tile.read {{.*}} -> tensor<32x{{[0-9]+}}xi8
//         CHECK:     tile.dequantize "uint4" %[[BYTES]] zeros {{.*}} scales
//     CHECK-NOT:     tile.write
// CHECK-COUNT-4:     tile.mma
//         CHECK:     scf.yield
//   CHECK-LABEL:   gpu.return
func.func @main(%x: tensor<16x512xf16>, %codes: tensor<128x256xi8>, %scales: tensor<128x4xf16>) -> tensor<16x128xf16> {
  %y = raddle.quantized_mm int4 %x, %codes, %scales {block = array<i64: 1, 128>, interleaved,
      raddle.schedule = #raddle.schedule<tile = [16, 64, 64], warps = [1, 4], stages = 3>}
      : (tensor<16x512xf16>, tensor<128x256xi8>, tensor<128x4xf16>) -> tensor<16x128xf16>
  return %y : tensor<16x128xf16>
}
