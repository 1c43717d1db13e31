"""Each problem in PyTorch: random inputs, the result in f32, and the libraries' ways to compute it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial, singledispatch
from typing import Any

import torch
import torch.nn.functional as F
from problems import Attention, Fp8Product, Problem, Product, Rows, SparseLinear
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

Function = Callable[..., Any]


@dataclass
class Twin:
    """`reference` and each of `peers` take what `draw` gives, as Raddle's program does."""

    draw: Callable[[], list[Tensor]]
    reference: Function
    peers: dict[str, Function]
    # Of the error's norm over the result's.
    tolerance: float = 4e-3


def normal(*shape: int, dtype: torch.dtype = torch.bfloat16, scale: float = 1) -> Tensor:
    return (torch.randn(shape) * scale).to(dtype)


@singledispatch
def twin_of(problem: Problem) -> Twin:
    raise TypeError(f"{problem} has no twin")


@twin_of.register
def _(p: Product) -> Twin:
    dtype = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}[p.element]

    def draw() -> list[Tensor]:
        a = normal(*((p.m, p.k) if p.order[0] == "n" else (p.k, p.m)), dtype=dtype)
        b = normal(*((p.k, p.n) if p.order[1] == "n" else (p.n, p.k)), dtype=dtype, scale=p.k**-0.5)
        return [a, b, normal(p.n, dtype=dtype)][: 2 + p.bias_silu]

    def product(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
        a, b = (x if order == "n" else x.T for x, order in zip((a, b), p.order, strict=True))
        return a @ b if bias is None else F.silu(torch.addmm(bias, a, b))

    def library(*inputs: Tensor) -> Tensor:
        torch.backends.cuda.matmul.allow_tf32 = True
        result = product(*inputs)
        torch.backends.cuda.matmul.allow_tf32 = False
        return result

    return Twin(draw, lambda *inputs: product(*(x.float() for x in inputs)), {"cuBLAS": library})


@twin_of.register
def _(p: Fp8Product) -> Twin:
    def draw() -> list[Tensor]:
        operands = [normal(*shape, dtype=torch.float8_e4m3fn) for shape in ((1, p.m, p.k), (p.n, p.k))]
        return [*operands, torch.rand(1, p.m), torch.rand(p.n) * p.k**-0.5, normal(p.n, scale=0.1)]

    def reference(x: Tensor, w: Tensor, x_scale: Tensor, w_scale: Tensor, bias: Tensor) -> Tensor:
        return x.float() @ w.float().T * x_scale[..., None] * w_scale + bias

    def scaled_mm(x: Tensor, w: Tensor, x_scale: Tensor, w_scale: Tensor, bias: Tensor) -> Tensor:
        scales = x_scale.view(-1, 1), w_scale.view(1, -1)
        return torch._scaled_mm(x[0], w.T, *scales, bias, out_dtype=torch.bfloat16, use_fast_accum=p.fast)

    return Twin(draw, reference, {"_scaled_mm": scaled_mm})


@twin_of.register
def _(p: Attention) -> Twin:
    masking: dict[str, Any] = {"is_causal": p.causal}
    if p.window:
        masking = {"attn_mask": torch.ones(p.queries, p.keys, dtype=torch.bool).tril().triu(1 - p.window)}

    def draw() -> list[Tensor]:
        return [
            normal(p.batch, p.heads, p.queries, p.size),
            *(normal(p.batch, p.key_heads, p.keys, p.size) for _ in "kv"),
        ]

    def reference(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        k, v = (x.float().repeat_interleave(p.heads // p.key_heads, 1) for x in (k, v))
        return F.scaled_dot_product_attention(q.float(), k, v, **masking)

    def on(backend: SDPBackend, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        with sdpa_kernel(backend):
            return F.scaled_dot_product_attention(q, k, v, **masking, enable_gqa=p.heads != p.key_heads)

    peers: dict[str, Function] = {
        "cuDNN": partial(on, SDPBackend.CUDNN_ATTENTION),
        "flash": partial(on, SDPBackend.FLASH_ATTENTION),
    }
    return Twin(draw, reference, peers)


@twin_of.register
def _(p: SparseLinear) -> Twin:
    side = p.size // p.block
    stored = torch.randperm(side * side)[: p.stored].sort().values
    crow = torch.searchsorted(stored, torch.arange(side + 1) * side).int()
    col = (stored % side).int()

    def draw() -> list[Tensor]:
        half = partial(normal, dtype=torch.float16)
        return [half(p.size, 1), crow, col, half(p.stored, p.block, p.block, scale=0.05), half(p.tokens, p.size)]

    def reference(bias: Tensor, _crow: Tensor, _col: Tensor, values: Tensor, x: Tensor) -> Tensor:
        blocks = torch.zeros(side * side, p.block, p.block)
        blocks[stored] = values.float()
        weight = blocks.view(side, side, p.block, p.block).transpose(1, 2).reshape(p.size, p.size)
        return x.float() @ weight.T + bias.T

    def triton(bias: Tensor, crow: Tensor, col: Tensor, values: Tensor, x: Tensor) -> Any:
        from torch.sparse._triton_ops import bsr_dense_addmm

        weight = torch.sparse_bsr_tensor(crow, col, values, (p.size, p.size), check_invariants=False)
        return bsr_dense_addmm(bias.expand(p.size, p.tokens), weight, x.T)

    return Twin(draw, reference, {"bsr_dense_addmm": triton}, tolerance=5e-4)


@twin_of.register
def _(p: Rows) -> Twin:
    def draw() -> list[Tensor]:
        return [normal(p.rows, p.cols), normal(p.cols), normal(p.cols)][: 3 if p.op == "layer_norm" else 1]

    def eager(x: Tensor, *affine: Tensor) -> Any:
        if p.op == "transpose":
            return x.T.contiguous()
        if p.op == "layer_norm":
            return F.layer_norm(x, [p.cols], affine[0], affine[1])
        return x.softmax(p.dim) if p.op == "softmax" else getattr(x, p.op)(p.dim, keepdim=p.keepdim)

    return Twin(draw, lambda *inputs: eager(*(x.float() for x in inputs)), {"eager": eager}, 4e-3 * (p.op != "argmax"))
