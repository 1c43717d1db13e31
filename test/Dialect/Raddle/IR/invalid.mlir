// RUN: raddle-opt %s --split-input-file --verify-diagnostics

// Each case breaks the constraint of RaddleOps.td that it is named after.

func.func @sdpa_c1(%a: tensor<8x16xf16>, %b: tensor<8x16xf16>, %c: tensor<8x16xf16>) {
  // expected-error @below {{query must have rank 3 or more, but has shape [8, 16]}}
  %0 = raddle.sdpa %a, %b, %c : (tensor<8x16xf16>, tensor<8x16xf16>, tensor<8x16xf16>) -> tensor<8x16xf16>
  return
}

// -----

func.func @sdpa_c1_key(%a: tensor<2x4x8x16xf16>, %b: tensor<4x8x16xf16>, %c: tensor<2x4x8x16xf16>) {
  // expected-error @below {{key must have rank 4, but has shape [4, 8, 16]}}
  %0 = raddle.sdpa %a, %b, %c : (tensor<2x4x8x16xf16>, tensor<4x8x16xf16>, tensor<2x4x8x16xf16>) -> tensor<2x4x8x16xf16>
  return
}

// -----

func.func @sdpa_c2(%a: tensor<2x4x8x16xf16>, %b: tensor<2x4x8x16xf16>, %c: tensor<3x4x8x16xf16>) {
  // expected-error @below {{leading sizes of value must be 1 or those of query, [2], but are [3]}}
  %0 = raddle.sdpa %a, %b, %c : (tensor<2x4x8x16xf16>, tensor<2x4x8x16xf16>, tensor<3x4x8x16xf16>) -> tensor<2x4x8x16xf16>
  return
}

// -----

func.func @sdpa_c3(%a: tensor<2x4x8x16xf16>, %b: tensor<2x3x8x16xf16>, %c: tensor<2x4x8x16xf16>) {
  // expected-error @below {{the 3 heads of key must divide those of query [2, 4, 8, 16]}}
  %0 = raddle.sdpa %a, %b, %c : (tensor<2x4x8x16xf16>, tensor<2x3x8x16xf16>, tensor<2x4x8x16xf16>) -> tensor<2x4x8x16xf16>
  return
}

// -----

func.func @sdpa_c3_no_heads(%a: tensor<2x4x8x16xf16>, %b: tensor<2x0x8x16xf16>, %c: tensor<2x4x8x16xf16>) {
  // expected-error @below {{the 0 heads of key must divide}}
  %0 = raddle.sdpa %a, %b, %c : (tensor<2x4x8x16xf16>, tensor<2x0x8x16xf16>, tensor<2x4x8x16xf16>) -> tensor<2x4x8x16xf16>
  return
}

// -----

func.func @sdpa_c4(%a: tensor<2x4x8x16xf16>, %b: tensor<2x4x8x32xf16>, %c: tensor<2x4x8x16xf16>) {
  // expected-error @below {{head sizes must agree, but query has 16 and key has 32}}
  %0 = raddle.sdpa %a, %b, %c : (tensor<2x4x8x16xf16>, tensor<2x4x8x32xf16>, tensor<2x4x8x16xf16>) -> tensor<2x4x8x16xf16>
  return
}

// -----

func.func @sdpa_c4_length(%a: tensor<2x4x8x16xf16>, %b: tensor<2x4x8x16xf16>, %c: tensor<2x4x9x16xf16>) {
  // expected-error @below {{lengths must agree, but key has 8 rows and value has 9}}
  %0 = raddle.sdpa %a, %b, %c : (tensor<2x4x8x16xf16>, tensor<2x4x8x16xf16>, tensor<2x4x9x16xf16>) -> tensor<2x4x8x16xf16>
  return
}

// -----

func.func @sdpa_c5(%a: tensor<2x4x8x16xf16>, %b: tensor<2x4x8x16xf16>, %c: tensor<2x4x8x16xf16>, %d: tensor<8x7xi1>) {
  // expected-error @below {{mask of shape [8, 7] does not broadcast to [2, 4, 8, 8]}}
  %0 = raddle.sdpa %a, %b, %c, %d : (tensor<2x4x8x16xf16>, tensor<2x4x8x16xf16>, tensor<2x4x8x16xf16>, tensor<8x7xi1>) -> tensor<2x4x8x16xf16>
  return
}

// -----

func.func @sdpa_c6(%a: tensor<2x4x8x16xf16>, %b: tensor<2x4x8x16xf16>, %c: tensor<2x4x8x?xf16>) {
  // expected-error @below {{result must have shape [2, 4, 8, ?], but has [2, 4, 9, 16]}}
  %0 = raddle.sdpa %a, %b, %c : (tensor<2x4x8x16xf16>, tensor<2x4x8x16xf16>, tensor<2x4x8x?xf16>) -> tensor<2x4x9x16xf16>
  return
}

// -----

func.func @sdpa_c7(%a: tensor<2x4x8x16xf16>, %b: tensor<2x4x8x16xf16>, %c: tensor<2x4x8x16xf16>) {
  // expected-error @below {{result must be f32 or have the operands' type 'f16', but has 'bf16'}}
  %0 = raddle.sdpa %a, %b, %c : (tensor<2x4x8x16xf16>, tensor<2x4x8x16xf16>, tensor<2x4x8x16xf16>) -> tensor<2x4x8x16xbf16>
  return
}

// -----

func.func @sdpa_c8(%a: tensor<2x4x8x16xf16>, %b: tensor<2x4x8x16xf16>, %c: tensor<2x4x8x16xf16>) {
  // expected-error @below {{tf32 needs f32 operands, but they are 'f16'}}
  %0 = raddle.sdpa %a, %b, %c {tf32} : (tensor<2x4x8x16xf16>, tensor<2x4x8x16xf16>, tensor<2x4x8x16xf16>) -> tensor<2x4x8x16xf16>
  return
}

// -----

func.func @sdpa_c9(%a: tensor<2x4x8x16xf16>, %n: tensor<4xi32>) {
  // expected-error @below {{lengths of shape [4] does not broadcast to [2]}}
  %0 = raddle.sdpa %a, %a, %a lengths(%n) : (tensor<2x4x8x16xf16>, tensor<2x4x8x16xf16>, tensor<2x4x8x16xf16>, tensor<4xi32>) -> tensor<2x4x8x16xf16>
  return
}

// -----

func.func @sdpa_c10(%a: tensor<2x4x8x16xf16>) {
  // expected-error @below {{offset, from_end and window need causal}}
  %0 = raddle.sdpa %a, %a, %a {window = 4} : (tensor<2x4x8x16xf16>, tensor<2x4x8x16xf16>, tensor<2x4x8x16xf16>) -> tensor<2x4x8x16xf16>
  return
}

// -----

func.func @sdpa_c11(%a: tensor<2x4x8x16xf16>, %x: tensor<8xi32>) {
  // expected-error @below {{score must take 'f32', 'i32' and yield 'f32'}}
  %0 = raddle.sdpa %a, %a, %a score(%x) {
  ^bb0(%s: f32):
    raddle.yield %s : f32
  } : (tensor<2x4x8x16xf16>, tensor<2x4x8x16xf16>, tensor<2x4x8x16xf16>, tensor<8xi32>) -> tensor<2x4x8x16xf16>
  return
}

// -----

func.func @sdpa_c13(%a: tensor<1x4x8xf32>) {
  // expected-error @below {{cannot have both nan_masked_rows and zero_nan_rows}}
  %0 = raddle.sdpa %a, %a, %a {nan_masked_rows, zero_nan_rows} : (tensor<1x4x8xf32>, tensor<1x4x8xf32>, tensor<1x4x8xf32>) -> tensor<1x4x8xf32>
  return
}

// -----

