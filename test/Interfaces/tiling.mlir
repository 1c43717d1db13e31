// RUN: raddle-opt %s --transform-interpreter --split-input-file --verify-diagnostics --canonicalize | FileCheck %s

// The GEMM moves into the loop of the softmax, and its tile of rows runs there.
// CHECK-LABEL: @fused
//       CHECK:   scf.for %[[ROW:.*]] = %c0 to %c96 step %c32
//       CHECK:     %[[LHS:.*]] = tensor.extract_slice %arg0[%[[ROW]], 0] [32, 16]
//       CHECK:     %[[SCORES:.*]] = raddle.matmul %[[LHS]], %arg1 {host.tag} {{.*}} -> tensor<32x8xf32>
//       CHECK:     raddle.softmax %[[SCORES]] {{.*}} -> tensor<32x8xf32>
//       CHECK:     tensor.insert_slice
func.func @fused(%x: tensor<96x16xf32>, %w: tensor<16x8xf32>) -> tensor<96x8xf32> {
  %scores = raddle.matmul %x, %w {host.tag} : (tensor<96x16xf32>, tensor<16x8xf32>) -> tensor<96x8xf32>
  %y = raddle.softmax %scores {dim = 1} : (tensor<96x8xf32>) -> tensor<96x8xf32>
  return %y : tensor<96x8xf32>
}

module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %softmax = transform.structured.match ops{["raddle.softmax"]} in %root : (!transform.any_op) -> !transform.any_op
    %tiled, %loop = transform.structured.fuse %softmax tile_sizes [32] : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    transform.yield
  }
}

// -----

// Whole groups of query heads take a slice of the key and value heads.
// CHECK-LABEL: @groups
//       CHECK:   scf.forall
//   CHECK-NOT:     raddle.gather
//       CHECK:     raddle.sdpa {{.*}} {causal} : (tensor<4x16x8xf16>, tensor<1x16x8xf16>, tensor<1x16x8xf16>)
func.func @groups(%q: tensor<8x16x8xf16>, %k: tensor<2x16x8xf16>) -> tensor<8x16x8xf16> {
  %y = raddle.sdpa %q, %k, %k {causal} : (tensor<8x16x8xf16>, tensor<2x16x8xf16>, tensor<2x16x8xf16>) -> tensor<8x16x8xf16>
  return %y : tensor<8x16x8xf16>
}

module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %sdpa = transform.structured.match ops{["raddle.sdpa"]} in %root : (!transform.any_op) -> !transform.any_op
    %tiled, %loop = transform.structured.tile_using_forall %sdpa tile_sizes [4] : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    transform.yield
  }
}

// -----

func.func @reduces(%x: tensor<4x64xf32>) -> tensor<4xf32> {
  // expected-error @+3 {{to tile operation}}
  // expected-error @+2 {{cannot be tiled along loop 1, which reduces}}
  // expected-error @+1 {{failed to generate tiling loops}}
  %y = raddle.reduce sum %x {dims = array<i64: 1>} : (tensor<4x64xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}

module attributes {transform.with_named_sequence} {
  transform.named_sequence @__transform_main(%root: !transform.any_op {transform.readonly}) {
    %reduce = transform.structured.match ops{["raddle.reduce"]} in %root : (!transform.any_op) -> !transform.any_op
    %tiled, %loop = transform.structured.tile_using_for %reduce tile_sizes [0, 16] : (!transform.any_op) -> (!transform.any_op, !transform.any_op)
    transform.yield
  }
}
