"""Ops that read or write at computed or given indices."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from math import inf, prod
from typing import Any

import torch
from torch import Tensor

from raddle.torch._builder import UNSIGNED, Builder, Operand, Value, broadcast_shapes, put
from raddle.torch._errors import Declined
from raddle.torch._sizes import Shape, Size, formula, is_one, same
from raddle.torch.lowering.pointwise import convert, divide, filling, fitting, scaled
from raddle.torch.lowering.table import lowers
from raddle.torch.lowering.views import from_start, progression, slice_start

#: An index tensor for some dimensions of a tensor. Each has that tensor's rank.
Indices = dict[int, Value]


def _picked_shape(x: Value, indices: Indices) -> list[Size]:
    common = broadcast_shapes(*(index.shape for index in indices.values()))
    return [common[dim] if dim in indices else size for dim, size in enumerate(x.shape)]


def _indexed(b: Builder, op: str, operands: list[Value], shape: Shape, indices: Indices, **flags: bool) -> Value:
    """`operands` end with the tensor that is indexed."""
    x, picked = operands[-1], _picked_shape(operands[-1], indices)
    dtype = torch.int32 if {index.dtype for index in indices.values()} == {torch.int32} else torch.int64
    operands = operands + [index.to(dtype).fit(picked) for index in indices.values()]
    return b.op(f"{op}[{', '.join(['{}'] * len(indices))}]", operands, x.dtype, shape, dims=list(indices), **flags)


def gather(b: Builder, x: Value, indices: Indices, wrap: bool = False) -> Value:
    return _indexed(b, "gather {}", [x], _picked_shape(x, indices), indices, wrap=wrap)


def scatter(b: Builder, x: Value, indices: Indices, updates: Value, **flags: bool) -> Value:
    if flags.get("accumulate") and x.dtype == torch.bool:
        raise Declined("it accumulates bools")
    updates = updates.to(x.dtype).broadcast(_picked_shape(x, indices))
    return _indexed(b, "scatter {} into {}", [updates, x], x.shape, indices, **flags)


def _along(x: Value, dim: int, size: Size) -> list[Size]:
    return put([1] * x.rank, dim, size)


@lowers("index_select")
def index_select(b: Builder, out: Tensor, x: Value, dim: int, index: Value) -> Value:
    x = x.with_rank(max(x.rank, 1))
    return gather(b, x, {dim % x.rank: index.reshape(_along(x, dim % x.rank, prod(index.shape)))})


lowers("embedding")(lambda b, out, table, ids, *for_training: index_select(b, out, table, 0, ids))


@lowers("take.default")
def take(b: Builder, out: Tensor, x: Value, index: Value) -> Value:
    """PyTorch's decomposition asks for the value of a 0-d index."""
    return gather(b, x.reshape([prod(x.shape)]), {0: index.reshape([prod(index.shape)])}, wrap=True)


@lowers("gather.default")
def take_along(b: Builder, out: Tensor, x: Value, dim: int, index: Value, *, sparse_grad: bool = False) -> Value:
    if 0 in map(formula, out.shape):
        return b.full(out.shape, 0, out.dtype)
    x, index = x.with_rank(max(x.rank, 1)), index.with_rank(max(x.rank, 1))
    for other in set(range(x.rank)) - {dim % x.rank}:
        x = x.slice(other, 0, index.shape[other])
    return gather(b, x, {dim % x.rank: index})


@lowers("flip", "prims::rev")
def flip(b: Builder, out: Tensor, x: Value, dims: Sequence[int]) -> Value:
    if not dims or not x.rank:
        return x
    dims = sorted(dim % x.rank for dim in dims)
    return gather(b, x, {dim: (x.shape[dim] - 1) - b.iota(_along(x, dim, x.shape[dim]), dim) for dim in dims})


@lowers("roll")
def roll(b: Builder, out: Tensor, x: Value, shifts: Sequence[Size], dims: Sequence[int] = ()) -> Value:
    if 0 in map(formula, x.shape):
        return x
    if not dims:
        x, dims = x.reshape([prod(x.shape)]), [0]
    for shift, dim in zip(shifts, (dim % x.rank for dim in dims), strict=True):
        moved = shift % x.shape[dim]
        kept = x.shape[dim] - moved
        x = b.op("concat", [x.slice(dim, kept, moved), x.slice(dim, 0, kept)], x.dtype, x.shape, dim=dim)
    return x