func.func @sdpa_c12(%a: tensor<2x4x8x16xf16>) {
  // expected-error @+3 {{cannot be part of a score}}
  %0 = raddle.sdpa %a, %a, %a score() {
  ^bb0(%s: f32):
    %wide = arith.extf %s : f32 to f64
    raddle.yield %s : f32
  } : (tensor<2x4x8x16xf16>, tensor<2x4x8x16xf16>, tensor<2x4x8x16xf16>) -> tensor<2x4x8x16xf16>
  return
}

// -----

func.func @sdpa_empty_window(%a: tensor<2x4x8x16xf16>) {
  // expected-error @below {{minimum value is 1}}
  %0 = raddle.sdpa %a, %a, %a {causal, window = 0} : (tensor<2x4x8x16xf16>, tensor<2x4x8x16xf16>, tensor<2x4x8x16xf16>) -> tensor<2x4x8x16xf16>
  return
}

// -----

func.func @sdpa_integer_mask(%a: tensor<2x4x8x16xf16>, %b: tensor<2x4x8x16xf16>, %c: tensor<2x4x8x16xf16>, %d: tensor<8x8xi32>) {
  // expected-error @below {{operand #3 must be ranked tensor of}}
  %0 = raddle.sdpa %a, %b, %c, %d : (tensor<2x4x8x16xf16>, tensor<2x4x8x16xf16>, tensor<2x4x8x16xf16>, tensor<8x8xi32>) -> tensor<2x4x8x16xf16>
  return
}

// -----

func.func @bmm_c1(%a: tensor<2x4x8xf16>, %b: tensor<8x4xf16>) {
  // expected-error @below {{rhs must have rank 3, but has shape [8, 4]}}
  %0 = raddle.bmm %a, %b : (tensor<2x4x8xf16>, tensor<8x4xf16>) -> tensor<2x4x4xf16>
  return
}

// -----

func.func @bmm_c2(%a: tensor<2x4x8xf16>, %b: tensor<1x8x4xf16>) {
  // expected-error @below {{batch sizes must agree, but lhs has [2] and rhs has [1]}}
  %0 = raddle.bmm %a, %b : (tensor<2x4x8xf16>, tensor<1x8x4xf16>) -> tensor<2x4x4xf16>
  return
}

// -----

func.func @bmm_c3(%a: tensor<?x4x8xf16>, %b: tensor<?x9x4xf16>) {
  // expected-error @below {{contracted sizes must agree, but lhs has 8 and rhs has 9}}
  %0 = raddle.bmm %a, %b : (tensor<?x4x8xf16>, tensor<?x9x4xf16>) -> tensor<?x4x4xf16>
  return
}

// -----

func.func @bmm_c4(%a: tensor<2x4x8xf16>, %b: tensor<2x8x5xf16>) {
  // expected-error @below {{result must have shape [2, 4, 5], but has [2, 5, 4]}}
  %0 = raddle.bmm %a, %b : (tensor<2x4x8xf16>, tensor<2x8x5xf16>) -> tensor<2x5x4xf16>
  return
}

// -----

func.func @bmm_c5(%a: tensor<2x4x8xf32>, %b: tensor<2x8x4xf32>) {
  // expected-error @below {{operands' type 'f32', but has 'f16'}}
  %0 = raddle.bmm %a, %b : (tensor<2x4x8xf32>, tensor<2x8x4xf32>) -> tensor<2x4x4xf16>
  return
}

// -----

func.func @bmm_c6(%a: tensor<2x4x8xbf16>, %b: tensor<2x8x4xbf16>) {
  // expected-error @below {{tf32 needs f32 operands, but they are 'bf16'}}
  %0 = raddle.bmm %a, %b {tf32} : (tensor<2x4x8xbf16>, tensor<2x8x4xbf16>) -> tensor<2x4x4xf32>
  return
}

// -----

func.func @matmul_c1(%a: tensor<4x8xf16>, %b: tensor<2x8x4xf16>) {
  // expected-error @below {{rhs must have rank 2, but has shape [2, 8, 4]}}
  %0 = raddle.matmul %a, %b : (tensor<4x8xf16>, tensor<2x8x4xf16>) -> tensor<4x4xf16>
  return
}

// -----

func.func @matmul_c2(%a: tensor<4x8xf16>, %b: tensor<7x4xf16>) {
  // expected-error @below {{contracted sizes must agree, but lhs has 8 and rhs has 7}}
  %0 = raddle.matmul %a, %b : (tensor<4x8xf16>, tensor<7x4xf16>) -> tensor<4x4xf16>
  return
}

// -----

func.func @matmul_c3(%a: tensor<3x4x8xf16>, %b: tensor<8x5xf16>) {
  // expected-error @below {{result must have shape [3, 4, 5], but has [12, 5]}}
  %0 = raddle.matmul %a, %b : (tensor<3x4x8xf16>, tensor<8x5xf16>) -> tensor<12x5xf16>
  return
}

// -----

func.func @matmul_c4(%a: tensor<4x8xbf16>, %b: tensor<8x4xbf16>) {
  // expected-error @below {{operands' type 'bf16', but has 'f16'}}
  %0 = raddle.matmul %a, %b : (tensor<4x8xbf16>, tensor<8x4xbf16>) -> tensor<4x4xf16>
  return
}

// -----

func.func @matmul_c5(%a: tensor<4x8xf16>, %b: tensor<8x4xf16>) {
  // expected-error @below {{tf32 needs f32 operands, but they are 'f16'}}
  %0 = raddle.matmul %a, %b {tf32} : (tensor<4x8xf16>, tensor<8x4xf16>) -> tensor<4x4xf16>
  return
}

// -----

func.func @addmm_bsr_c1(%a: tensor<8xf16>, %b: tensor<3xi32>, %c: tensor<5xi32>, %d: tensor<5x256xf16>, %e: tensor<64x8xf16>) {
  // expected-error @below {{values must have rank 3, but has shape [5, 256]}}
  %0 = raddle.addmm_bsr %a, %b, %c, %d, %e : (tensor<8xf16>, tensor<3xi32>, tensor<5xi32>, tensor<5x256xf16>, tensor<64x8xf16>) -> tensor<32x8xf16>
  return
}

// -----

func.func @addmm_bsr_c2(%a: tensor<8xf16>, %b: tensor<3xi32>, %c: tensor<4xi32>, %d: tensor<5x16x16xf16>, %e: tensor<64x8xf16>) {
  // expected-error @below {{col has 4 indices, but values has 5 blocks}}
  %0 = raddle.addmm_bsr %a, %b, %c, %d, %e : (tensor<8xf16>, tensor<3xi32>, tensor<4xi32>, tensor<5x16x16xf16>, tensor<64x8xf16>) -> tensor<32x8xf16>
  return
}

// -----

func.func @addmm_bsr_c3(%a: tensor<8xf16>, %b: tensor<3xi32>, %c: tensor<5xi32>, %d: tensor<5x16x16xf16>, %e: tensor<60x8xf16>) {
  // expected-error @below {{the block width 16 must divide the 60 rows of dense}}
  %0 = raddle.addmm_bsr %a, %b, %c, %d, %e : (tensor<8xf16>, tensor<3xi32>, tensor<5xi32>, tensor<5x16x16xf16>, tensor<60x8xf16>) -> tensor<32x8xf16>
  return
}

// -----

func.func @addmm_bsr_c3_empty(%a: tensor<8xf16>, %b: tensor<3xi32>, %c: tensor<5xi32>, %d: tensor<5x16x0xf16>, %e: tensor<64x8xf16>) {
  // expected-error @below {{blocks must not be empty, but are [16, 0]}}
  %0 = raddle.addmm_bsr %a, %b, %c, %d, %e : (tensor<8xf16>, tensor<3xi32>, tensor<5xi32>, tensor<5x16x0xf16>, tensor<64x8xf16>) -> tensor<32x8xf16>
  return
}

