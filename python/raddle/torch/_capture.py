"""Traces a graph of PyTorch calls to a functional graph of ATen ops, which is the same for every device."""

from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.fx import GraphModule

from raddle.torch import _compat, _random, lowering
from raddle.torch._builder import ELEMENTS
from raddle.torch._compat import always_copies, aot_module_simplified, make_boxed_func
from raddle.torch._errors import Declined
from raddle.torch._nodes import storages_in
from raddle.torch._sizes import formula
from raddle.torch._substitutes import attention, substitute_calls
from raddle.torch._tracer import trace_pure
from raddle.torch.lowering.pointwise import fitting
from raddle.torch.lowering.table import with_defaults

aten = torch.ops.aten

Rule = Callable[..., Any]


def _self_attention(
    x: Tensor, heads: int, qkv: Sequence[Tensor], projection: Sequence[Tensor], mask: Tensor | None, kind: int | None
) -> Tensor:
    q, k, v = F.linear(x, *qkv).unflatten(-1, (3, heads, -1)).permute(2, 0, 3, 1, 4)
    # A mask of kind 1 is a key padding mask. In any mask, a non-zero element hides its key.
    keeps = None if mask is None else ~(mask[:, None, None] if kind == 1 else mask).bool()
    return F.linear(attention(q, k, v, keeps).transpose(1, 2).flatten(2), *projection)


def _encoder_layer(x: Tensor, width: int, heads: int, *rest: Any) -> Tensor:
    """`nn.TransformerEncoderLayer` in evaluation mode."""
    qkv, projection, (uses_gelu, norm_first, eps) = rest[:2], rest[2:4], rest[4:7]
    first_norm, second_norm, up, down = (rest[i : i + 2] for i in (7, 9, 11, 13))
    mask, kind = with_defaults(rest[15:], None, None)

    def residual(x: Tensor, block: Callable[[Tensor], Tensor], norm: Sequence[Tensor]) -> Tensor:
        def normalize(y: Tensor) -> Tensor:
            return F.layer_norm(y, [width], norm[0], norm[1], eps)

        return x + block(normalize(x)) if norm_first else normalize(x + block(x))

    activation: Callable[[Tensor], Tensor] = F.gelu if uses_gelu else F.relu
    x = residual(x, lambda y: _self_attention(y, heads, qkv, projection, mask, kind), first_norm)
    return residual(x, lambda y: F.linear(activation(F.linear(y, *up)), *down), second_norm)


def _multi_head_attention(q: Tensor, k: Tensor, v: Tensor, width: int, heads: int, *rest: Any) -> Any:
    """`nn.MultiheadAttention` in evaluation mode, which takes this op only for self-attention."""
    mask, needs_weights, _, kind = with_defaults(rest[4:], None, True, True, None)
    if needs_weights or q is not k or k is not v:
        return NotImplemented
    return _self_attention(q, heads, rest[:2], rest[2:4], mask, kind), None


def _only_for_floats(rule: Rule, *args: Any, dtype: torch.dtype | None = None, **options: Any) -> Any:
    """`linspace` would compute in f32 what eager PyTorch computes in f64, and so truncate to other integers."""
    return rule(*args, dtype=dtype, **options) if dtype is None or dtype.is_floating_point else NotImplemented


def _checking_numbers(op: Any, rule: Rule, *args: Any, **kwargs: Any) -> Any:
    """Eager PyTorch refuses a factor that the op's arithmetic cannot hold, where its decomposition would wrap."""
    result = rule(*args, **kwargs)
    try:
        for number in (x for x in (*args, *kwargs.values()) if not isinstance(x, Tensor) and result.dtype in ELEMENTS):
            fitting(number, torch.float32 if result.is_floating_point() else result.dtype)
    except Declined as reason:
        raise RuntimeError(f"{op.overloadpacket}: {reason}") from None
    return result


