// One graph for each kind of kernel. docs/internals/validation.md lists what
// the comments before a function can say.

// families: pointwise
// dynamic size: 1003
func.func @pointwise(%x: tensor<?x72xbf16>, %bias: tensor<72xbf16>) -> tensor<?x72xbf16> {
  %c0 = arith.constant 0 : index
  %rows = tensor.dim %x, %c0 : tensor<?x72xbf16>
  %b = raddle.broadcast %bias sizes(%rows) : (tensor<72xbf16>) -> tensor<?x72xbf16>
  %sum = arith.addf %x, %b : tensor<?x72xbf16>
  %y = math.tanh %sum : tensor<?x72xbf16>
  return %y : tensor<?x72xbf16>
}

// -----
// families: pointwise
// argument 1 between: 0.5 2
func.func @math(%x: tensor<5001xf32>, %p: tensor<5001xf32>)
    -> (tensor<5001xf32>, tensor<5001xf32>, tensor<5001xf32>, tensor<5001xf32>) {
  %exp = math.exp %x : tensor<5001xf32>
  %erf = math.erf %x : tensor<5001xf32>
  %log = math.log %p : tensor<5001xf32>
  %rsqrt = math.rsqrt %p : tensor<5001xf32>
  return %exp, %erf, %log, %rsqrt : tensor<5001xf32>, tensor<5001xf32>, tensor<5001xf32>, tensor<5001xf32>
}

// -----
// families: transposes
func.func @transpose(%x: tensor<3x130x200xf16>) -> tensor<3x200x130xf16> {
  %y = raddle.transpose %x {permutation = array<i64: 0, 2, 1>} : (tensor<3x130x200xf16>) -> tensor<3x200x130xf16>
  return %y : tensor<3x200x130xf16>
}

// -----
// families: reductions
func.func @row_reductions(%x: tensor<70x1000xf32>) -> (tensor<70x1000xf32>, tensor<70xf32>, tensor<70xi64>) {
  %p = raddle.softmax %x {dim = 1 : i64} : (tensor<70x1000xf32>) -> tensor<70x1000xf32>
  %v = raddle.reduce var %x {dims = array<i64: 1>} : (tensor<70x1000xf32>) -> tensor<70xf32>
  %i = raddle.reduce argmax %x {dims = array<i64: 1>} : (tensor<70x1000xf32>) -> tensor<70xi64>
  return %p, %v, %i : tensor<70x1000xf32>, tensor<70xf32>, tensor<70xi64>
}

// -----
// families: reductions
func.func @column_reduction(%x: tensor<3001x72xf16>) -> tensor<72xf32> {
  %s = raddle.reduce sum %x {dims = array<i64: 0>} : (tensor<3001x72xf16>) -> tensor<72xf32>
  return %s : tensor<72xf32>
}

// -----
// families: reductions
// The first is split in the graph; the second combines across blocks.
func.func @whole_reductions(%x: tensor<520x504xf16>) -> (tensor<f16>, tensor<1x1xf32>) {
  %m = raddle.reduce max %x {dims = array<i64: 0, 1>} : (tensor<520x504xf16>) -> tensor<f16>
  %a = math.absf %x : tensor<520x504xf16>
  %s = raddle.reduce sum %a {dims = array<i64: 0, 1>, keepdim} : (tensor<520x504xf16>) -> tensor<1x1xf32>
  return %m, %s : tensor<f16>, tensor<1x1xf32>
}

// -----
// families: products
// dynamic size: 300
func.func @matmul_f16(%a: tensor<?x328xf16>, %b: tensor<328x264xf16>) -> tensor<?x264xf16> {
  %c = raddle.matmul %a, %b : (tensor<?x328xf16>, tensor<328x264xf16>) -> tensor<?x264xf16>
  return %c : tensor<?x264xf16>
}

// -----
// families: products
func.func @bmm_bf16(%a: tensor<3x67x131xbf16>, %b: tensor<3x131x45xbf16>) -> tensor<3x67x45xbf16> {
  %c = raddle.bmm %a, %b : (tensor<3x67x131xbf16>, tensor<3x131x45xbf16>) -> tensor<3x67x45xbf16>
  return %c : tensor<3x67x45xbf16>
}

// -----
// families: products
func.func @matmul_f32(%a: tensor<130x100xf32>, %b: tensor<100x72xf32>) -> tensor<130x72xf32> {
  %c = raddle.matmul %a, %b : (tensor<130x100xf32>, tensor<100x72xf32>) -> tensor<130x72xf32>
  return %c : tensor<130x72xf32>
}

// -----
// families: products
// TF32 has the precision of f16.
// tolerance: 2e-3
func.func @matmul_tf32(%a: tensor<130x100xf32>, %b: tensor<100x72xf32>) -> tensor<130x72xf32> {
  %c = raddle.matmul %a, %b {tf32} : (tensor<130x100xf32>, tensor<100x72xf32>) -> tensor<130x72xf32>
  return %c : tensor<130x72xf32>
}

