// RUN: raddle-opt %s --raddle-decompose-sdpa | FileCheck %s --implicit-check-not=arith.select --implicit-check-not=raddle.sdpa
// RUN: raddle-opt %s --pass-pipeline='builtin.module(func.func(raddle-decompose-sdpa))' | FileCheck %s

// 8 ops, and the one constant is a scalar.
// CHECK-LABEL: @causal
// CHECK-NEXT: %[[KT:.+]] = raddle.transpose %arg1 {permutation = array<i64: 0, 1, 3, 2>}
// CHECK-NEXT: %[[QK:.+]] = raddle.bmm %arg0, %[[KT]] : {{.*}} -> tensor<1x1x8x8xf32>
// CHECK-NEXT: %[[ONE:.+]] = arith.constant dense<0.353553385> : tensor<f32>
// CHECK-NEXT: %[[SCALE:.+]] = raddle.broadcast %[[ONE]]
// CHECK-NEXT: %[[SCALED:.+]] = arith.mulf %[[QK]], %[[SCALE]]
// CHECK-NEXT: %[[MASK:.+]] = raddle.additive_mask {causal} : () -> tensor<1x1x8x8xf32>
// CHECK-NEXT: %[[MASKED:.+]] = arith.addf %[[SCALED]], %[[MASK]]
// CHECK-NEXT: %[[P:.+]] = raddle.softmax %[[MASKED]] {dim = 3 : i64, zero_masked_rows} : (tensor<1x1x8x8xf32>) -> tensor<1x1x8x8xf16>
// CHECK-NEXT: %[[O:.+]] = raddle.bmm %[[P]], %arg2
// CHECK-NEXT: return %[[O]]
func.func @causal(%q: tensor<1x1x8x8xf16>, %k: tensor<1x1x8x8xf16>, %v: tensor<1x1x8x8xf16>) -> tensor<1x1x8x8xf16> {
  %0 = raddle.sdpa %q, %k, %v {causal} : (tensor<1x1x8x8xf16>, tensor<1x1x8x8xf16>, tensor<1x1x8x8xf16>) -> tensor<1x1x8x8xf16>
  return %0 : tensor<1x1x8x8xf16>
}

// 12 ops with grouped heads and a cache of any length, which is not repeated.
// CHECK-LABEL: @decode
// CHECK-NEXT: arith.constant
// CHECK-NEXT: %[[S:.+]] = tensor.dim %arg1
// CHECK-NEXT: %[[Q:.+]] = raddle.reshape %arg0 : {{.*}} -> tensor<4x2x4x64xbf16>
// CHECK-NEXT: %[[KT:.+]] = raddle.transpose %arg1
// CHECK-NEXT: raddle.bmm %[[Q]], %[[KT]] : {{.*}} -> tensor<4x2x4x?xf32>
// CHECK-NEXT: arith.constant dense<-5.000000e-01> : tensor<f32>
// CHECK-NEXT: raddle.broadcast
// CHECK-NEXT: arith.mulf
// CHECK-NEXT: raddle.additive_mask %arg3 sizes(%[[S]]) : {{.*}} -> tensor<4x8x1x?xf32>
// CHECK-NEXT: raddle.reshape
// CHECK-NEXT: arith.addf
// CHECK-NEXT: %[[P:.+]] = raddle.softmax
// CHECK-NEXT: raddle.bmm %[[P]], %arg2 : {{.*}} -> tensor<4x2x4x32xbf16>
// CHECK-NEXT: raddle.reshape {{.*}} -> tensor<4x8x1x32xbf16>
// CHECK-NEXT: return
func.func @decode(%q: tensor<4x8x1x64xbf16>, %k: tensor<4x2x?x64xbf16>, %v: tensor<4x2x?x32xbf16>, %mask: tensor<1x?xbf16>) -> tensor<4x8x1x32xbf16> {
  %0 = raddle.sdpa %q, %k, %v, %mask {scale = -0.5} : (tensor<4x8x1x64xbf16>, tensor<4x2x?x64xbf16>, tensor<4x2x?x32xbf16>, tensor<1x?xbf16>) -> tensor<4x8x1x32xbf16>
  return %0 : tensor<4x8x1x32xbf16>
}

