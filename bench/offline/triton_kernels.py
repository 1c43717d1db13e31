"""The problems in Triton, with the tile sizes, warps and stages that its tutorials and Inductor publish."""

from __future__ import annotations

import math
import warnings
from collections.abc import Sequence
from typing import Any
from unittest.mock import MagicMock, patch

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.tools.tensor_descriptor import TensorDescriptor

from bench.offline.triton_offline import Launch
from bench.problems.kernels import Attention, Fp8Product, Kernel, Product, Rows, SparseLinear

# Rows, columns, bytes of K, warps and stages. With no GPU to tune on, a GEMM takes the first that gives enough
# blocks: of the published ones, those with the fewest instructions for their size.
PRODUCT_TILES = [(128, 256, 128, 8, 3), (128, 128, 128, 4, 3), (64, 128, 128, 4, 3), (64, 64, 256, 4, 5)]
# As in Raddle, fp8 accumulators are promoted to f32 after each 128 terms, which leaves room for only half the tile.
PROMOTING_TILES = [(128, 128, 128, 8, 3), (64, 128, 128, 4, 3)]
ENOUGH_BLOCKS = 96


@triton.jit
def _load(
    matrix: tl.tensor, row: tl.tensor, col: tl.tensor, pitch: tl.tensor,
    ROWS: tl.constexpr, COLS: tl.constexpr, TMA: tl.constexpr,
) -> Any:  # fmt: skip
    if TMA:
        return matrix.load([row, col])
    else:
        return tl.load(matrix + (row * pitch + col) + (tl.arange(0, ROWS)[:, None] * pitch + tl.arange(0, COLS)))


@triton.jit
def _store(
    matrix: tl.tensor, row: tl.tensor, col: tl.tensor, pitch: tl.tensor, tile: tl.tensor, TMA: tl.constexpr
) -> None:
    if TMA:
        matrix.store([row, col], tile.to(tl.bfloat16))
    else:
        within = tl.arange(0, tile.shape[0])[:, None] * pitch + tl.arange(0, tile.shape[1])
        tl.store(matrix + (row * pitch + col) + within, tile.to(tl.bfloat16))


@triton.jit
def product(
    x: tl.tensor, w: tl.tensor, y: tl.tensor, n: tl.tensor, k: tl.tensor, x_scale: tl.tensor, w_scale: tl.tensor,
    bias: tl.tensor,
    M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, PROMOTES: tl.constexpr, TMA: tl.constexpr,
) -> None:  # fmt: skip
    i, j = tl.swizzle2d(tl.program_id(0), tl.program_id(1), tl.num_programs(0), tl.num_programs(1), 8)
    sums = tl.zeros((M, N), tl.float32)
    for depth in range(0, k, K):
        a, b = _load(x, i * M, depth, k, M, K, TMA), _load(w, j * N, depth, k, N, K, TMA)
        sums = sums + tl.dot(a, b.T) if PROMOTES else tl.dot(a, b.T, sums)
    if bias is not None:
        cols = j * N + tl.arange(0, N)
        sums *= tl.load(x_scale + i * M + tl.arange(0, M))[:, None]
        sums = sums * tl.load(w_scale + cols) + tl.load(bias + cols)
    _store(y, i * M, j * N, n, sums, TMA)


@triton.jit
def _attend(
    state: tl.tuple, query: tl.tensor, k: tl.tensor, v: tl.tensor, base: tl.tensor, begin: tl.tensor, end: tl.tensor,
    scale: tl.tensor,
    N: tl.constexpr, MASKS: tl.constexpr, TMA: tl.constexpr,
) -> Any:  # fmt: skip
    output, most, total = state
    D: tl.constexpr = query.shape[1]
    for key in range(begin, end, N):
        scores = tl.dot(query, _load(k, base + key, 0, D, N, D, TMA).T)
        if MASKS:
            rows = begin + tl.arange(0, query.shape[0])
            scores = tl.where(rows[:, None] >= key + tl.arange(0, N), scores, -math.inf)
        new_most = tl.maximum(most, tl.max(scores, 1) * scale)
        weights, factor = tl.exp2(scores * scale - new_most[:, None]), tl.exp2(most - new_most)
        most, total = new_most, total * factor + tl.sum(weights, 1)
        output = tl.dot(weights.to(tl.bfloat16), _load(v, base + key, 0, D, N, D, TMA), output * factor[:, None])
    return output, most, total


