// Each op on tensors that replaces a tagged op has the tag. Constants have none.

// DEFINE: %{untagged} = grep -E '= (raddle|arith|math|linalg)\..*tensor<' | not grep -v -e host.tag -e arith.constant
// RUN: raddle-opt %s --raddle-decompose-sdpa --raddle-expand-composites --raddle-split-reductions --raddle-flatten-fp8-batch -o %t
// RUN: FileCheck %s < %t
// RUN: cat %t | %{untagged}
// RUN: raddle-opt %s --raddle-fuse | %{untagged}
// RUN: raddle-opt %s --raddle-decompose-sdpa --raddle-recognize-sdpa | FileCheck %s --check-prefix=BACK
// RUN: raddle-opt %s --convert-raddle-to-linalg | FileCheck %s --check-prefix=LINALG
// RUN: raddle-opt %s --convert-raddle-to-linalg --convert-linalg-to-raddle --raddle-recognize-sdpa | FileCheck %s --check-prefix=BACK

// Nothing is left but products, reductions, views and pointwise ops.
//     CHECK-LABEL: @attention
//       CHECK-NOT:   {{raddle.(sdpa|softmax|additive_mask)}}
//           CHECK:   arith.cmpi sle, {{.*}} : tensor<16x16xi64>
//       CHECK-NOT:   {{raddle.(sdpa|softmax|additive_mask)}}
//   BACK: raddle.sdpa {{.*}}causal, host.tag = 1
// LINALG: linalg.{{.*}}host.tag = 1
func.func @attention(%q: tensor<2x4x16x8xf16>, %k: tensor<2x2x16x8xf16>) -> tensor<2x4x16x8xf16> {
  %y = raddle.sdpa %q, %k, %k {causal, host.tag = 1} : (tensor<2x4x16x8xf16>, tensor<2x2x16x8xf16>, tensor<2x2x16x8xf16>) -> tensor<2x4x16x8xf16>
  return %y : tensor<2x4x16x8xf16>
}

//   CHECK-LABEL: @reduction
// CHECK-COUNT-2:   raddle.reduce sum {{.*}}_note = "mine"{{.*}}host.tag = 2
//          BACK: raddle.reduce sum {{.*}}host.tag = 2
func.func @reduction(%x: tensor<1000000xf32>) -> tensor<f32> {
  %y = raddle.reduce sum %x {dims = array<i64: 0>, host.tag = 2, _note = "mine"} : (tensor<1000000xf32>) -> tensor<f32>
  return %y : tensor<f32>
}

// One dynamic size needs no broadcast to check it.
// CHECK-LABEL: @fp8
//   CHECK-NOT:   raddle.broadcast
//       CHECK:   raddle.fp8_rowwise_mm {{.*}}host.tag = 3
func.func @fp8(%x: tensor<?x32x16xf8E4M3FN>, %w: tensor<8x16xf8E4M3FN>, %xs: tensor<?x32xf32>, %ws: tensor<8xf32>) -> tensor<?x32x8xf32> {
  %y = raddle.fp8_rowwise_mm %x, %w, %xs, %ws {host.tag = 3}
    : (tensor<?x32x16xf8E4M3FN>, tensor<8x16xf8E4M3FN>, tensor<?x32xf32>, tensor<8xf32>) -> tensor<?x32x8xf32>
  return %y : tensor<?x32x8xf32>
}
