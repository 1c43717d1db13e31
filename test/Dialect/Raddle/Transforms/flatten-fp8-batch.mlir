// RUN: raddle-opt %s --raddle-flatten-fp8-batch | FileCheck %s

// CHECK-LABEL: @rank_four
// CHECK-NEXT: %[[X:.+]] = raddle.reshape %arg0 : {{.*}} -> tensor<24x64xf8E4M3FN>
// CHECK-NEXT: %[[S:.+]] = raddle.reshape %arg2 : {{.*}} -> tensor<24xf32>
// CHECK-NEXT: %[[Y:.+]] = raddle.fp8_rowwise_mm %[[X]], %arg1, %[[S]], %arg3, %arg4 {raddle.schedule = {{.*}} -> tensor<24x32xbf16>
// CHECK-NEXT: %[[R:.+]] = raddle.reshape %[[Y]] : {{.*}} -> tensor<2x3x4x32xbf16>
// CHECK-NEXT: return %[[R]]
func.func @rank_four(%x: tensor<2x3x4x64xf8E4M3FN>, %w: tensor<32x64xf8E4M3FN>, %xs: tensor<2x3x4xf32>, %ws: tensor<32xf32>, %bias: tensor<32xbf16>) -> tensor<2x3x4x32xbf16> {
  %0 = raddle.fp8_rowwise_mm %x, %w, %xs, %ws, %bias {raddle.schedule = #raddle.schedule<tile = [64, 64, 64], warps = [2, 2], stages = 3>}
      : (tensor<2x3x4x64xf8E4M3FN>, tensor<32x64xf8E4M3FN>, tensor<2x3x4xf32>, tensor<32xf32>, tensor<32xbf16>) -> tensor<2x3x4x32xbf16>
  return %0 : tensor<2x3x4x32xbf16>
}

// CHECK-LABEL: @dynamic
// CHECK: %[[B:.+]] = tensor.dim %arg0, %c0
// CHECK: %[[T:.+]] = tensor.dim %arg0, %c1
// CHECK: %[[M:.+]] = arith.muli %[[B]], %[[T]]
// CHECK: raddle.reshape %arg0 sizes(%[[M]])
// CHECK: raddle.broadcast %arg2 sizes(%[[B]], %[[T]])
// CHECK: %[[Y:.+]] = raddle.fp8_rowwise_mm {{.*}} -> tensor<?x32xf32>
// CHECK-NEXT: raddle.reshape %[[Y]] sizes(%[[B]], %[[T]])
// CHECK-NEXT: tensor.cast {{.*}} to tensor<2x?x?xf32>
func.func @dynamic(%x: tensor<?x?x64xf8E4M3FN>, %w: tensor<32x64xf8E4M3FN>, %xs: tensor<?x?xf32>, %ws: tensor<32xf32>) -> tensor<2x?x?xf32> {
  %0 = raddle.fp8_rowwise_mm %x, %w, %xs, %ws : (tensor<?x?x64xf8E4M3FN>, tensor<32x64xf8E4M3FN>, tensor<?x?xf32>, tensor<32xf32>) -> tensor<2x?x?xf32>
  return %0 : tensor<2x?x?xf32>
}

// CHECK-LABEL: @already_flat
// CHECK-NEXT: raddle.fp8_rowwise_mm %arg0, %arg0, %arg1, %arg1
// CHECK-NEXT: return
func.func @already_flat(%x: tensor<8x64xf8E4M3FN>, %s: tensor<8xf32>) -> tensor<8x8xbf16> {
  %0 = raddle.fp8_rowwise_mm %x, %x, %s, %s : (tensor<8x64xf8E4M3FN>, tensor<8x64xf8E4M3FN>, tensor<8xf32>, tensor<8xf32>) -> tensor<8x8xbf16>
  return %0 : tensor<8x8xbf16>
}

// CHECK-LABEL: @plain_product
// CHECK-NEXT: raddle.matmul %arg0, %arg1
// CHECK-NEXT: return
func.func @plain_product(%x: tensor<2x8x64xf8E4M3FN>, %w: tensor<64x8xf8E4M3FN>) -> tensor<2x8x8xbf16> {
  %0 = raddle.matmul %x, %w : (tensor<2x8x64xf8E4M3FN>, tensor<64x8xf8E4M3FN>) -> tensor<2x8x8xbf16>
  return %0 : tensor<2x8x8xbf16>
}

// CHECK-LABEL: @block_scales
// CHECK: raddle.fp8_rowwise_mm {{.*}} : (tensor<6x256xf8E4M3FN>, tensor<32x256xf8E4M3FN>, tensor<6x2xf32>, tensor<1x2xf32>) -> tensor<6x32xbf16>
func.func @block_scales(%x: tensor<2x3x256xf8E4M3FN>, %w: tensor<32x256xf8E4M3FN>, %xs: tensor<2x3x2xf32>, %ws: tensor<1x2xf32>) -> tensor<2x3x32xbf16> {
  %0 = raddle.fp8_rowwise_mm %x, %w, %xs, %ws
      : (tensor<2x3x256xf8E4M3FN>, tensor<32x256xf8E4M3FN>, tensor<2x3x2xf32>, tensor<1x2xf32>) -> tensor<2x3x32xbf16>
  return %0 : tensor<2x3x32xbf16>
}
