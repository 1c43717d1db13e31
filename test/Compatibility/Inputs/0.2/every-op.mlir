// Every op and attribute of the graph dialect, as Raddle 0.2 spells them. Never edit this file once that is released.

!q = tensor<1x2x8x16xf32>
func.func @attention(%q: !q, %keep: tensor<8x8xi1>, %lengths: tensor<1xi32>, %bias: tensor<2x1x1xf32>)
    -> (!q, !q, tensor<8x8xf32>) {
  %0 = raddle.sdpa %q, %q, %q, %keep {scale = 0.125 : f64, nan_masked_rows} : (!q, !q, !q, tensor<8x8xi1>) -> !q
  %1 = raddle.sdpa %q, %q, %q lengths(%lengths) score(%bias) {
  ^bb0(%s: f32, %b: f32):
    %t = math.tanh %s : f32
    %r = arith.addf %t, %b : f32
    raddle.yield %r : f32
  } {causal, from_end, offset = 1, window = 4, tf32} : (!q, !q, !q, tensor<1xi32>, tensor<2x1x1xf32>) -> !q
  %mask = raddle.additive_mask %keep {causal} : (tensor<8x8xi1>) -> tensor<8x8xf32>
  %2 = raddle.softmax %mask {dim = 1 : i64, zero_masked_rows} : (tensor<8x8xf32>) -> tensor<8x8xf32>
  return %0, %1, %2 : !q, !q, tensor<8x8xf32>
}

