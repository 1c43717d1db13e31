// RUN: raddle-opt %s --raddle-expand-composites | FileCheck %s --implicit-check-not=keepdim \
// RUN:   --implicit-check-not=raddle.softmax --implicit-check-not=raddle.quantize

// CHECK-LABEL: @softmax
// CHECK-NEXT: %[[X:.+]] = arith.extf %arg0
// CHECK-NEXT: raddle.reduce max %[[X]] {dims = array<i64: 0>, raddle.schedule = #raddle.schedule<tile = [8, 4], warps = [1]>}
// CHECK-NOT: arith.maximumf
// CHECK: %[[EXP:.+]] = math.exp
// CHECK-NEXT: raddle.reduce sum %[[EXP]] {dims = array<i64: 0>, raddle.schedule =
// CHECK-NOT: arith.maximumf
// CHECK: arith.mulf %[[EXP]]
// CHECK-NEXT: arith.truncf
func.func @softmax(%x: tensor<4x8xf16>) -> tensor<4x8xf16> {
  %0 = raddle.softmax %x {dim = 0, raddle.schedule = #raddle.schedule<tile = [8, 4], warps = [1]>} : (tensor<4x8xf16>) -> tensor<4x8xf16>
  return %0 : tensor<4x8xf16>
}

// CHECK-LABEL: @masked_rows_of_any_length
// CHECK: %[[MAX:.+]] = raddle.reduce max %arg0 {allow_empty, dims = array<i64: 1>}
// CHECK: arith.maximumf %[[MAX]]
// CHECK: %[[SUM:.+]] = raddle.reduce sum
// CHECK: arith.maximumf %[[SUM]]
// CHECK: tensor.cast %{{.+}} : tensor<4x?xf32> to tensor<?x?xf32>
func.func @masked_rows_of_any_length(%x: tensor<4x?xf32>) -> tensor<?x?xf32> {
  %0 = raddle.softmax %x {dim = 1, zero_masked_rows} : (tensor<4x?xf32>) -> tensor<?x?xf32>
  return %0 : tensor<?x?xf32>
}

// CHECK-LABEL: @quantize
// CHECK: %[[SIZES:.+]] = arith.maxnumf
// CHECK-NEXT: %[[MAX:.+]] = raddle.reduce max %[[SIZES]] {dims = array<i64: 2>} : {{.*}} -> tensor<2x4xf32>
// CHECK: arith.minimumf %[[MAX]]
// CHECK: %[[TOP:.+]] = arith.constant dense<5.734400e+04> : tensor<2x4xf32>
// CHECK-NEXT: %[[SCALE:.+]] = arith.divf %{{.+}}, %[[TOP]]
// CHECK: %[[Q:.+]] = arith.truncf {{.*}} to tensor<2x4x8xf8E5M2>
// CHECK-NEXT: return %[[Q]], %[[SCALE]]
func.func @quantize(%x: tensor<2x4x8xbf16>, %bound: tensor<1xf32>) -> (tensor<2x4x8xf8E5M2>, tensor<2x4xf32>) {
  %q, %s = raddle.quantize_fp8_rowwise %x, %bound : (tensor<2x4x8xbf16>, tensor<1xf32>) -> (tensor<2x4x8xf8E5M2>, tensor<2x4xf32>)
  return %q, %s : tensor<2x4x8xf8E5M2>, tensor<2x4xf32>
}

// CHECK-LABEL: @in_a_kernel
// CHECK-NEXT: raddle.kernel
// CHECK-NEXT: raddle.softmax
func.func @in_a_kernel(%x: tensor<8xf32>) -> tensor<8xf32> {
  %0 = raddle.kernel reduction {
    %1 = raddle.softmax %x {dim = 0} : (tensor<8xf32>) -> tensor<8xf32>
    raddle.yield %1 : tensor<8xf32>
  } : tensor<8xf32>
  return %0 : tensor<8xf32>
}
