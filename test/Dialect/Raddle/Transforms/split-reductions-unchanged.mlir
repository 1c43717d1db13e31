// Reductions that must stay exactly as they are.

// RUN: raddle-opt %s -o %t
// RUN: raddle-opt %s --raddle-split-reductions --verify-diagnostics | diff %t -
// RUN: raddle-opt %s --raddle-split-reductions --canonicalize --verify-diagnostics | diff %t -

// Only the reduction that would have been split gets the remark.
func.func @keepdim(%x: tensor<4096x4096xf32>) -> tensor<1x1xf32> {
  %mean = raddle.reduce mean %x {dims = array<i64: 1>, keepdim} : (tensor<4096x4096xf32>) -> tensor<4096x1xf32>
  %var = raddle.reduce var %x {dims = array<i64: 1>, correction = 0, keepdim} : (tensor<4096x4096xf32>) -> tensor<4096x1xf32>
  %inverse = math.rsqrt %var : tensor<4096x1xf32>
  %means = raddle.broadcast %mean : (tensor<4096x1xf32>) -> tensor<4096x4096xf32>
  %inverses = raddle.broadcast %inverse : (tensor<4096x1xf32>) -> tensor<4096x4096xf32>
  %centred = arith.subf %x, %means : tensor<4096x4096xf32>
  %normal = arith.mulf %centred, %inverses : tensor<4096x4096xf32>
  %abs = math.absf %normal : tensor<4096x4096xf32>
  // expected-remark @below {{reduction not split, because it has keepdim}}
  %0 = raddle.reduce max %abs {dims = array<i64: 0, 1>, keepdim} : (tensor<4096x4096xf32>) -> tensor<1x1xf32>
  return %0 : tensor<1x1xf32>
}

func.func @short_rows(%x: tensor<2x16384xf32>) -> (tensor<2xf32>, tensor<2x1xf32>) {
  %0 = raddle.reduce sum %x {dims = array<i64: 1>} : (tensor<2x16384xf32>) -> tensor<2xf32>
  %1 = raddle.reduce sum %x {dims = array<i64: 1>, keepdim} : (tensor<2x16384xf32>) -> tensor<2x1xf32>
  return %0, %1 : tensor<2xf32>, tensor<2x1xf32>
}

func.func @many_outputs(%x: tensor<1024x65536xf32>) -> (tensor<1024xf32>, tensor<65536xf32>) {
  %0 = raddle.reduce sum %x {dims = array<i64: 1>} : (tensor<1024x65536xf32>) -> tensor<1024xf32>
  %1 = raddle.reduce sum %x {dims = array<i64: 0>} : (tensor<1024x65536xf32>) -> tensor<65536xf32>
  return %0, %1 : tensor<1024xf32>, tensor<65536xf32>
}

func.func @dynamic_outputs(%x: tensor<?x65536xf32>) -> tensor<?xf32> {
  %0 = raddle.reduce sum %x {dims = array<i64: 1>} : (tensor<?x65536xf32>) -> tensor<?xf32>
  return %0 : tensor<?xf32>
}

func.func @bounded_length(%x: tensor<?xf32>) -> tensor<f32> {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  raddle.assume %n {max = 4096}
  %0 = raddle.reduce sum %x {dims = array<i64: 0>} : (tensor<?xf32>) -> tensor<f32>
  return %0 : tensor<f32>
}

func.func @statistics(%x: tensor<4x?xf32>, %n: index, %y: tensor<32768xf32>) -> (tensor<4x?xf32>, tensor<32768xf32>) {
  %var = raddle.reduce var %x {dims = array<i64: 1>} : (tensor<4x?xf32>) -> tensor<4xf32>
  %root = math.sqrt %var : tensor<4xf32>
  %column = raddle.reshape %root : (tensor<4xf32>) -> tensor<4x1xf32>
  %roots = raddle.broadcast %column sizes(%n) : (tensor<4x1xf32>) -> tensor<4x?xf32>
  %0 = arith.divf %x, %roots : tensor<4x?xf32>
  %max = raddle.reduce max %y {dims = array<i64: 0>} : (tensor<32768xf32>) -> tensor<f32>
  %maxima = raddle.broadcast %max : (tensor<f32>) -> tensor<32768xf32>
  %1 = arith.subf %y, %maxima : tensor<32768xf32>
  return %0, %1 : tensor<4x?xf32>, tensor<32768xf32>
}

func.func @nothing_to_do(%x: tensor<0x65536xf32>) -> (tensor<0xf32>, tensor<f32>, tensor<0x65536xf32>) {
  %0 = raddle.reduce sum %x {dims = array<i64: 1>} : (tensor<0x65536xf32>) -> tensor<0xf32>
  %1 = raddle.reduce sum %x {dims = array<i64: 0, 1>} : (tensor<0x65536xf32>) -> tensor<f32>
  %2 = raddle.reduce sum %x {dims = array<i64>} : (tensor<0x65536xf32>) -> tensor<0x65536xf32>
  return %0, %1, %2 : tensor<0xf32>, tensor<f32>, tensor<0x65536xf32>
}

func.func @scheduled(%x: tensor<65536xf32>) -> (tensor<f32>, tensor<f32>) {
  %0 = raddle.reduce sum %x {dims = array<i64: 0>, raddle.schedule = #raddle.schedule<tile = [1, 1024], warps = [8]>} : (tensor<65536xf32>) -> tensor<f32>
  %1 = raddle.kernel reduction {
    %2 = raddle.reduce max %x {dims = array<i64: 0>} : (tensor<65536xf32>) -> tensor<f32>
    raddle.yield %2 : tensor<f32>
  } : tensor<f32>
  return %0, %1 : tensor<f32>, tensor<f32>
}

func.func @more_elements_than_64_bits_count(%x: tensor<4294967296x4294967296x65536xf32>) -> tensor<f32> {
  %0 = raddle.reduce sum %x {dims = array<i64: 0, 1, 2>} : (tensor<4294967296x4294967296x65536xf32>) -> tensor<f32>
  return %0 : tensor<f32>
}
