// RUN: raddle-opt %s --verify-roundtrip | FileCheck %s

// CHECK-LABEL: @attention
// CHECK-NEXT: raddle.sdpa %arg0, %arg1, %arg1 {causal} : (tensor<1x8x?x64xf32>, tensor<1x2x?x64xf32>, tensor<1x2x?x64xf32>) -> tensor<1x8x?x64xf32>
// CHECK-NEXT: raddle.sdpa %arg0, %arg1, %arg1, %arg2 {scale = 1.250000e-01 : f64, tf32}
// CHECK-NEXT: raddle.additive_mask %arg2 sizes(%arg3, %arg3) : (tensor<?x?xi1>) -> tensor<8x?x?xf32>
// CHECK-NEXT: raddle.additive_mask {causal} : () -> tensor<8x8xf32>
func.func @attention(%q: tensor<1x8x?x64xf32>, %k: tensor<1x2x?x64xf32>, %m: tensor<?x?xi1>, %n: index) {
  %0 = raddle.sdpa %q, %k, %k {causal} : (tensor<1x8x?x64xf32>, tensor<1x2x?x64xf32>, tensor<1x2x?x64xf32>) -> tensor<1x8x?x64xf32>
  %1 = raddle.sdpa %q, %k, %k, %m {scale = 0.125 : f64, tf32} : (tensor<1x8x?x64xf32>, tensor<1x2x?x64xf32>, tensor<1x2x?x64xf32>, tensor<?x?xi1>) -> tensor<1x8x?x64xf32>
  %2 = raddle.additive_mask %m sizes(%n, %n) : (tensor<?x?xi1>) -> tensor<8x?x?xf32>
  %3 = raddle.additive_mask {causal} : () -> tensor<8x8xf32>
  return
}

