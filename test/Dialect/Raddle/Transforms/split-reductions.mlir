// RUN: raddle-opt %s --raddle-split-reductions=target=sm_89 --verify-diagnostics -o %t
// RUN: FileCheck %s --implicit-check-not=raddle.reduce < %t

// A second run finds nothing to split.
// RUN: raddle-opt %t --raddle-split-reductions=target=sm_89 | diff %t -

// CHECK-LABEL: @inner
// CHECK-NEXT: %[[CHUNKS:.+]] = raddle.reshape %arg0 : {{.*}} -> tensor<2x256x4096xf16>
// CHECK-NEXT: %[[PARTS:.+]] = raddle.reduce sum %[[CHUNKS]] {dims = array<i64: 2>} : {{.*}} -> tensor<2x256xf32>
// CHECK-NEXT: %[[SUM:.+]] = raddle.reduce sum %[[PARTS]] {dims = array<i64: 1>} : {{.*}} -> tensor<2xf32>
// CHECK-NEXT: arith.truncf %[[SUM]]
func.func @inner(%x: tensor<2x1048576xf16>) -> tensor<2xf16> {
  %0 = raddle.reduce sum %x {dims = array<i64: 1>} : (tensor<2x1048576xf16>) -> tensor<2xf16>
  return %0 : tensor<2xf16>
}

// CHECK-LABEL: @outer
// CHECK-NEXT: raddle.reshape %arg0 : {{.*}} -> tensor<4x1024x4096xf32>
// CHECK-NEXT: raddle.reduce sum {{.*}} -> tensor<4x4096xf32>
// CHECK-NEXT: raddle.reduce sum {{.*}} -> tensor<4096xf32>
// CHECK-NEXT: arith.constant dense<4.096000e+03>
// CHECK-NEXT: arith.divf
func.func @outer(%x: tensor<4096x4096xf32>) -> tensor<4096xf32> {
  %0 = raddle.reduce mean %x {dims = array<i64: 0>} : (tensor<4096x4096xf32>) -> tensor<4096xf32>
  return %0 : tensor<4096xf32>
}

// CHECK-LABEL: @apart_and_ragged
// CHECK-NEXT: raddle.transpose %arg0 {permutation = array<i64: 1, 0, 2>}
// CHECK-NEXT: raddle.reshape {{.*}} -> tensor<3x50035xi8>
// CHECK-NEXT: raddle.pad %{{.+}} {fill = -128 : i8} : {{.*}} -> tensor<3x51200xi8>
// CHECK-NEXT: raddle.reshape {{.*}} -> tensor<3x25x2048xi8>
// CHECK-COUNT-2: raddle.reduce max
func.func @apart_and_ragged(%x: tensor<5x3x10007xi8>) -> tensor<3xi8> {
  %0 = raddle.reduce max %x {dims = array<i64: 2, 0>} : (tensor<5x3x10007xi8>) -> tensor<3xi8>
  return %0 : tensor<3xi8>
}

// CHECK-LABEL: @a_divisor_spares_the_padding
// CHECK-NEXT: raddle.reshape %arg0 : {{.*}} -> tensor<40x2504xi1>
// CHECK-COUNT-2: raddle.reduce any
func.func @a_divisor_spares_the_padding(%x: tensor<100160xi1>) -> tensor<i1> {
  %0 = raddle.reduce any %x {dims = array<i64: 0>} : (tensor<100160xi1>) -> tensor<i1>
  return %0 : tensor<i1>
}

// CHECK-LABEL: @three_levels
// CHECK: raddle.reduce prod {{.*}} : (tensor<262144x16384xbf16>) -> tensor<262144xf32>
// CHECK: raddle.reduce prod {{.*}} : (tensor<128x2048xf32>) -> tensor<128xf32>
// CHECK: raddle.reduce prod {{.*}} : (tensor<128xf32>) -> tensor<f32>
func.func @three_levels(%x: tensor<65536x65536xbf16>) -> tensor<f32> {
  %0 = raddle.reduce prod %x {dims = array<i64: 0, 1>} : (tensor<65536x65536xbf16>) -> tensor<f32>
  return %0 : tensor<f32>
}

// CHECK-LABEL: @first_index
// CHECK: raddle.reduce argmin %[[CHUNKS:.+]] {dims
// CHECK-NEXT: %[[PARTS:.+]] = raddle.reduce min %[[CHUNKS]] {dims
// CHECK: raddle.reduce min %[[PARTS]]
// CHECK: %[[INDICES:.+]] = arith.select
// CHECK-NEXT: raddle.reduce min %[[INDICES]] {{.*}} -> tensor<1xi64>
func.func @first_index(%x: tensor<1x128256xf32>) -> tensor<1xi64> {
  %0 = raddle.reduce argmin %x {dims = array<i64: 1>} : (tensor<1x128256xf32>) -> tensor<1xi64>
  return %0 : tensor<1xi64>
}