// -----
// families: fused epilogues
!y = tensor<200x136xf32>
func.func @epilogue(%x: tensor<200x264xbf16>, %w: tensor<264x136xbf16>, %bias: tensor<136xf32>) -> tensor<200x136xbf16> {
  %sums = raddle.matmul %x, %w : (tensor<200x264xbf16>, tensor<264x136xbf16>) -> !y
  %b = raddle.broadcast %bias : (tensor<136xf32>) -> !y
  %shifted = arith.addf %sums, %b : !y
  %gate = math.tanh %shifted : !y
  %gated = arith.mulf %shifted, %gate : !y
  %y = arith.truncf %gated : !y to tensor<200x136xbf16>
  return %y : tensor<200x136xbf16>
}

// -----
// families: fp8 products
// targets: sm_89 sm_90a sm_100f sm_120f
func.func @fp8_linear(%x: tensor<2x70x272xbf16>, %w: tensor<136x272xf8E4M3FN>, %ws: tensor<136xf32>,
                      %bias: tensor<136xbf16>) -> (tensor<2x70x272xf8E4M3FN>, tensor<2x70x136xbf16>) {
  %xq, %xs = raddle.quantize_fp8_rowwise %x : (tensor<2x70x272xbf16>) -> (tensor<2x70x272xf8E4M3FN>, tensor<2x70xf32>)
  %y = raddle.fp8_rowwise_mm %xq, %w, %xs, %ws, %bias
      : (tensor<2x70x272xf8E4M3FN>, tensor<136x272xf8E4M3FN>, tensor<2x70xf32>, tensor<136xf32>, tensor<136xbf16>)
      -> tensor<2x70x136xbf16>
  return %xq, %y : tensor<2x70x272xf8E4M3FN>, tensor<2x70x136xbf16>
}

// -----
// families: block-sparse
// argument 1 is: 0 6 6 9 10 15 15 19 20
// argument 2 is: 0 1 2 3 4 5 0 2 5 3 0 1 3 4 5 1 2 3 5 4
func.func @block_sparse(%bias: tensor<256x1xf16>, %crow: tensor<9xi32>, %col: tensor<20xi32>,
                        %values: tensor<20x32x32xf16>, %dense: tensor<192x88xf16>) -> tensor<256x88xf16> {
  %y = raddle.addmm_bsr %bias, %crow, %col, %values, %dense {alpha = 2.0 : f64, beta = 0.5 : f64}
      : (tensor<256x1xf16>, tensor<9xi32>, tensor<20xi32>, tensor<20x32x32xf16>, tensor<192x88xf16>)
      -> tensor<256x88xf16>
  return %y : tensor<256x88xf16>
}

// -----
// families: block-sparse
// argument 1 is: 0 0 8 9 12 12 17 19 20 26 26 29 30
// argument 2 is: 0 1 2 3 4 5 6 7 5 0 3 7 1 2 4 5 6 2 7 0 0 1 3 4 6 7 2 3 5 6
func.func @block_sparse_small(%input: tensor<48x37xf32>, %crow: tensor<13xi64>, %col: tensor<30xi64>,
                              %values: tensor<30x4x8xf32>, %dense: tensor<64x37xf32>) -> tensor<48x37xf32> {
  %y = raddle.addmm_bsr %input, %crow, %col, %values, %dense
      : (tensor<48x37xf32>, tensor<13xi64>, tensor<30xi64>, tensor<30x4x8xf32>, tensor<64x37xf32>) -> tensor<48x37xf32>
  return %y : tensor<48x37xf32>
}

// -----
// families: attention
func.func @attention_causal(%q: tensor<1x4x200x64xf16>, %k: tensor<1x2x200x64xf16>, %v: tensor<1x2x200x64xf16>)
    -> tensor<1x4x200x64xf16> {
  %o = raddle.sdpa %q, %k, %v {causal}
      : (tensor<1x4x200x64xf16>, tensor<1x2x200x64xf16>, tensor<1x2x200x64xf16>) -> tensor<1x4x200x64xf16>
  return %o : tensor<1x4x200x64xf16>
}

// -----
// families: attention
func.func @attention_masked(%q: tensor<2x2x37x128xbf16>, %k: tensor<2x2x150x128xbf16>, %v: tensor<2x2x150x64xbf16>,
                            %mask: tensor<37x150xi1>) -> tensor<2x2x37x64xbf16> {
  %o = raddle.sdpa %q, %k, %v, %mask
      : (tensor<2x2x37x128xbf16>, tensor<2x2x150x128xbf16>, tensor<2x2x150x64xbf16>, tensor<37x150xi1>)
      -> tensor<2x2x37x64xbf16>
  return %o : tensor<2x2x37x64xbf16>
}

