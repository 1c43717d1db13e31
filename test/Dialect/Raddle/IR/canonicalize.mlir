// RUN: raddle-opt %s --canonicalize --verify-diagnostics | FileCheck %s

// CHECK-LABEL: @identities
// CHECK-NEXT: return %arg0
func.func @identities(%x: tensor<?x8xf32>) -> tensor<?x8xf32> {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : tensor<?x8xf32>
  %0 = raddle.reshape %x sizes(%n) : (tensor<?x8xf32>) -> tensor<?x8xf32>
  %1 = raddle.transpose %0 {permutation = array<i64: 0, 1>} : (tensor<?x8xf32>) -> tensor<?x8xf32>
  %2 = raddle.broadcast %1 sizes(%n) : (tensor<?x8xf32>) -> tensor<?x8xf32>
  %3 = raddle.slice %2[0, 0] sizes(%n) : (tensor<?x8xf32>) -> tensor<?x8xf32>
  %4 = raddle.pad %3 sizes(%n) {fill = 0.0 : f32} : (tensor<?x8xf32>) -> tensor<?x8xf32>
  return %4 : tensor<?x8xf32>
}

// CHECK-LABEL: @identity_after_pointwise
// CHECK-NEXT: %[[EXP:.+]] = math.exp
// CHECK-NEXT: return %[[EXP]]
func.func @identity_after_pointwise(%x: tensor<?xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %0 = math.exp %x : tensor<?xf32>
  %1 = raddle.broadcast %0 sizes(%n) : (tensor<?xf32>) -> tensor<?xf32>
  return %1 : tensor<?xf32>
}

// One type is not yet one shape, nor one order.
// CHECK-LABEL: @not_identities
// CHECK: raddle.reshape
// CHECK-NEXT: raddle.transpose
// CHECK-NEXT: raddle.slice
// CHECK-NEXT: raddle.pad
func.func @not_identities(%x: tensor<?x?xf32>, %n: index, %m: index) -> tensor<?x?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %rows = tensor.dim %x, %c0 : tensor<?x?xf32>
  %columns = tensor.dim %x, %c1 : tensor<?x?xf32>
  %0 = raddle.reshape %x sizes(%columns, %rows) : (tensor<?x?xf32>) -> tensor<?x?xf32>
  %1 = raddle.transpose %0 {permutation = array<i64: 1, 0>} : (tensor<?x?xf32>) -> tensor<?x?xf32>
  %2 = raddle.slice %1[0, 0] sizes(%n, %columns) : (tensor<?x?xf32>) -> tensor<?x?xf32>
  %3 = raddle.pad %2 sizes(%m, %columns) {fill = 0.0 : f32} : (tensor<?x?xf32>) -> tensor<?x?xf32>
  return %3 : tensor<?x?xf32>
}

// CHECK-LABEL: @chains
// CHECK-NEXT: raddle.reshape %arg0 : (tensor<2x1x12xf32>) -> tensor<4x6xf32>
// CHECK-NEXT: raddle.transpose %arg0 {permutation = array<i64: 2, 1, 0>}
// CHECK-NEXT: raddle.broadcast %arg0 : (tensor<2x1x12xf32>) -> tensor<5x2x3x12xf32>
// CHECK-NEXT: raddle.slice %arg0[1, 0, 3] {steps = array<i64: 1, 1, 6>}
// CHECK-NEXT: raddle.pad %arg0 {fill = 1.0{{.*}} -> tensor<3x1x16xf32>
// CHECK-NEXT: return
func.func @chains(%x: tensor<2x1x12xf32>)
    -> (tensor<4x6xf32>, tensor<12x1x2xf32>, tensor<5x2x3x12xf32>, tensor<1x1x2xf32>, tensor<3x1x16xf32>) {
  %r0 = raddle.reshape %x : (tensor<2x1x12xf32>) -> tensor<24xf32>
  %r1 = raddle.reshape %r0 : (tensor<24xf32>) -> tensor<4x6xf32>
  %t0 = raddle.transpose %x {permutation = array<i64: 1, 2, 0>} : (tensor<2x1x12xf32>) -> tensor<1x12x2xf32>
  %t1 = raddle.transpose %t0 {permutation = array<i64: 1, 0, 2>} : (tensor<1x12x2xf32>) -> tensor<12x1x2xf32>
  %b0 = raddle.broadcast %x : (tensor<2x1x12xf32>) -> tensor<2x3x12xf32>
  %b1 = raddle.broadcast %b0 : (tensor<2x3x12xf32>) -> tensor<5x2x3x12xf32>
  %s0 = raddle.slice %x[1, 0, 1] {steps = array<i64: 1, 1, 2>} : (tensor<2x1x12xf32>) -> tensor<1x1x6xf32>
  %s1 = raddle.slice %s0[0, 0, 1] {steps = array<i64: 1, 1, 3>} : (tensor<1x1x6xf32>) -> tensor<1x1x2xf32>
  %p0 = raddle.pad %x {fill = 1.0 : f32} : (tensor<2x1x12xf32>) -> tensor<3x1x12xf32>
  %p1 = raddle.pad %p0 {fill = 1.0 : f32} : (tensor<3x1x12xf32>) -> tensor<3x1x16xf32>
  return %r1, %t1, %b1, %s1, %p1
      : tensor<4x6xf32>, tensor<12x1x2xf32>, tensor<5x2x3x12xf32>, tensor<1x1x2xf32>, tensor<3x1x16xf32>
}