// CHECK-LABEL: @products
// CHECK-SAME: {raddle.align = 16 : i64}
// CHECK-NEXT: raddle.bmm %arg0, %arg0 : ({{.*}}) -> tensor<?x32x32xf32>
// CHECK-NEXT: raddle.matmul %arg0, %arg1 {raddle.schedule = #raddle.schedule<tile = [64, 64, 32], warps = [2, 2], stages = 3>}
// CHECK-NEXT: raddle.addmm_bsr %arg1, %arg2, %arg2, %arg3, %arg1 {alpha = 2.000000e+00 : f64, beta = 5.000000e-01 : f64}
func.func @products(%a: tensor<?x32x32xf16> {raddle.align = 16}, %b: tensor<32x8xf16>, %i: tensor<3xi64>, %v: tensor<3x16x16xf16>) {
  %0 = raddle.bmm %a, %a : (tensor<?x32x32xf16>, tensor<?x32x32xf16>) -> tensor<?x32x32xf32>
  %1 = raddle.matmul %a, %b {raddle.schedule = #raddle.schedule<tile = [64, 64, 32], warps = [2, 2], stages = 3>} : (tensor<?x32x32xf16>, tensor<32x8xf16>) -> tensor<?x32x8xf16>
  %2 = raddle.addmm_bsr %b, %i, %i, %v, %b {alpha = 2.0 : f64, beta = 0.5 : f64} : (tensor<32x8xf16>, tensor<3xi64>, tensor<3xi64>, tensor<3x16x16xf16>, tensor<32x8xf16>) -> tensor<32x8xf16>
  return
}

// CHECK-LABEL: @fp8
// CHECK-NEXT: %[[Q:.+]], %[[S:.+]] = raddle.quantize_fp8_rowwise %arg0, %arg1
// CHECK-NEXT: raddle.fp8_rowwise_mm %[[Q]], %[[Q]], %[[S]], %[[S]] :
// CHECK-NEXT: raddle.fp8_rowwise_mm %[[Q]], %[[Q]], %[[S]], %[[S]], %[[S]] :
func.func @fp8(%x: tensor<8x64xbf16>, %bound: tensor<1xf32>) {
  %q, %s = raddle.quantize_fp8_rowwise %x, %bound : (tensor<8x64xbf16>, tensor<1xf32>) -> (tensor<8x64xf8E5M2>, tensor<8xf32>)
  %0 = raddle.fp8_rowwise_mm %q, %q, %s, %s : (tensor<8x64xf8E5M2>, tensor<8x64xf8E5M2>, tensor<8xf32>, tensor<8xf32>) -> tensor<8x8xbf16>
  %1 = raddle.fp8_rowwise_mm %q, %q, %s, %s, %s : (tensor<8x64xf8E5M2>, tensor<8x64xf8E5M2>, tensor<8xf32>, tensor<8xf32>, tensor<8xf32>) -> tensor<8x8xf32>
  return
}

// CHECK-LABEL: @reductions
// CHECK-NEXT: raddle.reduce sum %arg0 {dims = array<i64: 1, 0>, keepdim} : (tensor<4x0xf16>) -> tensor<1x1xf32>
// CHECK-NEXT: raddle.reduce var %arg0 {correction = 5.000000e-01 : f64, dims = array<i64: 0>}
// CHECK-NEXT: raddle.reduce min %arg0 {allow_empty, dims = array<i64: 1>}
// CHECK-NEXT: raddle.softmax %arg0 {dim = 1 : i64, zero_masked_rows}
func.func @reductions(%x: tensor<4x0xf16>) {
  %0 = raddle.reduce sum %x {dims = array<i64: 1, 0>, keepdim} : (tensor<4x0xf16>) -> tensor<1x1xf32>
  %1 = raddle.reduce var %x {dims = array<i64: 0>, correction = 0.5} : (tensor<4x0xf16>) -> tensor<0xf16>
  %2 = raddle.reduce min %x {dims = array<i64: 1>, allow_empty} : (tensor<4x0xf16>) -> tensor<4xf16>
  %3 = raddle.softmax %x {dim = 1, zero_masked_rows} : (tensor<4x0xf16>) -> tensor<4x0xf16>
  return
}

// CHECK-LABEL: @views
// CHECK-NEXT: raddle.assume %arg1 {max = 64 : i64, min = 8 : i64, multiple_of = 8 : i64}
// CHECK-NEXT: raddle.reshape %arg0 sizes(%arg1) : (tensor<?x8xi8>) -> tensor<?x2x4xi8>
// CHECK-NEXT: raddle.transpose %arg0 {permutation = array<i64: 1, 0>}
// CHECK-NEXT: raddle.broadcast %arg0 sizes(%arg1) : (tensor<?x8xi8>) -> tensor<3x?x8xi8>
// CHECK-NEXT: raddle.slice %arg0[%arg1, 1] sizes(%arg1) {steps = array<i64: 1, 2>}
// CHECK-NEXT: raddle.pad %arg0 sizes(%arg1) {fill = -1 : i8}
// CHECK-NEXT: raddle.iota sizes(%arg1) {dim = 1 : i64} : tensor<?x8xf32>
func.func @views(%x: tensor<?x8xi8>, %n: index) {
  raddle.assume %n {min = 8, max = 64, multiple_of = 8}
  %0 = raddle.reshape %x sizes(%n) : (tensor<?x8xi8>) -> tensor<?x2x4xi8>
  %1 = raddle.transpose %x {permutation = array<i64: 1, 0>} : (tensor<?x8xi8>) -> tensor<8x?xi8>
  %2 = raddle.broadcast %x sizes(%n) : (tensor<?x8xi8>) -> tensor<3x?x8xi8>
  %3 = raddle.slice %x[%n, 1] sizes(%n) {steps = array<i64: 1, 2>} : (tensor<?x8xi8>) -> tensor<?x4xi8>
  %4 = raddle.pad %x sizes(%n) {fill = -1 : i8} : (tensor<?x8xi8>) -> tensor<?x16xi8>
  %5 = raddle.iota sizes(%n) {dim = 1} : tensor<?x8xf32>
  return
}

// CHECK-LABEL: @kernel
// CHECK-NEXT: raddle.kernel pointwise schedule<tile = [1, 128], warps = [4]> {
// CHECK: raddle.yield %{{.+}} : tensor<8xf32>
func.func @kernel(%x: tensor<8xf32>) {
  %0 = raddle.kernel pointwise schedule<tile = [1, 128], warps = [4]> {
    %1 = math.exp %x : tensor<8xf32>
    raddle.yield %1 : tensor<8xf32>
  } : tensor<8xf32>
  return
}
