// Static counts are those of PyTorch's FlopCounterMode for the same problems.

// RUN: raddle-opt %s --raddle-count-flops --verify-diagnostics | FileCheck %s
// RUN: raddle-opt %s --raddle-count-flops=backward | FileCheck %s --check-prefix=BACKWARD
// RUN: raddle-opt %s --raddle-count-flops=per-op | FileCheck %s --check-prefix=PER-OP

// No pass changes a total.
// RUN: raddle-opt %s --raddle-decompose-sdpa --raddle-count-flops | FileCheck %s
// RUN: raddle-opt %s --raddle-flatten-fp8-batch --raddle-count-flops | FileCheck %s
// RUN: raddle-opt %s --raddle-expand-composites --raddle-count-flops | FileCheck %s
// RUN: raddle-opt %s --raddle-split-reductions --raddle-count-flops | FileCheck %s
// RUN: raddle-opt %s --canonicalize --raddle-count-flops | FileCheck %s
// RUN: raddle-opt %s --raddle-decompose-sdpa --raddle-flatten-fp8-batch --raddle-expand-composites \
// RUN:   --raddle-split-reductions --canonicalize --raddle-count-flops | FileCheck %s

// CHECK: @mm({{.*}} {raddle.flops = 33554432 : i64}
// BACKWARD: @mm({{.*}} {raddle.flops = 33554432 : i64}
func.func @mm(%a: tensor<128x256xf32>, %b: tensor<256x512xf32>) -> tensor<128x512xf32> {
  %0 = raddle.matmul %a, %b : (tensor<128x256xf32>, tensor<256x512xf32>) -> tensor<128x512xf32>
  return %0 : tensor<128x512xf32>
}

// CHECK: @addmm({{.*}} {raddle.flops = 72930 : i64}
// PER-OP-LABEL: @addmm(
// PER-OP: raddle.matmul {{.*}} {raddle.flops = 72930 : i64}
// PER-OP-NOT: raddle.flops
// PER-OP: return
func.func @addmm(%a: tensor<33x65xf32>, %b: tensor<65x17xf32>, %bias: tensor<17xf32>) -> tensor<33x17xf32> {
  %alpha = arith.constant dense<2.0> : tensor<33x17xf32>
  %beta = arith.constant dense<0.5> : tensor<17xf32>
  %0 = raddle.matmul %a, %b : (tensor<33x65xf32>, tensor<65x17xf32>) -> tensor<33x17xf32>
  %1 = arith.mulf %bias, %beta : tensor<17xf32>
  %2 = raddle.broadcast %1 : (tensor<17xf32>) -> tensor<33x17xf32>
  %3 = math.fma %0, %alpha, %2 : tensor<33x17xf32>
  return %3 : tensor<33x17xf32>
}

// CHECK: @linear({{.*}} {raddle.flops = 1453326336 : i64}
func.func @linear(%x: tensor<4x77x768xf16>, %w: tensor<3072x768xf16>, %bias: tensor<3072xf16>) -> tensor<4x77x3072xf16> {
  %wt = raddle.transpose %w {permutation = array<i64: 1, 0>} : (tensor<3072x768xf16>) -> tensor<768x3072xf16>
  %0 = raddle.matmul %x, %wt : (tensor<4x77x768xf16>, tensor<768x3072xf16>) -> tensor<4x77x3072xf16>
  %1 = raddle.broadcast %bias : (tensor<3072xf16>) -> tensor<4x77x3072xf16>
  %2 = arith.addf %0, %1 : tensor<4x77x3072xf16>
  return %2 : tensor<4x77x3072xf16>
}

// CHECK: @bmm_in_a_kernel({{.*}} {raddle.flops = 18874368 : i64}
func.func @bmm_in_a_kernel(%a: tensor<12x128x64xf16>, %b: tensor<12x64x96xf16>) -> tensor<12x128x96xf16> {
  %0 = raddle.kernel matmul {
    %1 = raddle.bmm %a, %b : (tensor<12x128x64xf16>, tensor<12x64x96xf16>) -> tensor<12x128x96xf16>
    raddle.yield %1 : tensor<12x128x96xf16>
  } : tensor<12x128x96xf16>
  return %0 : tensor<12x128x96xf16>
}

