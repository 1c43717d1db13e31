// RUN: raddle-opt %s --raddle-expand-sorts | FileCheck %s --implicit-check-not="raddle.sort %"

// A half, its sign and its position fit in 32 bits.
// CHECK-LABEL: func @short_rows
//       CHECK:   raddle.sort_keys {{.*}} {span = 128 : i64} : (tensor<4x100xi32>) -> tensor<4x8xi32>
func.func @short_rows(%x: tensor<4x100xf16>) -> (tensor<4x8xf16>, tensor<4x8xi64>) {
  %best, %at = raddle.sort %x {dim = 1, descending} : (tensor<4x100xf16>) -> (tensor<4x8xf16>, tensor<4x8xi64>)
  return %best, %at : tensor<4x8xf16>, tensor<4x8xi64>
}

// CHECK-LABEL: func @long_row
//       CHECK:   raddle.sort_keys {{.*}} {span = 4096 : i64} : (tensor<20000xi64>)
//       CHECK:   raddle.sort_keys {{.*}} {run = 4096 : i64, span = 32768 : i64}
func.func @long_row(%x: tensor<20000xf32>) -> tensor<20000xi64> {
  %values, %at = raddle.sort %x {dim = 0} : (tensor<20000xf32>) -> (tensor<20000xf32>, tensor<20000xi64>)
  return %at : tensor<20000xi64>
}

// Only the maxima of the groups and the four best groups are sorted.
// CHECK-LABEL: func @best_of_many
//       CHECK:   raddle.reduce max {{.*}} -> tensor<512xf32>
//       CHECK:   raddle.sort_keys {{.*}} (tensor<512xi64>) -> tensor<4xi64>
//       CHECK:   raddle.gather
//       CHECK:   raddle.sort_keys {{.*}} (tensor<512xi64>) -> tensor<4xi64>
func.func @best_of_many(%x: tensor<65536xf32>) -> tensor<4xi64> {
  %best, %at = raddle.sort %x {dim = 0, descending} : (tensor<65536xf32>) -> (tensor<4xf32>, tensor<4xi64>)
  return %at : tensor<4xi64>
}

// Positions in rows of 8 are known to be small. Each of the two takes a reduction.
// CHECK-LABEL: func @routing
//   CHECK-NOT:   raddle.sort_keys
// CHECK-COUNT-2: raddle.reduce min
//       CHECK:   raddle.count_sort {{.*}} -> (tensor<128xi32>, tensor<128xi32>, tensor<8xi32>)
func.func @routing(%x: tensor<64x8xf32>) -> tensor<128xi64> {
  %best, %experts = raddle.sort %x {dim = 1, descending} : (tensor<64x8xf32>) -> (tensor<64x2xf32>, tensor<64x2xi64>)
  %pairs = raddle.reshape %experts : (tensor<64x2xi64>) -> tensor<128xi64>
  %sorted, %order = raddle.sort %pairs {dim = 0} : (tensor<128xi64>) -> (tensor<128xi64>, tensor<128xi64>)
  return %order : tensor<128xi64>
}

// CHECK-LABEL: func @sampling
//       CHECK:   raddle.sample {{.*}} tensor<2x128xi64>) -> tensor<2xi64>
func.func @sampling(%x: tensor<2x32768xf32>, %real: tensor<2xf32>, %whole: tensor<2xi64>) -> tensor<2xi64> {
  %y = raddle.sample %x, %real, %whole, %real, %whole
      : (tensor<2x32768xf32>, tensor<2xf32>, tensor<2xi64>, tensor<2xf32>, tensor<2xi64>) -> tensor<2xi64>
  return %y : tensor<2xi64>
}