def _pooling_to_nothing(op: Any, rule: Rule, x: Tensor, size: Sequence[int]) -> Any:
    """PyTorch's rules for adaptive pooling divide by the output's sizes."""
    if 0 not in size:
        return rule(x, size)
    empty = x.new_empty([*x.shape[: -len(size)], *size])
    return (empty, empty.long()) if op is aten.adaptive_max_pool2d.default else empty


# AOTAutograd turns a Python float that changes between calls into a 0-d f64. These rules keep the op's meaning.


def _sum_with_a_float(op: Any, x: Any, y: Any, *, alpha: Any = 1) -> Any:
    """Without this rule, the op would lose its `alpha`."""
    has_float = any(isinstance(operand, torch.SymFloat) for operand in (x, y))
    return op(x, y * alpha) if has_float and formula(alpha) != 1 else NotImplemented


def _comparison_with_a_float(op: Any, x: Tensor, y: Any) -> Any:
    """Without this rule, integers would be compared in f64."""
    is_mixed = isinstance(y, torch.SymFloat) and not (x.is_floating_point() or x.is_complex())
    return op(x.to(torch.get_default_dtype()), y) if is_mixed else NotImplemented


def _in_new_memory(rule: Rule, *args: Any, **kwargs: Any) -> Any:
    """Some rules return a view of an operand when nothing needs to move, although their op always copies."""
    result, taken = rule(*args, **kwargs), storages_in(args)

    def own(item: Any) -> Any:
        return item.clone() if storages_in(item) & taken else item

    return tuple(map(own, result)) if isinstance(result, tuple | list) else own(result)


#: These are decomposed in addition to PyTorch's core set.
_ALSO_DECOMPOSED = """_adaptive_avg_pool2d _addmm_activation _batch_norm_no_update _native_batch_norm_legit addmv
    adaptive_max_pool2d leaky_relu linalg_vector_norm narrow_copy native_batch_norm permute_copy upsample_bicubic2d
    upsample_bilinear2d upsample_linear1d upsample_nearest1d upsample_nearest2d view_copy"""


@cache
def decompositions() -> dict[Any, Rule]:
    """The rules that reduce ATen to the ops that have a lowering. Tracing expands composite ops by itself."""
    table: dict[Any, Rule] = _compat._core_aten_decompositions_post_autograd()
    table = table | _compat.get_decompositions([getattr(aten, name) for name in _ALSO_DECOMPOSED.split()])
    table |= {op: partial(_only_for_floats, rule) for op, rule in table.items() if str(op).startswith("aten.linspace.")}
    for name in ("addcdiv", "addcmul", "addr", "celu", "leaky_relu", "softplus"):
        op = getattr(aten, name).default
        table[op] = partial(_checking_numbers, op, table[op])
    table |= _random.rules()
    table[aten._transformer_encoder_layer_fwd.default] = _encoder_layer
    table[aten._native_multi_head_attention.default] = _multi_head_attention
    for op in table.keys() & {aten._adaptive_avg_pool2d.default, aten.adaptive_max_pool2d.default}:
        table[op] = partial(_pooling_to_nothing, op, table[op])
    table = {op: rule for op, rule in table.items() if not lowering.find(op) and "c10d" not in str(op)}
    table |= {op: partial(_in_new_memory, rule) for op, rule in table.items() if always_copies(op)}
    table |= {op: partial(_sum_with_a_float, op) for op in (aten.add.Tensor, aten.sub.Tensor)}
    comparisons = (getattr(aten, name).Scalar for name in ("eq", "ne", "lt", "le", "gt", "ge"))
    return table | {op: partial(_comparison_with_a_float, op) for op in comparisons}


def compile_as_aten(module: GraphModule, inputs: Sequence[Any], compiler: Callable[[GraphModule], Any]) -> Any:
    """Hands `compiler` the ATen graph, whose only writes are a final `copy_` into each input that changes."""
    substitute_calls(module)
    if graph := trace_pure(module, decompositions()):
        return compiler(graph)
    options: dict[str, Any] = {"decompositions": decompositions(), "keep_inference_input_mutations": True}
    return aot_module_simplified(module, inputs, lambda graph, _: make_boxed_func(compiler(graph)), **options)
