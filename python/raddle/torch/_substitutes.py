"""Replaces the calls whose meaning PyTorch's tracing would change."""

import inspect
import re
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import GraphModule

from raddle.ops import _autocast
from raddle.torch._compat import _reduction, suggest_memory_format
from raddle.torch._flex import flex_attention

aten = torch.ops.aten


def _eager_attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, scale: float | None, gqa: bool
) -> Tensor:
    return F.scaled_dot_product_attention(q, k, v, mask, is_causal=causal, scale=scale, enable_gqa=gqa)


# Tracing would adapt attention to one of PyTorch's kernels, with padded heads and additive masks.
_whole_attention = torch.library.custom_op("raddle::attention", _eager_attention, mutates_args=())
_whole_attention.register_fake(_eager_attention)


def attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    *,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Any:
    if dropout_p:
        options: dict[str, Any] = {"scale": scale, "enable_gqa": enable_gqa}
        return F.scaled_dot_product_attention(query, key, value, attn_mask, dropout_p, is_causal, **options)
    tensors = map(_autocast, (query, key, value, attn_mask))
    return _whole_attention(*tensors, bool(is_causal), None if scale is None else float(scale), bool(enable_gqa))


# Resizing. PyTorch's decompositions pick other pixels, lose infinities, and round bytes differently.

_RESIZE_OP = re.compile(r"_?upsample_(nearest|nearest_exact|linear|bilinear|trilinear|bicubic)[123]d(\.vec|\.default)?")


@torch.library.custom_op("raddle::resize", mutates_args=())
def _whole_resize(x: Tensor, size: Sequence[int], scales: Sequence[float], mode: str, align_corners: bool) -> Tensor:
    op = getattr(aten, f"{'_' * (mode == 'nearest_exact')}upsample_{mode}{len(size)}d").default
    result: Tensor = op(x, size, *scales) if "nearest" in mode else op(x, size, align_corners, *scales)
    return result


@_whole_resize.register_fake
def _resize_result(x: Tensor, size: Sequence[int], *options: Any) -> Tensor:
    return torch.empty([*x.shape[:2], *size], dtype=x.dtype, device=x.device, memory_format=suggest_memory_format(x))


def _resize(x: Tensor, traced: Tensor, scales: Any, mode: str, align_corners: bool | None) -> Any:
    """`traced` is PyTorch's own result. Computing it checks the arguments, and gives the sizes and the dtype."""
    if mode == "area" or (mode == "bicubic" and x.is_floating_point()):
        return traced
    scales = [] if scales is None else scales if isinstance(scales, Sequence) else [scales] * (x.ndim - 2)
    scales = [float(scale or 0) for scale in scales]
    return _whole_resize(x.to(traced.dtype), traced.shape[2:], scales, mode.replace("-", "_"), bool(align_corners))


