// Products, reductions, views and attention both ways, to PTX and to numbers.
// RUN: raddle-opt %s --raddle-lower-to-nvvm="target=sm_89 attention=fused" | FileCheck %s --check-prefixes=NVVM,FUSED
// RUN: raddle-opt %s --raddle-lower-to-nvvm="attention=decomposed" | FileCheck %s --check-prefix=NVVM --implicit-check-not=@attention
// RUN: raddle-compile %s --target=sm_89 --emit=ptx --attention=fused -o %t.fused.ptx && FileCheck %s --check-prefix=PTX < %t.fused.ptx
// RUN: raddle-compile %s --target=sm_89 --emit=ptx --attention=decomposed -o %t.parts.ptx && FileCheck %s --check-prefix=PTX < %t.parts.ptx
// RUN: %if ptxas %{ ptxas --gpu-name sm_89 %t.fused.ptx -o %t.cubin && ptxas --gpu-name sm_89 %t.parts.ptx -o %t.cubin %}
// RUN: raddle-run %s --device=sim --check --shape=40x128 --attention=fused
// RUN: raddle-run %s --device=sim --check --shape=37x128 --attention=decomposed

// Each pass runs on what the one before printed, and the result is the pipeline's.
// RUN: raddle-opt %s --raddle-count-flops | raddle-opt --raddle-fit-to-chip | raddle-opt --raddle-flatten-fp8-batch --cse \
// RUN:   | raddle-opt --raddle-split-reductions --cse | raddle-opt --raddle-fuse | raddle-opt --raddle-choose-schedules \
// RUN:   | raddle-opt --convert-raddle-to-plan | raddle-opt --plan-pack-workspace --cse | raddle-opt --convert-tile-to-nvvm \
// RUN:   | raddle-opt -o %t.stepwise
// RUN: raddle-opt %s --raddle-lower-to-nvvm | raddle-opt -o %t.whole
// RUN: diff %t.stepwise %t.whole

// NVVM:      plan.func @main attributes {raddle.flops =
// FUSED:       plan.launch @attention
// NVVM:        plan.launch @block_sparse
// NVVM:      nvvm.mma.sync

// PTX:     .target sm_89
// PTX-DAG: cp.async.cg.shared.global
// PTX-DAG: ldmatrix.sync.aligned.m8n8.x{{2|4}}.trans
// PTX-DAG: mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32
// PTX-DAG: mma.sync.aligned.m16n8k32.row.col.f32.e4m3.e4m3.f32
// PTX-DAG: shfl.sync.bfly
// PTX-DAG: .file {{.*}}every-op.mlir"

func.func @main(%x: tensor<?x128xf16>, %w: tensor<128x128xf16>, %keep: tensor<?xi1>,
                %crow: tensor<5xi32>, %col: tensor<9xi32>, %blocks: tensor<9x16x32xf16>,
                %wq: tensor<24x32xf8E4M3FN>, %ws: tensor<24xf32>, %long: tensor<50001xf32>)
    -> (tensor<?x128xf16>, tensor<64x?xf16>, tensor<?x4x24xbf16>, tensor<4x?x?xf32>, tensor<f32>, tensor<1xi64>) {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : tensor<?x128xf16>
  raddle.assume %n {max = 512}

  %split = raddle.reshape %x sizes(%n) : (tensor<?x128xf16>) -> tensor<?x4x32xf16>
  %q = raddle.transpose %split {permutation = array<i64: 1, 0, 2>} : (tensor<?x4x32xf16>) -> tensor<4x?x32xf16>
  %kv = raddle.slice %q[2, 0, 0] sizes(%n) : (tensor<4x?x32xf16>) -> tensor<2x?x32xf16>
  %heads = raddle.sdpa %q, %kv, %kv, %keep {causal}
      : (tensor<4x?x32xf16>, tensor<2x?x32xf16>, tensor<2x?x32xf16>, tensor<?xi1>) -> tensor<4x?x32xf16>
  %tokens = raddle.transpose %heads {permutation = array<i64: 1, 0, 2>} : (tensor<4x?x32xf16>) -> tensor<?x4x32xf16>
  %joined = raddle.reshape %tokens sizes(%n) : (tensor<?x4x32xf16>) -> tensor<?x128xf16>
  %projected = raddle.matmul %joined, %w : (tensor<?x128xf16>, tensor<128x128xf16>) -> tensor<?x128xf16>

  %bias = raddle.iota {dim = 0} : tensor<64x1xf16>
  %xt = raddle.transpose %x {permutation = array<i64: 1, 0>} : (tensor<?x128xf16>) -> tensor<128x?xf16>
  %sparse = raddle.addmm_bsr %bias, %crow, %col, %blocks, %xt {beta = 0.125}
      : (tensor<64x1xf16>, tensor<5xi32>, tensor<9xi32>, tensor<9x16x32xf16>, tensor<128x?xf16>) -> tensor<64x?xf16>

  %xq, %xs = raddle.quantize_fp8_rowwise %split : (tensor<?x4x32xf16>) -> (tensor<?x4x32xf8E4M3FN>, tensor<?x4xf32>)
  %fp8 = raddle.fp8_rowwise_mm %xq, %wq, %xs, %ws
      : (tensor<?x4x32xf8E4M3FN>, tensor<24x32xf8E4M3FN>, tensor<?x4xf32>, tensor<24xf32>) -> tensor<?x4x24xbf16>

  %qt = raddle.transpose %q {permutation = array<i64: 0, 2, 1>} : (tensor<4x?x32xf16>) -> tensor<4x32x?xf16>
  %scores = raddle.bmm %q, %qt : (tensor<4x?x32xf16>, tensor<4x32x?xf16>) -> tensor<4x?x?xf32>
  %mask = raddle.additive_mask sizes(%n, %n) {causal} : () -> tensor<?x?xf32>
  %masks = raddle.broadcast %mask sizes(%n, %n) : (tensor<?x?xf32>) -> tensor<4x?x?xf32>
  %masked = arith.addf %scores, %masks : tensor<4x?x?xf32>
  %weights = raddle.softmax %masked {dim = 2} : (tensor<4x?x?xf32>) -> tensor<4x?x?xf32>

  %variance = raddle.reduce var %long {dims = array<i64: 0>} : (tensor<50001xf32>) -> tensor<f32>
  %padded = raddle.pad %long {fill = 9.0 : f32} : (tensor<50001xf32>) -> tensor<50008xf32>
  %where = raddle.reduce argmax %padded {dims = array<i64: 0>, keepdim} : (tensor<50008xf32>) -> tensor<1xi64>
  return %projected, %sparse, %fp8, %weights, %variance, %where
      : tensor<?x128xf16>, tensor<64x?xf16>, tensor<?x4x24xbf16>, tensor<4x?x?xf32>, tensor<f32>, tensor<1xi64>
}