// The inner op has another fill, makes a 1 static, or bounds the outer one.
// CHECK-LABEL: @not_chains
// CHECK-COUNT-2: raddle.pad
// CHECK-COUNT-2: raddle.broadcast
// CHECK-COUNT-2: raddle.slice
func.func @not_chains(%x: tensor<?xf32>, %n: index) -> (tensor<16xf32>, tensor<8xf32>, tensor<4xf32>) {
  %p0 = raddle.pad %x {fill = 1.0 : f32} : (tensor<?xf32>) -> tensor<8xf32>
  %p1 = raddle.pad %p0 {fill = 2.0 : f32} : (tensor<8xf32>) -> tensor<16xf32>
  %b0 = raddle.broadcast %x : (tensor<?xf32>) -> tensor<1xf32>
  %b1 = raddle.broadcast %b0 : (tensor<1xf32>) -> tensor<8xf32>
  %s0 = raddle.slice %x[1] sizes(%n) : (tensor<?xf32>) -> tensor<?xf32>
  %s1 = raddle.slice %s0[2] : (tensor<?xf32>) -> tensor<4xf32>
  return %p1, %b1, %s1 : tensor<16xf32>, tensor<8xf32>, tensor<4xf32>
}

// CHECK-LABEL: @constant_sizes
// CHECK-NEXT: %[[IOTA:.+]] = raddle.iota {dim = 0 : i64} : tensor<4x8xi32>
// CHECK-NEXT: %[[SLICE:.+]] = raddle.slice %[[IOTA]][0, 4] sizes(%arg0) : (tensor<4x8xi32>) -> tensor<?x4xi32>
// CHECK-NEXT: tensor.cast %[[SLICE]] : tensor<?x4xi32> to tensor<?x?xi32>
func.func @constant_sizes(%n: index) -> tensor<?x?xi32> {
  %c4 = arith.constant 4 : index
  %0 = raddle.iota sizes(%c4) {dim = 0} : tensor<?x8xi32>
  %1 = raddle.slice %0[0, %c4] sizes(%n, %c4) : (tensor<?x8xi32>) -> tensor<?x?xi32>
  return %1 : tensor<?x?xi32>
}

// These fail when they run, which they may never do.
// CHECK-LABEL: @wrong_sizes_stay_dynamic
// CHECK: raddle.reshape %arg0 sizes(%c5) : (tensor<8xf32>) -> tensor<?xf32>
// CHECK: raddle.broadcast %arg0 sizes(%c-1)
// CHECK: raddle.broadcast %cast : (tensor<?xf32>) -> tensor<8xf32>
func.func @wrong_sizes_stay_dynamic(%x: tensor<8xf32>, %one: tensor<1xf32>) -> (tensor<?xf32>, tensor<?x8xf32>, tensor<8xf32>) {
  %c5 = arith.constant 5 : index
  %negative = arith.constant -1 : index
  %0 = raddle.reshape %x sizes(%c5) : (tensor<8xf32>) -> tensor<?xf32>
  %1 = raddle.broadcast %x sizes(%negative) : (tensor<8xf32>) -> tensor<?x8xf32>
  %hidden = tensor.cast %one : tensor<1xf32> to tensor<?xf32>
  %2 = raddle.broadcast %hidden : (tensor<?xf32>) -> tensor<8xf32>
  return %0, %1, %2 : tensor<?xf32>, tensor<?x8xf32>, tensor<8xf32>
}

