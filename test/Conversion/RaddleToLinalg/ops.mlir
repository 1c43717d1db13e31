// RUN: raddle-opt %s --convert-raddle-to-linalg --mlir-print-local-scope \
// RUN: | FileCheck %s --implicit-check-not=' raddle.' --implicit-check-not=f64
// RUN: raddle-opt %s --convert-raddle-to-linalg=expand-fp8=false | FileCheck %s --check-prefix=NATIVE

// CHECK-LABEL: @products_sum_in_f32
// CHECK: %[[ZEROS:.+]] = linalg.fill {{.*}} -> tensor<4x16xf32>
// CHECK: linalg.matmul ins(%arg0, %arg1 : tensor<4x8xf16>, tensor<8x16xf16>) outs(%[[ZEROS]]
// CHECK: arith.truncf {{.*}} : f32 to f16
func.func @products_sum_in_f32(%a: tensor<4x8xf16>, %b: tensor<8x16xf16>) -> tensor<4x16xf16> {
  %c = raddle.matmul %a, %b : (tensor<4x8xf16>, tensor<8x16xf16>) -> tensor<4x16xf16>
  return %c : tensor<4x16xf16>
}

// CHECK-LABEL: @named_ops
// CHECK: tensor.pad
// CHECK: linalg.conv_2d_nchw_fchw {{.*}}raddle.tf32, strides = dense<[2, 1]>
// CHECK: linalg.transpose
// CHECK: tensor.collapse_shape
// CHECK: linalg.batch_matmul
// CHECK: linalg.reduce
// CHECK: linalg.broadcast
// CHECK: tensor.concat
// CHECK: tensor.extract_slice
func.func @named_ops(%x: tensor<2x3x8x4xf32>, %w: tensor<5x3x3x3xf32>) -> tensor<3x4xf32> {
  %0 = raddle.conv %x, %w {padding = array<i64: 1, 1>, steps = array<i64: 2, 1>, tf32}
      : (tensor<2x3x8x4xf32>, tensor<5x3x3x3xf32>) -> tensor<2x5x4x4xf32>
  %1 = raddle.transpose %0 {permutation = array<i64: 0, 1, 3, 2>} : (tensor<2x5x4x4xf32>) -> tensor<2x5x4x4xf32>
  %2 = raddle.bmm %0, %1 : (tensor<2x5x4x4xf32>, tensor<2x5x4x4xf32>) -> tensor<2x5x4x4xf32>
  %3 = raddle.reduce max %2 {dims = array<i64: 0, 1, 2>} : (tensor<2x5x4x4xf32>) -> tensor<4xf32>
  %4 = raddle.broadcast %3 : (tensor<4xf32>) -> tensor<2x4xf32>
  %5 = raddle.concat %4, %4 {dim = 0} : (tensor<2x4xf32>, tensor<2x4xf32>) -> tensor<4x4xf32>
  %6 = raddle.slice %5[1, 0] : (tensor<4x4xf32>) -> tensor<3x4xf32>
  return %6 : tensor<3x4xf32>
}

// CHECK-LABEL: @pointwise_ops_keep_their_type
// CHECK: linalg.add ins(%arg0, %arg0 : tensor<4xbf16>, tensor<4xbf16>)
func.func @pointwise_ops_keep_their_type(%x: tensor<4xbf16>) -> tensor<4xbf16> {
  %y = arith.addf %x, %x fastmath<fast> : tensor<4xbf16>
  return %y : tensor<4xbf16>
}

// CHECK-LABEL: @fp8_casts_are_integer_ops
// CHECK-NOT: arith.truncf
// CHECK: arith.bitcast {{.*}} : i8 to f8E4M3FN
// CHECK: arith.bitcast {{.*}} : f8E4M3FN to i8
// CHECK-NOT: arith.extf
// CHECK: return
// NATIVE-LABEL: @fp8_casts_are_integer_ops
// NATIVE: arith.minimumf
// NATIVE: %[[CLAMPED:.+]] = arith.maximumf
// NATIVE-NEXT: arith.truncf %[[CLAMPED]] : f32 to f8E4M3FN
// NATIVE: arith.extf {{.*}} : f8E4M3FN to f32
func.func @fp8_casts_are_integer_ops(%x: tensor<4xf32>) -> tensor<4xf32> {
  %narrow = arith.truncf %x : tensor<4xf32> to tensor<4xf8E4M3FN>
  %back = arith.extf %narrow : tensor<4xf8E4M3FN> to tensor<4xf32>
  return %back : tensor<4xf32>
}

// CHECK-LABEL: @dynamic_sizes_are_checked
// CHECK: cf.assert {{.*}} "'raddle.assume' op needs a size of at most 64, but it is ?"
// CHECK: cf.assert {{.*}} "'raddle.matmul' op contracted sizes must agree, but are ? and 8"
// CHECK-NOT: cf.assert
// CHECK: tensor.cast {{.*}} : tensor<?x16xf32> to tensor<?x?xf32>
func.func @dynamic_sizes_are_checked(%a: tensor<?x?xf32>, %b: tensor<8x16xf32>) -> tensor<?x?xf32> {
  %c0 = arith.constant 0 : index
  %rows = tensor.dim %a, %c0 : tensor<?x?xf32>
  raddle.assume %rows {max = 64}
  %c = raddle.matmul %a, %b : (tensor<?x?xf32>, tensor<8x16xf32>) -> tensor<?x?xf32>
  return %c : tensor<?x?xf32>
}

// CHECK-LABEL: @only_stored_blocks_are_multiplied
// CHECK: scf.for
// CHECK: cf.assert {{.*}} out of range: crow
// CHECK: scf.for
// CHECK: cf.assert {{.*}} out of range: col
// CHECK: linalg.matmul ins({{.*}} : tensor<2x4xf32>, tensor<4x5xf32>) outs({{.*}} : tensor<2x5xf32>)
func.func @only_stored_blocks_are_multiplied(%bias: tensor<5xf32>, %crow: tensor<4xi32>, %col: tensor<7xi32>,
                                             %values: tensor<7x2x4xf32>, %dense: tensor<16x5xf32>) -> tensor<6x5xf32> {
  %y = raddle.addmm_bsr %bias, %crow, %col, %values, %dense
      : (tensor<5xf32>, tensor<4xi32>, tensor<7xi32>, tensor<7x2x4xf32>, tensor<16x5xf32>) -> tensor<6x5xf32>
  return %y : tensor<6x5xf32>
}

// CHECK-LABEL: @kernels_are_inlined
// CHECK: %[[Y:.*]] = linalg.exp
// CHECK: return %[[Y]]
func.func @kernels_are_inlined(%x: tensor<4xf32>) -> tensor<4xf32> {
  %y = raddle.kernel pointwise {
    %exp = math.exp %x : tensor<4xf32>
    raddle.yield %exp : tensor<4xf32>
  } : tensor<4xf32>
  return %y : tensor<4xf32>
}

// CHECK-LABEL: @other_ops_stay
// CHECK-NEXT: arith.divsi %arg1, %arg1 : i32
// CHECK-NEXT: linalg.exp ins
// CHECK-NEXT: return
func.func @other_ops_stay(%x: tensor<4xf32>, %n: i32) -> (tensor<4xf32>, i32) {
  %one = arith.divsi %n, %n : i32
  %y = linalg.exp {raddle.schedule = #raddle.schedule<tile = [1, 4], warps = [1]>}
      ins(%x : tensor<4xf32>) outs(%x : tensor<4xf32>) -> tensor<4xf32>
  return %y, %one : tensor<4xf32>, i32
}
