"""From a graph of PyTorch calls to a functional graph of ATen ops, the same for every device."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch._decomp import _core_aten_decompositions_post_autograd, get_decompositions
from torch._functorch._aot_autograd.utils import make_boxed_func
from torch._functorch.aot_autograd import aot_module_simplified
from torch.fx import GraphModule

from raddle.torch import lowering
from raddle.torch._tracer import trace_pure

aten = torch.ops.aten

Compiler = Callable[[GraphModule, Sequence[Any]], GraphModule]


def _eager_attention(
    q: Tensor, k: Tensor, v: Tensor, mask: Tensor | None, causal: bool, scale: float | None, gqa: bool
) -> Tensor:
    return F.scaled_dot_product_attention(q, k, v, mask, is_causal=causal, scale=scale, enable_gqa=gqa)


# Tracing would replace attention by what suits one of PyTorch's kernels, with padded heads and additive masks.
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
    tensors = [query, key, value, attn_mask]
    if not query.is_meta and torch.is_autocast_enabled(query.device.type) and query.dtype != torch.float64:
        dtype = torch.get_autocast_dtype(query.device.type)
        tensors = [x.to(dtype) if x is not None and x.is_floating_point() else x for x in tensors]
    return _whole_attention(*tensors, bool(is_causal), None if scale is None else float(scale), bool(enable_gqa))


def _eager_resize(
    x: Tensor, size: Sequence[int], scales: Sequence[float], mode: str, align_corners: bool, recompute: bool
) -> Tensor:
    result: Tensor = F.interpolate(x, list(size) or None, list(scales) or None, mode, align_corners, recompute)
    return result.contiguous()


# Eager PyTorch interpolates bytes in fixed point. What tracing puts in its place is off by one here and there.
_whole_resize = torch.library.custom_op("raddle::interpolate_bytes", _eager_resize, mutates_args=())
_whole_resize.register_fake(_eager_resize)


def interpolate_bytes(
    input: Tensor,
    size: Any = None,
    scale_factor: Any = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Any:
    if antialias or mode not in ("bilinear", "bicubic"):
        return F.interpolate(input, size, scale_factor, mode, align_corners, recompute_scale_factor, antialias)
    size, scales = (x if isinstance(x, Sequence) else [] if x is None else [x, x] for x in (size, scale_factor))
    return _whole_resize(input, size, scales, mode, bool(align_corners), bool(recompute_scale_factor))


def upsample_bytes(input: Tensor, size: Any = None, scale_factor: Any = None) -> Any:
    return interpolate_bytes(input, size, scale_factor, "bilinear", align_corners=True)


_FOR_BYTES: dict[Any, Callable[..., Any]] = {F.interpolate: interpolate_bytes, F.upsample_bilinear: upsample_bytes}


def _self_attention(
    x: Tensor, heads: int, qkv: Sequence[Tensor], projection: Sequence[Tensor], mask: Tensor | None, kind: int | None
) -> Tensor:
    q, k, v = F.linear(x, *qkv).unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    # A mask of kind 1 hides keys by batch. Whatever its type, what is not 0 hides.
    keeps = None if mask is None else ~(mask[:, None, None] if kind == 1 else mask).bool()
    return F.linear(attention(q, k, v, keeps).transpose(1, 2).flatten(2), *projection)


def _encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    """`nn.TransformerEncoderLayer` in evaluation mode."""
    qkv, projection, (uses_gelu, norm_first, eps) = rest[:2], rest[2:4], rest[4:7]
    first_norm, second_norm, up, down = (rest[i : i + 2] for i in (7, 9, 11, 13))
    mask, kind = (*rest, None, None)[15:17]

    def residual(x: Tensor, block: Callable[[Tensor], Tensor], norm: Sequence[Tensor]) -> Tensor:
        def normalize(y: Tensor) -> Tensor:
            return F.layer_norm(y, [width], norm[0], norm[1], eps)

        return x + block(normalize(x)) if norm_first else normalize(x + block(x))

    activation: Callable[[Tensor], Tensor] = F.gelu if uses_gelu else F.relu
    x = residual(x, lambda y: _self_attention(y, heads, qkv, projection, mask, kind), first_norm)
    return residual(x, lambda y: F.linear(activation(F.linear(y, *up)), *down), second_norm)


def _multi_head_attention(q: Tensor, k: Tensor, v: Tensor, width: int, heads: int, *rest: Any) -> Any:
    """`nn.MultiheadAttention` in evaluation mode, which takes this op only for self-attention."""
    defaults: tuple[Any, ...] = (None, True, True, None)
    mask, needs_weights, _, kind = rest[4:] + defaults[len(rest) - 4 :]
    if needs_weights or q is not k or k is not v:
        return NotImplemented
    return _self_attention(q, heads, rest[:2], rest[2:4], mask, kind), None


def _only_for_floats(rule: Callable[..., Any]) -> Callable[..., Any]:
    """`linspace` would compute in f32 what eager PyTorch computes in f64, and so truncate to other integers."""

    def decompose(*args: Any, dtype: torch.dtype | None = None, **options: Any) -> Any:
        return rule(*args, dtype=dtype, **options) if dtype is None or dtype.is_floating_point else NotImplemented

    return decompose


@cache
def decompositions() -> dict[Any, Callable[..., Any]]:
    """Down to the ops that have a lowering. Tracing expands composite ops by itself."""
    table = _core_aten_decompositions_post_autograd() | get_decompositions(
        [
            aten._adaptive_avg_pool2d,
            aten._addmm_activation,
            aten._batch_norm_no_update,
            aten._native_batch_norm_legit,
            aten.adaptive_max_pool2d,
            aten.addmv,
            aten.grid_sampler_2d,
            aten.leaky_relu,
            aten.linalg_vector_norm,
            aten.narrow_copy,
            aten.native_batch_norm,
            aten.permute_copy,
            aten.upsample_bicubic2d,
            aten.upsample_bilinear2d,
            aten.upsample_linear1d,
            aten.upsample_nearest1d,
            aten.upsample_nearest2d,
            aten.view_copy,
        ]
    )
    table |= {op: _only_for_floats(rule) for op, rule in table.items() if str(op).startswith("aten.linspace.")}
    table[aten._transformer_encoder_layer_fwd.default] = _encoder_layer
    table[aten._native_multi_head_attention.default] = _multi_head_attention
    return {op: rule for op, rule in table.items() if not lowering.find(op) and "c10d" not in str(op)}


def compile_as_aten(module: GraphModule, inputs: Sequence[Any], compiler: Compiler) -> Callable[..., Any]:
    """Hands `compiler` the ATen graph, whose only writes are a last `copy_` into each input that changes."""
    for part in module.modules():
        if isinstance(part, GraphModule):
            for node in part.graph.nodes:
                if node.target in (F.scaled_dot_product_attention, aten.scaled_dot_product_attention.default):
                    node.target = attention
                elif getattr(node.meta.get("example_value"), "dtype", None) == torch.uint8:
                    node.target = _FOR_BYTES.get(node.target, node.target)
            part.recompile()
    if graph := trace_pure(module, decompositions()):
        forward: Callable[..., Any] = compiler(graph, inputs).forward
        return forward
    return aot_module_simplified(
        module,
        inputs,
        fw_compiler=lambda graph, examples: make_boxed_func(compiler(graph, examples).forward),
        decompositions=decompositions(),
        keep_inference_input_mutations=True,
    )