@triton.jit
def attention(
    q: tl.tensor, k: tl.tensor, v: tl.tensor, y: tl.tensor, tokens: tl.tensor, scale: tl.tensor,
    GROUP: tl.constexpr, M: tl.constexpr, N: tl.constexpr, D: tl.constexpr, CAUSAL: tl.constexpr, TMA: tl.constexpr,
) -> None:  # fmt: skip
    first, head = tl.program_id(0) * M, tl.program_id(1)
    row = head * tl.num_programs(0) * M + first
    query, base = _load(q, row, 0, D, M, D, TMA), head // GROUP * tokens
    state = tl.zeros((M, D), tl.float32), tl.full((M,), -math.inf, tl.float32), tl.zeros((M,), tl.float32)
    state = _attend(state, query, k, v, base, 0, first if CAUSAL else tokens, scale, N, False, TMA)
    if CAUSAL:
        state = _attend(state, query, k, v, base, first, first + M, scale, N, True, TMA)
    _store(y, row, 0, D, state[0] / state[2][:, None], TMA)


@triton.jit
def softmax(x: tl.tensor, y: tl.tensor, N: tl.constexpr) -> None:
    places = tl.program_id(0) * N + tl.arange(0, N)
    row = tl.load(x + places).to(tl.float32)
    powers = tl.exp(row - tl.max(row))
    tl.store(y + places, powers / tl.sum(powers))


@triton.jit
def layer_norm(x: tl.tensor, weight: tl.tensor, bias: tl.tensor, y: tl.tensor, N: tl.constexpr) -> None:
    cols = tl.arange(0, N)
    row = tl.load(x + tl.program_id(0) * N + cols).to(tl.float32)
    row -= tl.sum(row) / N
    row *= tl.rsqrt(tl.sum(row * row) / N + 1e-5)
    tl.store(y + tl.program_id(0) * N + cols, row * tl.load(weight + cols) + tl.load(bias + cols))


@triton.jit
def row_sum(x: tl.tensor, y: tl.tensor, N: tl.constexpr) -> None:
    tl.store(y + tl.program_id(0), tl.sum(tl.load(x + tl.program_id(0) * N + tl.arange(0, N)).to(tl.float32)))


def _tiled(tensor: Tensor, rows: int, cols: int, tma: bool) -> Any:
    return TensorDescriptor.from_tensor(tensor.flatten(0, -2), [rows, cols]) if tma else tensor


