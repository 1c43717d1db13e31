"""`flex_attention` as plain attention, which the compiler fuses again, with its score function and its mask."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule

from raddle.ops import _autocast
from raddle.torch._compat import TransformGetItemToIndex


def _eager_scores(q: Tensor, k: Tensor) -> Tensor:
    return q.float() @ k.float().mT


# PyTorch has no GEMM of halves with an f32 result for every device.
_scores = torch.library.custom_op("raddle::scores", _eager_scores, mutates_args=())
_scores.register_fake(_eager_scores)


def _everywhere(
    function: Callable[..., Tensor], scores: Sequence[Tensor], shape: Any, others: Any, device: Any
) -> Tensor:
    """Applies a function of one score, if there are `scores`, and of its batch, head, query and key."""
    for dim in reversed(range(4)):
        positions = [0 if other == dim else None for other in range(4)]
        function = torch.vmap(function, in_dims=(*[0] * len(scores), *positions, *[None] * len(others)))
    with TransformGetItemToIndex():
        return function(*scores, *(torch.arange(size, device=device) for size in shape), *others)


def _is_listed(counts: Tensor | None, blocks: Tensor, sizes: Sequence[int], shape: Any) -> Tensor:
    """Whether each score lies in one of the first `counts` of its row's `blocks`."""
    rows, columns = (torch.arange(shape[dim], device=blocks.device) // sizes[dim] for dim in (-2, -1))
    slots = torch.arange(blocks.shape[-1], device=blocks.device)
    wanted = torch.arange(-(-shape[-1] // sizes[-1]), device=blocks.device)
    assert counts is not None
    table = ((blocks[..., None] == wanted) & (slots < counts[..., None])[..., None]).any(-2)
    return table[:, :, rows[:, None], columns]


def flex_attention(
    query: Tensor, key: Tensor, value: Tensor, score_mod: Any, block_mask: Any, scale: float, options: Any, *others: Any
) -> tuple[Tensor, Tensor, Tensor]:
    score_others, mask_others = others or ((), ())
    q, k, v = (_autocast(x) for x in (query, key, value))
    assert q is not None and k is not None and v is not None
    k, v = (x[:, :, None].expand(len(q), -1, q.shape[1] // x.shape[1], -1, -1).flatten(1, 2) for x in (k, v))
    scores = _scores(q, k) * scale
    scores = _everywhere(score_mod, [scores], scores.shape, score_others, q.device).float()

    _, _, counts, blocks, full_counts, full_blocks, *_, height, width, mask_mod = block_mask
    if not isinstance(mask_mod, GraphModule) or _depends_on_position(mask_mod):
        is_seen = _everywhere(mask_mod, [], scores.shape, mask_others, q.device)
        scores = torch.where(is_seen, scores, -math.inf)
    elif height < _WHOLE:
        # A mask of whole blocks has only its lists.
        is_seen = _is_listed(counts, blocks, (height, width), scores.shape)
        if full_blocks is not None:
            is_seen = is_seen | _is_listed(full_counts, full_blocks, (height, width), scores.shape)
        scores = torch.where(is_seen, scores, -math.inf)
    output = torch.ops.aten._safe_softmax(scores, -1).to(q.dtype) @ v
    unit = 1 if options.get("BACKEND") == "FLASH" else math.log2(math.e)
    return output, scores.logsumexp(-1) * unit, scores.amax(-1) * unit


#: The size of the single block that stands for no block mask.
_WHOLE = 1 << 30


def _depends_on_position(mask_mod: GraphModule) -> bool:
    """False for PyTorch's `noop_mask`."""
    (result,) = mask_mod.graph.output_node().all_input_nodes
    return result.target not in ("new_ones", torch.ones, torch.ops.aten.new_ones.default, torch.ops.aten.ones.default)
