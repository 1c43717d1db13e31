// One block of GPT-2 small, for any number of tokens up to its context of 1024:
//
//   x += attention(layer_norm(x))
//   x += mlp(layer_norm(x))
//
// Products and attention take f16, and the work between them is f32. The weights
// are arguments, in the order and layout of `GPT2Block.parameters()` in
// transformers. To try it on random ones:
//
//   scripts/env raddle-run examples/gpt2_block.mlir --shape=100x768 --check

!hidden = tensor<?x768xf16>
!hidden32 = tensor<?x768xf32>
!row32 = tensor<?x1xf32>
!qkv = tensor<?x2304xf16>
!qkv32 = tensor<?x2304xf32>
!heads = tensor<12x?x64xf16>
!inner = tensor<?x3072xf16>
!inner32 = tensor<?x3072xf32>
!vector = tensor<768xf16>

func.func @gpt2_block(
    %x: !hidden,
    %ln1_gain: !vector, %ln1_bias: !vector,
    %qkv_weight: tensor<768x2304xf16>, %qkv_bias: tensor<2304xf16>,
    %out_weight: tensor<768x768xf16>, %out_bias: !vector,
    %ln2_gain: !vector, %ln2_bias: !vector,
    %up_weight: tensor<768x3072xf16>, %up_bias: tensor<3072xf16>,
    %down_weight: tensor<3072x768xf16>, %down_bias: !vector) -> !hidden {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : !hidden
  raddle.assume %n {max = 1024}

  // One product gives the queries, keys and values.
  %x_norm = call @layer_norm(%x, %ln1_gain, %ln1_bias, %n) : (!hidden, !vector, !vector, index) -> !hidden
  %qkv_sum = raddle.matmul %x_norm, %qkv_weight : (!hidden, tensor<768x2304xf16>) -> !qkv32
  %qkv_rows = raddle.broadcast %qkv_bias sizes(%n) : (tensor<2304xf16>) -> !qkv
  %qkv_rows32 = arith.extf %qkv_rows : !qkv to !qkv32
  %qkv32 = arith.addf %qkv_sum, %qkv_rows32 : !qkv32
  %qkv = arith.truncf %qkv32 : !qkv32 to !qkv

  // Causal attention in 12 heads of 64. Views such as these copy nothing.
  %split = raddle.reshape %qkv sizes(%n) : (!qkv) -> tensor<?x36x64xf16>
  %by_head = raddle.transpose %split {permutation = array<i64: 1, 0, 2>} : (tensor<?x36x64xf16>) -> tensor<36x?x64xf16>
  %q = raddle.slice %by_head[0, 0, 0] sizes(%n) : (tensor<36x?x64xf16>) -> !heads
  %k = raddle.slice %by_head[12, 0, 0] sizes(%n) : (tensor<36x?x64xf16>) -> !heads
  %v = raddle.slice %by_head[24, 0, 0] sizes(%n) : (tensor<36x?x64xf16>) -> !heads
  %attended = raddle.sdpa %q, %k, %v {causal} : (!heads, !heads, !heads) -> !heads
  %by_token = raddle.transpose %attended {permutation = array<i64: 1, 0, 2>} : (!heads) -> tensor<?x12x64xf16>
  %merged = raddle.reshape %by_token sizes(%n) : (tensor<?x12x64xf16>) -> !hidden
  %out = raddle.matmul %merged, %out_weight : (!hidden, tensor<768x768xf16>) -> !hidden32
  %h = call @add_to_stream(%x, %out, %out_bias, %n) : (!hidden, !hidden32, !vector, index) -> !hidden

  // The MLP.
  %h_norm = call @layer_norm(%h, %ln2_gain, %ln2_bias, %n) : (!hidden, !vector, !vector, index) -> !hidden
  %up_sum = raddle.matmul %h_norm, %up_weight : (!hidden, tensor<768x3072xf16>) -> !inner32
  %up_rows = raddle.broadcast %up_bias sizes(%n) : (tensor<3072xf16>) -> !inner
  %up_rows32 = arith.extf %up_rows : !inner to !inner32
  %up = arith.addf %up_sum, %up_rows32 : !inner32
  %active = call @gelu(%up, %n) : (!inner32, index) -> !inner
  %down = raddle.matmul %active, %down_weight : (!inner, tensor<3072x768xf16>) -> !hidden32
  %y = call @add_to_stream(%h, %down, %down_bias, %n) : (!hidden, !hidden32, !vector, index) -> !hidden
  return %y : !hidden
}

// (x - mean) / sqrt(variance + 1e-5) * gain + bias
func.func private @layer_norm(%x: !hidden, %gain: !vector, %bias: !vector, %n: index) -> !hidden {
  %x32 = arith.extf %x : !hidden to !hidden32
  %mean = raddle.reduce mean %x32 {dims = array<i64: 1>, keepdim} : (!hidden32) -> !row32
  %variance = raddle.reduce var %x32 {dims = array<i64: 1>, keepdim, correction = 0} : (!hidden32) -> !row32
  %epsilon = arith.constant 1.0e-5 : f32
  %epsilons = tensor.splat %epsilon[%n] : !row32
  %padded = arith.addf %variance, %epsilons : !row32
  %scale = math.rsqrt %padded : !row32

  %means = raddle.broadcast %mean sizes(%n) : (!row32) -> !hidden32
  %scales = raddle.broadcast %scale sizes(%n) : (!row32) -> !hidden32
  %gains = call @for_each_token(%gain, %n) : (!vector, index) -> !hidden32
  %biases = call @for_each_token(%bias, %n) : (!vector, index) -> !hidden32
  %centred = arith.subf %x32, %means : !hidden32
  %normal = arith.mulf %centred, %scales : !hidden32
  %y32 = math.fma %normal, %gains, %biases : !hidden32
  %y = arith.truncf %y32 : !hidden32 to !hidden
  return %y : !hidden
}

// x / 2 * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 * x^3)))
func.func private @gelu(%x: !inner32, %n: index) -> !inner {
  %half = arith.constant 0.5 : f32
  %linear = arith.constant 0.797884561 : f32
  %cubic = arith.constant 0.0356774081 : f32
  %halves = tensor.splat %half[%n] : !inner32
  %linears = tensor.splat %linear[%n] : !inner32
  %cubics = tensor.splat %cubic[%n] : !inner32

  %square = arith.mulf %x, %x : !inner32
  %factor = math.fma %square, %cubics, %linears : !inner32
  %argument = arith.mulf %x, %factor : !inner32
  %tanh = math.tanh %argument : !inner32
  %gate = math.fma %tanh, %halves, %halves : !inner32
  %y32 = arith.mulf %x, %gate : !inner32
  %y = arith.truncf %y32 : !inner32 to !inner
  return %y : !inner
}

// stream + (update + bias)
func.func private @add_to_stream(%stream: !hidden, %update: !hidden32, %bias: !vector, %n: index) -> !hidden {
  %biases = call @for_each_token(%bias, %n) : (!vector, index) -> !hidden32
  %biased = arith.addf %update, %biases : !hidden32
  %stream32 = arith.extf %stream : !hidden to !hidden32
  %y32 = arith.addf %stream32, %biased : !hidden32
  %y = arith.truncf %y32 : !hidden32 to !hidden
  return %y : !hidden
}

func.func private @for_each_token(%vector: !vector, %n: index) -> !hidden32 {
  %rows = raddle.broadcast %vector sizes(%n) : (!vector) -> !hidden
  %rows32 = arith.extf %rows : !hidden to !hidden32
  return %rows32 : !hidden32
}