def interpolate(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    traced = F.interpolate(input, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias)
    scales = None if recompute_scale_factor else scale_factor
    return traced if antialias else _resize(input, traced, scales, mode, align_corners)


def upsample_bilinear(input: Tensor, size: Any = None, scale_factor: Any = None) -> Any:
    return interpolate(input, size, scale_factor, "bilinear", align_corners=True)


def _resizing(op: Callable[..., Tensor], mode: str) -> Callable[..., Any]:
    def resize(x: Tensor, size: Any, *rest: Any) -> Any:
        align_corners, *scales = (False, *rest) if "nearest" in mode else rest
        is_packed = len(scales) == 1 and not isinstance(scales[0], float)
        return _resize(x, op(x, size, *rest), scales[0] if is_packed else scales, mode, align_corners)

    return resize


# Dropout that drops nothing returns its operand, but tracing would return a copy.


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    return F.dropout(input, p, training, inplace) if training and p != 0 else input


def dropout_op(input: Tensor, p: float, train: bool) -> Tensor:
    return dropout(input, p, train)


def unfold(input: Tensor, dimension: int, size: int, step: int) -> Tensor:
    """Tracing makes a write through windows an `unfold_backward`, which has zeros where no window is.

    A write through the slice keeps hold of the tensor that has those elements, for `_simplify` to put them back.
    """
    whole: Tensor = aten.slice(input, dimension, 0, input.shape[dimension]) if input.ndim else input
    return whole.unfold(dimension, size, step)


def fill_diagonal(input: Tensor, fill_value: Any, wrap: bool = False) -> Tensor:
    """Tracing would write at the offset that the first call's tensor had in its storage."""
    if input.ndim < 2 or (input.ndim > 2 and any(size != input.shape[0] for size in input.shape)):
        return input.fill_diagonal_(fill_value, wrap)
    rows, *others = torch.meshgrid([torch.arange(size, device=input.device) for size in input.shape], indexing="ij")
    rows = rows % (input.shape[1] + 1) if wrap else rows
    return input.masked_fill_(reduce(torch.logical_and, (other == rows for other in others)), fill_value)


def one_hot(input: Tensor, num_classes: int = -1) -> Tensor:
    """Tracing would give zeros for a class that is out of range. Looking the class up makes that an error."""
    if num_classes != -1 and input.dtype == torch.int64:
        classes = torch.arange(num_classes, device=input.device)
        input = classes.index_select(0, input.flatten()).view(input.shape)
    return F.one_hot(input, num_classes)


# The margin losses. PyTorch's decompositions keep a NaN margin, which its kernels skip, and some count padding labels.


def _reduce_hinges(losses: Tensor, counted: Tensor, reduction: int, shape: Sequence[int]) -> Tensor:
    """The tensors are [samples, ..., classes]. `reduction` is 0 for none, 1 for the mean and 2 for the sum."""
    rows = losses.where(counted, 0).flatten(1).sum(1) / losses.shape[-1]
    return rows.mean() if reduction == 1 else rows.sum() if reduction == 2 else rows.view(shape)


def multi_margin_op(
    input: Tensor, target: Tensor, p: int = 1, margin: float = 1, weight: Tensor | None = None, reduction: int = 1
) -> Tensor:
    # This only checks the arguments.
    aten.multi_margin_loss(input, target, p, margin, weight, reduction)
    x, labels = torch.atleast_2d(input), target.flatten()[:, None]
    margins = margin - x.gather(1, labels) + x
    losses = margins**p if weight is None else margins**p * weight.flatten()[labels]
    is_other = torch.arange(x.shape[1], device=x.device) != labels
    return _reduce_hinges(losses, is_other & (margins > 0), reduction, target.shape)


def multilabel_margin_op(input: Tensor, target: Tensor, reduction: int = 1) -> Tensor:
    x, labels = torch.atleast_2d(input, target)
    aten.multilabel_margin_loss(x, labels, reduction)
    # The first -1 ends a sample's labels, but those after it must be in range too.
    is_label = ((labels == -1).cumsum(1) == 0)[..., None]
    margins = 1 - x.gather(1, labels.where(labels != -1, 0))[..., None] + x[:, None]
    is_target = (is_label & (labels[..., None] == torch.arange(x.shape[1], device=x.device))).any(1, keepdim=True)
    return _reduce_hinges(margins, is_label & ~is_target & (margins > 0), reduction, input.shape[:-1])


def _functional_loss(function: Callable[..., Tensor], op: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def loss(*args: Any, **kwargs: Any) -> Tensor:
        given = inspect.signature(function).bind(*args, **kwargs)
        given.apply_defaults()
        *operands, size_average, reduces, name = given.args
        is_legacy = size_average is not None or reduces is not None
        return op(
            *operands, _reduction.legacy_get_enum(size_average, reduces) if is_legacy else _reduction.get_enum(name)
        )

    return loss


#: The substitutes by the target of a node. The target of a method call is the method's name.
_SUBSTITUTES: dict[Any, Callable[..., Any]] = {
    **dict.fromkeys([F.scaled_dot_product_attention, aten.scaled_dot_product_attention.default], attention),
    **dict.fromkeys([F.interpolate, F.upsample, F.upsample_nearest], interpolate),
    F.upsample_bilinear: upsample_bilinear,
    torch.ops.higher_order.flex_attention: flex_attention,
    F.dropout: dropout,
    **dict.fromkeys([torch.dropout, aten.dropout, aten.dropout.default], dropout_op),
    **dict.fromkeys(["unfold", Tensor.unfold, aten.unfold, aten.unfold.default], unfold),
    **dict.fromkeys(["fill_diagonal_", Tensor.fill_diagonal_, aten.fill_diagonal_.default], fill_diagonal),
    **dict.fromkeys([F.one_hot, aten.one_hot, aten.one_hot.default], one_hot),
    F.multi_margin_loss: _functional_loss(F.multi_margin_loss, multi_margin_op),
    **dict.fromkeys([aten.multi_margin_loss, aten.multi_margin_loss.default], multi_margin_op),
    F.multilabel_margin_loss: _functional_loss(F.multilabel_margin_loss, multilabel_margin_op),
    **dict.fromkeys([aten.multilabel_margin_loss, aten.multilabel_margin_loss.default], multilabel_margin_op),
}


def substitute_calls(module: GraphModule) -> None:
    for part in module.modules():
        if not isinstance(part, GraphModule):
            continue
        for node in part.graph.nodes:
            if node.op in ("call_function", "call_method") and node.target in _SUBSTITUTES:
                node.op, node.target = "call_function", _SUBSTITUTES[node.target]
            elif (match := _RESIZE_OP.fullmatch(getattr(node.target, "__name__", ""))) and not node.kwargs:
                node.target = _resizing(node.target, match[1])
        part.recompile()


@torch.library.custom_op("raddle::unfold_scatter", mutates_args=())
def unfold_scatter(x: Tensor, windows: Tensor, dim: int, size: int, step: int) -> Tensor:
    """`x` with `windows`, which do not overlap, in the place of `x.unfold(dim, size, step)`."""
    result = x.clone()
    result.unfold(dim, size, step).copy_(windows)
    return result


unfold_scatter.register_fake(lambda x, *_: torch.empty_like(x))
