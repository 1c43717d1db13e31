"""Attention, on padded and on packed sequences."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from raddle.torch._builder import Builder, Value
from raddle.torch._errors import Declined
from raddle.torch._sizes import Shape, Size, formula, same
from raddle.torch.lowering.indexing import gather
from raddle.torch.lowering.products import float_operands, uses_tf32
from raddle.torch.lowering.table import lowers, with_defaults


def _attend(
    b: Builder, shape: Shape, q: Value, k: Value, v: Value, mask: Value | None, scale: Any, **causality: bool
) -> Value:
    b.specialize(q.shape[-1], v.shape[-1])
    rank = max(len(shape), 3)
    *lead, heads, queries, _ = [1] * (rank - len(shape)) + [*shape]
    q, k, v = (operand.with_rank(rank) for operand in float_operands(q, k, v))
    if not same([heads, heads], [k.shape[-3], v.shape[-3]]):
        b.specialize(heads, k.shape[-3], v.shape[-3])
    keys = k.shape[-2]
    operands = [q.broadcast([*lead, heads, queries, q.shape[-1]]), *(x.fit([*lead, *x.shape[-3:]]) for x in (k, v))]
    if mask is not None and not (mask.dtype == torch.bool and mask.uniform):
        operands.append(mask.fit([*lead, heads, queries, keys]))
    scale = None if scale is None else float(formula(scale))
    shape = [*lead, heads, queries, v.shape[-1]]
    return b.op("sdpa", operands, q.dtype, shape, **causality, scale=scale, tf32=uses_tf32(q))


@lowers("raddle::attention")
def attention(
    b: Builder, out: Tensor, q: Value, k: Value, v: Value, mask: Value | None, causal: bool, scale: Any, gqa: bool
) -> Value:
    return _attend(b, out.shape, q, k, v, mask, scale, causal=causal)


# PyTorch picks one of these for attention inside its own functions. Their other results serve the backward pass.


def _first_of(out: Sequence[Any], dropout: float, result: Value) -> list[Value | None]:
    if dropout:
        raise Declined("it has dropout")
    return [result, *[None] * (len(out) - 1)]


@lowers("_scaled_dot_product_flash_attention_for_cpu", "_scaled_dot_product_flash_attention.default")
def flash_attention(b: Builder, out: Any, q: Value, k: Value, v: Value, *rest: Any, **options: Any) -> Any:
    dropout, causal, *_ = with_defaults(rest, 0, False)
    # CUDA's kernel, which has more results, aligns the causal diagonal with the last key.
    mask, causality = options.get("attn_mask"), {"causal": causal, "from_end": causal and len(out) > 2}
    return _first_of(out, dropout, _attend(b, out[0].shape, q, k, v, mask, options.get("scale"), **causality))


@lowers("_scaled_dot_product_efficient_attention", "_scaled_dot_product_cudnn_attention")
def biased_attention(b: Builder, out: Any, q: Value, k: Value, v: Value, *rest: Any, scale: Any = None) -> Any:
    bias, _, dropout, causal, *_ = with_defaults(rest, None, False, 0, False)
    return _first_of(out, dropout, _attend(b, out[0].shape, q, k, v, bias, scale, causal=causal))


@lowers("_efficient_attention_forward")
def attention_with_tokens_first(
    b: Builder, out: Sequence[Any], q: Value, k: Value, v: Value, bias: Value | None, *rest: Any, **options: Any
) -> list[Value | None]:
    """`causal_lower_right` uses this op. `diagonal` is 0 for no mask, 1 for top left and 2 for bottom right."""
    query_starts, key_starts, _, _, dropout, diagonal = rest[:6]
    if query_starts or key_starts or options.get("seqlen_k") or options.get("window_size"):
        raise Declined("it has packed sequences or a window")
    swap = [0, 2, 1, 3]
    q, k, v = (operand.transpose(swap) for operand in (q, k, v))
    shape, causality = [out[0].shape[dim] for dim in swap], {"causal": diagonal > 0, "from_end": diagonal == 2}
    return _first_of(out, dropout, _attend(b, shape, q, k, v, bias, options.get("scale"), **causality).transpose(swap))


@lowers("raddle::scores")
def scores(b: Builder, out: Tensor, q: Value, k: Value) -> Value:
    return b.op("bmm", [q, k.transpose([0, 1, 3, 2])], out.dtype, out.shape, tf32=uses_tf32(q))


def _from_pages(b: Builder, pool: Value, table: Value) -> Value:
    (sequences, pages), (_, page, heads, size) = table.shape, pool.shape
    b.specialize(page)
    rows = gather(b, pool, {0: table.reshape([sequences * pages, 1, 1, 1])})
    return rows.reshape([sequences, pages * page, heads, size])


def _from_packed(b: Builder, rows: Value, begins: Value, longest: Size) -> Value:
    """What lies past a sequence's end is not read, but a decomposition needs its indices in range."""
    sequences, (total, heads, size) = begins.shape[0], rows.shape
    positions = begins.to(torch.int64).reshape([sequences, 1]) + b.iota([sequences, longest], 1)
    positions = b.arithmetic("min", positions, total - 1).reshape([sequences * longest, 1, 1])
    return gather(b, rows, {0: positions}).reshape([sequences, longest, heads, size])


@lowers("torch_attn::_varlen_attn")
def packed_attention(b: Builder, out: Any, q: Value, k: Value, v: Value, *rest: Any) -> list[Value | None]:
    starts, key_starts, _, longest, causal, scale, window, _, lengths, table, _ = with_defaults(
        rest, *[None] * 4, False, *[None] * 6
    )
    left, right = window or (-1, -1)
    right = 0 if causal else right
    if right < 0 <= left:
        raise Declined("its window has a left end but no right one")
    q, k, v = float_operands(q, k, v)
    b.specialize(*q.shape[1:], *v.shape[-2:], k.shape[-2])
    sequences = starts.shape[0] - 1
    if table is not None and lengths is not None:
        k, v = (_from_pages(b, pool, table.reshape([sequences, table.shape[1]])) for pool in (k, v))
    elif table is None and key_starts is not None:
        begins, ends = (key_starts.slice(0, first, sequences) for first in (0, 1))
        fits = b.compare("le", ends, k.shape[0])
        lengths = b.check(
            ends - begins if lengths is None else lengths.reshape([sequences]), fits, "cu_seq_k is out of range"
        )
        k, v = (_from_packed(b, rows, begins, longest) for rows in (k, v))
    else:
        raise Declined("it has neither cu_seq_k, nor block_table and seqused_k")

    swap = [0, 2, 1, 3]
    operands = [x.transpose(swap) for x in (q.with_rank(4), k, v)]
    operands += [lengths.reshape([sequences]), starts.slice(0, 1, sequences)]
    options: dict[str, Any] = {"scale": None if scale is None else float(formula(scale)), "tf32": uses_tf32(q)}
    if right >= 0:
        options |= {"causal": True, "from_end": True, "offset": right or None}
        options["window"] = left + right + 1 if left >= 0 else None
    name, rows = "sdpa {}, {}, {} lengths({}) ends({})", operands[0].shape[:-1]
    result = b.op(name, operands, q.dtype, [*rows, v.shape[-1]], **options)
    return [result.transpose(swap), b.op(name, operands, torch.float32, [*rows, 1], **options, log_sum_exp=True), None]