!a = tensor<2x16x16xf16>
!b = tensor<16x16xf16>
func.func @products(%a: !a {raddle.align = 16}, %b: !b, %crow: tensor<2xi32>, %col: tensor<1xi32>, %values: tensor<1x16x16xf16>)
    -> (tensor<2x16x16xf32>, !a, !b, tensor<2x16x16xbf16>, tensor<2x8x18xf16>) {
  %0 = raddle.bmm %a, %a : (!a, !a) -> tensor<2x16x16xf32>
  %1 = raddle.matmul %a, %b {raddle.schedule = #raddle.schedule<tile = [64, 64, 32], warps = [2, 2], stages = 3>} : (!a, !b) -> !a
  %2 = raddle.addmm_bsr %b, %crow, %col, %values, %b {alpha = 2.0 : f64, beta = 0.5 : f64}
      : (!b, tensor<2xi32>, tensor<1xi32>, tensor<1x16x16xf16>, !b) -> !b
  %bound = arith.constant dense<2.0> : tensor<1xf32>
  %bias = raddle.iota {dim = 0} : tensor<16xbf16>
  %aq, %as = raddle.quantize_fp8_rowwise %a, %bound : (!a, tensor<1xf32>) -> (tensor<2x16x16xf8E4M3FN>, tensor<2x16xf32>)
  %bq, %bs = raddle.quantize_fp8_rowwise %b : (!b) -> (tensor<16x16xf8E4M3FN>, tensor<16xf32>)
  %3 = raddle.fp8_rowwise_mm %aq, %bq, %as, %bs, %bias {fast_accum}
      : (tensor<2x16x16xf8E4M3FN>, tensor<16x16xf8E4M3FN>, tensor<2x16xf32>, tensor<16xf32>, tensor<16xbf16>) -> tensor<2x16x16xbf16>
  %taps = raddle.reshape %b : (!b) -> tensor<16x8x2xf16>
  %short = raddle.conv %a, %taps {steps = array<i64: 2>, dilations = array<i64: 2>, padding = array<i64: 1>, groups = 2}
      : (!a, tensor<16x8x2xf16>) -> tensor<2x16x8xf16>
  %4 = raddle.conv %short, %taps {transposed, steps = array<i64: 2>, dilations = array<i64: 2>, output_padding = array<i64: 1>}
      : (tensor<2x16x8xf16>, tensor<16x8x2xf16>) -> tensor<2x8x18xf16>
  return %0, %1, %2, %3, %4 : tensor<2x16x16xf32>, !a, !b, tensor<2x16x16xbf16>, tensor<2x8x18xf16>
}

!x = tensor<4x8xf32>
!row = tensor<4xf32>
func.func @reductions(%x: !x, %flags: tensor<4x8xi1>)
    -> (tensor<1x1xf32>, !row, !row, !row, !row, !row, tensor<4xi64>, tensor<4xi64>, tensor<4xi1>, tensor<4xi1>, !x, !x) {
  %0 = raddle.reduce sum %x {dims = array<i64: 0, 1>, keepdim} : (!x) -> tensor<1x1xf32>
  %1 = raddle.reduce prod %x {dims = array<i64: 1>} : (!x) -> !row
  %2 = raddle.reduce max %x {dims = array<i64: 1>, allow_empty} : (!x) -> !row
  %3 = raddle.reduce min %x {dims = array<i64: 1>} : (!x) -> !row
  %4 = raddle.reduce mean %x {dims = array<i64: 1>} : (!x) -> !row
  %5 = raddle.reduce var %x {dims = array<i64: 1>, correction = 0} : (!x) -> !row
  %6 = raddle.reduce argmax %x {dims = array<i64: 1>} : (!x) -> tensor<4xi64>
  %7 = raddle.reduce argmin %x {dims = array<i64: 1>} : (!x) -> tensor<4xi64>
  %8 = raddle.reduce any %flags {dims = array<i64: 1>} : (tensor<4x8xi1>) -> tensor<4xi1>
  %9 = raddle.reduce all %flags {dims = array<i64: 1>} : (tensor<4x8xi1>) -> tensor<4xi1>
  %10 = raddle.scan sum %x {dim = 1} : (!x) -> !x
  %11 = raddle.softmax %x {dim = 1 : i64} : (!x) -> !x
  return %0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11
      : tensor<1x1xf32>, !row, !row, !row, !row, !row, tensor<4xi64>, tensor<4xi64>, tensor<4xi1>, tensor<4xi1>, !x, !x
}

!cache = tensor<6x8xf32>
func.func @views(%x: tensor<?x8xf32> {raddle.strides = strided<[?, 1]>}, %at: tensor<2x1xi64>, %cache: !cache)
    -> (tensor<?x3x2xf32>, !cache {raddle.in_place = 2}, tensor<2x2xf32>) {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : tensor<?x8xf32>
  raddle.assume %n {min = 2, max = 64, multiple_of = 2}
  %w = arith.constant dense_resource<weight> : tensor<2xf32>
  %0 = raddle.broadcast %w sizes(%n) : (tensor<2xf32>) -> tensor<?x2xf32>
  %1 = raddle.slice %x[0, 1] sizes(%n) {steps = array<i64: 1, 2>} : (tensor<?x8xf32>) -> tensor<?x4xf32>
  %2 = raddle.concat %0, %1 {dim = 1} : (tensor<?x2xf32>, tensor<?x4xf32>) -> tensor<?x6xf32>
  %3 = raddle.pad %2 sizes(%n) {low = array<i64: 0, 1>, fill = 9.0 : f32} : (tensor<?x6xf32>) -> tensor<?x8xf32>
  %4 = raddle.window %3 {shape = array<i64: 2>, steps = array<i64: 2>, dilations = array<i64: 3>} : (tensor<?x8xf32>) -> tensor<?x3x2xf32>
  %rows = raddle.gather %x[%at] {dims = array<i64: 0>, wrap} : (tensor<?x8xf32>, tensor<2x1xi64>) -> tensor<2x8xf32>
  %columns = raddle.transpose %rows {permutation = array<i64: 1, 0>} : (tensor<2x8xf32>) -> tensor<8x2xf32>
  %mixed = raddle.reshape %columns : (tensor<8x2xf32>) -> tensor<2x8xf32>
  %positive = arith.cmpf ogt, %mixed, %rows : tensor<2x8xf32>
  %added = raddle.scatter %rows into %cache[%at] {dims = array<i64: 0>, accumulate}
      : (tensor<2x8xf32>, !cache, tensor<2x1xi64>) -> !cache
  %5 = raddle.scatter %mixed into %added[%at] if %positive {dims = array<i64: 0>, wrap, unique}
      : (tensor<2x8xf32>, !cache, tensor<2x1xi64>, tensor<2x8xi1>) -> !cache
  %holds = arith.cmpi eq, %at, %at : tensor<2x1xi64>
  %checked = raddle.check %at, %holds {message = "never"} : (tensor<2x1xi64>, tensor<2x1xi1>) -> tensor<2x1xi64>
  %across = raddle.reshape %checked : (tensor<2x1xi64>) -> tensor<1x2xi64>
  %products = raddle.matmul %checked, %across : (tensor<2x1xi64>, tensor<1x2xi64>) -> tensor<2x2xi64>
  %wide = arith.sitofp %products : tensor<2x2xi64> to tensor<2x2xf64>
  %6 = arith.truncf %wide : tensor<2x2xf64> to tensor<2x2xf32>
  return %4, %5, %6 : tensor<?x3x2xf32>, !cache, tensor<2x2xf32>
}

func.func @fused(%x: tensor<8xf32>) -> tensor<8xf32> {
  %0 = raddle.kernel pointwise schedule<tile = [1, 128], warps = [4]> {
    %1 = math.exp %x : tensor<8xf32>
    raddle.yield %1 : tensor<8xf32>
  } : tensor<8xf32>
  return %0 : tensor<8xf32>
}

{-# dialect_resources: { builtin: { weight: "0x040000000000803F00000040" } } #-}

!rows = tensor<4x32xf32>
!tokens = tensor<1x2x4x16xf32>
!keys = tensor<2x2x2x16xf32>
func.func @serving(%x: !rows {raddle.name = "x"}, %w: tensor<2x32x8xf32>, %ends: tensor<2xi32>, %seed: tensor<4xi64>)
    -> (tensor<4x3xf32> {raddle.name = "best"}, tensor<4x32xi64>, tensor<4xi64>, tensor<4x8xf32>, !tokens, tensor<1x2x4x1xf32>)
    attributes {raddle.batch_invariant} {
  %best, %at = raddle.sort %x {dim = 1, descending} : (!rows) -> (tensor<4x3xf32>, tensor<4x3xi64>)
  %sorted, %order = raddle.sort %x {dim = 1} : (!rows) -> (!rows, tensor<4x32xi64>)
  %ranks = raddle.search %sorted, %x {right} : (!rows, !rows) -> tensor<4x32xi64>
  %bits = raddle.random %seed, %seed : (tensor<4xi64>, tensor<4xi64>) -> tensor<4xi64>
  %share = arith.constant dense<0.9> : tensor<4xf32>
  %count = arith.constant dense<10> : tensor<4xi32>
  %drawn = raddle.sample %x, %share, %count, %share, %bits
      : (!rows, tensor<4xf32>, tensor<4xi32>, tensor<4xf32>, tensor<4xi64>) -> tensor<4xi64>
  %y = raddle.grouped_mm %x, %w, %ends : (!rows, tensor<2x32x8xf32>, tensor<2xi32>) -> tensor<4x8xf32>
  %q = raddle.reshape %x : (!rows) -> !tokens
  %k = raddle.reshape %x : (!rows) -> !keys
  %o = raddle.sdpa %q, %k, %k ends(%ends) : (!tokens, !keys, !keys, tensor<2xi32>) -> !tokens
  %sum = raddle.sdpa %q, %k, %k ends(%ends) {log_sum_exp} : (!tokens, !keys, !keys, tensor<2xi32>) -> tensor<1x2x4x1xf32>
  return %best, %ranks, %drawn, %y, %o, %sum
      : tensor<4x3xf32>, tensor<4x32xi64>, tensor<4xi64>, tensor<4x8xf32>, !tokens, tensor<1x2x4x1xf32>
}

func.func @quantized(%x: tensor<4x256xbf16>, %codes: tensor<8x128xi8>, %scales: tensor<8x4xbf16>, %zeros: tensor<8x4xi8>)
    -> (tensor<4x8xbf16>, tensor<4x4xf32>) {
  %y = raddle.quantized_mm int4 %x, %codes, %scales zeros(%zeros) {block = array<i64: 1, 64>, interleaved}
      : (tensor<4x256xbf16>, tensor<8x128xi8>, tensor<8x4xbf16>, tensor<8x4xi8>) -> tensor<4x8xbf16>
  %q, %s = raddle.quantize_fp8_rowwise %x {block_rows = 1} : (tensor<4x256xbf16>) -> (tensor<4x256xf8E4M3FN>, tensor<4x2xf32>)
  %z = raddle.fp8_rowwise_mm %q, %q, %s, %s
      : (tensor<4x256xf8E4M3FN>, tensor<4x256xf8E4M3FN>, tensor<4x2xf32>, tensor<4x2xf32>) -> tensor<4x4xf32>
  return %y, %z : tensor<4x8xbf16>, tensor<4x4xf32>
}

func.func @mx(%x: tensor<4x64xi8>, %w: tensor<8x64xi8>, %scales: tensor<1x2x32x16xf8E4M3FN>) -> tensor<4x8xf32> {
  %y = raddle.mx_mm %x, %w, %scales, %scales
      : (tensor<4x64xi8>, tensor<8x64xi8>, tensor<1x2x32x16xf8E4M3FN>, tensor<1x2x32x16xf8E4M3FN>) -> tensor<4x8xf32>
  return %y : tensor<4x8xf32>
}
