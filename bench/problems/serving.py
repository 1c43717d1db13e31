"""The parts of a served language model, as PyTorch functions and as problems to time."""

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.problems.networks import FP8, Argument, Operator


def decode(q: Tensor, k: Tensor, v: Tensor, lengths: Tensor) -> Tensor:
    """The caches are [batch, tokens, heads, size]."""
    keys, values = (cache.transpose(1, 2).to(q.dtype) for cache in (k, v))
    is_filled = torch.arange(k.shape[1], device=q.device) < lengths[:, None, None, None]
    return F.scaled_dot_product_attention(q, keys, values, is_filled, enable_gqa=True)


def paged_decode(q: Tensor, k: Tensor, v: Tensor, lengths: Tensor, table: Tensor) -> Tensor:
    return decode(q, k[table].flatten(1, 2), v[table].flatten(1, 2), lengths)


def latent_decode(q: Tensor, cache: Tensor) -> Tensor:
    return F.scaled_dot_product_attention(q, cache, cache[..., :512], enable_gqa=True)


def documents(q: Tensor, k: Tensor, v: Tensor, lengths: Tensor) -> Tensor:
    places = torch.arange(q.shape[2], device=q.device)
    labels = torch.searchsorted(lengths.cumsum(0), places, right=True)
    return F.scaled_dot_product_attention(q, k, v, (labels[:, None] == labels) & (places[:, None] >= places))


def grouped(x: Tensor, weights: Tensor, counts: Tensor) -> Tensor:
    """The last group takes the remaining rows."""
    ends = F.pad(counts.cumsum(0), (0, 1), value=x.shape[0]).clamp(max=x.shape[0])
    return torch._grouped_mm(x, weights.mT, ends.int())


def route(logits: Tensor, top_k: int) -> tuple[Tensor, Tensor]:
    """The share of each of a token's experts, and their numbers."""
    shares, chosen = logits.softmax(-1, dtype=torch.float32).topk(top_k)
    return shares / shares.sum(-1, keepdim=True), chosen