// CHECK: @scaled_mm({{.*}} {raddle.flops = 536870912 : i64}
func.func @scaled_mm(%x: tensor<4x16x4096xbf16>, %w: tensor<1024x4096xf8E4M3FN>, %ws: tensor<1024xf32>) -> tensor<4x16x1024xbf16> {
  %q, %s = raddle.quantize_fp8_rowwise %x : (tensor<4x16x4096xbf16>) -> (tensor<4x16x4096xf8E4M3FN>, tensor<4x16xf32>)
  %0 = raddle.fp8_rowwise_mm %q, %w, %s, %ws : (tensor<4x16x4096xf8E4M3FN>, tensor<1024x4096xf8E4M3FN>, tensor<4x16xf32>, tensor<1024xf32>) -> tensor<4x16x1024xbf16>
  return %0 : tensor<4x16x1024xbf16>
}

// CHECK: @attention({{.*}} {raddle.flops = 6442450944 : i64}
// BACKWARD: @attention({{.*}} {raddle.flops = 22548578304 : i64}
func.func @attention(%x: tensor<2x12x1024x64xf16>) -> tensor<2x12x1024x64xf16> {
  %0 = raddle.sdpa %x, %x, %x : (tensor<2x12x1024x64xf16>, tensor<2x12x1024x64xf16>, tensor<2x12x1024x64xf16>) -> tensor<2x12x1024x64xf16>
  return %0 : tensor<2x12x1024x64xf16>
}

// CHECK: @causal_grouped({{.*}} {raddle.flops = 68719476736 : i64}
func.func @causal_grouped(%q: tensor<1x32x2048x128xf16>, %k: tensor<1x8x2048x128xf16>) -> tensor<1x32x2048x128xf16> {
  %0 = raddle.sdpa %q, %k, %k {causal} : (tensor<1x32x2048x128xf16>, tensor<1x8x2048x128xf16>, tensor<1x8x2048x128xf16>) -> tensor<1x32x2048x128xf16>
  return %0 : tensor<1x32x2048x128xf16>
}

// CHECK: @decode({{.*}} {raddle.flops = 268435456 : i64}
func.func @decode(%q: tensor<4x32x1x128xf16>, %k: tensor<4x8x4096x128xf16>) -> tensor<4x32x1x128xf16> {
  %0 = raddle.sdpa %q, %k, %k : (tensor<4x32x1x128xf16>, tensor<4x8x4096x128xf16>, tensor<4x8x4096x128xf16>) -> tensor<4x32x1x128xf16>
  return %0 : tensor<4x32x1x128xf16>
}

// CHECK: @narrow_values({{.*}} {raddle.flops = 153600000 : i64}
// BACKWARD: @narrow_values({{.*}} {raddle.flops = 552960000 : i64}
func.func @narrow_values(%q: tensor<2x4x100x192xf16>, %k: tensor<2x4x300x192xf16>, %v: tensor<2x4x300x128xf16>) -> tensor<2x4x100x128xf16> {
  %0 = raddle.sdpa %q, %k, %v : (tensor<2x4x100x192xf16>, tensor<2x4x300x192xf16>, tensor<2x4x300x128xf16>) -> tensor<2x4x100x128xf16>
  return %0 : tensor<2x4x100x128xf16>
}

// Only stored blocks count: 2 * 16 * 32 * 8 for each.
// CHECK: @block_sparse({{.*}} {raddle.flops = "8192*arg2.dim0"}
func.func @block_sparse(%bias: tensor<8xf16>, %crow: tensor<5xi32>, %col: tensor<?xi32>, %values: tensor<?x16x32xf16>, %dense: tensor<128x8xf16>) -> tensor<64x8xf16> {
  %0 = raddle.addmm_bsr %bias, %crow, %col, %values, %dense : (tensor<8xf16>, tensor<5xi32>, tensor<?xi32>, tensor<?x16x32xf16>, tensor<128x8xf16>) -> tensor<64x8xf16>
  return %0 : tensor<64x8xf16>
}