def _product(
    full: Product | Fp8Product, inputs: Sequence[Tensor], tma: bool, tiles: Sequence[tuple[int, ...]] = ()
) -> Launch:
    x, w, *epilogue = inputs
    promotes = isinstance(full, Fp8Product) and not full.fast
    tiles = tiles or (PROMOTING_TILES if promotes else PRODUCT_TILES)
    fitting = (t for t in tiles if full.m // t[0] * (full.n // t[1]) >= ENOUGH_BLOCKS)
    m, n, depth, warps, stages = next(fitting, tiles[-1])
    k = depth // x.itemsize
    y = torch.empty(*x.shape[:-1], len(w), dtype=torch.bfloat16)
    arguments = [
        _tiled(x, m, k, tma),
        _tiled(w, n, k, tma),
        _tiled(y, m, n, tma),
        *w.shape,
        *(epilogue or (None, None, None)),
    ]
    arguments += [m, n, k, promotes, tma]
    return Launch(product, (x.shape[-2] // m, len(w) // n), arguments, {"num_warps": warps, "num_stages": stages}, y)


def _attention(p: Attention, inputs: Sequence[Tensor], tma: bool) -> Launch:
    q, k, v = inputs
    m, n, warps = 128, 128 if tma else 64, 8 if p.size > 64 else 4
    y = torch.empty_like(q)
    arguments = [_tiled(x, rows, p.size, tma) for x, rows in ((q, m), (k, n), (v, n), (y, m))]
    arguments += [p.keys, math.log2(math.e) / math.sqrt(p.size), q.shape[1] // k.shape[1], m, n, p.size, p.causal, tma]
    return Launch(
        attention, (q.shape[2] // m, q.shape[:2].numel()), arguments, {"num_warps": warps, "num_stages": 3}, y
    )


def _rows(p: Rows, inputs: Sequence[Tensor]) -> Launch:
    kernel = {"softmax": softmax, "layer_norm": layer_norm, "sum": row_sum}[p.op]
    rows = len(inputs[0])
    shape = (rows, p.cols) if p.op != "sum" else (rows, 1) if p.keepdim else (rows,)
    y = torch.empty(shape, dtype=torch.bfloat16)
    return Launch(kernel, (rows,), [*inputs, y, p.cols], {"num_warps": min(max(p.cols // 256, 1), 8)}, y)


def _block_sparse(full: SparseLinear, inputs: Sequence[Tensor]) -> Launch:
    """PyTorch's own kernel, with the parameters that it has tuned on an A100 for the full size."""
    with patch("torch.utils._triton.has_triton", return_value=True):
        from torch.sparse import _triton_ops

    ops: Any = _triton_ops
    bias, crow, col, values, x = inputs
    with patch.object(ops, "_get_device_name", return_value="NVIDIA A100-SXM4-80GB"):
        sizes = full.size, full.size, full.tokens, full.block, full.block
        meta = ops.bsr_dense_addmm_meta(*sizes, 1, 1, sparsity=full.sparsity, dtype=x.dtype)
    meta = meta | {"SPLIT_N": max(meta["SPLIT_N"] * len(x) // full.tokens, 1)}
    with patch.object(ops, "_bsr_strided_addmm_kernel", MagicMock()) as recorder, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse")
        weight = torch.sparse_bsr_tensor(crow, col, values, (full.size, full.size), check_invariants=False)
        y = torch.empty_like(x)
        ops.bsr_dense_addmm(bias.expand(full.size, len(x)), weight, x.T, out=y.T, meta=meta)
    [grid], call = recorder.__getitem__.call_args.args, recorder.__getitem__.return_value.call_args
    return Launch(ops._bsr_strided_addmm_kernel, grid, call.args, call.kwargs, y)


def launch_with(full: Kernel, inputs: Sequence[Tensor], tile: Sequence[int]) -> Launch:
    """With TMA, and with four warps on this tile. Attention's is always 128 by 128."""
    if isinstance(full, Product | Fp8Product):
        return _product(full, inputs, True, [(*tile[:2], tile[2] * inputs[0].itemsize, 4, 3)])
    assert isinstance(full, Attention)
    launch = _attention(full, inputs, True)
    launch.options["num_warps"] = 4
    return launch


def launch_for(full: Kernel, inputs: Sequence[Tensor], target: str) -> Launch | None:
    """The launch for inputs that may be scaled down. The kernels take only whole tiles."""
    tma = target == "sm_90a"
    match full:
        case Product(order="nt", element="bf16", bias_silu=False) | Fp8Product() if full.m % 128 == full.n % 256 == 0:
            return _product(full, inputs, tma)
        case Attention(size=64 | 128, window=0) if full.queries == full.keys and full.keys % 128 == 0:
            return _attention(full, inputs, tma)
        case Rows(op="softmax" | "layer_norm" | "sum", dim=1) if full.cols <= 16384:
            return _rows(full, inputs)
        case SparseLinear():
            return _block_sparse(full, inputs)
    return None
