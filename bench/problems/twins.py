"""Each problem in PyTorch: random inputs, the result in f32, and the libraries' ways to compute it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, partial, singledispatch
from itertools import chain, repeat
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.attention.flex_attention import create_block_mask, flex_attention

from bench.problems.graph import Graph
from bench.problems.kernels import Attention, Fp8Product, Kernel, Product, Rows, SparseLinear
from bench.problems.networks import FP8, Model, Network, Operator, arguments_of

Function = Callable[..., Any]
DTYPES = {"bf16": torch.bfloat16, "f16": torch.float16, "f32": torch.float32}


@dataclass
class Twin:
    """`reference` and each of `peers` take what `draw` gives, as Raddle's program does."""

    draw: Callable[[], list[Tensor]]
    reference: Function
    peers: dict[str, Function]
    # Of the error's norm over the result's.
    tolerance: float = 4e-3
    # If given, the tolerance is twice the error of this instead.
    yardstick: Function | None = None


def normal(*shape: int, dtype: torch.dtype = torch.bfloat16, scale: float = 1) -> Tensor:
    return (torch.randn(shape) * scale).to(dtype)


def draw_arguments(problem: Kernel, *scales: float) -> list[Tensor]:
    """Normal values for the arguments of the problem's graph. The first ones are multiplied by `scales`."""
    problem.build(graph := Graph())
    pairs = zip(graph.arguments, chain(scales, repeat(1)), strict=False)
    return [normal(*map(int, x.shape), dtype=DTYPES[x.element], scale=scale) for x, scale in pairs]


@dataclass(frozen=True)
class Compiling:
    """A peer that compiles at its first call. The pack makes that call ahead, while it runs its checks."""

    function: Function

    def __call__(self, *inputs: Any) -> Any:
        return self.function(*inputs)


def compiled(function: Function) -> Compiling:
    """Nothing is imported or compiled before the first call."""
    make = cache(lambda: torch.compile(function, fullgraph=True, dynamic=False))
    return Compiling(lambda *inputs: make()(*inputs))


@contextmanager
def tf32() -> Iterator[None]:
    """The setting is in the key of Inductor's cache, so it must come back exactly."""
    matmul = torch.backends.cuda.matmul
    before, matmul.fp32_precision = matmul.fp32_precision, "tf32"
    try:
        yield
    finally:
        matmul.fp32_precision = before


@singledispatch
def twin_of(problem: object) -> Twin:
    raise TypeError(f"{problem} has no twin")


@twin_of.register
def _(p: Product) -> Twin:
    def product(a: Tensor, b: Tensor, bias: Tensor | None = None) -> Tensor:
        a, b = a if p.order[0] == "n" else a.T, b if p.order[1] == "n" else b.T
        return a @ b if bias is None else F.silu(torch.addmm(bias, a, b))

    peers: dict[str, Function] = {"cuBLAS": tf32()(product) if p.element == "f32" else product}
    if p.bias_silu:
        peers["torch.compile"] = compiled(product)
    return Twin(partial(draw_arguments, p, 1, p.k**-0.5), widened(product), peers)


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

    def reference(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        k, v = (x.float().repeat_interleave(p.heads // p.key_heads, 1) for x in (k, v))
        return F.scaled_dot_product_attention(q.float(), k, v, **masking)

    def on(backend: SDPBackend, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        with sdpa_kernel(backend):
            return F.scaled_dot_product_attention(q, k, v, **masking, enable_gqa=p.heads != p.key_heads)

    peers: dict[str, Function] = {
        "cuDNN": partial(on, SDPBackend.CUDNN_ATTENTION),
        "flash": partial(on, SDPBackend.FLASH_ATTENTION),
        "efficient": partial(on, SDPBackend.EFFICIENT_ATTENTION),
    }
    return Twin(partial(draw_arguments, p), reference, peers | (window_peers(p) if p.window else {}))


def window_peers(p: Attention) -> dict[str, Function]:
    """Those that skip what a window hides. `scaled_dot_product_attention` can only be given a mask."""

    def flash(q: Tensor, k: Tensor, v: Tensor) -> Any:
        operands = (x.transpose(1, 2) for x in (q, k, v))
        window = {"window_size_left": p.window - 1, "window_size_right": 0}
        forward = torch.ops.aten._flash_attention_forward
        return forward(*operands, None, None, p.queries, p.keys, 0.0, True, False, **window)[0].transpose(1, 2)

    def sees(_batch: Tensor, _head: Tensor, query: Tensor, key: Tensor) -> Tensor:
        return (key <= query) & (query - key < p.window)

    blocks = cache(partial(create_block_mask, sees, None, None, p.queries, p.keys))
    flex = compiled(lambda q, k, v, mask: flex_attention(q, k, v, block_mask=mask, enable_gqa=p.heads != p.key_heads))
    return {"flash with a window": flash, "flex": Compiling(lambda q, k, v: flex(q, k, v, blocks(q.device.type)))}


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
        return bsr_dense_addmm(bias.expand(p.size, p.tokens), weight, x.T).T

    return Twin(draw, reference, {"bsr_dense_addmm": Compiling(triton)}, tolerance=5e-4)


@twin_of.register
def _(p: Rows) -> Twin:
    def eager(x: Tensor, *affine: Tensor) -> Any:
        if p.op == "transpose":
            return x.T.contiguous()
        if p.op == "layer_norm":
            return F.layer_norm(x, [p.cols], affine[0], affine[1])
        return x.softmax(p.dim) if p.op == "softmax" else getattr(x, p.op)(p.dim, keepdim=p.keepdim)

    return Twin(partial(draw_arguments, p), widened(eager), {"eager": eager}, 4e-3 * (p.op != "argmax"))


def widened(function: Function) -> Function:
    return lambda *inputs: function(*(x.float() if x.is_floating_point() else x for x in inputs))


@twin_of.register
def _(p: Operator) -> Twin:
    is_f32 = p.arguments[0].dtype == torch.float32
    return Twin(
        lambda: [argument.draw() for argument in p.arguments],
        widened(p.portable or p.function),
        {"eager": p.portable or p.function, **p.peers},
        1e-5 if is_f32 else 4e-3,
        p.function if p.rounds_often else None,
    )


def scaled_linear(x: Tensor, weight: Tensor, scale: Tensor, bias: Tensor | None) -> Tensor:
    rows = x.flatten(0, -2).float()
    row_scale = rows.abs().amax(1, keepdim=True).clamp(min=1e-12) / 448
    quantized = (rows / row_scale).clamp(-448, 448).to(FP8)
    y = torch._scaled_mm(quantized, weight.T, row_scale, scale[None], bias, out_dtype=x.dtype)
    return y.view(*x.shape[:-1], -1)


@twin_of.register
def _(p: Model) -> Twin:
    network = Network(p, scaled_linear)
    exact = Network(p, lambda x, weight, scale, bias: F.linear(x, weight * scale[:, None], bias))
    return Twin(
        lambda: [argument.draw() for argument in arguments_of(p)],
        widened(exact),
        {"torch.compile": compiled(network.__call__)},
        yardstick=network,
    )
