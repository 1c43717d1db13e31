"""The list of benchmark problems. Each has a `name`, and `mlir()` gives its graph."""

from dataclasses import replace

import torch
import torch.nn.functional as F

from bench.problems import ops, quantized, serving
from bench.problems.graph import FP8
from bench.problems.kernels import Attention, Fp8Product, Kernel, Product, Rows, SparseLinear
from bench.problems.networks import Argument, Model, Operator
from bench.problems.ops import Op

Timed = Kernel | Model | Operator
Problem = Timed | Op

LLAMA_8B = [(6144, 4096), (14336, 4096), (4096, 14336)]
SHAPES = [(4096,) * 3, (8192,) * 3, (1000, 3000, 5008), *((m, n, k) for m in (1, 16, 2048) for n, k in LLAMA_8B)]
SMALL_SPARSE = [(256, 16, 0.5), (256, 32, 0.9), (512, 32, 0.7), (1024, 64, 0.95), (2048, 16, 0.99)]
GPT2 = Model("gpt2", 12, 768, 3072, heads=12, key_heads=12, vocabulary=50257, context=1024)
LLAMA = Model("llama", 2, 4096, 14336, heads=32, key_heads=8, vocabulary=1024, context=2048)

# On a GPU, the first problem of each family is timed in the first round.
PROBLEMS: list[Problem] = [
    *(Product(*shape) for shape in SHAPES),
    *(Product(4096, 4096, 4096, order) for order in ("nn", "tn", "tt")),
    Product(1024, 768, 768),
    Product(128, 4096, 4096),
    Product(4096, 4096, 4096, element="f32"),
    Product(2048, 14336, 4096, bias_silu=True),
    Product(4096, 4096, 4096, bias_silu=True),
    *(Fp8Product(m, n + -n % 16, k) for m, n, k in SHAPES),
    Fp8Product(4096, 4096, 4096, fast=True),
    *(
        Attention(16384 // tokens, 2048 // size, 2048 // size, tokens, tokens, size, causal)
        for size in (64, 128)
        for tokens in (1024, 4096, 8192)
        for causal in (False, True)
    ),
    Attention(1, 32, 8, 4096, 4096, 128, causal=True),
    Attention(4, 8, 8, 4096, 4096, 256, causal=True),
    Attention(1, 32, 8, 8192, 8192, 128, causal=True, window=4096),
    Attention(2, 32, 32, 4096, 4096, 64, causal=True, window=1024),
    *(
        Attention(batch, 32, 8, tokens, keys, 128)
        for batch, keys in ((1, 4096), (1, 32768), (16, 4096))
        for tokens in (1, 4, 16)
    ),
    *(SparseLinear(2048, 4096, block, sparsity) for block in (16, 32, 64) for sparsity in (0.5, 0.9)),
    SparseLinear(2048, 4096, 64, 0.99),
    SparseLinear(2048, 1024, 32, 0.8),
    *(SparseLinear(2048, size, block, sparsity) for size, block, sparsity in SMALL_SPARSE),
    *(Rows(op, 2**26 // cols, cols) for op in ("softmax", "layer_norm") for cols in (1024, 4096, 16384, 131072)),
    *(Rows("sum", 8192, 8192, dim, keepdim) for dim in (0, 1) for keepdim in (False, True)),
    Rows("sum", 1, 2**26, keepdim=True),
    *(Rows("argmax", rows, 128256) for rows in (1, 256)),
    Operator("pointwise", lambda x: F.gelu(x), lambda n: [Argument([64 * n, 64 * n])]),
    Operator("transposes", lambda x: x.T.contiguous(), lambda n: [Argument([64 * n, 32 * n])]),
    Rows("transpose", 4096, 4096),
    Operator(
        "convolutions",
        lambda x, weight: F.conv2d(x, weight, padding=1),
        lambda n: [Argument([n // 4, 2 * n, 32, 32]), Argument([2 * n, 2 * n, 3, 3])],
    ),
    Operator(
        "indexing",
        lambda ids, table: F.embedding(ids, table),
        lambda n: [Argument([256 * n], torch.int64, spread=256 * n), Argument([256 * n, 8 * n])],
    ),
    Operator("scans", lambda x: x.cumsum(1), lambda n: [Argument([32 * n, 32 * n], torch.float32)]),
    *serving.OPERATORS,
    *quantized.OPERATORS,
    *(replace(m, decodes=step, fp8=fp8) for fp8 in (False, True) for step in (False, True) for m in (LLAMA, GPT2)),
    ops.matmul("matmul bf16 4096^3", 4096, 4096, 4096, "bf16"),
    ops.matmul("matmul f16 16 tokens", 16, 14336, 4096, "f16"),
    ops.matmul("matmul f16 dynamic", "?", "?", "?", "f16"),
    ops.matmul("matmul f16 ragged", 1001, 1003, 1005, "f16"),
    ops.matmul("matmul tf32 4096^3", 4096, 4096, 4096, "f32", "tf32"),
    ops.matmul("matmul f32 4096^3", 4096, 4096, 4096, "f32"),
    ops.matmul("matmul fp8 4096^3", 4096, 4096, 4096, FP8),
    ops.rowwise_fp8("row-wise fp8 4096^3", [2, 2048], 4096, 4096),
    ops.rowwise_fp8("row-wise fp8 dynamic", ["?", "?"], 14336, 4096),
    ops.attention("attention 64 causal", 4096, 4096, 64, "f16", "causal"),
    ops.attention("attention 128 causal", 4096, 4096, 128, "bf16", "causal"),
    ops.attention("attention 256", 4096, 4096, 256, "bf16", ""),
    ops.attention("attention 64 dynamic, bool mask", "?", "?", 64, "f16", "", "i1"),
    ops.attention("attention 128 dynamic, float mask", "?", "?", 128, "f16", "causal", "f16"),
    ops.attention("attention 128 decoding", 1, 4096, 128, "bf16", "", "bf16"),
    ops.attention("attention 128 decoding 16 tokens, window", 16, 8192, 128, "bf16", "causal, from_end, window = 4096"),
    ops.attention("attention 128 fp8", 4096, 4096, 128, FP8, "causal"),
    ops.attention("attention 128 tf32", 4096, 4096, 128, "f32", "causal, tf32"),
    ops.attention("attention 128 f32", 4096, 4096, 128, "f32", "causal"),
    *(ops.block_sparse(f"block-sparse {block}", block, 2048) for block in (8, 16, 128)),
    ops.block_sparse("block-sparse 64 dynamic", 64, "?"),
    ops.block_sparse("block-sparse 32 f32", 32, 2048, "f32"),
    ops.softmax("softmax 4096", [4096, 4096], 1, "bf16"),
    ops.softmax("softmax 16384", [4096, 16384], 1, "f32"),
    ops.softmax("softmax of a vocabulary", [512, 128256], 1, "bf16"),
    ops.softmax("softmax dynamic", ["?", "?"], 1, "f16"),
    ops.softmax("softmax outer", [4096, 4096], 0, "f16"),
    ops.reduction("sum of 2^24", "sum", [1 << 24], 0, "f32"),
    ops.reduction("sum of 2^24, keepdim", "sum", [1 << 24], 0, "f32", keepdim=True),
    ops.reduction("var outer, keepdim", "var", ["?", "?"], 0, "f16", keepdim=True),
    ops.reduction("argmax of a vocabulary", "argmax", [1, 128256], 1, "bf16"),
    Op("quantise to fp8", "quantize_fp8_rowwise", [(["?", 4096], "bf16")], [(["?", 4096], FP8), (["?"], "f32")]),
    Op("add", "arith.addf", [(["?"], "f16")] * 2, [(["?"], "f16")]),
    Op("transpose", "transpose", [(["?", "?"], "f16")], [(["?", "?"], "f16")], "permutation = array<i64: 1, 0>"),
]

KERNELS = [problem for problem in PROBLEMS if isinstance(problem, Kernel)]
MODELS = [problem for problem in PROBLEMS if isinstance(problem, Model)]
OPS = {problem.name: problem for problem in PROBLEMS if isinstance(problem, Op)}


def runs_on(problem: Problem, target: str) -> bool:
    return not (problem.fp8 and target in ("sm_80", "sm_86"))