// CHECK-LABEL: @dims
// CHECK-NOT: raddle.
// CHECK-DAG: %[[M:.+]] = tensor.dim %arg0, %c1
// CHECK-DAG: %[[N:.+]] = tensor.dim %arg1, %c1
// CHECK-NOT: raddle.
// CHECK: return %[[N]], %[[M]], %arg2
func.func @dims(%a: tensor<?x?x?xf32>, %b: tensor<?x?xf32>, %n: index) -> (index, index, index) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %0 = raddle.matmul %a, %b : (tensor<?x?x?xf32>, tensor<?x?xf32>) -> tensor<?x?x?xf32>
  %1 = raddle.softmax %0 {dim = 2} : (tensor<?x?x?xf32>) -> tensor<?x?x?xf32>
  %2 = raddle.reduce sum %1 {dims = array<i64: 0>} : (tensor<?x?x?xf32>) -> tensor<?x?xf32>
  %3 = raddle.transpose %2 {permutation = array<i64: 1, 0>} : (tensor<?x?xf32>) -> tensor<?x?xf32>
  %4 = raddle.reshape %3 sizes(%n) : (tensor<?x?xf32>) -> tensor<4x?xf32>
  %d0 = tensor.dim %3, %c0 : tensor<?x?xf32>
  %d1 = tensor.dim %3, %c1 : tensor<?x?xf32>
  %d2 = tensor.dim %4, %c1 : tensor<4x?xf32>
  return %d0, %d1, %d2 : index, index, index
}

// CHECK-LABEL: @dim_of_fp8_product
// CHECK: %[[N:.+]] = tensor.dim %arg1, %c0
// CHECK-NEXT: return %[[N]]
func.func @dim_of_fp8_product(%a: tensor<4x?xf8E4M3FN>, %b: tensor<?x?xf8E4M3FN>, %s: tensor<?xf32>) -> index {
  %c1 = arith.constant 1 : index
  %0 = raddle.fp8_rowwise_mm %a, %b, %s, %s : (tensor<4x?xf8E4M3FN>, tensor<?x?xf8E4M3FN>, tensor<?xf32>, tensor<?xf32>) -> tensor<4x?xf32>
  %n = tensor.dim %0, %c1 : tensor<4x?xf32>
  return %n : index
}

// CHECK-LABEL: @keepdim_stays
// CHECK-NEXT: raddle.reduce sum %arg0 {dims = array<i64: 1>, keepdim}
// CHECK-NEXT: raddle.reshape
func.func @keepdim_stays(%x: tensor<4x8xf32>) -> tensor<4xf32> {
  %0 = raddle.reduce sum %x {dims = array<i64: 1>, keepdim} : (tensor<4x8xf32>) -> tensor<4x1xf32>
  %1 = raddle.reshape %0 : (tensor<4x1xf32>) -> tensor<4xf32>
  return %1 : tensor<4xf32>
}

// CHECK-LABEL: @rounding_stays
// CHECK-NEXT: arith.truncf %arg0 : tensor<8xf32> to tensor<8xf16>
// CHECK-NEXT: arith.extf
// CHECK-NEXT: arith.truncf %{{.+}} : tensor<8xf16> to tensor<8xf8E4M3FN>
// CHECK-NEXT: raddle.reduce sum %{{.+}} : (tensor<8xf32>) -> tensor<f32>
func.func @rounding_stays(%x: tensor<8xf32>) -> (tensor<f32>, tensor<8xf8E4M3FN>) {
  %half = arith.truncf %x : tensor<8xf32> to tensor<8xf16>
  %back = arith.extf %half : tensor<8xf16> to tensor<8xf32>
  %twice = arith.truncf %half : tensor<8xf16> to tensor<8xf8E4M3FN>
  %sum = raddle.reduce sum %back {dims = array<i64: 0>} : (tensor<8xf32>) -> tensor<f32>
  return %sum, %twice : tensor<f32>, tensor<8xf8E4M3FN>
}
