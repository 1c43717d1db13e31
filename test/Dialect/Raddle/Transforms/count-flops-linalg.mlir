// RUN: raddle-opt %s --raddle-count-flops --verify-diagnostics | FileCheck %s
// RUN: raddle-opt %s --convert-linalg-to-raddle --raddle-count-flops --verify-diagnostics | FileCheck %s
// RUN: raddle-opt %s --convert-raddle-to-linalg --raddle-count-flops --verify-diagnostics | FileCheck %s

// CHECK: @patches({{.*}} {raddle.flops = 231211008 : i64}
func.func @patches(%x: tensor<1x3x224x224xf32>, %w: tensor<768x3x16x16xf32>, %y: tensor<1x768x14x14xf32>) {
  %0 = linalg.conv_2d_nchw_fchw {strides = dense<16> : tensor<2xi64>}
      ins(%x, %w : tensor<1x3x224x224xf32>, tensor<768x3x16x16xf32>) outs(%y : tensor<1x768x14x14xf32>) -> tensor<1x768x14x14xf32>
  return
}

// CHECK: @grouped({{.*}} {raddle.flops = 14450688 : i64}
func.func @grouped(%x: tensor<2x4x8x30x30xf32>, %w: tensor<4x16x8x3x3xf32>, %y: tensor<2x4x16x28x28xf32>) {
  %0 = linalg.conv_2d_ngchw_gfchw ins(%x, %w : tensor<2x4x8x30x30xf32>, tensor<4x16x8x3x3xf32>)
      outs(%y : tensor<2x4x16x28x28xf32>) -> tensor<2x4x16x28x28xf32>
  return
}

// CHECK: @transposed({{.*}} {raddle.flops = 1048576 : i64}
func.func @transposed(%x: memref<1x16x8x8xf32>, %w: memref<16x32x4x4xf32>, %y: memref<1x32x18x18xf32>) {
  linalg.generic {
      indexing_maps = [affine_map<(n, f, c, h, w, i, j) -> (n, c, h, w)>, affine_map<(n, f, c, h, w, i, j) -> (c, f, i, j)>,
                       affine_map<(n, f, c, h, w, i, j) -> (n, f, 2 * h + i, 2 * w + j)>],
      iterator_types = ["parallel", "parallel", "reduction", "reduction", "reduction", "reduction", "reduction"]}
      ins(%x, %w : memref<1x16x8x8xf32>, memref<16x32x4x4xf32>) outs(%y : memref<1x32x18x18xf32>) {
  ^bb0(%a: f32, %b: f32, %sum: f32):
    %0 = arith.mulf %a, %b : f32
    %1 = arith.addf %sum, %0 : f32
    linalg.yield %1 : f32
  }
  return
}

// CHECK: @no_product({{.*}} {raddle.flops = 0 : i64}
func.func @no_product(%x: tensor<1x4x4x2xf32>, %window: tensor<2x2xf32>, %y: tensor<1x3x3x2xf32>) {
  %0 = linalg.pooling_nhwc_sum ins(%x, %window : tensor<1x4x4x2xf32>, tensor<2x2xf32>) outs(%y : tensor<1x3x3x2xf32>) -> tensor<1x3x3x2xf32>
  %1 = linalg.mul ins(%0, %0 : tensor<1x3x3x2xf32>, tensor<1x3x3x2xf32>) outs(%y : tensor<1x3x3x2xf32>) -> tensor<1x3x3x2xf32>
  %2 = linalg.softmax dimension(3) ins(%1 : tensor<1x3x3x2xf32>) outs(%y : tensor<1x3x3x2xf32>) -> tensor<1x3x3x2xf32>
  return
}

// CHECK: @layer({{.*}} {raddle.flops = "128*arg0.dim0"}
func.func @layer(%x: tensor<?x8xf32>, %w: tensor<8x8xf32>) -> tensor<?x8xf32> {
  %0 = linalg.matmul ins(%x, %w : tensor<?x8xf32>, tensor<8x8xf32>) outs(%x : tensor<?x8xf32>) -> tensor<?x8xf32>
  return %0 : tensor<?x8xf32>
}