// -----

func.func @addmm_bsr_c4(%a: tensor<8xf16>, %b: tensor<3xi32>, %c: tensor<5xi32>, %d: tensor<5x16x16xf16>, %e: tensor<64x8xf16>) {
  // expected-error @below {{result must have shape [32, 8], but has [48, 8]}}
  %0 = raddle.addmm_bsr %a, %b, %c, %d, %e : (tensor<8xf16>, tensor<3xi32>, tensor<5xi32>, tensor<5x16x16xf16>, tensor<64x8xf16>) -> tensor<48x8xf16>
  return
}

// -----

func.func @addmm_bsr_c4_no_rows(%a: tensor<8xf16>, %b: tensor<0xi32>, %c: tensor<5xi32>, %d: tensor<5x16x16xf16>, %e: tensor<64x8xf16>) {
  // expected-error @below {{crow must have at least one element, but has 0}}
  %0 = raddle.addmm_bsr %a, %b, %c, %d, %e : (tensor<8xf16>, tensor<0xi32>, tensor<5xi32>, tensor<5x16x16xf16>, tensor<64x8xf16>) -> tensor<32x8xf16>
  return
}

// -----

func.func @addmm_bsr_c5(%a: tensor<32xf16>, %b: tensor<3xi32>, %c: tensor<5xi32>, %d: tensor<5x16x16xf16>, %e: tensor<64x8xf16>) {
  // expected-error @below {{input of shape [32] does not broadcast to [32, 8]}}
  %0 = raddle.addmm_bsr %a, %b, %c, %d, %e : (tensor<32xf16>, tensor<3xi32>, tensor<5xi32>, tensor<5x16x16xf16>, tensor<64x8xf16>) -> tensor<32x8xf16>
  return
}

// -----

func.func @addmm_bsr_c6(%a: tensor<8xf16>, %b: tensor<3xi32>, %c: tensor<5xi32>, %d: tensor<5x16x16xf16>, %e: tensor<64x8xf16>) {
  // expected-error @below {{operands' type 'f16', but has 'bf16'}}
  %0 = raddle.addmm_bsr %a, %b, %c, %d, %e : (tensor<8xf16>, tensor<3xi32>, tensor<5xi32>, tensor<5x16x16xf16>, tensor<64x8xf16>) -> tensor<32x8xbf16>
  return
}

// -----

func.func @addmm_bsr_c7(%a: tensor<8xf16>, %b: tensor<3xi32>, %c: tensor<5xi32>, %d: tensor<5x16x16xf16>, %e: tensor<64x8xf16>) {
  // expected-error @below {{tf32 needs f32 operands, but they are 'f16'}}
  %0 = raddle.addmm_bsr %a, %b, %c, %d, %e {tf32} : (tensor<8xf16>, tensor<3xi32>, tensor<5xi32>, tensor<5x16x16xf16>, tensor<64x8xf16>) -> tensor<32x8xf16>
  return
}

// -----

func.func @quantize_fp8_rowwise_c1(%a: tensor<4x8xf16>) {
  // expected-error @below {{quantized must have shape [4, 8], but has [4, 9]}}
  %0:2 = raddle.quantize_fp8_rowwise %a : (tensor<4x8xf16>) -> (tensor<4x9xf8E4M3FN>, tensor<4xf32>)
  return
}

// -----

func.func @quantize_fp8_rowwise_c1_scalar(%a: tensor<f16>) {
  // expected-error @below {{input must have rank 1 or more, but has shape []}}
  %0:2 = raddle.quantize_fp8_rowwise %a : (tensor<f16>) -> (tensor<f8E4M3FN>, tensor<f32>)
  return
}

// -----

func.func @quantize_fp8_rowwise_c2(%a: tensor<4x8xf16>) {
  // expected-error @below {{scale must have shape [4], but has [4, 1]}}
  %0:2 = raddle.quantize_fp8_rowwise %a : (tensor<4x8xf16>) -> (tensor<4x8xf8E4M3FN>, tensor<4x1xf32>)
  return
}

// -----

func.func @quantize_fp8_rowwise_c3(%a: tensor<4x8xf16>, %b: tensor<4xf32>) {
  // expected-error @below {{bound must have one element, but has shape [4]}}
  %0:2 = raddle.quantize_fp8_rowwise %a, %b : (tensor<4x8xf16>, tensor<4xf32>) -> (tensor<4x8xf8E4M3FN>, tensor<4xf32>)
  return
}

// -----

func.func @fp8_rowwise_mm_c1(%a: tensor<16xf8E4M3FN>, %b: tensor<8x16xf8E4M3FN>, %c: tensor<2x4xf32>, %d: tensor<8xf32>, %e: tensor<8xbf16>) {
  // expected-error @below {{lhs must have rank 2 or more, but has shape [16]}}
  %0 = raddle.fp8_rowwise_mm %a, %b, %c, %d, %e : (tensor<16xf8E4M3FN>, tensor<8x16xf8E4M3FN>, tensor<2x4xf32>, tensor<8xf32>, tensor<8xbf16>) -> tensor<2x4x8xbf16>
  return
}

// -----

func.func @fp8_rowwise_mm_c2(%a: tensor<2x4x16xf8E4M3FN>, %b: tensor<16x8xf8E4M3FN>, %c: tensor<2x4xf32>, %d: tensor<8xf32>, %e: tensor<8xbf16>) {
  // expected-error @below {{contracted sizes must agree, but lhs has 16 and rhs has 8}}
  %0 = raddle.fp8_rowwise_mm %a, %b, %c, %d, %e : (tensor<2x4x16xf8E4M3FN>, tensor<16x8xf8E4M3FN>, tensor<2x4xf32>, tensor<8xf32>, tensor<8xbf16>) -> tensor<2x4x8xbf16>
  return
}

// -----

func.func @fp8_rowwise_mm_c3(%a: tensor<2x4x16xf8E4M3FN>, %b: tensor<8x16xf8E4M3FN>, %c: tensor<8xf32>, %d: tensor<8xf32>, %e: tensor<8xbf16>) {
  // expected-error @below {{lhs scale must have shape [2, 4], but has [8]}}
  %0 = raddle.fp8_rowwise_mm %a, %b, %c, %d, %e : (tensor<2x4x16xf8E4M3FN>, tensor<8x16xf8E4M3FN>, tensor<8xf32>, tensor<8xf32>, tensor<8xbf16>) -> tensor<2x4x8xbf16>
  return
}

// -----

func.func @fp8_rowwise_mm_c4(%a: tensor<2x4x16xf8E4M3FN>, %b: tensor<8x16xf8E4M3FN>, %c: tensor<2x4xf32>, %d: tensor<9xf32>, %e: tensor<8xbf16>) {
  // expected-error @below {{rhs scale must have shape [8], but has [9]}}
  %0 = raddle.fp8_rowwise_mm %a, %b, %c, %d, %e : (tensor<2x4x16xf8E4M3FN>, tensor<8x16xf8E4M3FN>, tensor<2x4xf32>, tensor<9xf32>, tensor<8xbf16>) -> tensor<2x4x8xbf16>
  return
}

// -----

func.func @fp8_rowwise_mm_c4_bias(%a: tensor<2x4x16xf8E4M3FN>, %b: tensor<8x16xf8E4M3FN>, %c: tensor<2x4xf32>, %d: tensor<8xf32>, %e: tensor<4xbf16>) {
  // expected-error @below {{bias must have shape [8], but has [4]}}
  %0 = raddle.fp8_rowwise_mm %a, %b, %c, %d, %e : (tensor<2x4x16xf8E4M3FN>, tensor<8x16xf8E4M3FN>, tensor<2x4xf32>, tensor<8xf32>, tensor<4xbf16>) -> tensor<2x4x8xbf16>
  return
}

// -----