// Each chunk's mean and variance, then a guess at the mean, its correction, and Chan's formula.
// CHECK-LABEL: @welford
// CHECK: raddle.reduce mean %[[CHUNKS:.+]] {dims{{.*}} -> tensor<32xf32>
// CHECK: raddle.reduce var %[[CHUNKS]] {correction = 0 : i64{{.*}} -> tensor<32xf32>
// CHECK-COUNT-3: raddle.reduce sum {{.*}} -> tensor<f32>
func.func @welford(%x: tensor<65536xf16>) -> tensor<f16> {
  %0 = raddle.reduce var %x {dims = array<i64: 0>} : (tensor<65536xf16>) -> tensor<f16>
  return %0 : tensor<f16>
}

// CHECK-LABEL: @dynamic_length
// CHECK: raddle.pad %arg0 sizes
// CHECK: raddle.reduce max %{{.+}} {allow_empty, {{.*}} : (tensor<4x213x?xf32>) -> tensor<4x213xf32>
// CHECK: raddle.reduce max
func.func @dynamic_length(%x: tensor<4x?xf32>) -> tensor<4xf32> {
  %0 = raddle.reduce max %x {dims = array<i64: 1>, allow_empty} : (tensor<4x?xf32>) -> tensor<4xf32>
  return %0 : tensor<4xf32>
}

// CHECK-LABEL: @bounds_show_few_outputs
// CHECK: raddle.reduce sum {{.*}} : (tensor<?x32x?xf32>) -> tensor<?x32xf32>
// CHECK: raddle.reduce sum
func.func @bounds_show_few_outputs(%x: tensor<?x?xf32>) -> tensor<?xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %rows = tensor.dim %x, %c0 : tensor<?x?xf32>
  %columns = tensor.dim %x, %c1 : tensor<?x?xf32>
  raddle.assume %rows {max = 8}
  raddle.assume %columns {max = 65536}
  %0 = raddle.reduce sum %x {dims = array<i64: 1>} : (tensor<?x?xf32>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}

// Level one has the producer's ranges, even if the batch may be large.
// CHECK-LABEL: @after_row_reduction
// CHECK: raddle.reduce mean
// CHECK: %[[ABS:.+]] = math.absf
// CHECK: %[[ROWS:.+]] = raddle.reduce max %[[ABS]] {dims = array<i64: 2>} : {{.*}} -> tensor<?x2048xf32>
// CHECK: raddle.reduce max %[[ROWS]] {dims = array<i64: 1>}
func.func @after_row_reduction(%x: tensor<?x2048x4096xf32>, %n: index) -> tensor<?xf32> {
  %mean = raddle.reduce mean %x {dims = array<i64: 2>, keepdim} : (tensor<?x2048x4096xf32>) -> tensor<?x2048x1xf32>
  %means = raddle.broadcast %mean sizes(%n) : (tensor<?x2048x1xf32>) -> tensor<?x2048x4096xf32>
  %centred = arith.subf %x, %means : tensor<?x2048x4096xf32>
  %abs = math.absf %centred : tensor<?x2048x4096xf32>
  %0 = raddle.reduce max %abs {dims = array<i64: 1, 2>} : (tensor<?x2048x4096xf32>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}

// CHECK-LABEL: @after_softmax_and_reshape
// CHECK: raddle.reduce sum {{.*}} : (tensor<2x500x1000xf32>) -> tensor<2x500xf32>
// CHECK: raddle.reduce sum
// CHECK: raddle.reduce max {{.*}} : (tensor<10x100x1000xf32>) -> tensor<10x100xf32>
// CHECK: raddle.reduce max
func.func @after_softmax_and_reshape(%x: tensor<1000x1000xf32>) -> (tensor<2xf32>, tensor<f32>) {
  %p = raddle.softmax %x {dim = 1} : (tensor<1000x1000xf32>) -> tensor<1000x1000xf32>
  %merged = raddle.reshape %p : (tensor<1000x1000xf32>) -> tensor<2x500000xf32>
  %0 = raddle.reduce sum %merged {dims = array<i64: 1>} : (tensor<2x500000xf32>) -> tensor<2xf32>
  %parted = raddle.reshape %p : (tensor<1000x1000xf32>) -> tensor<10x100x1000xf32>
  %1 = raddle.reduce max %parted {dims = array<i64: 0, 1, 2>} : (tensor<10x100x1000xf32>) -> tensor<f32>
  return %0, %1 : tensor<2xf32>, tensor<f32>
}

// Two rows fill the chip no better for the consumer than for the producer.
// CHECK-LABEL: @producer_with_too_few_rows
// CHECK: raddle.reduce sum {{.*}} : (tensor<512x4096xf32>) -> tensor<512xf32>
// CHECK: raddle.reduce sum
func.func @producer_with_too_few_rows(%x: tensor<2x1048576xf32>) -> tensor<f32> {
  %p = raddle.softmax %x {dim = 1} : (tensor<2x1048576xf32>) -> tensor<2x1048576xf32>
  %0 = raddle.reduce sum %p {dims = array<i64: 0, 1>} : (tensor<2x1048576xf32>) -> tensor<f32>
  return %0 : tensor<f32>
}