// 12 ops again, with one triangle for all sequences and heads.
// CHECK-LABEL: @shared_triangle
// CHECK-NEXT: raddle.reshape
// CHECK-NEXT: raddle.transpose
// CHECK-NEXT: raddle.bmm
// CHECK-NEXT: arith.constant
// CHECK-NEXT: raddle.broadcast
// CHECK-NEXT: raddle.additive_mask {causal} : () -> tensor<1x1x4096x4096xf32>
// CHECK-NEXT: raddle.broadcast
// CHECK-NEXT: raddle.reshape
// CHECK-NEXT: math.fma
// CHECK-NEXT: raddle.softmax
// CHECK-NEXT: raddle.bmm
// CHECK-NEXT: raddle.reshape
// CHECK-NEXT: return
func.func @shared_triangle(%q: tensor<8x32x4096x128xf16>, %k: tensor<8x8x4096x128xf16>) -> tensor<8x32x4096x128xf16> {
  %0 = raddle.sdpa %q, %k, %k {causal} : (tensor<8x32x4096x128xf16>, tensor<8x8x4096x128xf16>, tensor<8x8x4096x128xf16>) -> tensor<8x32x4096x128xf16>
  return %0 : tensor<8x32x4096x128xf16>
}

// CHECK-LABEL: @bool_mask_and_causal
// CHECK: raddle.bmm {{.*}} {tf32}
// CHECK: raddle.additive_mask %arg2 {causal} : (tensor<5x7xi1>) -> tensor<1x5x7xf32>
// CHECK-NEXT: raddle.broadcast
// CHECK-NEXT: arith.addf
// CHECK-NEXT: raddle.softmax
// CHECK-NEXT: raddle.bmm {{.*}} {tf32}
func.func @bool_mask_and_causal(%q: tensor<2x5x8xf32>, %k: tensor<2x7x8xf32>, %mask: tensor<5x7xi1>) -> tensor<2x5x8xf32> {
  %0 = raddle.sdpa %q, %k, %k, %mask {causal, tf32} : (tensor<2x5x8xf32>, tensor<2x7x8xf32>, tensor<2x7x8xf32>, tensor<5x7xi1>) -> tensor<2x5x8xf32>
  return %0 : tensor<2x5x8xf32>
}

// CHECK-LABEL: @fp8_without_mask
// CHECK: raddle.bmm %arg0, %{{.+}} : (tensor<2x8x16xf8E4M3FN>, tensor<2x16x8xf8E4M3FN>) -> tensor<2x8x8xf32>
// CHECK-NOT: arith.addf
// CHECK: %[[P:.+]] = raddle.softmax {{.*}} -> tensor<2x8x8xf16>
// CHECK-NEXT: %[[V:.+]] = arith.extf %arg0
// CHECK-NEXT: raddle.bmm %[[P]], %[[V]] : {{.*}} -> tensor<2x8x16xf32>
// CHECK-NEXT: arith.truncf {{.*}} to tensor<2x8x16xbf16>
func.func @fp8_without_mask(%x: tensor<2x8x16xf8E4M3FN>) -> tensor<2x8x16xbf16> {
  %0 = raddle.sdpa %x, %x, %x : (tensor<2x8x16xf8E4M3FN>, tensor<2x8x16xf8E4M3FN>, tensor<2x8x16xf8E4M3FN>) -> tensor<2x8x16xbf16>
  return %0 : tensor<2x8x16xbf16>
}

// CHECK-LABEL: @dynamic
// CHECK: %[[HEADS:.+]] = arith.maxsi
// CHECK: arith.ceildivui %{{.+}}, %[[HEADS]]
// CHECK: math.rsqrt %{{.+}} : f32
// CHECK: tensor.cast %{{.+}} : tensor<?x?x?xf16> to tensor<4x?x64xf16>
func.func @dynamic(%q: tensor<?x?x?xf16>, %k: tensor<?x?x?xf16>) -> tensor<4x?x64xf16> {
  %0 = raddle.sdpa %q, %k, %k : (tensor<?x?x?xf16>, tensor<?x?x?xf16>, tensor<?x?x?xf16>) -> tensor<4x?x64xf16>
  return %0 : tensor<4x?x64xf16>
}

// CHECK-LABEL: @in_a_kernel
// CHECK-NEXT: raddle.kernel
// CHECK-NEXT: raddle.sdpa
func.func @in_a_kernel(%x: tensor<2x8x16xf16>) -> tensor<2x8x16xf16> {
  %0 = raddle.kernel attention {
    %1 = raddle.sdpa %x, %x, %x : (tensor<2x8x16xf16>, tensor<2x8x16xf16>, tensor<2x8x16xf16>) -> tensor<2x8x16xf16>
    raddle.yield %1 : tensor<2x8x16xf16>
  } : tensor<2x8x16xf16>
  return %0 : tensor<2x8x16xf16>
}