func.func @fp8_rowwise_mm_c5(%a: tensor<2x4x16xf8E4M3FN>, %b: tensor<8x16xf8E4M3FN>, %c: tensor<2x4xf32>, %d: tensor<8xf32>, %e: tensor<8xbf16>) {
  // expected-error @below {{result must have shape [2, 4, 8], but has [8, 8]}}
  %0 = raddle.fp8_rowwise_mm %a, %b, %c, %d, %e : (tensor<2x4x16xf8E4M3FN>, tensor<8x16xf8E4M3FN>, tensor<2x4xf32>, tensor<8xf32>, tensor<8xbf16>) -> tensor<8x8xbf16>
  return
}

// -----

func.func @reduce_c1(%a: tensor<4x8xf32>) {
  // expected-error @below {{dimension -1 is out of range for shape [4, 8]}}
  %0 = raddle.reduce sum %a {dims = array<i64: -1>} : (tensor<4x8xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @reduce_c1_twice(%a: tensor<4x8xf32>) {
  // expected-error @below {{names dimension 1 twice}}
  %0 = raddle.reduce sum %a {dims = array<i64: 1, 1>} : (tensor<4x8xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @reduce_c2(%a: tensor<4x8xf32>) {
  // expected-error @below {{result must have shape [4, 1], but has [4]}}
  %0 = raddle.reduce sum %a {dims = array<i64: 1>, keepdim} : (tensor<4x8xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @reduce_c3(%a: tensor<4x8xi32>) {
  // expected-error @below {{mean cannot reduce 'i32' to 'i32'}}
  %0 = raddle.reduce mean %a {dims = array<i64: 1>} : (tensor<4x8xi32>) -> tensor<4xi32>
  return
}

// -----

func.func @reduce_c3_narrower(%a: tensor<4x8xi32>) {
  // expected-error @below {{sum cannot reduce 'i32' to 'i16'}}
  %0 = raddle.reduce sum %a {dims = array<i64: 1>} : (tensor<4x8xi32>) -> tensor<4xi16>
  return
}

// -----

func.func @reduce_c3_index(%a: tensor<4x8xf32>) {
  // expected-error @below {{argmax cannot reduce 'f32' to 'f32'}}
  %0 = raddle.reduce argmax %a {dims = array<i64: 1>} : (tensor<4x8xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @reduce_c4(%a: tensor<4x0xf32>) {
  // expected-error @below {{max needs an element, but dimension 1 has size 0}}
  %0 = raddle.reduce max %a {dims = array<i64: 1>} : (tensor<4x0xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @reduce_c5(%a: tensor<4x8xf32>) {
  // expected-error @below {{mean takes no correction}}
  %0 = raddle.reduce mean %a {dims = array<i64: 1>, correction = 0} : (tensor<4x8xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @reduce_c6(%a: tensor<4x8xf32>) {
  // expected-error @below {{argmax takes no allow_empty}}
  %0 = raddle.reduce argmax %a {dims = array<i64: 1>, allow_empty} : (tensor<4x8xf32>) -> tensor<4xi64>
  return
}

// -----

func.func @softmax_c1(%a: tensor<4x8xf32>) {
  // expected-error @below {{dimension 2 is out of range for shape [4, 8]}}
  %0 = raddle.softmax %a {dim = 2} : (tensor<4x8xf32>) -> tensor<4x8xf32>
  return
}

// -----

func.func @softmax_c2(%a: tensor<4x8xf32>) {
  // expected-error @below {{result must have shape [4, 8], but has [8, 4]}}
  %0 = raddle.softmax %a {dim = 1} : (tensor<4x8xf32>) -> tensor<8x4xf32>
  return
}

// -----

func.func @reshape_c1(%a: tensor<?x8xf32>) {
  // expected-error @below {{needs one size for each ? of [?, 2, 4], but has 0}}
  %0 = raddle.reshape %a : (tensor<?x8xf32>) -> tensor<?x2x4xf32>
  return
}

// -----

func.func @reshape_c2(%a: tensor<4x8xf32>) {
  // expected-error @below {{element counts must agree, but [4, 8] becomes [3, 10]}}
  %0 = raddle.reshape %a : (tensor<4x8xf32>) -> tensor<3x10xf32>
  return
}

// -----

func.func @transpose_c1(%a: tensor<4x8xf32>) {
  // expected-error @below {{[1, 1] does not permute the dimensions of [4, 8]}}
  %0 = raddle.transpose %a {permutation = array<i64: 1, 1>} : (tensor<4x8xf32>) -> tensor<8x8xf32>
  return
}

// -----

func.func @transpose_c1_negative(%a: tensor<4x8xf32>) {
  // expected-error @below {{[-1, 0] does not permute the dimensions of [4, 8]}}
  %0 = raddle.transpose %a {permutation = array<i64: -1, 0>} : (tensor<4x8xf32>) -> tensor<8x4xf32>
  return
}

// -----

func.func @transpose_c2(%a: tensor<4x8xf32>) {
  // expected-error @below {{result must have shape [8, 4], but has [4, 8]}}
  %0 = raddle.transpose %a {permutation = array<i64: 1, 0>} : (tensor<4x8xf32>) -> tensor<4x8xf32>
  return
}

// -----

func.func @broadcast_c1(%a: tensor<8xf32>, %n: index) {
  // expected-error @below {{needs one size for each ? of [4, 8], but has 1}}
  %0 = raddle.broadcast %a sizes(%n) : (tensor<8xf32>) -> tensor<4x8xf32>
  return
}

// -----

func.func @broadcast_c2(%a: tensor<4xf32>) {
  // expected-error @below {{input of shape [4] does not broadcast to [4, 8]}}
  %0 = raddle.broadcast %a : (tensor<4xf32>) -> tensor<4x8xf32>
  return
}

// -----

func.func @slice_c1(%a: tensor<8xf32>) {
  // expected-error @below {{needs one size for each ? of [?], but has 0}}
  %0 = raddle.slice %a[0] : (tensor<8xf32>) -> tensor<?xf32>
  return
}

// -----

func.func @slice_c2(%a: tensor<4x8xf32>) {
  // expected-error @below {{needs one offset and step for each dimension of [4, 8]}}
  %0 = raddle.slice %a[0] : (tensor<4x8xf32>) -> tensor<2x2xf32>
  return
}

// -----

func.func @slice_c3(%a: tensor<8xf32>) {
  // expected-error @below {{dimension 0 has offset 1 and step 0}}
  %0 = raddle.slice %a[1] {steps = array<i64: 0>} : (tensor<8xf32>) -> tensor<2xf32>
  return
}

// -----

func.func @slice_c4(%a: tensor<8xf32>) {
  // expected-error @below {{takes 4 elements from offset 2 in steps of 2, but dimension 0 has 8}}
  %0 = raddle.slice %a[2] {steps = array<i64: 2>} : (tensor<8xf32>) -> tensor<4xf32>
  return
}

// -----

func.func @pad_c1(%a: tensor<8xf32>) {
  // expected-error @below {{needs one size for each ? of [?], but has 0}}
  %0 = raddle.pad %a {fill = 0.0 : f32} : (tensor<8xf32>) -> tensor<?xf32>
  return
}

// -----

func.func @pad_c2(%a: tensor<4x8xf32>) {
  // expected-error @below {{cannot shrink [4, 8] to [6, 7]}}
  %0 = raddle.pad %a {fill = 0.0 : f32} : (tensor<4x8xf32>) -> tensor<6x7xf32>
  return
}

// -----

func.func @pad_c3(%a: tensor<8xf16>) {
  // expected-error @below {{fill must be a number of type 'f16', but is 0.000000e+00 : f32}}
  %0 = raddle.pad %a {fill = 0.0 : f32} : (tensor<8xf16>) -> tensor<9xf16>
  return
}

// -----

func.func @iota_c1() {
  // expected-error @below {{needs one size for each ? of [?], but has 0}}
  %0 = raddle.iota {dim = 0} : tensor<?xi32>
  return
}

// -----

func.func @iota_c2() {
  // expected-error @below {{dimension 1 is out of range for shape [8]}}
  %0 = raddle.iota {dim = 1} : tensor<8xi32>
  return
}

// -----

func.func @additive_mask_c1(%n: index) {
  // expected-error @below {{needs one size for each ? of [?, ?], but has 1}}
  %0 = raddle.additive_mask sizes(%n) : () -> tensor<?x?xf32>
  return
}

// -----

func.func @additive_mask_c2(%a: tensor<3x8xi1>) {
  // expected-error @below {{mask of shape [3, 8] does not broadcast to [4, 8]}}
  %0 = raddle.additive_mask %a : (tensor<3x8xi1>) -> tensor<4x8xf32>
  return
}

// -----

func.func @additive_mask_c3() {
  // expected-error @below {{a causal mask must have rank 2 or more, but has shape [8]}}
  %0 = raddle.additive_mask {causal} : () -> tensor<8xf32>
  return
}

// -----

func.func @assume_c1(%n: index) {
  // expected-error @below {{min 9 exceeds max 8}}
  raddle.assume %n {min = 9, max = 8}
  return
}

// -----

func.func @kernel_c1(%a: tensor<8xf32>) {
  // expected-error @below {{must end by yielding 'tensor<4xf32>'}}
  %0 = raddle.kernel pointwise {
    raddle.yield %a : tensor<8xf32>
  } : tensor<4xf32>
  return
}

// -----

func.func @unknown_attribute(%a: tensor<8xf32>) {
  // expected-error @below {{has the unknown attribute "raddle.shedule"}}
  %0 = math.exp %a {raddle.shedule} : tensor<8xf32>
  return
}

// -----

func.func @schedule_of_another_type(%a: tensor<8xf32>) {
  // expected-error @below {{must be a #raddle.schedule, but is 4 : i64}}
  %0 = math.exp %a {raddle.schedule = 4} : tensor<8xf32>
  return
}

// -----

func.func @schedule_with_zero(%a: tensor<8xf32>) {
  // expected-error @below {{must lie between 1 and 65536, but one is 0}}
  %0 = math.exp %a {raddle.schedule = #raddle.schedule<tile = [1, 0], warps = [4]>} : tensor<8xf32>
  return
}

// -----

// expected-error @below {{must be a power of two up to 256, but is 24}}
func.func @alignment(%a: tensor<8xf32> {raddle.align = 24}) {
  return
}

// -----

func.func @pad_c4(%a: tensor<8xf32>) {
  // expected-error @below {{low must have 1 entries from 0}}
  %0 = raddle.pad %a {fill = 0.0 : f32, low = array<i64: -1>} : (tensor<8xf32>) -> tensor<9xf32>
  return
}

// -----

func.func @conv_c1(%a: tensor<1x4x8xf32>, %b: tensor<2x4x?xf32>) {
  // expected-error @below {{weight must have static, positive}}
  %0 = raddle.conv %a, %b : (tensor<1x4x8xf32>, tensor<2x4x?xf32>) -> tensor<1x2x?xf32>
  return
}

// -----

func.func @conv_c2(%a: tensor<1x4x8xf32>, %b: tensor<2x4x3xf32>) {
  // expected-error @below {{steps must have 1 entries from 1}}
  %0 = raddle.conv %a, %b {steps = array<i64: 0>} : (tensor<1x4x8xf32>, tensor<2x4x3xf32>) -> tensor<1x2x6xf32>
  return
}

// -----

func.func @conv_c3(%a: tensor<1x4x8xf32>, %b: tensor<2x4x3xf32>) {
  // expected-error @below {{input must have 8 channels, but has 4}}
  %0 = raddle.conv %a, %b {groups = 2} : (tensor<1x4x8xf32>, tensor<2x4x3xf32>) -> tensor<1x2x6xf32>
  return
}

// -----

func.func @conv_c4(%a: tensor<1x4x8xf32>, %b: tensor<2x4x3xf32>) {
  // expected-error @below {{result must have shape [1, 2, 6], but has [1, 2, 8]}}
  %0 = raddle.conv %a, %b : (tensor<1x4x8xf32>, tensor<2x4x3xf32>) -> tensor<1x2x8xf32>
  return
}

// -----

func.func @conv_c5(%a: tensor<1x4x8xf32>, %b: tensor<2x4x3xf32>) {
  // expected-error @below {{result must be f32 or have the operands' type}}
  %0 = raddle.conv %a, %b : (tensor<1x4x8xf32>, tensor<2x4x3xf32>) -> tensor<1x2x6xf16>
  return
}

// -----

func.func @conv_c6(%a: tensor<1x4x8xf32>, %b: tensor<2x4x3xf32>) {
  // expected-error @below {{takes output_padding only if it is transposed}}
  %0 = raddle.conv %a, %b {output_padding = array<i64: 1>} : (tensor<1x4x8xf32>, tensor<2x4x3xf32>) -> tensor<1x2x6xf32>
  return
}

// -----

func.func @scan_c1(%a: tensor<8xf32>) {
  // expected-error @below {{must be a sum, prod, max or min, but is mean}}
  %0 = raddle.scan mean %a {dim = 0} : (tensor<8xf32>) -> tensor<8xf32>
  return
}

// -----

func.func @scan_c2(%a: tensor<8xf32>) {
  // expected-error @below {{dimension 1 is out of range for shape [8]}}
  %0 = raddle.scan sum %a {dim = 1} : (tensor<8xf32>) -> tensor<8xf32>
  return
}

// -----

func.func @scan_c3(%a: tensor<8xf32>) {
  // expected-error @below {{result must have shape [8], but has [7]}}
  %0 = raddle.scan sum %a {dim = 0} : (tensor<8xf32>) -> tensor<7xf32>
  return
}

// -----

func.func @window_c1(%a: tensor<8xf32>) {
  // expected-error @below {{steps must have 1 entries from 1}}
  %0 = raddle.window %a {shape = array<i64: 3>, steps = array<i64: 1, 1>} : (tensor<8xf32>) -> tensor<6x3xf32>
  return
}

// -----

func.func @window_c2(%a: tensor<8xf32>) {
  // expected-error @below {{has a window of 9 elements, which does not fit in 8}}
  %0 = raddle.window %a {shape = array<i64: 3>, dilations = array<i64: 4>} : (tensor<8xf32>) -> tensor<0x3xf32>
  return
}

// -----

func.func @window_c3(%a: tensor<8xf32>) {
  // expected-error @below {{result must have shape [6, 3], but has [3, 6]}}
  %0 = raddle.window %a {shape = array<i64: 3>} : (tensor<8xf32>) -> tensor<3x6xf32>
  return
}

// -----

func.func @concat_c1(%a: tensor<4xf32>, %b: tensor<5xf32>) {
  // expected-error @below {{dimension 1 is out of range for shape [9]}}
  %0 = raddle.concat %a, %b {dim = 1} : (tensor<4xf32>, tensor<5xf32>) -> tensor<9xf32>
  return
}

// -----

func.func @concat_c2(%a: tensor<4x2xf32>, %b: tensor<5x3xf32>) {
  // expected-error @below {{each input must have shape [?, 2], but has [5, 3]}}
  %0 = raddle.concat %a, %b {dim = 0} : (tensor<4x2xf32>, tensor<5x3xf32>) -> tensor<9x2xf32>
  return
}

// -----

func.func @concat_c3(%a: tensor<4xf32>, %b: tensor<5xf32>) {
  // expected-error @below {{result must have shape [9], but has [8]}}
  %0 = raddle.concat %a, %b {dim = 0} : (tensor<4xf32>, tensor<5xf32>) -> tensor<8xf32>
  return
}

// -----

func.func @gather_c1(%a: tensor<8xf32>, %b: tensor<3xi64>) {
  // expected-error @below {{names dimension 0 twice}}
  %0 = raddle.gather %a[%b, %b] {dims = array<i64: 0, 0>} : (tensor<8xf32>, tensor<3xi64>, tensor<3xi64>) -> tensor<3xf32>
  return
}

// -----

func.func @gather_c2(%a: tensor<8x4xf32>, %b: tensor<3xi64>) {
  // expected-error @below {{an index must have rank 2, but has shape [3]}}
  %0 = raddle.gather %a[%b] {dims = array<i64: 0>} : (tensor<8x4xf32>, tensor<3xi64>) -> tensor<3x4xf32>
  return
}

// -----

func.func @gather_c3(%a: tensor<8x4xf32>, %b: tensor<3x1xi64>) {
  // expected-error @below {{result must have shape [?, 4], but has [3, 5]}}
  %0 = raddle.gather %a[%b] {dims = array<i64: 0>} : (tensor<8x4xf32>, tensor<3x1xi64>) -> tensor<3x5xf32>
  return
}

// -----

func.func @bucket_c1(%a: tensor<3x1xi64>, %n: index) {
  // expected-error @below {{indices must have rank 1, but has shape [3, 1]}}
  %0 = raddle.bucket %a into %n : (tensor<3x1xi64>) -> tensor<?xi64>
  return
}

// -----

func.func @bucket_c2(%a: tensor<3xi64>, %n: index) {
  // expected-error @below {{result must have rank 1, but has shape [?, 1]}}
  %0 = raddle.bucket %a into %n : (tensor<3xi64>) -> tensor<?x1xi64>
  return
}

// -----

func.func @segment_sum_c1(%a: tensor<3x4xf32>, %b: tensor<7xi64>) {
  // expected-error @below {{dimension 2 is out of range for shape [3, 4]}}
  %0 = raddle.segment_sum %a by %b {dim = 2} : (tensor<3x4xf32>, tensor<7xi64>) -> tensor<2x4xf32>
  return
}

// -----

func.func @segment_sum_c2(%a: tensor<3x4xf32>, %b: tensor<7xi64>) {
  // expected-error @below {{needs one size for each ? of [?, 4], but has 0}}
  %0 = raddle.segment_sum %a by %b {dim = 0} : (tensor<3x4xf32>, tensor<7xi64>) -> tensor<?x4xf32>
  return
}

// -----

func.func @segment_sum_c3(%a: tensor<3x4xf32>, %b: tensor<7xi64>) {
  // expected-error @below {{result must have shape [?, 4], but has [2, 5]}}
  %0 = raddle.segment_sum %a by %b {dim = 0} : (tensor<3x4xf32>, tensor<7xi64>) -> tensor<2x5xf32>
  return
}

// -----

func.func @scatter_c1(%a: tensor<3x4xf32>, %b: tensor<8x4xf32>, %c: tensor<3x1xi64>) {
  // expected-error @below {{has 1 indices for the dimensions [0, 1]}}
  %0 = raddle.scatter %a into %b[%c] {dims = array<i64: 0, 1>} : (tensor<3x4xf32>, tensor<8x4xf32>, tensor<3x1xi64>) -> tensor<8x4xf32>
  return
}

// -----

func.func @scatter_c2(%a: tensor<3xf32>, %b: tensor<8xf32>, %c: tensor<2xi64>) {
  // expected-error @below {{an index of shape [2] does not broadcast to [3]}}
  %0 = raddle.scatter %a into %b[%c] {dims = array<i64: 0>} : (tensor<3xf32>, tensor<8xf32>, tensor<2xi64>) -> tensor<8xf32>
  return
}

// -----

func.func @scatter_c3(%a: tensor<3x2xf32>, %b: tensor<8x4xf32>, %c: tensor<3x1xi64>) {
  // expected-error @below {{updates must have shape [?, 4], but has [3, 2]}}
  %0 = raddle.scatter %a into %b[%c] {dims = array<i64: 0>} : (tensor<3x2xf32>, tensor<8x4xf32>, tensor<3x1xi64>) -> tensor<8x4xf32>
  return
}

// -----

func.func @scatter_c4(%a: tensor<3xf32>, %b: tensor<8xf32>, %c: tensor<3xi64>) {
  // expected-error @below {{result must have shape [8], but has [3]}}
  %0 = raddle.scatter %a into %b[%c] {dims = array<i64: 0>} : (tensor<3xf32>, tensor<8xf32>, tensor<3xi64>) -> tensor<3xf32>
  return
}

// -----

func.func @scatter_c5(%a: tensor<3xf32>, %b: tensor<8xf32>, %c: tensor<3xi64>, %d: tensor<3xi1>) {
  // expected-error @below {{cannot accumulate 'f32' under a mask}}
  %0 = raddle.scatter %a into %b[%c] if %d {dims = array<i64: 0>, accumulate} : (tensor<3xf32>, tensor<8xf32>, tensor<3xi64>, tensor<3xi1>) -> tensor<8xf32>
  return
}

// -----

func.func @scatter_c6(%a: tensor<3xf32>, %b: tensor<8xf32>, %c: tensor<3xi64>) {
  // expected-error @below {{takes a maximum only of i32 or i64}}
  %0 = raddle.scatter %a into %b[%c] {dims = array<i64: 0>, maximum} : (tensor<3xf32>, tensor<8xf32>, tensor<3xi64>) -> tensor<8xf32>
  return
}

// -----

func.func @sdpa_c14(%a: tensor<2x4x8x16xf16>, %b: tensor<2x4x8x16xf16>, %c: tensor<2x4x8x16xf16>, %d: tensor<2xi32>) {
  // expected-error @below {{with ends, query must be [1, Hq, T, D], but is [2, 4, 8, 16]}}
  %0 = raddle.sdpa %a, %b, %c ends(%d) : (tensor<2x4x8x16xf16>, tensor<2x4x8x16xf16>, tensor<2x4x8x16xf16>, tensor<2xi32>) -> tensor<2x4x8x16xf16>
  return
}

// -----

func.func @grouped_mm_c1(%a: tensor<8x16xf16>, %b: tensor<3x16x4xf16>, %c: tensor<4xi32>) {
  // expected-error @below {{ends must have shape [3], but has [4]}}
  %0 = raddle.grouped_mm %a, %b, %c : (tensor<8x16xf16>, tensor<3x16x4xf16>, tensor<4xi32>) -> tensor<8x4xf16>
  return
}

// -----

func.func @grouped_mm_c2(%a: tensor<8x16xf16>, %b: tensor<3x32x4xf16>, %c: tensor<3xi32>) {
  // expected-error @below {{contract}}
  %0 = raddle.grouped_mm %a, %b, %c : (tensor<8x16xf16>, tensor<3x32x4xf16>, tensor<3xi32>) -> tensor<8x4xf16>
  return
}

// -----

func.func @grouped_mm_c3(%a: tensor<8x16xf16>, %b: tensor<3x16x4xf16>, %c: tensor<3xi32>) {
  // expected-error @below {{result must have shape [8, 4], but has [3, 4]}}
  %0 = raddle.grouped_mm %a, %b, %c : (tensor<8x16xf16>, tensor<3x16x4xf16>, tensor<3xi32>) -> tensor<3x4xf16>
  return
}

// -----

func.func @grouped_mm_c4(%a: tensor<8x16xf16>, %b: tensor<3x16x4xf16>, %c: tensor<3xi32>, %d: tensor<8xf32>, %e: tensor<4xf32>) {
  // expected-error @below {{rhs scale must have shape [3, 4], but has [4]}}
  %0 = raddle.grouped_mm %a, %b, %c scales(%d, %e) : (tensor<8x16xf16>, tensor<3x16x4xf16>, tensor<3xi32>, tensor<8xf32>, tensor<4xf32>) -> tensor<8x4xf16>
  return
}

// -----

func.func @grouped_mm_c5(%a: tensor<8x16xf16>, %b: tensor<3x16x4xf16>, %c: tensor<3xi32>) {
  // expected-error @below {{tf32 needs f32 operands}}
  %0 = raddle.grouped_mm %a, %b, %c {tf32} : (tensor<8x16xf16>, tensor<3x16x4xf16>, tensor<3xi32>) -> tensor<8x4xf16>
  return
}

// -----

func.func @sort_c1(%a: tensor<8xf32>) {
  // expected-error @below {{dimension 1 is out of range}}
  %0:2 = raddle.sort %a {dim = 1} : (tensor<8xf32>) -> (tensor<8xf32>, tensor<8xi64>)
  return
}

// -----

func.func @sort_c2(%a: tensor<8xf32>) {
  // expected-error @below {{cannot take 9 of 8 elements}}
  %0:2 = raddle.sort %a {dim = 0} : (tensor<8xf32>) -> (tensor<9xf32>, tensor<9xi64>)
  return
}

// -----

func.func @sort_c3(%a: tensor<8xf32>, %b: index) {
  // expected-error @below {{takes no count, because its results have the static length 4}}
  %0:2 = raddle.sort %a count(%b) {dim = 0} : (tensor<8xf32>) -> (tensor<4xf32>, tensor<4xi64>)
  return
}

// -----

func.func @sort_keys_c1(%a: tensor<2x8xi32>, %b: index) {
  // expected-error @below {{result must have shape [2, ?], but has [3, 8]}}
  %0 = raddle.sort_keys %a count(%b) {span = 8} : (tensor<2x8xi32>) -> tensor<3x8xi32>
  return
}

// -----

func.func @sort_keys_c2(%a: tensor<8xi32>, %b: index) {
  // expected-error @below {{needs powers of two with run <= span <= 4096, but has 1 and 12}}
  %0 = raddle.sort_keys %a count(%b) {span = 12} : (tensor<8xi32>) -> tensor<8xi32>
  return
}

// -----

func.func @count_sort_c1(%a: tensor<8xi32>) {
  // expected-error @below {{ends must have a static size}}
  %0:3 = raddle.count_sort %a : (tensor<8xi32>) -> (tensor<8xi32>, tensor<8xi32>, tensor<?xi32>)
  return
}

// -----

func.func @search_c1(%a: tensor<3x8xf32>, %b: tensor<2x5xf32>) {
  // expected-error @below {{sorted of shape [3, 8] does not broadcast to [2, 8]}}
  %0 = raddle.search %a, %b : (tensor<3x8xf32>, tensor<2x5xf32>) -> tensor<2x5xi64>
  return
}

// -----

func.func @search_c2(%a: tensor<8xf32>, %b: tensor<5xf32>) {
  // expected-error @below {{result must have shape [5], but has [8]}}
  %0 = raddle.search %a, %b : (tensor<8xf32>, tensor<5xf32>) -> tensor<8xi64>
  return
}

// -----

func.func @random_c1(%a: tensor<4xi64>, %b: tensor<5xi64>) {
  // expected-error @below {{counter must have shape [4], but has [5]}}
  %0 = raddle.random %a, %b : (tensor<4xi64>, tensor<5xi64>) -> tensor<4xi64>
  return
}

// -----

func.func @sample_c1(%a: tensor<2x0xf32>, %b: tensor<2xf32>, %c: tensor<2xi32>, %d: tensor<2xf32>, %e: tensor<2xi64>) {
  // expected-error @below {{needs 1 to 2147483647 tokens, but has 0}}
  %0 = raddle.sample %a, %b, %c, %d, %e : (tensor<2x0xf32>, tensor<2xf32>, tensor<2xi32>, tensor<2xf32>, tensor<2xi64>) -> tensor<2xi64>
  return
}

// -----

func.func @sample_c2(%a: tensor<2x9xf32>, %b: tensor<2xf32>, %c: tensor<2xi32>, %d: tensor<1xf32>, %e: tensor<2xi64>) {
  // expected-error @below {{top-p must have shape [2], but has [1]}}
  %0 = raddle.sample %a, %b, %c, %d, %e : (tensor<2x9xf32>, tensor<2xf32>, tensor<2xi32>, tensor<1xf32>, tensor<2xi64>) -> tensor<2xi64>
  return
}

// -----

// expected-error @below {{a stride from 0 for each dimension of 'tensor<4x8xf32>', but are strided<[1]>}}
func.func private @strides(tensor<4x8xf32> {raddle.strides = strided<[1]>})

// -----

// expected-error @below {{result 0 cannot be written into argument 1 : i64, which must be an i64 below 1}}
func.func private @no_such_argument(tensor<8xf32>) -> (tensor<8xf32> {raddle.in_place = 1})

// -----

// expected-error @below {{which has the other type 'tensor<8xf16>'}}
func.func private @other_type(tensor<8xf16>) -> (tensor<8xf32> {raddle.in_place = 0})

// -----

// expected-error @below {{which takes result 0}}
func.func private @twice(tensor<8xf32>) -> (tensor<8xf32> {raddle.in_place = 0}, tensor<8xf32> {raddle.in_place = 0})

// -----

func.func @misspelt_attribute(%x: tensor<1x4x8xf32>) {
  // expected-error @below {{has no attribute 'is_causal'; it takes causal, f32_weights, from_end,}}
  %0 = raddle.sdpa %x, %x, %x {is_causal} : (tensor<1x4x8xf32>, tensor<1x4x8xf32>, tensor<1x4x8xf32>) -> tensor<1x4x8xf32>
  return
}

// -----

func.func @misspelt_property(%x: tensor<4x8xf32>) {
  // expected-error @below {{there is no property "zero_rows"}}
  %0 = "raddle.softmax"(%x) <{dim = 1, zero_rows}> : (tensor<4x8xf32>) -> tensor<4x8xf32>
  return
}

// -----

func.func @attribute_of_another_op(%x: tensor<4x8xf32>) {
  %0 = raddle.softmax %x {dim = 1, host.keepdim, _mark} : (tensor<4x8xf32>) -> tensor<4x8xf32>
  // expected-error @below {{has no attribute 'keepdim'; it takes dim, zero_masked_rows, and a host's own need a prefix}}
  %1 = raddle.softmax %x {dim = 1, keepdim} : (tensor<4x8xf32>) -> tensor<4x8xf32>
  return
}

// -----

// expected-error @below {{the name of result 0 must be a string that is not empty}}
func.func private @empty_name() -> (tensor<8xf32> {raddle.name = ""})

// -----

// expected-error @below {{has two arguments with the name "x"}}
func.func private @same_names(tensor<8xf32> {raddle.name = "x"}, tensor<8xf32> {raddle.name = "x"})

// -----

// expected-error @below {{is a unit attribute of functions and modules}}
func.func private @invariant_or_not() attributes {raddle.batch_invariant = false}

// -----

func.func @quantized_mm_c1(%a: tensor<4x64xf16>, %b: tensor<2x8x32xi8>, %c: tensor<2x8x2xf16>) {
  // expected-error @below {{codes must have rank 2}}
  %0 = raddle.quantized_mm int4 %a, %b, %c {block = array<i64: 1, 32>} : (tensor<4x64xf16>, tensor<2x8x32xi8>, tensor<2x8x2xf16>) -> tensor<4x8xf16>
  return
}

// -----

func.func @quantized_mm_c2(%a: tensor<4x64xf16>, %b: tensor<?x32xi8>, %c: tensor<8x2xf16>) {
  // expected-error @below {{needs static codes of i8}}
  %0 = raddle.quantized_mm int4 %a, %b, %c {block = array<i64: 1, 32>} : (tensor<4x64xf16>, tensor<?x32xi8>, tensor<8x2xf16>) -> tensor<4x8xf16>
  return
}

// -----

func.func @quantized_mm_c2_depth(%a: tensor<4x32xf16>, %b: tensor<8x32xi8>, %c: tensor<8x2xf16>) {
  // expected-error @below {{contracted sizes}}
  %0 = raddle.quantized_mm int4 %a, %b, %c {block = array<i64: 1, 32>} : (tensor<4x32xf16>, tensor<8x32xi8>, tensor<8x2xf16>) -> tensor<4x8xf16>
  return
}

// -----

func.func @quantized_mm_c3(%a: tensor<4x64xf16>, %b: tensor<8x32xi8>, %c: tensor<8x1xf16>) {
  // expected-error @below {{scales must have shape [8, 2], but has [8, 1]}}
  %0 = raddle.quantized_mm int4 %a, %b, %c {block = array<i64: 1, 32>} : (tensor<4x64xf16>, tensor<8x32xi8>, tensor<8x1xf16>) -> tensor<4x8xf16>
  return
}

// -----

func.func @quantized_mm_c3_block(%a: tensor<4x64xf16>, %b: tensor<8x32xi8>, %c: tensor<8x2xf16>) {
  // expected-error @below {{block}}
  %0 = raddle.quantized_mm int4 %a, %b, %c {block = array<i64: 1, 0>} : (tensor<4x64xf16>, tensor<8x32xi8>, tensor<8x2xf16>) -> tensor<4x8xf16>
  return
}

// -----

func.func @quantized_mm_c4(%a: tensor<4x64xf16>, %b: tensor<8x32xi8>, %c: tensor<8x2xf16>, %d: tensor<8x2xi8>) {
  // expected-error @below {{has zeros, but its codes are not integers}}
  %0 = raddle.quantized_mm fp4 %a, %b, %c zeros(%d) {block = array<i64: 1, 32>} : (tensor<4x64xf16>, tensor<8x32xi8>, tensor<8x2xf16>, tensor<8x2xi8>) -> tensor<4x8xf16>
  return
}

// -----

func.func @quantized_mm_c4_interleaved(%a: tensor<4x48xf16>, %b: tensor<8x24xi8>, %c: tensor<8x2xf16>) {
  // expected-error @below {{is interleaved, which needs 4 bits}}
  %0 = raddle.quantized_mm int4 %a, %b, %c {block = array<i64: 1, 32>, interleaved} : (tensor<4x48xf16>, tensor<8x24xi8>, tensor<8x2xf16>) -> tensor<4x8xf16>
  return
}

// -----

func.func @quantized_mm_c5(%a: tensor<4x64xf16>, %b: tensor<8x32xi8>, %c: tensor<8x2xf16>) {
  // expected-error @below {{result must have shape [4, 8], but has [4, 9]}}
  %0 = raddle.quantized_mm int4 %a, %b, %c {block = array<i64: 1, 32>} : (tensor<4x64xf16>, tensor<8x32xi8>, tensor<8x2xf16>) -> tensor<4x9xf16>
  return
}

// -----

func.func @fp8_rowwise_mm_c3_blocks(%a: tensor<4x256xf8E4M3FN>, %b: tensor<8x256xf8E4M3FN>, %c: tensor<4x1xf32>, %d: tensor<1x2xf32>) {
  // expected-error @below {{lhs scale must have shape [4, 2], but has [4, 1]}}
  %0 = raddle.fp8_rowwise_mm %a, %b, %c, %d : (tensor<4x256xf8E4M3FN>, tensor<8x256xf8E4M3FN>, tensor<4x1xf32>, tensor<1x2xf32>) -> tensor<4x8xf16>
  return
}

// -----

func.func @fp8_rowwise_mm_c4_blocks(%a: tensor<4x256xf8E4M3FN>, %b: tensor<?x256xf8E4M3FN>, %c: tensor<4x2xf32>, %d: tensor<1x2xf32>) {
  // expected-error @below {{needs an fp8 rhs with a static K and N for block scales}}
  %0 = raddle.fp8_rowwise_mm %a, %b, %c, %d : (tensor<4x256xf8E4M3FN>, tensor<?x256xf8E4M3FN>, tensor<4x2xf32>, tensor<1x2xf32>) -> tensor<4x8xf16>
  return
}

// -----

func.func @quantize_fp8_rowwise_c4(%a: tensor<4x256xf16>) {
  // expected-error @below {{needs block_rows of 1 or 128}}
  %0:2 = raddle.quantize_fp8_rowwise %a {block_rows = 2} : (tensor<4x256xf16>) -> (tensor<4x256xf8E4M3FN>, tensor<2x2xf32>)
  return
}

// -----

func.func @grouped_mm_c5_integers(%a: tensor<4x64xi8>, %b: tensor<2x64x8xi8>, %c: tensor<2xi32>) {
  // expected-error @below {{needs a result of i32 and no scales}}
  %0 = raddle.grouped_mm %a, %b, %c : (tensor<4x64xi8>, tensor<2x64x8xi8>, tensor<2xi32>) -> tensor<4x8xf16>
  return
}

// -----

func.func @mx_mm_c1(%a: tensor<4x32xi8>, %b: tensor<?x32xi8>, %c: tensor<1x1x32x16xi8>, %d: tensor<1x1x32x16xi8>) {
  // expected-error @below {{needs a static K and N}}
  %0 = raddle.mx_mm %a, %b, %c, %d : (tensor<4x32xi8>, tensor<?x32xi8>, tensor<1x1x32x16xi8>, tensor<1x1x32x16xi8>) -> tensor<4x?xf32>
  return
}

// -----

func.func @mx_mm_c2(%a: tensor<4x16xi8>, %b: tensor<8x32xi8>, %c: tensor<1x1x32x16xi8>, %d: tensor<1x1x32x16xi8>) {
  // expected-error @below {{contracted sizes}}
  %0 = raddle.mx_mm %a, %b, %c, %d : (tensor<4x16xi8>, tensor<8x32xi8>, tensor<1x1x32x16xi8>, tensor<1x1x32x16xi8>) -> tensor<4x8xf32>
  return
}

// -----

func.func @mx_mm_c3(%a: tensor<4x32xf8E4M3FN>, %b: tensor<8x32xi8>, %c: tensor<1x1x32x16xi8>, %d: tensor<1x1x32x16xi8>) {
  // expected-error @below {{needs both operands in MXFP8, MXFP4 or NVFP4}}
  %0 = raddle.mx_mm %a, %b, %c, %d : (tensor<4x32xf8E4M3FN>, tensor<8x32xi8>, tensor<1x1x32x16xi8>, tensor<1x1x32x16xi8>) -> tensor<4x8xf32>
  return
}

// -----

func.func @mx_mm_c4(%a: tensor<4x32xi8>, %b: tensor<130x32xi8>, %c: tensor<1x1x32x16xi8>, %d: tensor<1x1x32x16xi8>) {
  // expected-error @below {{rhs scale must have shape [2, 1, 32, 16]}}
  %0 = raddle.mx_mm %a, %b, %c, %d : (tensor<4x32xi8>, tensor<130x32xi8>, tensor<1x1x32x16xi8>, tensor<1x1x32x16xi8>) -> tensor<4x130xf32>
  return
}

// -----

func.func @mx_mm_c5(%a: tensor<4x32xi8>, %b: tensor<8x32xi8>, %c: tensor<1x1x32x16xi8>, %d: tensor<1x1x32x16xi8>) {
  // expected-error @below {{result must have shape [4, 8]}}
  %0 = raddle.mx_mm %a, %b, %c, %d : (tensor<4x32xi8>, tensor<8x32xi8>, tensor<1x1x32x16xi8>, tensor<1x1x32x16xi8>) -> tensor<8x4xf32>
  return
}
