// A small post-norm transformer block on 2 sequences of 64 tokens, which
// scripts/demo runs:
//
//   h = layer_norm(x + attention(x))   the first projection is fp8
//   y = layer_norm(h + mlp(h))         the first layer is block-sparse
//
// It also returns max |y|, as calibrating a quantiser would.
//
// What it rounds to fp8 is its argument. A computed value may differ in its last
// bit between two correct implementations, and fp8 would turn that bit into a
// step of up to 12%, which a check against the reference cannot tell from a fault.

!hidden = tensor<2x64x256xf16>
!hidden32 = tensor<2x64x256xf32>
!hidden8 = tensor<2x64x256xf8E4M3FN>
!row32 = tensor<2x64x1xf32>
!heads = tensor<2x4x64x64xf16>
!inner = tensor<2x64x1024xf16>

func.func @transformer_block(
    %x: !hidden,
    %qkv_weight: tensor<768x256xf8E4M3FN>, %qkv_scale: tensor<768xf32>, %qkv_bias: tensor<768xf16>,
    %out_weight: tensor<256x256xf16>,
    %up_crow: tensor<33xi32>, %up_col: tensor<64xi32>, %up_blocks: tensor<64x32x32xf16>, %up_bias: tensor<1024x1xf16>,
    %down_weight: tensor<1024x256xf16>) -> (!hidden, tensor<f16>) {
  // fp8 on 3-D input, with a scale for each token and for each output feature.
  %x8, %x_scale = raddle.quantize_fp8_rowwise %x : (!hidden) -> (!hidden8, tensor<2x64xf32>)
  %qkv = raddle.fp8_rowwise_mm %x8, %qkv_weight, %x_scale, %qkv_scale, %qkv_bias
      : (!hidden8, tensor<768x256xf8E4M3FN>, tensor<2x64xf32>, tensor<768xf32>, tensor<768xf16>) -> tensor<2x64x768xf16>

  // Causal attention in 4 heads of 64.
  %split = raddle.reshape %qkv : (tensor<2x64x768xf16>) -> tensor<2x64x12x64xf16>
  %by_head = raddle.transpose %split {permutation = array<i64: 0, 2, 1, 3>} : (tensor<2x64x12x64xf16>) -> tensor<2x12x64x64xf16>
  %q = raddle.slice %by_head[0, 0, 0, 0] : (tensor<2x12x64x64xf16>) -> !heads
  %k = raddle.slice %by_head[0, 4, 0, 0] : (tensor<2x12x64x64xf16>) -> !heads
  %v = raddle.slice %by_head[0, 8, 0, 0] : (tensor<2x12x64x64xf16>) -> !heads
  %attended = raddle.sdpa %q, %k, %v {causal} : (!heads, !heads, !heads) -> !heads
  %by_token = raddle.transpose %attended {permutation = array<i64: 0, 2, 1, 3>} : (!heads) -> tensor<2x64x4x64xf16>
  %merged = raddle.reshape %by_token : (tensor<2x64x4x64xf16>) -> !hidden
  %out = raddle.matmul %merged, %out_weight : (!hidden, tensor<256x256xf16>) -> !hidden32
  %h = call @add_and_norm(%x, %out) : (!hidden, !hidden32) -> !hidden

  // A linear layer that stores 64 of its 256 blocks, as (W * h^T + bias)^T. The
  // transposes are views, and copy nothing.
  %tokens = raddle.reshape %h : (!hidden) -> tensor<128x256xf16>
  %columns = raddle.transpose %tokens {permutation = array<i64: 1, 0>} : (tensor<128x256xf16>) -> tensor<256x128xf16>
  %up_columns = raddle.addmm_bsr %up_bias, %up_crow, %up_col, %up_blocks, %columns
      : (tensor<1024x1xf16>, tensor<33xi32>, tensor<64xi32>, tensor<64x32x32xf16>, tensor<256x128xf16>) -> tensor<1024x128xf16>
  %up_tokens = raddle.transpose %up_columns {permutation = array<i64: 1, 0>} : (tensor<1024x128xf16>) -> tensor<128x1024xf16>
  %up = raddle.reshape %up_tokens : (tensor<128x1024xf16>) -> !inner
  %zeros = arith.constant dense<0.0> : !inner
  %active = arith.maximumf %up, %zeros : !inner
  %down = raddle.matmul %active, %down_weight : (!inner, tensor<1024x256xf16>) -> !hidden32
  %y = call @add_and_norm(%h, %down) : (!hidden, !hidden32) -> !hidden

  // One output cannot fill a chip, so this reduction is split. Its first level
  // runs in the kernel of the norm.
  %magnitudes = math.absf %y : !hidden
  %largest = raddle.reduce max %magnitudes {dims = array<i64: 0, 1, 2>} : (!hidden) -> tensor<f16>
  return %y, %largest : !hidden, tensor<f16>
}

// layer_norm(stream + update), without gain or bias
func.func private @add_and_norm(%stream: !hidden, %update: !hidden32) -> !hidden {
  %stream32 = arith.extf %stream : !hidden to !hidden32
  %x = arith.addf %stream32, %update : !hidden32
  %mean = raddle.reduce mean %x {dims = array<i64: 2>, keepdim} : (!hidden32) -> !row32
  %variance = raddle.reduce var %x {dims = array<i64: 2>, keepdim, correction = 0} : (!hidden32) -> !row32
  %epsilon = arith.constant dense<1.0e-5> : !row32
  %padded = arith.addf %variance, %epsilon : !row32
  %scale = math.rsqrt %padded : !row32

  %means = raddle.broadcast %mean : (!row32) -> !hidden32
  %scales = raddle.broadcast %scale : (!row32) -> !hidden32
  %centred = arith.subf %x, %means : !hidden32
  %y32 = arith.mulf %centred, %scales : !hidden32
  %y = arith.truncf %y32 : !hidden32 to !hidden
  return %y : !hidden
}