// CHECK: @layers({{.*}} {raddle.flops = "{{128\*arg0.dim0\*arg2 \+ 128\*arg0.dim0|128\*arg0.dim0 \+ 128\*arg0.dim0\*arg2}}"}
func.func @layers(%x: tensor<?x8xf32>, %w: tensor<8x8xf32>, %n: index) -> tensor<?x8xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %0 = scf.for %i = %c0 to %n step %c1 iter_args(%h = %x) -> tensor<?x8xf32> {
    %1 = func.call @layer(%h, %w) : (tensor<?x8xf32>, tensor<8x8xf32>) -> tensor<?x8xf32>
    scf.yield %1 : tensor<?x8xf32>
  }
  %2 = raddle.matmul %0, %w : (tensor<?x8xf32>, tensor<8x8xf32>) -> tensor<?x8xf32>
  return %2 : tensor<?x8xf32>
}

// 3 times 2 x 5 times 4 products of 128, and a loop that never runs.
// CHECK: @nested({{.*}} {raddle.flops = 15360 : i64}
func.func @nested(%x: tensor<4x4xf32>) {
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %c5 = arith.constant 5 : index
  %c8 = arith.constant 8 : index
  scf.for %i = %c1 to %c8 step %c3 {
    scf.forall (%j, %k) in (2, 5) {
      scf.parallel (%l) = (%c1) to (%c5) step (%c1) {
        %0 = raddle.matmul %x, %x : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
      }
    }
  }
  scf.for %i = %c8 to %c1 step %c1 {
    %0 = raddle.matmul %x, %x : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  }
  return
}

// CHECK: @triangle({{.*}} {raddle.flops = "unknown(scf.for)"}
func.func @triangle(%x: tensor<4x4xf32>, %n: index) {
  %c1 = arith.constant 1 : index
  // expected-warning @below {{cannot count the FLOPs of 'scf.for'}}
  scf.for %i = %c1 to %n step %c1 {
    scf.for %j = %c1 to %i step %c1 {
      %0 = raddle.matmul %x, %x : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
    }
  }
  return
}

// CHECK: @attention({{.*}} {raddle.flops = "1536*arg1.dim2"}
func.func @attention(%q: tensor<2x4x3x16xf16>, %k: tensor<2x2x?x16xf16>) -> tensor<2x4x3x16xf16> {
  %0 = raddle.sdpa %q, %k, %k {causal} : (tensor<2x4x3x16xf16>, tensor<2x2x?x16xf16>, tensor<2x2x?x16xf16>) -> tensor<2x4x3x16xf16>
  return %0 : tensor<2x4x3x16xf16>
}

// The op may know a size that its type does not.
// CHECK: @expanded({{.*}} {raddle.flops = 64 : i64}
func.func @expanded(%x: tensor<?xf32>, %w: tensor<4x4xf32>) -> tensor<2x4xf32> {
  %0 = tensor.expand_shape %x [[0, 1]] output_shape [2, 4] : tensor<?xf32> into tensor<?x4xf32>
  %1 = raddle.matmul %0, %w : (tensor<?x4xf32>, tensor<4x4xf32>) -> tensor<2x4xf32>
  return %1 : tensor<2x4xf32>
}

// CHECK: @conditional_size({{.*}} {raddle.flops = "32*arg0.dim0"}
func.func @conditional_size(%x: tensor<?x4xf32>, %w: tensor<4x4xf32>, %short: i1) -> tensor<?x4xf32> {
  scf.if %short {
    %two = tensor.cast %x : tensor<?x4xf32> to tensor<2x4xf32>
  }
  %0 = raddle.matmul %x, %w : (tensor<?x4xf32>, tensor<4x4xf32>) -> tensor<?x4xf32>
  return %0 : tensor<?x4xf32>
}

// CHECK: @from_a_bound(
// CHECK: @from_below_zero({{.*}} {raddle.flops = 640 : i64}
func.func private @from_a_bound(%x: tensor<4x4xf32>, %first: index) {
  %c1 = arith.constant 1 : index
  scf.for %i = %first to %c1 step %c1 {
    %0 = raddle.matmul %x, %x : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  }
  return
}
func.func @from_below_zero(%x: tensor<4x4xf32>) {
  %first = arith.constant -4 : index
  call @from_a_bound(%x, %first) : (tensor<4x4xf32>, index) -> ()
  return
}
