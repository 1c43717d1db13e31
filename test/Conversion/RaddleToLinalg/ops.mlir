// RUN: raddle-opt %s --convert-raddle-to-linalg --mlir-print-local-scope | FileCheck %s --implicit-check-not=' raddle.'

// CHECK-LABEL: @products_sum_in_f64
// CHECK: linalg.fill {{.*}} -> tensor<4x16xf64>
// CHECK: affine_map<(d0, d1, d2) -> (d0, d1)>, affine_map<(d0, d1, d2) -> (d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d2)>
// CHECK-SAME: ["parallel", "reduction", "parallel"]
// CHECK: arith.mulf {{.*}} : f64
// CHECK: arith.addf {{.*}} : f64
// CHECK: arith.truncf {{.*}} : f64 to f16
func.func @products_sum_in_f64(%a: tensor<4x8xf16>, %b: tensor<8x16xf16>) -> tensor<4x16xf16> {
  %c = raddle.matmul %a, %b : (tensor<4x8xf16>, tensor<8x16xf16>) -> tensor<4x16xf16>
  return %c : tensor<4x16xf16>
}

// CHECK-LABEL: @pointwise_ops_round
// CHECK: %[[SUM:.*]] = arith.addf %{{[0-9]+}}, %{{[0-9]+}} : f64
// CHECK-NEXT: arith.truncf %[[SUM]] : f64 to bf16
func.func @pointwise_ops_round(%x: tensor<4xbf16>) -> tensor<4xbf16> {
  %y = arith.addf %x, %x fastmath<fast> : tensor<4xbf16>
  return %y : tensor<4xbf16>
}

// CHECK-LABEL: @fp8_casts_are_integer_ops
// CHECK-NOT: arith.truncf
// CHECK: arith.bitcast {{.*}} : i8 to f8E4M3FN
// CHECK: arith.bitcast {{.*}} : f8E4M3FN to i8
// CHECK-NOT: arith.extf
// CHECK: return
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
// CHECK: linalg.generic {{.*}} ins({{.*}} : tensor<2x4xf32>, tensor<4x5xf32>) outs({{.*}} : tensor<2x5xf64>)
func.func @only_stored_blocks_are_multiplied(%bias: tensor<5xf32>, %crow: tensor<4xi32>, %col: tensor<7xi32>,
                                             %values: tensor<7x2x4xf32>, %dense: tensor<16x5xf32>) -> tensor<6x5xf32> {
  %y = raddle.addmm_bsr %bias, %crow, %col, %values, %dense
      : (tensor<5xf32>, tensor<4xi32>, tensor<7xi32>, tensor<7x2x4xf32>, tensor<16x5xf32>) -> tensor<6x5xf32>
  return %y : tensor<6x5xf32>
}

// CHECK-LABEL: @kernels_are_inlined
// CHECK: %[[Y:.*]] = linalg.generic
// CHECK: math.exp {{.*}} : f64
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