@lowers("diagonal.default")
def diagonal(b: Builder, out: Tensor, x: Value, offset: int = 0, first: int = 0, second: int = 1) -> Value:
    pair = [first % x.rank, second % x.rank]
    x = x.transpose([dim for dim in range(x.rank) if dim not in pair] + pair)
    last = x.rank - 1
    shape = _along(x, last, out.shape[-1])
    starts = {last - 1: max(-offset, 0), last: max(offset, 0)}
    return gather(b, x, {dim: progression(b, shape, last, start, 1) for dim, start in starts.items()})


@dataclass
class _Subscripts:
    """`x[indices]` as a gather, whose result has the rank of `x`."""

    indices: Indices
    #: The gather's result, transposed by this, has the elements in PyTorch's order.
    order: list[int]
    #: The shape of PyTorch's result.
    shape: list[Size]


def _place(x: Value, given: Sequence[Value | None]) -> _Subscripts:
    present = {dim: index for dim, index in enumerate(given) if index is not None}
    if any(index.dtype in UNSIGNED for index in present.values()):
        raise Declined("a mask makes its sizes depend on the data")
    dims = list(present)
    common = broadcast_shapes(*(index.shape for index in present.values()))
    # The indices' dimensions take the places of the indexed ones; the first place takes any that are too many.
    merged = max(len(common) - len(dims), 0) + 1
    placed = {}
    for dim, index in present.items():
        index = index.fit(common).with_rank(merged + len(dims) - 1)
        if merged > 1 and not all(map(is_one, index.shape[:merged])):
            index = index.broadcast([*common[:merged], *index.shape[merged:]])
        sizes = dict(zip(dims, [prod(index.shape[:merged]), *index.shape[merged:]], strict=True))
        placed[dim] = index.reshape([sizes.get(other, 1) for other in range(x.rank)])
    others = [dim for dim in range(x.rank) if dim not in dims]
    first = dims[0] if dims[-1] - dims[0] == len(dims) - 1 else 0
    kept = [x.shape[dim] for dim in others]
    return _Subscripts(placed, others[:first] + dims + others[first:], kept[:first] + common + kept[first:])


@lowers("index.Tensor")
def index(b: Builder, out: Tensor, x: Value, indices: Sequence[Value | None]) -> Value:
    place = _place(x, indices)
    return gather(b, x, place.indices, wrap=True).transpose(place.order)


def _put_masked(b: Builder, x: Value, mask: Value, updates: Value) -> Value:
    """`x[mask] = updates`, with a row of `updates` for each true element, or one row for all."""
    count, row = updates.shape[0], x.shape[mask.rank :]
    matrix, mask = x.reshape([prod(mask.shape), prod(row)]), mask.reshape([prod(mask.shape), 1])
    rows = updates.to(x.dtype).broadcast([count, *row]).reshape([count, prod(row)])
    if is_one(count):
        return b.where(mask, rows, matrix)
    total = b.op("reduce sum", [mask], torch.int64, [1], dims=[0])
    result, agrees = b.align(_fill_in_order(b, matrix, mask, rows), b.compare("eq", total, count))
    return b.check(result, agrees, "the mask and the values have different numbers of rows")


@lowers("index_put.default")
def index_put(
    b: Builder, out: Tensor, x: Value, indices: Sequence[Value | None], updates: Value, accumulate: bool = False
) -> Value:
    *skipped, mask = indices
    if mask and mask.dtype == torch.bool and not any(skipped) and is_one(prod(updates.shape)):
        mask = mask.reshape([*mask.shape, *[1] * (x.rank - len(skipped) - mask.rank)])
        update = updates.reshape([]).to(x.dtype)
        return b.where(mask, x + update if accumulate else update, x)
    if mask and mask.dtype == torch.bool and not skipped and not accumulate and updates.rank == x.rank - mask.rank + 1:
        return _put_masked(b, x, mask, updates)
    place = _place(x, indices)
    picked = _picked_shape(x, place.indices)
    updates = updates.reshape(updates.shape[max(updates.rank - len(place.shape), 0) :]).broadcast(place.shape)
    updates = updates.reshape([picked[dim] for dim in place.order]).untranspose(place.order)
    return scatter(b, x, place.indices, updates, wrap=True, accumulate=accumulate)