// -----
// families: reductions
// Blocks that take rows in turn, and steps of a row in stages, in registers and in memory.
!many = tensor<9001x200xbf16>
!long = tensor<3x5000xbf16>
func.func @staged_rows(%x: !many, %weights: tensor<200xbf16>, %long: !long) -> (!many, !long) {
  %w = raddle.broadcast %weights : (tensor<200xbf16>) -> !many
  %y = arith.mulf %x, %w : !many
  %p = raddle.softmax %y {dim = 1, raddle.schedule = #raddle.schedule<tile = [1, 256], warps = [2], stages = 3>} : (!many) -> !many
  %q = raddle.softmax %long {dim = 1, raddle.schedule = #raddle.schedule<tile = [1, 512], warps = [2], stages = 2>} : (!long) -> !long
  return %p, %q : !many, !long
}

// -----
// families: reductions
// targets: sm_90a
// dynamic size: 20000
// Rows in clusters of 8 and 16 blocks, and several rows in one cluster. The launches overlap.
!odd = tensor<3x50257xbf16>
!long = tensor<2x151936xbf16>
!bounded = tensor<5x?xf32>
func.func @cluster_rows(%x: !bounded, %odd: !odd, %long: !long) -> (!bounded, !odd, !long) {
  %c1 = arith.constant 1 : index
  %length = tensor.dim %x, %c1 : !bounded
  raddle.assume %length {max = 65536}
  %p = raddle.softmax %x {dim = 1} : (!bounded) -> !bounded
  %q = raddle.softmax %odd {dim = 1} : (!odd) -> !odd
  %r = raddle.softmax %long {dim = 1} : (!long) -> !long
  return %p, %q, %r : !bounded, !odd, !long
}

// -----
// families: decoding
// Decoding with lengths and a mask that has a gap. On Hopper a cluster combines it.
// argument 3 between: 500 2100
!query = tensor<2x4x5x64xf16>
!cache = tensor<2x1x2100x64xf16>
!index = tensor<5x2100xi32>
func.func @attention_lengths(%q: !query, %k: !cache, %v: !cache, %n: tensor<2xi32>) -> !query {
  %j = raddle.iota {dim = 1} : !index
  %few = arith.constant dense<4> : !index
  %many = arith.constant dense<300> : !index
  %early = arith.cmpi slt, %j, %few : !index
  %late = arith.cmpi sgt, %j, %many : !index
  %mask = arith.ori %early, %late : tensor<5x2100xi1>
  %o = raddle.sdpa %q, %k, %v, %mask lengths(%n) {causal, from_end}
      : (!query, !cache, !cache, tensor<5x2100xi1>, tensor<2xi32>) -> !query
  return %o : !query
}

// -----
// families: products, reductions
// compile: --attention=decomposed
func.func @attention_decomposed(%q: tensor<1x4x100x64xf16>, %k: tensor<1x2x100x64xf16>, %v: tensor<1x2x100x64xf16>)
    -> tensor<1x4x100x64xf16> {
  %o = raddle.sdpa %q, %k, %v {causal}
      : (tensor<1x4x100x64xf16>, tensor<1x2x100x64xf16>, tensor<1x2x100x64xf16>) -> tensor<1x4x100x64xf16>
  return %o : tensor<1x4x100x64xf16>
}

// -----
// families: products, attention
// The tiles that only large shapes get from the cost model.
!a = tensor<520x328xbf16>
!b = tensor<328x264xbf16>
!q = tensor<1x2x300x128xf16>
func.func @large_tiles(%a: !a, %b: !b, %q: !q) -> (tensor<520x264xbf16>, !q) {
  %c = raddle.matmul %a, %b {raddle.schedule = #raddle.schedule<tile = [256, 128, 32], warps = [4, 2], stages = 4>}
      : (!a, !b) -> tensor<520x264xbf16>
  %o = raddle.sdpa %q, %q, %q {causal, raddle.schedule = #raddle.schedule<tile = [128, 64], warps = [8], stages = 2>}
      : (!q, !q, !q) -> !q
  return %c, %o : tensor<520x264xbf16>, !q
}

// -----
// families: products, decoding
// Split-K in a GEMM, and split-KV in a decoding step.
!cache = tensor<1x2x1500x64xf16>
!query = tensor<1x8x2x64xf16>
func.func @shared_tiles(%x: tensor<3x4104xf16>, %w: tensor<4104x72xf16>, %q: !query, %k: !cache, %v: !cache)
    -> (tensor<3x72xf16>, !query) {
  %y = raddle.matmul %x, %w : (tensor<3x4104xf16>, tensor<4104x72xf16>) -> tensor<3x72xf16>
  %o = raddle.sdpa %q, %k, %v : (!query, !cache, !cache) -> !query
  return %y, %o : tensor<3x72xf16>, !query
}

// -----
// families: products, fp8 products
// targets: sm_90a
!x = tensor<264x528xf8E4M3FN>
!a = tensor<264x456xbf16>
!c = tensor<264x264xbf16>
func.func @warpgroups(%a: !a, %b: tensor<456x264xbf16>, %x: !x, %w: !x, %scale: tensor<264xf32>) -> (!c, !c) {
  %c = raddle.matmul %a, %b {raddle.schedule = #raddle.schedule<tile = [128, 256, 64], warps = [8, 1], stages = 4>}
      : (!a, tensor<456x264xbf16>) -> !c
  %y = raddle.fp8_rowwise_mm %x, %w, %scale, %scale
      {raddle.schedule = #raddle.schedule<tile = [128, 128, 128], warps = [8, 1], stages = 4>}
      : (!x, !x, tensor<264xf32>, tensor<264xf32>) -> !c
  return %c, %y : !c, !c
}

// -----
// families: products
// targets: sm_90a
// Every swizzle and operand order of TMA and wgmma, with warps along either axis, alone and in clusters.
!a = tensor<264x200xf16>
!t = tensor<200x264xf16>
!c = tensor<264x264xf16>
func.func @tma_products(%a: !a, %b: !t, %at: !t, %bt: !a) -> (!c, !c, !c, tensor<264x264xf32>) {
  %x = raddle.transpose %at {permutation = array<i64: 1, 0>} : (!t) -> !a
  %y = raddle.transpose %bt {permutation = array<i64: 1, 0>} : (!a) -> !t
  %nn = raddle.matmul %a, %b {raddle.schedule = #raddle.schedule<
      tile = [192, 48, 16], warps = [12, 1], stages = 5, tma = true, cluster = 2>} : (!a, !t) -> !c
  %tn = raddle.matmul %x, %b {raddle.schedule = #raddle.schedule<
      tile = [256, 96, 32], warps = [8, 1], stages = 3, tma = true>} : (!a, !t) -> !c
  %tt = raddle.matmul %x, %y {raddle.schedule = #raddle.schedule<
      tile = [32, 128, 64], warps = [1, 4], stages = 2, tma = true, cluster = 2>} : (!a, !t) -> !c
  %nt = raddle.matmul %a, %y {raddle.schedule = #raddle.schedule<
      tile = [24, 128, 32], warps = [1, 8], stages = 3, tma = true>} : (!a, !t) -> tensor<264x264xf32>
  return %nn, %tn, %tt, %nt : !c, !c, !c, tensor<264x264xf32>
}

// -----
// families: attention
// targets: sm_90a
// A head that is padded, and many tiles, of which some see no key.
!q = tensor<1x40x136x24xbf16>
!k = tensor<1x10x90x24xbf16>
func.func @tma_attention(%q: !q, %k: !k, %v: !k) -> !q {
  %o = raddle.sdpa %q, %k, %v {causal, offset = -70, window = 40, raddle.schedule = #raddle.schedule<
      tile = [64, 16], warps = [4], stages = 2, tma = true>} : (!q, !k, !k) -> !q
  return %o : !q
}

// -----
// families: convolutions
func.func @convolutions(%x: tensor<2x3x37x40xf16>, %stem: tensor<64x3x7x7xf16>, %w: tensor<72x64x3x3xf16>)
    -> tensor<2x72x9x9xf16> {
  %y = raddle.conv %x, %stem {steps = array<i64: 2, 2>, padding = array<i64: 3, 3>}
      : (tensor<2x3x37x40xf16>, tensor<64x3x7x7xf16>) -> tensor<2x64x19x20xf16>
  %windows = raddle.window %y {shape = array<i64: 3, 3>, steps = array<i64: 2, 2>}
      : (tensor<2x64x19x20xf16>) -> tensor<2x64x9x9x3x3xf16>
  %pooled = raddle.reduce max %windows {dims = array<i64: 4, 5>} : (tensor<2x64x9x9x3x3xf16>) -> tensor<2x64x9x9xf16>
  %z = raddle.conv %pooled, %w {padding = array<i64: 1, 1>}
      : (tensor<2x64x9x9xf16>, tensor<72x64x3x3xf16>) -> tensor<2x72x9x9xf16>
  return %z : tensor<2x72x9x9xf16>
}

// -----
// families: indexing, scans
// argument 2 between: -40 40
// argument 3 between: 0 90
!ids = tensor<150x1xi64>
!cache = tensor<90x72xf32>
func.func @indexing(%table: tensor<40x64xf32> {raddle.strides = strided<[80, 1]>}, %more: tensor<150x8xf32>,
                    %ids: !ids, %places: !ids, %cache: !cache) -> (!cache {raddle.in_place = 4}) {
  %rows = raddle.gather %table[%ids] {dims = array<i64: 0>, wrap} : (tensor<40x64xf32>, !ids) -> tensor<150x64xf32>
  %joined = raddle.concat %rows, %more {dim = 1} : (tensor<150x64xf32>, tensor<150x8xf32>) -> tensor<150x72xf32>
  %sums = raddle.scan sum %joined {dim = 1} : (tensor<150x72xf32>) -> tensor<150x72xf32>
  %next = raddle.scatter %sums into %cache[%places] {dims = array<i64: 0>} : (tensor<150x72xf32>, !cache, !ids) -> !cache
  return %next : !cache
}

// -----
// families: indexing
// A counting sort over several blocks, and segment sums of short and of long buckets.
// argument 1 between: 0 1500
// argument 2 between: 0 32
!rows = tensor<3000x64xbf16>
!ids = tensor<3000x1xi64>
func.func @segments(%x: !rows, %many: !ids, %few: !ids, %large: tensor<1500x64xbf16>, %small: tensor<32x64xbf16>)
    -> (tensor<1500x64xbf16>, tensor<32x64xbf16>) {
  %short = raddle.scatter %x into %large[%many] {dims = array<i64: 0>, accumulate}
      : (!rows, tensor<1500x64xbf16>, !ids) -> tensor<1500x64xbf16>
  %long = raddle.scatter %x into %small[%few] {dims = array<i64: 0>, accumulate}
      : (!rows, tensor<32x64xbf16>, !ids) -> tensor<32x64xbf16>
  return %short, %long : tensor<1500x64xbf16>, tensor<32x64xbf16>
}

// -----
// families: block-sparse
// targets: sm_90a
// Block rows that share their dense tiles, in a cluster.
// argument 1 is: 0 6 6 9 10 15 15 19 20
// argument 2 is: 0 1 2 3 4 5 0 2 5 3 0 1 3 4 5 1 2 3 5 4
func.func @merged_rows(%bias: tensor<256x1xf16>, %crow: tensor<9xi32>, %col: tensor<20xi32>,
                       %values: tensor<20x32x32xf16>, %dense: tensor<192x264xf16>) -> tensor<256x264xf16> {
  %y = raddle.addmm_bsr %bias, %crow, %col, %values, %dense
      {raddle.schedule = #raddle.schedule<tile = [128, 256, 32], warps = [2, 4], stages = 3, tma = true, cluster = 2>}
      : (tensor<256x1xf16>, tensor<9xi32>, tensor<20xi32>, tensor<20x32x32xf16>, tensor<192x264xf16>)
      -> tensor<256x264xf16>
  return %y : tensor<256x264xf16>
}

// -----
// families: products
// targets: sm_90a
// Two GEMMs and a softmax in one launch, and consumers that take turns.
func.func @joined(%x: tensor<2x2048xf16>, %a: tensor<2048x256xf16>, %b: tensor<2048x128xf16>,
                  %tall: tensor<9000x64xf16>, %c: tensor<64x64xf16>)
    -> (tensor<2x256xf16>, tensor<2x128xf16>, tensor<9000x64xf16>) {
  %wide = raddle.matmul %x, %a : (tensor<2x2048xf16>, tensor<2048x256xf16>) -> tensor<2x256xf16>
  %narrow = raddle.matmul %x, %b : (tensor<2x2048xf16>, tensor<2048x128xf16>) -> tensor<2x128xf16>
  %shares = raddle.softmax %narrow {dim = 1} : (tensor<2x128xf16>) -> tensor<2x128xf16>
  %turns = raddle.matmul %tall, %c
      {raddle.schedule = #raddle.schedule<tile = [64, 64, 64], warps = [8, 1], stages = 8, tma = true, pingpong = true>}
      : (tensor<9000x64xf16>, tensor<64x64xf16>) -> tensor<9000x64xf16>
  return %wide, %shares, %turns : tensor<2x256xf16>, tensor<2x128xf16>, tensor<9000x64xf16>
}

// -----
// families: indexing
// Many updates of few positions, which integer atomics resolve.
// argument 1 between: 0 50
func.func @collisions(%updates: tensor<3000x8xf32>, %places: tensor<3000x1xi64>, %dest: tensor<50x8xf32>) -> tensor<50x8xf32> {
  %sums = raddle.scatter %updates into %dest[%places] {dims = array<i64: 0>, accumulate}
      : (tensor<3000x8xf32>, tensor<50x8xf32>, tensor<3000x1xi64>) -> tensor<50x8xf32>
  return %sums : tensor<50x8xf32>
}

// -----
// families: paged decoding
// argument 2 between: 0 50
// argument 3 between: 100 320
func.func @paged(%q: tensor<1x8x70x64xbf16>, %pool: tensor<50x16x2x64xbf16>, %table: tensor<40x1x1x1xi32>,
    %lengths: tensor<2xi32>) -> tensor<1x8x70x64xbf16> {
  %ends = arith.constant dense<[1, 70]> : tensor<2xi32>
  %pages = raddle.gather %pool[%table] {dims = array<i64: 0>}
      : (tensor<50x16x2x64xbf16>, tensor<40x1x1x1xi32>) -> tensor<40x16x2x64xbf16>
  %rows = raddle.reshape %pages : (tensor<40x16x2x64xbf16>) -> tensor<2x320x2x64xbf16>
  %keys = raddle.transpose %rows {permutation = array<i64: 0, 2, 1, 3>} : (tensor<2x320x2x64xbf16>) -> tensor<2x2x320x64xbf16>
  %o = raddle.sdpa %q, %keys, %keys lengths(%lengths) ends(%ends) {causal, from_end}
      : (tensor<1x8x70x64xbf16>, tensor<2x2x320x64xbf16>, tensor<2x2x320x64xbf16>, tensor<2xi32>, tensor<2xi32>) -> tensor<1x8x70x64xbf16>
  return %o : tensor<1x8x70x64xbf16>
}

// -----
// families: fp8 caches
// argument 2 between: 0 50
// argument 3 between: 100 320
func.func @narrow(%q: tensor<1x8x70x64xbf16>, %pool: tensor<50x16x2x64xf8E4M3FN>, %table: tensor<40x1x1x1xi32>,
    %lengths: tensor<2xi32>) -> tensor<1x8x70x64xbf16> {
  %ends = arith.constant dense<[1, 70]> : tensor<2xi32>
  %pages = raddle.gather %pool[%table] {dims = array<i64: 0>}
      : (tensor<50x16x2x64xf8E4M3FN>, tensor<40x1x1x1xi32>) -> tensor<40x16x2x64xf8E4M3FN>
  %rows = raddle.reshape %pages : (tensor<40x16x2x64xf8E4M3FN>) -> tensor<2x320x2x64xf8E4M3FN>
  %narrow = raddle.transpose %rows {permutation = array<i64: 0, 2, 1, 3>} : (tensor<2x320x2x64xf8E4M3FN>) -> tensor<2x2x320x64xf8E4M3FN>
  %keys32 = arith.extf %narrow : tensor<2x2x320x64xf8E4M3FN> to tensor<2x2x320x64xf32>
  %keys = arith.truncf %keys32 : tensor<2x2x320x64xf32> to tensor<2x2x320x64xbf16>
  %o = raddle.sdpa %q, %keys, %keys lengths(%lengths) ends(%ends) {causal, from_end}
      : (tensor<1x8x70x64xbf16>, tensor<2x2x320x64xbf16>, tensor<2x2x320x64xbf16>, tensor<2xi32>, tensor<2xi32>) -> tensor<1x8x70x64xbf16>
  return %o : tensor<1x8x70x64xbf16>
}

// -----
// families: attention
// targets: sm_90a
func.func @fp8_attention(%q: tensor<1x4x300x128xf8E4M3FN>, %k: tensor<1x2x300x128xf8E4M3FN>) -> tensor<1x4x300x128xf16> {
  %o = raddle.sdpa %q, %k, %k {causal}
      : (tensor<1x4x300x128xf8E4M3FN>, tensor<1x2x300x128xf8E4M3FN>, tensor<1x2x300x128xf8E4M3FN>) -> tensor<1x4x300x128xf16>
  return %o : tensor<1x4x300x128xf16>
}

// -----
// The second sequence runs into the clamp, so TMA cannot load all its rows.
// families: packed documents, fp8 caches
// targets: sm_90a
// argument 3 is: 7 400
// argument 4 is: 290 320
func.func @packed_keys(%q: tensor<1x4x330x64xbf16>, %k: tensor<600x2x64xf8E4M3FN>, %v: tensor<600x2x64xbf16>,
    %begins: tensor<2x1xi64>, %lengths: tensor<2xi32>) -> tensor<1x4x330x64xbf16> {
  %ends = arith.constant dense<[130, 330]> : tensor<2xi32>
  %last = arith.constant dense<599> : tensor<2x320xi64>
  %places = raddle.iota {dim = 1} : tensor<2x320xi64>
  %starts = raddle.broadcast %begins : (tensor<2x1xi64>) -> tensor<2x320xi64>
  %sums = arith.addi %starts, %places : tensor<2x320xi64>
  %clamped = arith.minsi %sums, %last : tensor<2x320xi64>
  %at = raddle.reshape %clamped : (tensor<2x320xi64>) -> tensor<640x1x1xi64>
  %k1 = raddle.gather %k[%at] {dims = array<i64: 0>} : (tensor<600x2x64xf8E4M3FN>, tensor<640x1x1xi64>) -> tensor<640x2x64xf8E4M3FN>
  %k2 = arith.extf %k1 : tensor<640x2x64xf8E4M3FN> to tensor<640x2x64xbf16>
  %k3 = raddle.reshape %k2 : (tensor<640x2x64xbf16>) -> tensor<2x320x2x64xbf16>
  %keys = raddle.transpose %k3 {permutation = array<i64: 0, 2, 1, 3>} : (tensor<2x320x2x64xbf16>) -> tensor<2x2x320x64xbf16>
  %v1 = raddle.gather %v[%at] {dims = array<i64: 0>} : (tensor<600x2x64xbf16>, tensor<640x1x1xi64>) -> tensor<640x2x64xbf16>
  %v2 = raddle.reshape %v1 : (tensor<640x2x64xbf16>) -> tensor<2x320x2x64xbf16>
  %values = raddle.transpose %v2 {permutation = array<i64: 0, 2, 1, 3>} : (tensor<2x320x2x64xbf16>) -> tensor<2x2x320x64xbf16>
  %o = raddle.sdpa %q, %keys, %values lengths(%lengths) ends(%ends) {causal, from_end}
      : (tensor<1x4x330x64xbf16>, tensor<2x2x320x64xbf16>, tensor<2x2x320x64xbf16>, tensor<2xi32>, tensor<2xi32>) -> tensor<1x4x330x64xbf16>
  return %o : tensor<1x4x330x64xbf16>
}

// -----
// families: MLA
func.func @latent(%q: tensor<1x16x1x576xbf16>, %k: tensor<1x1x300x576xbf16>) -> tensor<1x16x1x512xbf16> {
  %v = raddle.slice %k[0, 0, 0, 0] : (tensor<1x1x300x576xbf16>) -> tensor<1x1x300x512xbf16>
  %o = raddle.sdpa %q, %k, %v
      : (tensor<1x16x1x576xbf16>, tensor<1x1x300x576xbf16>, tensor<1x1x300x512xbf16>) -> tensor<1x16x1x512xbf16>
  return %o : tensor<1x16x1x512xbf16>
}

// -----
// families: packed documents
func.func @documents(%q: tensor<1x2x500x64xf16>) -> (tensor<1x2x500x64xf16>, tensor<1x2x500x1xf32>) {
  %ends = arith.constant dense<[30, 290, 300]> : tensor<3xi64>
  %places = raddle.iota {dim = 0} : tensor<500xi64>
  %labels = raddle.search %ends, %places {right} : (tensor<3xi64>, tensor<500xi64>) -> tensor<500xi64>
  %of_key = raddle.broadcast %labels : (tensor<500xi64>) -> tensor<500x500xi64>
  %of_query = raddle.transpose %of_key {permutation = array<i64: 1, 0>} : (tensor<500x500xi64>) -> tensor<500x500xi64>
  %mask = arith.cmpi eq, %of_query, %of_key : tensor<500x500xi64>
  %o = raddle.sdpa %q, %q, %q, %mask {causal}
      : (tensor<1x2x500x64xf16>, tensor<1x2x500x64xf16>, tensor<1x2x500x64xf16>, tensor<500x500xi1>) -> tensor<1x2x500x64xf16>
  %sums = raddle.sdpa %q, %q, %q, %mask {causal, log_sum_exp}
      : (tensor<1x2x500x64xf16>, tensor<1x2x500x64xf16>, tensor<1x2x500x64xf16>, tensor<500x500xi1>) -> tensor<1x2x500x1xf32>
  return %o, %sums : tensor<1x2x500x64xf16>, tensor<1x2x500x1xf32>
}

// -----
// families: experts
// A counting sort, and grouped GEMMs with and without a gather.
func.func @experts(%scores: tensor<300x4xf32>, %x: tensor<300x128xbf16>, %w: tensor<4x128x128xbf16>) -> tensor<300x128xbf16> {
  %ends = arith.constant dense<[9, 9, 200, 290]> : tensor<4xi32>
  %best, %chosen = raddle.sort %scores {dim = 1, descending} : (tensor<300x4xf32>) -> (tensor<300x1xf32>, tensor<300x1xi64>)
  %flat = raddle.reshape %chosen : (tensor<300x1xi64>) -> tensor<300xi64>
  %numbers, %order = raddle.sort %flat {dim = 0} : (tensor<300xi64>) -> (tensor<300xi64>, tensor<300xi64>)
  %at = raddle.reshape %order : (tensor<300xi64>) -> tensor<300x1xi64>
  %rows = raddle.gather %x[%at] {dims = array<i64: 0>} : (tensor<300x128xbf16>, tensor<300x1xi64>) -> tensor<300x128xbf16>
  %h = raddle.grouped_mm %rows, %w, %ends : (tensor<300x128xbf16>, tensor<4x128x128xbf16>, tensor<4xi32>) -> tensor<300x128xbf16>
  %y = raddle.grouped_mm %h, %w, %ends : (tensor<300x128xbf16>, tensor<4x128x128xbf16>, tensor<4xi32>) -> tensor<300x128xbf16>
  return %y : tensor<300x128xbf16>
}

// -----
// families: sorts
func.func @sorts(%x: tensor<2x9000xf16>) -> (tensor<2x9000xi64>, tensor<2x20xi64>) {
  %all, %order = raddle.sort %x {dim = 1} : (tensor<2x9000xf16>) -> (tensor<2x9000xf16>, tensor<2x9000xi64>)
  %best, %at = raddle.sort %x {dim = 1, descending} : (tensor<2x9000xf16>) -> (tensor<2x20xf16>, tensor<2x20xi64>)
  return %order, %at : tensor<2x9000xi64>, tensor<2x20xi64>
}

// -----
// families: sampling
func.func @sampling(%logits: tensor<3x20000xf32>) -> tensor<3xi64> {
  %temperature = arith.constant dense<[0.0, 0.8, 1.0]> : tensor<3xf32>
  %k = arith.constant dense<[0, 50, 0]> : tensor<3xi32>
  %p = arith.constant dense<[1.0, 0.9, 0.95]> : tensor<3xf32>
  %seed = arith.constant dense<[1, 2, 3]> : tensor<3xi64>
  %tokens = raddle.sample %logits, %temperature, %k, %p, %seed
      : (tensor<3x20000xf32>, tensor<3xf32>, tensor<3xi32>, tensor<3xf32>, tensor<3xi64>) -> tensor<3xi64>
  return %tokens : tensor<3xi64>
}

// -----
// families: int4 decoding, quantised weights
// argument 2 between: -128 127
// argument 3 between: -128 127
// argument 7 between: -128 127
// argument 8 between: 120 127
func.func @packed_weights(%few: tensor<3x512xbf16>, %many: tensor<200x512xf16>, %nibbles: tensor<136x256xi8>,
    %bytes: tensor<136x512xi8>, %fp8: tensor<136x512xf8E4M3FN>, %scales: tensor<136x4xbf16>, %halves: tensor<136x4xf16>,
    %zeros: tensor<136x4xi8>, %exponents: tensor<136x16xi8>)
    -> (tensor<3x136xbf16>, tensor<3x136xf32>, tensor<200x136xf16>, tensor<200x136xf32>) {
  %0 = raddle.quantized_mm int4 %few, %nibbles, %scales {block = array<i64: 1, 128>, interleaved}
      : (tensor<3x512xbf16>, tensor<136x256xi8>, tensor<136x4xbf16>) -> tensor<3x136xbf16>
  %negated = arith.negf %few : tensor<3x512xbf16>
  %1 = raddle.quantized_mm fp4 %negated, %nibbles, %exponents {block = array<i64: 1, 32>}
      : (tensor<3x512xbf16>, tensor<136x256xi8>, tensor<136x16xi8>) -> tensor<3x136xf32>
  %2 = raddle.quantized_mm int8 %many, %bytes, %halves zeros(%zeros) {block = array<i64: 1, 128>}
      : (tensor<200x512xf16>, tensor<136x512xi8>, tensor<136x4xf16>, tensor<136x4xi8>) -> tensor<200x136xf16>
  %3 = raddle.quantized_mm fp8 %many, %fp8, %halves {block = array<i64: 1, 128>}
      : (tensor<200x512xf16>, tensor<136x512xf8E4M3FN>, tensor<136x4xf16>) -> tensor<200x136xf32>
  return %0, %1, %2, %3 : tensor<3x136xbf16>, tensor<3x136xf32>, tensor<200x136xf16>, tensor<200x136xf32>
}

// -----
// families: block fp8
// targets: sm_89 sm_90a sm_100f sm_120f
func.func @block_scales(%x: tensor<200x512xf8E4M3FN>, %w: tensor<256x512xf8E4M3FN>, %xs: tensor<200x4xf32>,
    %ws: tensor<2x4xf32>) -> tensor<200x256xbf16> {
  %y = raddle.fp8_rowwise_mm %x, %w, %xs, %ws
      : (tensor<200x512xf8E4M3FN>, tensor<256x512xf8E4M3FN>, tensor<200x4xf32>, tensor<2x4xf32>) -> tensor<200x256xbf16>
  return %y : tensor<200x256xbf16>
}

// -----
// families: int8 sums
// argument 0 between: -128 127
// argument 1 between: -128 127
func.func @integer_sums(%x: tensor<200x512xi8>, %w: tensor<256x512xi8>) -> tensor<200x256xi32> {
  %columns = raddle.transpose %w {permutation = array<i64: 1, 0>} : (tensor<256x512xi8>) -> tensor<512x256xi8>
  %y = raddle.matmul %x, %columns : (tensor<200x512xi8>, tensor<512x256xi8>) -> tensor<200x256xi32>
  return %y : tensor<200x256xi32>
}

// -----
// families: products, fp8 products
// targets: sm_100f
// Products in tensor memory, with its lanes along either axis, alone and in pairs.
!a = tensor<520x456xbf16>
!b = tensor<456x264xbf16>
!x = tensor<264x528xf8E4M3FN>
!c = tensor<520x264xbf16>
func.func @tensor_memory_products(%a: !a, %b: !b, %x: !x, %scale: tensor<264xf32>) -> (!c, tensor<520x264xf32>, tensor<264x264xbf16>) {
  %pairs = raddle.matmul %a, %b {raddle.schedule = #raddle.schedule<
      tile = [128, 256, 64], warps = [4, 2], stages = 4, tma = true, cluster = 2>} : (!a, !b) -> !c
  %columns = raddle.matmul %a, %b {raddle.schedule = #raddle.schedule<
      tile = [32, 128, 32], warps = [1, 4], stages = 3, tma = true>} : (!a, !b) -> tensor<520x264xf32>
  %y = raddle.fp8_rowwise_mm %x, %x, %scale, %scale {raddle.schedule = #raddle.schedule<
      tile = [96, 128, 128], warps = [2, 4], stages = 4, tma = true, cluster = 2>}
      : (!x, !x, tensor<264xf32>, tensor<264xf32>) -> tensor<264x264xbf16>
  return %pairs, %columns, %y : !c, tensor<520x264xf32>, tensor<264x264xbf16>
}

// -----
// families: attention
// targets: sm_100f
// Two tiles of queries take turns, and some see no key.
!q = tensor<1x4x600x128xbf16>
!k = tensor<1x2x520x128xbf16>
func.func @tensor_memory_attention(%q: !q, %k: !k, %v: !k) -> !q {
  %o = raddle.sdpa %q, %k, %v {causal, offset = -270, window = 200, raddle.schedule = #raddle.schedule<
      tile = [256, 128], warps = [8], stages = 2, tma = true>} : (!q, !k, !k) -> !q
  return %o : !q
}

// -----
// families: MXFP8 products, MXFP4 products, NVFP4 products
// targets: sm_90a sm_100f sm_120f
// argument 1 between: -128 127
// argument 2 between: 124 127
// argument 3 between: 0.25 4
!fp8 = tensor<264x512xf8E4M3FN>
!fp4 = tensor<264x256xi8>
!exponents = tensor<3x4x32x16xi8>
!scales = tensor<3x8x32x16xf8E4M3FN>
!y = tensor<264x264xf32>
func.func @mx_products(%fp8: !fp8, %fp4: !fp4, %exponents: !exponents, %scales: !scales) -> (!y, !y, !y) {
  %0 = raddle.mx_mm %fp8, %fp8, %exponents, %exponents : (!fp8, !fp8, !exponents, !exponents) -> !y
  %1 = raddle.mx_mm %fp4, %fp4, %exponents, %exponents : (!fp4, !fp4, !exponents, !exponents) -> !y
  %2 = raddle.mx_mm %fp4, %fp4, %scales, %scales : (!fp4, !fp4, !scales, !scales) -> !y
  return %0, %1, %2 : !y, !y, !y
}

// -----
// families: NVFP4 products
// targets: sm_100f
// argument 0 between: -128 127
// argument 1 between: 0.25 4
!fp4 = tensor<520x256xi8>
!scales = tensor<5x8x32x16xf8E4M3FN>
func.func @mx_pairs(%fp4: !fp4, %scales: !scales) -> tensor<520x520xbf16> {
  %y = raddle.mx_mm %fp4, %fp4, %scales, %scales {raddle.schedule = #raddle.schedule<
      tile = [128, 256, 128], warps = [4, 2], stages = 3, tma = true, cluster = 2>}
      : (!fp4, !fp4, !scales, !scales) -> tensor<520x520xbf16>
  return %y : tensor<520x520xbf16>
}
