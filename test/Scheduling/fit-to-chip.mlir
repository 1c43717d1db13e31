// RUN: raddle-opt %s --split-input-file --verify-diagnostics --raddle-fit-to-chip=target=sm_80 | FileCheck %s
// RUN: not raddle-opt %s --raddle-fit-to-chip=target=sm_70 2>&1 | FileCheck %s --check-prefix=UNKNOWN

// UNKNOWN: error: unknown target 'sm_70'; the targets are sm_80

func.func @fp8(%x: tensor<4x16xf8E4M3FN>, %s: tensor<4xf32>) -> tensor<4x4xbf16> {
  // expected-error @below {{'raddle.fp8_rowwise_mm' op needs fp8 tensor cores, which sm_80 lacks; the targets that have them are sm_89, sm_90a, sm_100, sm_100f, sm_120, sm_120f}}
  %y = raddle.fp8_rowwise_mm %x, %x, %s, %s
      : (tensor<4x16xf8E4M3FN>, tensor<4x16xf8E4M3FN>, tensor<4xf32>, tensor<4xf32>) -> tensor<4x4xbf16>
  return %y : tensor<4x4xbf16>
}

// -----

// Few queries may have wider heads.
// CHECK-LABEL: @head_sizes
//  CHECK-NEXT:   raddle.sdpa
//  CHECK-NEXT:   raddle.sdpa
//   CHECK-NOT:   raddle.sdpa
//       CHECK:   raddle.softmax
//       CHECK:   raddle.softmax
!fits = tensor<1x400x256xf16>
!few = tensor<1x4x576xf16>
!many = tensor<1x400x257xf16>
!wide = tensor<1x4x577xf16>
func.func @head_sizes(%a: !fits, %b: !few, %c: !many, %d: !wide) -> (!fits, !few, !many, !wide) {
  %w = raddle.sdpa %a, %a, %a : (!fits, !fits, !fits) -> !fits
  %x = raddle.sdpa %b, %b, %b : (!few, !few, !few) -> !few
  // expected-remark @below {{attention is decomposed, because its head sizes are not known to be at most 256}}
  %y = raddle.sdpa %c, %c, %c : (!many, !many, !many) -> !many
  // expected-remark @below {{or at most 576 in 16 bits with few queries}}
  %z = raddle.sdpa %d, %d, %d : (!wide, !wide, !wide) -> !wide
  return %w, %x, %y, %z : !fits, !few, !many, !wide
}