def _put_along(flag: str | None, b: Builder, out: Any, x: Value, dim: int, index: Value, updates: Operand) -> Value:
    if 0 in map(formula, index.shape):
        return x
    rank = max(x.rank, 1)
    x, index, source = (value.with_rank(rank) for value in (x, index, convert(b, fitting(updates, x.dtype), x.dtype)))
    indices = {}
    for other, size in enumerate(index.shape):
        if isinstance(updates, Value):
            source = source.slice(other, 0, size)
        if other == dim % rank:
            indices[other] = index
        elif not same([size], [x.shape[other]]):
            indices[other] = b.iota(_along(x, other, size), other)
    return scatter(b, x, indices, source, **({flag: True} if flag else {}))


lowers("scatter.src", "scatter.value")(partial(_put_along, None))
lowers("scatter_add.default")(partial(_put_along, "accumulate"))


def _put_extremes(b: Builder, x: Value, dim: int, index: Value, updates: Value, *, least: bool) -> Value:
    """A scatter keeps the greatest of integers, so floats become integers of the same order, with NaN on top."""
    word = torch.int64 if x.dtype == torch.int64 else torch.int32

    def fold(bits: Value) -> Value:
        return b.where(b.compare("lt", bits, 0), b.map("arith.xori", bits, 2**31 - 1), bits)

    def encode(value: Value) -> Value:
        ordinal = fold(value.widened().bitcast(word)) if x.is_float else value.to(word)
        ordinal = ~ordinal if least else ordinal
        return b.where(b.compare("ne", value, value), 2**31 - 1, ordinal) if x.is_float else ordinal

    best = _put_along("maximum", b, None, encode(x), dim, index, encode(updates))
    best = ~best if least else best
    return (fold(best).bitcast(torch.float32) if x.is_float else best).to(x.dtype).reshape(x.shape)


@lowers("scatter_reduce.two")
def put_reduced(
    b: Builder, out: Tensor, x: Value, dim: int, index: Value, updates: Value, kind: str, *, include_self: bool = True
) -> Value:
    if kind == "prod" or (x.dtype == torch.bool and kind in ("sum", "mean")):
        raise Declined("it multiplies, or adds bools")
    zeros, ones = b.full(x.shape, 0, torch.int32), b.full(updates.shape, 1, torch.int32)
    counts = _put_along("accumulate", b, out, zeros, dim, index, ones).reshape(x.shape)
    is_replaced = b.compare("gt", counts, 0)
    if kind in ("amax", "amin"):
        limits = (-inf, inf) if x.is_float else (0, 1) if x.dtype == torch.bool else _limits(x.dtype)
        start = x if include_self else b.where(is_replaced, limits[kind == "amin"], x)
        return _put_extremes(b, start, dim, index, updates, least=kind == "amin")
    start = x if include_self else b.where(is_replaced, 0, x)
    sums = _put_along("accumulate", b, out, start, dim, index, updates).reshape(x.shape)
    if kind == "sum":
        return sums
    counts = b.arithmetic("max", counts + int(include_self), 1)
    return (
        sums.widened() / counts.to(torch.float32) if x.is_float else divide(b, out, sums, counts, rounding_mode="floor")
    )


def _limits(dtype: torch.dtype) -> tuple[int, int]:
    return torch.iinfo(dtype).min, torch.iinfo(dtype).max


def _fill_in_order(b: Builder, x: Value, mask: Value, rows: Value) -> Value:
    """The n-th row of the matrix `x` where the column `mask` holds becomes the n-th of `rows`."""
    counts = b.op("scan sum", [mask.to(torch.int64)], torch.int64, mask.shape, dim=0)
    # One more row stands for all that are not replaced, so `rows` may be empty.
    padded = rows.pad([1, 0], [rows.shape[0] + 1, rows.shape[1]], 0)
    return b.where(mask, gather(b, padded, {0: b.where(mask, counts, 0)}), x)


