"""Ops that make tensors from numbers, or rearrange elements by their position."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import guard_scalar, statically_known_true

from raddle.torch._builder import Builder, Operand, Value, put
from raddle.torch._errors import Declined
from raddle.torch._sizes import Size, formula, is_static
from raddle.torch.lowering.pointwise import fitting
from raddle.torch.lowering.table import lowers


@lowers("full", "full_like", "fill.Scalar")
def full(b: Builder, out: Tensor, shape: Any, number: Any, **options: Any) -> Value:
    return b.full(out.shape, fitting(number, out.dtype), out.dtype)


@lowers("scalar_tensor")
def scalar_tensor(b: Builder, out: Tensor, number: Any, **options: Any) -> Value:
    # PyTorch lets a half-precision scalar overflow to infinity.
    return b.full([], fitting(number, torch.float32 if out.is_floating_point() else out.dtype), out.dtype)


@lowers("empty", "empty_like", "empty_permuted", "empty_strided")
def empty(b: Builder, out: Tensor, *layout: Any, **options: Any) -> Value:
    return b.full(out.shape, 0, out.dtype)


def progression(b: Builder, shape: Sequence[Size], dim: int, start: Size, step: Size) -> Value:
    steps = b.iota(shape, dim) if formula(step) == 1 else b.iota(shape, dim) * step
    return steps if formula(start) == 0 else steps + start


@lowers("arange.start_step")
def arange(b: Builder, out: Tensor, start: Any, end: Any, step: Any = 1, **options: Any) -> Value:
    if all(isinstance(number, int | torch.SymInt) for number in (start, step)):
        return progression(b, out.shape, 0, start, step)
    if not out.is_floating_point():
        raise Declined("it counts in floats for an integer result")
    return b.map("math.fma", b.iota(out.shape, 0).to(torch.promote_types(out.dtype, torch.float32)), step, start)


lowers("prims::iota")(lambda b, out, length, *, start, step, **_: progression(b, out.shape, 0, start, step))


@lowers("view.default", "squeeze", "unsqueeze", "alias", "clone", "detach", "lift_fresh_copy")
@lowers("_to_copy", "prims::convert_element_type")
def same_order(b: Builder, out: Tensor, x: Operand, *shape: Any, **options: Any) -> Value:
    return x if isinstance(x, Value) else b.full([], x, out.dtype)


@lowers("expand")
def expand(b: Builder, out: Tensor, x: Value, shape: Any, *, implicit: bool = False) -> Value:
    return x.broadcast(out.shape)


@lowers("copy", "fill.Tensor")
def copy(b: Builder, out: Tensor, old: Value, new: Value, non_blocking: bool = False) -> Value:
    return new.reshape(new.shape[max(new.rank - out.ndim, 0) :]).to(out.dtype).broadcast(out.shape)


@lowers("permute")
def permute(b: Builder, out: Tensor, x: Value, order: Sequence[int]) -> Value:
    return x.transpose([dim % x.rank for dim in order])


def from_start(position: Size, size: Size) -> Size:
    return position + size if position < 0 else position


def slice_start(position: Size | None, size: Size) -> Size:
    start = from_start(0 if position is None else position, size)
    start = start if statically_known_true(start >= 0) else torch.sym_max(start, 0)
    return start if statically_known_true(start <= size) else torch.sym_min(start, size)


@lowers("slice.Tensor")
def slice_(b: Builder, out: Tensor, x: Value, dim: int = 0, start: Any = None, end: Any = None, step: int = 1) -> Value:
    return x.slice(dim % x.rank, slice_start(start, x.shape[dim]), out.shape[dim], int(step))


@lowers("select.int")
def select(b: Builder, out: Tensor, x: Value, dim: int, position: Size) -> Value:
    return x.slice(dim % x.rank, from_start(position, x.shape[dim]), 1)


@lowers("split_with_sizes")
def split(b: Builder, out: Any, x: Value, sizes: Sequence[Size], dim: int = 0) -> list[Value]:
    starts = accumulate(sizes, initial=0)
    return [x.slice(dim % x.rank, start, size) for start, size in zip(starts, sizes, strict=False)]


@lowers("cat.default")
def concatenate(b: Builder, out: Tensor, parts: Sequence[Value], dim: int = 0) -> Value:
    dim %= out.ndim
    # A part of the shape [0] goes with any rank.
    parts = [part for part in parts if part.rank == out.ndim and formula(part.shape[dim]) != 0]
    if len(parts) < 2:
        return parts[0] if parts else b.full(out.shape, 0, out.dtype)
    parts = [part.to(out.dtype).reshape(put(out.shape, dim, part.shape[dim])) for part in parts]
    return b.op("concat", parts, out.dtype, out.shape, dim=dim)


@lowers("repeat")
def repeat(b: Builder, out: Tensor, x: Value, counts: Sequence[Size]) -> Value:
    shape = x.with_rank(len(counts)).shape
    spaced = x.reshape([size for kept in shape for size in (1, kept)])
    return spaced.broadcast([size for pair in zip(counts, shape, strict=True) for size in pair])


@lowers("constant_pad_nd")
def pad(b: Builder, out: Tensor, x: Value, amounts: Sequence[Size], fill: Any = 0) -> Value:
    low = [0] * x.rank
    for dim, before, after in zip(reversed(range(x.rank)), amounts[::2], amounts[1::2], strict=False):
        start, cut = (-amount if amount < 0 else 0 for amount in (before, after))
        x = x.slice(dim, start, x.shape[dim] - start - cut)
        if is_static(before):
            low[dim] = max(formula(before), 0)
        elif before >= 0:
            parts = [b.full(put(x.shape, dim, before), fill, x.dtype), x]
            x = b.op("concat", parts, x.dtype, put(x.shape, dim, before + x.shape[dim]), dim=dim)
    # The op's fill is a constant, so a symbolic one is specialised.
    return x.pad(low, out.shape, fitting(guard_scalar(fill), x.dtype))