// CHECK: @dynamic_attention({{.*}} {raddle.flops = "2048*arg0.dim0*arg0.dim2*arg1.dim2"}
func.func @dynamic_attention(%q: tensor<?x8x?x64xf16>, %k: tensor<?x2x?x64xf16>) -> tensor<?x8x?x64xf16> {
  %0 = raddle.sdpa %q, %k, %k {causal} : (tensor<?x8x?x64xf16>, tensor<?x2x?x64xf16>, tensor<?x2x?x64xf16>) -> tensor<?x8x?x64xf16>
  return %0 : tensor<?x8x?x64xf16>
}

// CHECK: @no_products({{.*}} {raddle.flops = 0 : i64}
func.func @no_products(%x: tensor<2x65536xf32>) -> tensor<f32> {
  %0 = raddle.softmax %x {dim = 1} : (tensor<2x65536xf32>) -> tensor<2x65536xf32>
  %1 = raddle.reduce var %0 {dims = array<i64: 0, 1>} : (tensor<2x65536xf32>) -> tensor<f32>
  return %1 : tensor<f32>
}

// The second call's sizes are those that the first returns.
// CHECK: @caller({{.*}} {raddle.flops = "768*arg1.dim0"}
// PER-OP-LABEL: @caller(
// PER-OP: call @twice_the_rows{{.*}} {raddle.flops = "256*arg1.dim0"}
// PER-OP: call @twice_the_rows{{.*}} {raddle.flops = "512*arg1.dim0"}
func.func @caller(%w: tensor<8x16xf32>, %x: tensor<?x8xf32>) -> tensor<?x8xf32> {
  %0 = call @twice_the_rows(%x, %w) : (tensor<?x8xf32>, tensor<8x16xf32>) -> tensor<?x8xf32>
  %1 = call @twice_the_rows(%0, %w) : (tensor<?x8xf32>, tensor<8x16xf32>) -> tensor<?x8xf32>
  return %1 : tensor<?x8xf32>
}

// CHECK: @twice_the_rows({{.*}} {raddle.flops = "256*arg0.dim0"}
func.func @twice_the_rows(%x: tensor<?x8xf32>, %w: tensor<8x16xf32>) -> tensor<?x8xf32> {
  %c0 = arith.constant 0 : index
  %rows = tensor.dim %x, %c0 : tensor<?x8xf32>
  %twice = arith.addi %rows, %rows : index
  %0 = raddle.matmul %x, %w : (tensor<?x8xf32>, tensor<8x16xf32>) -> tensor<?x16xf32>
  %1 = raddle.reshape %0 sizes(%twice) : (tensor<?x16xf32>) -> tensor<?x8xf32>
  return %1 : tensor<?x8xf32>
}

// CHECK: @packed({{.*}} {raddle.flops = 12288 : i64}
func.func @packed(%x: tensor<3x4x64xf16>, %codes: tensor<8x32xi8>, %scales: tensor<8x2xf16>) -> tensor<3x4x8xf16> {
  %0 = raddle.quantized_mm int4 %x, %codes, %scales {block = array<i64: 1, 32>}
      : (tensor<3x4x64xf16>, tensor<8x32xi8>, tensor<8x2xf16>) -> tensor<3x4x8xf16>
  return %0 : tensor<3x4x8xf16>
}

// A byte has two numbers.
// CHECK: @mx({{.*}} {raddle.flops = 4096 : i64}
func.func @mx(%x: tensor<4x32xi8>, %w: tensor<8x32xi8>, %s: tensor<1x1x32x16xi8>) -> tensor<4x8xf16> {
  %0 = raddle.mx_mm %x, %w, %s, %s
      : (tensor<4x32xi8>, tensor<8x32xi8>, tensor<1x1x32x16xi8>, tensor<1x1x32x16xi8>) -> tensor<4x8xf16>
  return %0 : tensor<4x8xf16>
}
