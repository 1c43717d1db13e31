// RUN: raddle-opt %s --raddle-fuse --raddle-count-flops | FileCheck %s
// RUN: raddle-opt %s --raddle-fuse --raddle-count-flops=backward 2>&1 | FileCheck %s --check-prefix=AGAIN

// The kernel fills the 3 channels up to 8.
// AGAIN: warning: cannot count the FLOPs of 'raddle.kernel'
// AGAIN: @padded({{.*}} {raddle.flops = "unknown(raddle.kernel)"}
// CHECK: @padded({{.*}} {raddle.flops = "576*arg0.dim0"}
func.func @padded(%x: tensor<?x3x10xf16>, %w: tensor<4x3x3xf16>) -> tensor<?x4x8xf16> {
  %y = raddle.conv %x, %w : (tensor<?x3x10xf16>, tensor<4x3x3xf16>) -> tensor<?x4x8xf16>
  return %y : tensor<?x4x8xf16>
}

// The kernel is a reduction.
// AGAIN: @depthwise({{.*}} {raddle.flops = 192 : i64}
// CHECK: @depthwise({{.*}} {raddle.flops = 192 : i64}
func.func @depthwise(%x: tensor<1x4x10xf32>, %w: tensor<4x1x3xf32>) -> tensor<1x4x8xf32> {
  %y = raddle.conv %x, %w {groups = 4} : (tensor<1x4x10xf32>, tensor<4x1x3xf32>) -> tensor<1x4x8xf32>
  return %y : tensor<1x4x8xf32>
}