@lowers("masked_scatter.default")
def masked_scatter(b: Builder, out: Tensor, x: Value, mask: Value, source: Value) -> Value:
    column = [prod(out.shape), 1]
    x, mask = (value.broadcast(out.shape).reshape(column) for value in (x, mask))
    return _fill_in_order(b, x, mask, source.reshape([prod(source.shape), 1]))


@lowers("max_unpool2d.default", "max_unpool3d.default")
def unpool(b: Builder, out: Tensor, x: Value, index: Value, size: Sequence[Size], *window: Any) -> Value:
    """PyTorch's decomposition would put an index that is out of range into another channel."""
    planes = prod(x.shape[: -len(size)])
    x, index = (value.reshape([planes, prod(x.shape[-len(size) :])]) for value in (x, index))
    return scatter(b, b.full([planes, prod(size)], 0, x.dtype), {1: index}, x)


@lowers("index_copy.default")
def index_copy(b: Builder, out: Tensor, x: Value, dim: int, index: Value, updates: Value, **flags: bool) -> Value:
    """PyTorch's decompositions would let every one of these ops count a negative index from the end."""
    x = x.with_rank(max(x.rank, 1))
    dim %= x.rank
    return scatter(b, x, {dim: index.reshape(_along(x, dim, prod(index.shape)))}, updates, **flags)


@lowers("index_add.default")
def index_add(b: Builder, out: Tensor, x: Value, dim: int, index: Value, updates: Value, *, alpha: Any = 1) -> Value:
    return index_copy(b, out, x, dim, index, scaled(updates, fitting(alpha, x.dtype)), accumulate=True)


@lowers("index_fill.int_Scalar", "index_fill.int_Tensor")
def index_fill(b: Builder, out: Tensor, x: Value, dim: int, index: Value, number: Operand) -> Value:
    return index_copy(b, out, x, dim, index, filling(b, number, x.dtype), wrap=True)


@lowers("raddle::unfold_scatter")
def put_windows(b: Builder, out: Tensor, x: Value, windows: Value, *geometry: int, adds: bool = False) -> Value:
    dim, size, step = geometry
    x = x.with_rank(max(x.rank, 1))
    dim %= x.rank
    windows = windows.with_rank(x.rank + 1)
    grid = [windows.shape[dim], size]
    positions = (b.iota(grid, 0) * step + b.iota(grid, 1)).reshape(_along(x, dim, prod(grid)))
    windows = windows.transpose([*range(dim + 1), x.rank, *range(dim + 1, x.rank)])
    updates = windows.reshape(put(x.shape, dim, prod(grid)))
    return scatter(b, x, {dim: positions}, updates, accumulate=adds, unique=not adds)


@lowers("unfold_backward.default")
def sum_windows(b: Builder, out: Tensor, windows: Value, shape: Any, *geometry: int) -> Value:
    return put_windows(b, out, b.full(out.shape, 0, out.dtype), windows, *geometry, adds=True)


def _put_slice(b: Builder, x: Value, updates: Value, dim: int, start: Size, step: Size) -> Value:
    if same(updates.shape, x.shape):
        return updates
    positions = progression(b, _along(x, dim, updates.shape[dim]), dim, start, step)
    return scatter(b, x, {dim: positions}, updates, unique=True)


@lowers("slice_scatter")
def slice_scatter(
    b: Builder, out: Tensor, x: Value, updates: Value, dim: int = 0, start: Any = None, end: Any = None, step: Size = 1
) -> Value:
    return _put_slice(b, x, updates, dim % x.rank, slice_start(start, x.shape[dim]), step)


@lowers("select_scatter")
def select_scatter(b: Builder, out: Tensor, x: Value, updates: Value, dim: int, position: Size) -> Value:
    dim %= x.rank
    return _put_slice(b, x, updates.reshape(put(x.shape, dim, 1)), dim, from_start(position, x.shape[dim]), 1)
