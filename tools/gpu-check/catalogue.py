"""What the pack times. The first problem of each family is timed in the first round."""

from __future__ import annotations

from dataclasses import replace

from operators import OPERATORS, Operator
from problems import PROBLEMS, Attention, Fp8Product, Model, Problem, Product, Rows, SparseLinear

Timed = Problem | Model | Operator

SMALL_SPARSE = [(256, 16, 0.5), (256, 32, 0.9), (512, 32, 0.7), (1024, 64, 0.95), (2048, 16, 0.99)]
GPT2 = Model("gpt2", 12, 768, 3072, heads=12, key_heads=12, vocabulary=50257, context=1024)
LLAMA = Model("llama", 2, 4096, 14336, heads=32, key_heads=8, vocabulary=1024, context=2048)

TIMED: list[Timed] = [
    *PROBLEMS,
    *OPERATORS,
    Product(4096, 4096, 4096, bias_silu=True),
    Attention(1, 32, 8, 8192, 8192, 128, causal=True, window=4096),
    Attention(2, 32, 32, 4096, 4096, 64, causal=True, window=1024),
    *(SparseLinear(2048, size, block, sparsity) for size, block, sparsity in SMALL_SPARSE),
    *(
        replace(m, decodes=decodes, fp8=fp8)
        for fp8 in (False, True)
        for decodes in (False, True)
        for m in (LLAMA, GPT2)
    ),
]

# These also run with each schedule that tuning would try first.
SWEPT: list[Problem] = [
    *(
        kind(*shape)
        for kind in (Product, Fp8Product)
        for shape in [(4096,) * 3, (2048, 14336, 4096), (16, 14336, 4096)]
    ),
    *(
        Attention(4, 2048 // size, 2048 // size, 4096, 4096, size, causal)
        for size in (64, 128)
        for causal in (False, True)
    ),
    *(Attention(1, 32, 8, tokens, 32768, 128) for tokens in (1, 16)),
    *(SparseLinear(2048, 4096, block, 0.9) for block in (16, 64)),
    Rows("softmax", 16384, 4096),
    Rows("layer_norm", 4096, 16384),
    Rows("softmax", 512, 131072),
    Rows("sum", 8192, 8192, dim=0),
]

# These are tuned where the pack runs.
TUNED: list[Problem] = [Product(1024, 768, 768)]

# One of each kind, small enough for the simulator.
REHEARSAL: list[Timed] = [
    Product(130, 72, 136, bias_silu=True),
    Product(64, 64, 64, "tn", "f32"),
    Fp8Product(16, 64, 256),
    Attention(1, 4, 2, 130, 130, 64, causal=True),
    Attention(1, 2, 1, 256, 256, 64, causal=True, window=100),
    Attention(1, 4, 2, 4, 300, 64),
    SparseLinear(64, 128, 32, 0.5),
    *(Rows(op, 8, 256) for op in ("softmax", "layer_norm", "sum", "argmax")),
    Model("gpt2", 1, 128, 256, heads=2, key_heads=2, vocabulary=101, context=32, fp8=True),
    Model("llama", 1, 128, 256, heads=2, key_heads=1, vocabulary=64, context=32, decodes=True),
    *(replace(operator, scale=4) for operator in OPERATORS),
]
REHEARSED_SEARCH: list[Problem] = [Rows("softmax", 8, 256)]

BY_NAME: dict[str, Timed] = {p.name: p for p in [*TIMED, *SWEPT, *TUNED, *REHEARSAL, *REHEARSED_SEARCH]}