def route_by_groups(logits: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
    """As DeepSeek-V3 does: 8 experts from the 4 of 8 groups whose two best experts score highest."""
    scores = logits.sigmoid()
    groups = (scores + bias).unflatten(1, (8, -1))
    totals = groups.topk(2).values.sum(-1)
    is_kept = torch.zeros_like(totals).scatter(1, totals.topk(4).indices, 1)[..., None].expand_as(groups).flatten(1)
    chosen = (scores + bias).masked_fill(is_kept == 0, -torch.inf).topk(8).indices
    shares = scores.gather(1, chosen)
    return shares / shares.sum(-1, keepdim=True), chosen


def _group(chosen: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The order that groups the choices by expert, and the ends of the groups."""
    numbers, order = chosen.flatten().sort(stable=True)
    return order, numbers.float().histc(count, 0, count - 1).cumsum(0, dtype=torch.int32)


def _combine(y: Tensor, order: Tensor, shares: Tensor) -> Tensor:
    y = torch.empty_like(y).index_copy(0, order, y)
    return (y.view(-1, shares.shape[1], y.shape[1]) * shares.to(y.dtype)[..., None]).sum(1)


def apply_experts(x: Tensor, shares: Tensor, chosen: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
    order, ends = _group(chosen, len(down))
    gate, up = torch._grouped_mm(x[order // chosen.shape[1]], gate_up.mT, ends).chunk(2, -1)
    return _combine(torch._grouped_mm(F.silu(gate) * up, down.mT, ends), order, shares)


def experts(x: Tensor, logits: Tensor, gate_up: Tensor, down: Tensor, top_k: int = 8) -> Tensor:
    """A layer in the form of transformers' Qwen3-MoE, from the router's logits on."""
    return apply_experts(x, *route(logits, top_k), gate_up, down)


def fp8_experts(x: Tensor, logits: Tensor, gate_up: Tensor, down: Tensor, *scales: Tensor, top_k: int = 8) -> Tensor:
    """The same with a scale for each row of the weights. It quantises the input of both GEMMs."""
    from raddle.ops import quantize_fp8_rowwise

    shares, chosen = route(logits, top_k)
    order, ends = _group(chosen, len(down))
    rows, row_scales = (each[order // top_k] for each in quantize_fp8_rowwise(x))
    gate, up = torch._scaled_grouped_mm(rows, gate_up.mT, row_scales, scales[0], ends, out_dtype=x.dtype).chunk(2, -1)
    rows, row_scales = quantize_fp8_rowwise(F.silu(gate) * up)
    y = torch._scaled_grouped_mm(rows, down.mT, row_scales, scales[1], ends, out_dtype=x.dtype)
    return _combine(y, order, shares)


def sample(logits: Tensor, seeds: Tensor) -> Tensor:
    import raddle.ops

    return raddle.ops.sample(logits, 0.8, 50, 0.9, seeds)


def sample_by_top_k(logits: Tensor, seeds: Tensor) -> Tensor:
    """The same draws, as a PyTorch user would compute them."""
    import raddle.ops

    best, tokens = logits.topk(50)
    weights = (best / 0.8).softmax(-1)
    weights = weights * (weights.cumsum(-1) - weights < 0.9)
    bits = raddle.ops.random_bits(seeds[:, None], tokens)
    noise = -(-(bits * 2.0**-64 + (bits < 0))).log1p()
    return tokens.gather(1, (weights / noise).argmax(1, keepdim=True))[:, 0]


def paged_arguments(batch: int, queries: int, keys: int, page: int, dtype: torch.dtype) -> list[Argument]:
    """Llama 3's heads, with full sequences."""
    pages = batch * keys // page
    pool, lengths = Argument([pages, page, 8, 128], dtype), Argument([batch], torch.int64, mean=keys)
    table = Argument([batch, keys // page], torch.int64, spread=pages, is_distinct=True)
    return [Argument([batch, 32, queries, 128]), pool, pool, lengths, table]


def expert_arguments(tokens: int, width: int, hidden: int, count: int, is_fp8: bool = False) -> list[Argument]:
    weights = [
        Argument([count, 2 * hidden, width], spread=width**-0.5),
        Argument([count, width, hidden], spread=hidden**-0.5),
    ]
    if is_fp8:
        scales = [Argument(each.shape[:2], torch.float32, each.spread, 0) for each in weights]
        weights = [Argument(each.shape, FP8) for each in weights] + scales
    return [Argument([tokens, width]), Argument([tokens, count], torch.float32), *weights]


def _paged(family: str, queries: int, dtype: torch.dtype = torch.bfloat16) -> Operator:
    return Operator(family, paged_decode, lambda n: paged_arguments(n // 4, queries, 32 * n, 16, dtype))


OPERATORS = [
    *(_paged("paged decoding", queries) for queries in (1, 4, 16)),
    _paged("fp8 caches", 1, FP8),
    Operator("MLA", latent_decode, lambda n: [Argument([n // 4, 16, 1, 576]), Argument([n // 4, 1, 32 * n, 576])]),
    Operator(
        "packed documents",
        documents,
        lambda n: [*[Argument([1, n // 4, 64 * n, 128])] * 3, Argument([15], torch.int64, n, 6 * n)],
    ),
    Operator(
        "experts",
        grouped,
        lambda n: [Argument([64 * n, 16 * n]), Argument([16, 16 * n, 16 * n]), Argument([15], torch.int64, 0, 8 * n)],
    ),
    Operator("experts", experts, lambda n: expert_arguments(32 * n, 16 * n, 6 * n, max(n, 16)), rounds_often=True),
    Operator("experts", experts, lambda n: expert_arguments(1, 16 * n, 6 * n, max(n, 16)), rounds_often=True),
    Operator("sorts", lambda x: x.sort().values, lambda n: [Argument([n // 4, 1002 * n], torch.float32)]),
    Operator("sorts", lambda x: x.topk(50).values, lambda n: [Argument([n // 2, 1002 * n], torch.float32)]),
    Operator(
        "sampling",
        sample,
        lambda n: [Argument([n // 4, 1002 * n], torch.float32, spread=3), Argument([n // 4], torch.int64, spread=1e9)],
        {"topk": sample_by_top_k},
    ),
]
