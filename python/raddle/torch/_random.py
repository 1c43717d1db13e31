"""PyTorch's random ops, as functions of `raddle.ops.random_bits` and one seed for each call."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from raddle.ops import _draw_seed, random_bits
from raddle.torch._builder import ELEMENTS
from raddle.torch._nodes import example

aten = torch.ops.aten
SEED = torch.ops.raddle.seed.default


@torch.library.custom_op("raddle::check", mutates_args=())
def _check(x: Tensor, condition: Tensor, message: str) -> Tensor:
    torch._assert_async(condition.all(), message)
    return x.clone()


_check.register_fake(lambda x, *_: torch.empty_like(x))


def share_seeds(graph: Graph) -> None:
    """Leaves one seed for each device, because PyTorch draws each in a launch of its own."""
    first: dict[torch.device, Node] = {}
    for number, node in enumerate(graph.find_nodes(op="call_function", target=SEED)):
        if (seed := first.setdefault(example(node).device, node)) is not node:
            node.target, node.args, node.kwargs = aten.add.Tensor, (seed, number), {}


def _bits(shape: Sequence[int], device: Any) -> Tensor:
    counter = torch.arange(math.prod(shape), device=device).view(shape)
    return random_bits(_draw_seed(counter.device), counter)


def _field(bits: Tensor, first: int, count: int) -> Tensor:
    return (bits >> first) & ((1 << count) - 1)


def _uniform(bits: Tensor, dtype: torch.dtype = torch.float32) -> Tensor:
    """Takes only as many bits as the type holds, so that no number is rounded up to 1."""
    digits = 1 - round(math.log2(torch.finfo(dtype).eps))
    return _field(bits, 0, digits).float() * 2.0**-digits


def _exponential(bits: Tensor) -> Tensor:
    """It is positive, and finest near 0, which decides the races of a multinomial. It leaves the low 24 bits."""
    fraction = (_field(bits, 24, 40).float() + 0.5) * 2.0**-40
    return -torch.log1p(-fraction.clamp(max=1 - 2.0**-24))


def _normal(bits: Tensor) -> Tensor:
    radius = torch.sqrt(-2 * torch.log((_field(bits, 24, 40).float() + 0.5) * 2.0**-40))
    return radius * torch.cos(2 * math.pi * _uniform(bits))


def _integers(bits: Tensor, low: int, high: int) -> Tensor:
    torch._check(low < high, lambda: f"random numbers need low < high, but these are {low} and {high}")
    return _field(bits, 0, 63) % (high - low) + low


def _between(bits: Tensor, like: Tensor, low: float = 0, high: float = 1) -> Tensor:
    number = (_uniform(bits) * (high - low) + low).to(like.dtype)
    return number.masked_fill(number == high, low)


def _bernoulli(bits: Tensor, like: Tensor, p: Any = None) -> Tensor:
    p = like if p is None else p
    if not isinstance(p, Tensor):
        torch._check(0 <= p <= 1, lambda: f"a probability must lie from 0 to 1, but is {p}")
        return _uniform(bits).lt(p)
    checked: Tensor = _check(p, (p >= 0) & (p <= 1), "a probability must lie from 0 to 1")
    return _uniform(bits) < checked.float()


def _multinomial(weights: Tensor, count: int, replacement: bool = False, *, generator: Any = None) -> Any:
    if generator is not None or weights.dtype not in ELEMENTS:
        return NotImplemented
    weights = weights.float()
    top = weights.amax(-1, keepdim=True)
    is_valid = (weights >= 0) & (top > 0) & (top < math.inf)
    weights = _check(weights, is_valid, "probabilities must be finite, not negative, and not all 0") / top
    if replacement and count != 1:
        # Exact sums never give a token of weight 0 a share.
        sums = (weights * 2.0**31).ceil().long().cumsum(-1)
        draws = _field(_bits([*weights.shape[:-1], count], weights.device), 0, 63) % sums[..., -1:]
        return torch.searchsorted(sums, draws, right=True)
    speeds = weights / _exponential(_bits(weights.shape, weights.device))
    return speeds.argmax(-1, keepdim=True) if count == 1 else speeds.topk(count).indices


def _like(draw: Callable[..., Tensor]) -> Callable[..., Any]:
    """The rule for an op whose first operand, with the op's options, shows what the result is like."""

    def rule(like: Tensor, *args: Any, generator: Any = None, **options: Any) -> Any:
        result = torch.empty_like(like, **options) if options else like
        if generator is not None or result.dtype not in ELEMENTS:
            return NotImplemented
        return aten.copy.default(result, draw(_bits(result.shape, result.device), result, *args))

    return rule


def _sized(rule: Callable[..., Any], dtype: torch.dtype | None = None) -> Callable[..., Any]:
    """The same for an op whose last positional argument is the result's shape."""
    defaults: dict[str, Any] = {"dtype": dtype}
    return lambda *args, **options: rule(torch.empty(args[-1], **defaults | options), *args[:-1])


def _permutation(bits: Tensor, like: Tensor) -> Tensor:
    return bits.argsort()


def rules() -> dict[Any, Callable[..., Any]]:
    rand, randn = _like(lambda bits, like: _uniform(bits, like.dtype)), _like(lambda bits, like: _normal(bits))
    below = _like(lambda bits, like, high: _integers(bits, 0, high))
    within = _like(lambda bits, like, low, high: _integers(bits, low, high))
    return {
        aten.rand.default: _sized(rand),
        aten.rand_like.default: rand,
        aten.randn.default: _sized(randn),
        aten.randn_like.default: randn,
        aten.randint.default: _sized(below, torch.int64),
        aten.randint.low: _sized(within, torch.int64),
        aten.randint_like.default: below,
        aten.randint_like.low_dtype: within,
        aten.randperm.default: _sized(_like(_permutation), torch.int64),
        aten.uniform.default: _like(_between),
        aten.normal_functional.default: _like(lambda bits, like, mean=0, std=1: _normal(bits) * std + mean),
        aten.exponential.default: _like(lambda bits, like, rate=1: _exponential(bits) / rate),
        **dict.fromkeys([aten.bernoulli.default, aten.bernoulli.p, aten.bernoulli.Tensor], _like(_bernoulli)),
        aten.multinomial.default: _multinomial,
    }
