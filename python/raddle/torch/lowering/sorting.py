"""Sorts, searches, histograms and random numbers."""

from math import prod
from typing import Any

import torch
from torch import Tensor

from raddle.torch._builder import UNSIGNED, Builder, Operand, Value, put
from raddle.torch._sizes import Size, formula, is_static, same
from raddle.torch.lowering.indexing import gather, scatter
from raddle.torch.lowering.pointwise import convert, result_type
from raddle.torch.lowering.reductions import reduce
from raddle.torch.lowering.table import lowers


def _comparable(x: Value) -> Value:
    """The dialect compares signed integers, and no fp8."""
    if x.dtype in UNSIGNED:
        return x.to(torch.int16)
    return x.to(torch.float16) if x.is_float and x.dtype.itemsize == 1 else x


@lowers("topk.default")
def top_k(
    b: Builder, out: Any, x: Value, count: Size, dim: int = -1, largest: bool = True, is_sorted: bool = True
) -> list[Value]:
    x = _comparable(x.with_rank(max(x.rank, 1)))
    dim %= x.rank
    shape = put(x.shape, dim, count if out[0].ndim else 1)
    is_implied = is_static(shape[dim]) or same(shape, x.shape)
    head = f"sort {x.name}" + ("" if is_implied else f" count({b.index(count)})")
    return b.ops(head, [x], [(x.dtype, shape), (torch.int64, shape)], dim=dim, descending=bool(largest))


@lowers("sort.default", "sort.stable")
def sort(b: Builder, out: Any, x: Value, dim: int = -1, descending: bool = False, stable: Any = None) -> list[Value]:
    return top_k(b, out, x, x.shape[dim] if x.rank else 1, dim, descending)


@lowers("searchsorted.Tensor", "searchsorted.Scalar")
def search(
    b: Builder, out: Tensor, rows: Value, values: Operand, *, right: bool = False, side: Any = None, **options: Any
) -> Value:
    dtype = result_type(rows, values)
    if (order := options.get("sorter")) is not None:
        rows = gather(b, rows, {rows.rank - 1: order})
    shape = [*rows.shape[:-1], out.shape[-1]] if rows.rank > 1 else [prod(out.shape)]
    operands = [_comparable(x) for x in (rows.to(dtype), convert(b, values, dtype).reshape(shape))]
    return b.op("search", operands, torch.int64, shape, right=right or side == "right")


@lowers("bucketize.Tensor", "bucketize.Scalar")
def bucketize(b: Builder, out: Tensor, values: Operand, boundaries: Value, **options: Any) -> Value:
    return search(b, out, boundaries, values, **options)


def _bins_of_floats(b: Builder, x: Value, bins: Size, least: Any, most: Any) -> tuple[Value, Value]:
    """Equal limits stand for the extremes of the data, and equal extremes for a range of 2 around them."""
    x = x.to(torch.float32)
    if least == most:
        low, high = (reduce(kind, x, None, allow_empty=True) for kind in ("min", "max"))
        is_finite = b.compare("lt", b.map("math.absf", high - low), float("inf"))
        is_empty = b.compare("gt", low, high)
        low = b.check(low, b.map("arith.ori", is_finite, is_empty), "the range of histc is not finite")
        margin = b.compare("eq", low, high).to(torch.float32)
        low, high = low - margin, high + margin
    else:
        low, high = (b.full([1], limit, torch.float32) for limit in (least, most))
    is_counted = b.compare("ge", x, low) & b.compare("le", x, high)
    place = b.where(is_counted, (x - low) * bins / (high - low), 0).to(torch.int64)
    return b.arithmetic("min", place, bins - 1), is_counted


@lowers("histc.default")
def histogram(b: Builder, out: Tensor, x: Value, bins: Size = 100, least: Any = 0, most: Any = 0) -> Value:
    # Up to here, the type holds every integer.
    exact = 1 / torch.finfo(x.dtype).eps if x.is_float else 2**31
    integers = x.integers if x.is_float else x
    if integers and formula(least) == 0 and is_static(bins) and 0 < formula(most) == bins - 1 < exact:
        place = integers.reshape([prod(x.shape)]).to(torch.int64)
        is_counted = b.map("arith.cmpi ult,", place, bins, dtype=torch.bool)
        place = b.where(is_counted, place, 0)
    else:
        place, is_counted = _bins_of_floats(b, x.reshape([prod(x.shape)]), bins, least, most)
    return scatter(b, b.full([bins], 0, torch.int32), {0: place}, is_counted.to(torch.int32), accumulate=True)


@lowers("raddle::random_bits")
def random_bits(b: Builder, out: Tensor, seed: Value, counter: Value) -> Value:
    return b.op("random", b.align(seed, counter), torch.int64, out.shape)


@lowers("raddle::sample")
def sample(b: Builder, out: Tensor, logits: Value, *settings: Value) -> Value:
    b.specialize(logits.shape[1])
    operands = [logits, *(setting.reshape(out.shape) for setting in settings)]
    return b.op("sample", operands, torch.int64, out.shape)
