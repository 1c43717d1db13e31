"""Problems that are written in plain PyTorch: single functions, and whole models as functions of all their tensors.

Raddle is imported only where it is used, so that the catalogue loads in a build without the Python package.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from torch import Tensor

FP8 = torch.float8_e4m3fn

#: Takes the input, the fp8 weight, the weight's scales and the bias.
Fp8Linear = Callable[[Tensor, Tensor, Tensor, Tensor | None], Tensor]


@dataclass(frozen=True)
class Argument:
    shape: Sequence[int]
    dtype: torch.dtype = torch.bfloat16
    mean: float = 0
    #: Of a float, the standard deviation. An integer lies below `mean + spread`.
    spread: float = 1
    #: Whether no integer comes twice, as in a page table.
    is_distinct: bool = False

    def draw(self) -> Tensor:
        if self.is_distinct:
            return torch.randperm(int(self.spread))[: math.prod(self.shape)].view(tuple(self.shape))
        if not self.dtype.is_floating_point:
            return torch.randint(int(self.mean), int(self.mean + self.spread), tuple(self.shape), dtype=self.dtype)
        return (torch.randn(tuple(self.shape)) * self.spread + self.mean).to(self.dtype)


def _trace(function: Callable[..., Tensor], arguments: Sequence[Argument]) -> str:
    import raddle.torch

    return raddle.torch.to_mlir(function, [torch.empty(tuple(each.shape), dtype=each.dtype) for each in arguments])


def raddles_fp8_linear(x: Tensor, weight: Tensor, scale: Tensor, bias: Tensor | None) -> Tensor:
    import raddle.ops

    quantized, row_scale = raddle.ops.quantize_fp8_rowwise(x)
    return raddle.ops.fp8_rowwise_mm(quantized, weight, row_scale, scale, bias, out_dtype=x.dtype)


@dataclass(frozen=True)
class Operator:
    """One PyTorch function. Raddle gets its graph, and eager PyTorch is its peer."""

    family: str
    function: Callable[..., Tensor]
    #: For a scale, which a rehearsal makes smaller.
    arguments_at: Callable[[int], list[Argument]]
    #: Further ways to compute `function`, by name.
    peers: Mapping[str, Callable[..., Tensor]] = field(default_factory=dict)
    scale: int = 128
    #: If so, Raddle's error is held against that of eager PyTorch.
    rounds_often: bool = False
    fp8: bool = False
    #: What computes the same on any device, if `function` runs eagerly only on some GPUs.
    portable: Callable[..., Tensor] | None = None
    #: Not counted, so its rate is in bytes.
    flops = 0

    @property
    def arguments(self) -> list[Argument]:
        return self.arguments_at(self.scale)

    @property
    def name(self) -> str:
        return " ".join([self.family, *("x".join(map(str, argument.shape)) for argument in self.arguments)])

    def mlir(self) -> str:
        return _trace(self.function, self.arguments)


@dataclass(frozen=True)
class Model:
    """A whole model. It takes all of its `context` at once, or `decodes` the last token of it."""

    family: str
    layers: int
    width: int
    hidden: int
    heads: int
    key_heads: int
    vocabulary: int
    context: int
    decodes: bool = False
    fp8: bool = False

    @property
    def name(self) -> str:
        phase = "decode" if self.decodes else "prefill"
        return f"{self.family} {self.layers} layers {'fp8' if self.fp8 else 'bf16'} {phase} {self.context}"

    @property
    def tokens(self) -> int:
        return 1 if self.decodes else self.context

    @property
    def head_size(self) -> int:
        return self.width // self.heads

    @property
    def flops(self) -> float:
        """Those of the GEMMs with the layers' weights."""
        columns = 2 * (self.width + self.key_heads * self.head_size) + self.hidden * (2 + (self.family == "llama"))
        return 2 * self.tokens * self.layers * self.width * columns

    def mlir(self) -> str:
        return _trace(Network(self, raddles_fp8_linear).__call__, arguments_of(self))


def arguments_of(m: Model) -> list[Argument]:
    """In the order in which `Network` takes them."""
    is_gpt2 = m.family == "gpt2"

    def linear(rows: int, depth: int) -> list[Argument]:
        size = depth**-0.5
        scaled = [Argument([rows, depth], FP8), Argument([rows], torch.float32, size, size / 8)]
        return (scaled if m.fp8 else [Argument([rows, depth], spread=size)]) + [Argument([rows], spread=0.1)] * is_gpt2

    norm = [Argument([m.width], mean=1, spread=0.1)] + [Argument([m.width], spread=0.1)] * is_gpt2
    keys = m.key_heads * m.head_size
    layer = [*norm, *linear(m.width + 2 * keys, m.width)]
    layer += [Argument([1, m.key_heads, m.context, m.head_size])] * 2 * m.decodes
    layer += [*linear(m.width, m.width), *norm, *linear(m.hidden, m.width) * (2 - is_gpt2), *linear(m.width, m.hidden)]

    inputs = [Argument([1, m.tokens], torch.int64, spread=m.vocabulary)]
    inputs += [Argument([1], torch.int64, mean=m.context - 1)] * m.decodes
    inputs += [Argument([m.vocabulary, m.width])]
    # GPT-2's positions; the cosines and sines of Llama's.
    inputs += [Argument([m.context, m.width])] if is_gpt2 else [Argument([m.context, m.head_size], spread=0.7)] * 2
    return inputs + layer * m.layers + norm


@dataclass(frozen=True)
class Network:
    """GPT-2 gives its logits, and Llama its last hidden states. Decoding writes one place of each KV cache."""

    m: Model
    fp8_linear: Fp8Linear

    def __call__(self, *tensors: Tensor) -> Tensor:
        m, rest = self.m, iter(tensors)
        ids = next(rest)
        places = next(rest) if m.decodes else torch.arange(m.tokens, device=ids.device)
        table = next(rest)
        x = F.embedding(ids, table)
        if m.family == "gpt2":
            x, turn = x + F.embedding(places, next(rest)), []
        else:
            turn = [F.embedding(places, next(rest)) for _ in range(2)]
        for _ in range(m.layers):
            x = x + self._attend(self._normalize(x, rest), places, turn, rest)
            x = x + self._feed_forward(self._normalize(x, rest), rest)
        x = self._normalize(x, rest)
        return F.linear(x, table) if m.family == "gpt2" else x

    def _linear(self, x: Tensor, rest: Iterator[Tensor]) -> Tensor:
        weight = next(rest)
        scale = next(rest) if self.m.fp8 else None
        bias = next(rest) if self.m.family == "gpt2" else None
        return F.linear(x, weight, bias) if scale is None else self.fp8_linear(x, weight, scale, bias)

    def _normalize(self, x: Tensor, rest: Iterator[Tensor]) -> Tensor:
        if self.m.family == "gpt2":
            return F.layer_norm(x, [self.m.width], next(rest), next(rest))
        wide = x.float()
        return next(rest) * (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-5)).to(x.dtype)

    def _attend(self, x: Tensor, places: Tensor, turn: Sequence[Tensor], rest: Iterator[Tensor]) -> Tensor:
        m = self.m
        heads = self._linear(x, rest).unflatten(2, (-1, m.head_size)).transpose(1, 2)
        q, k, v = heads.split([m.heads, m.key_heads, m.key_heads], 1)
        if turn:
            q, k = _rotate(q, *turn), _rotate(k, *turn)
        mask = None
        if m.decodes:
            k, v = next(rest).index_copy_(2, places, k), next(rest).index_copy_(2, places, v)
            mask = (torch.arange(m.context, device=x.device) <= places).view(1, 1, 1, -1)
        y = F.scaled_dot_product_attention(q, k, v, mask, is_causal=not m.decodes, enable_gqa=m.heads != m.key_heads)
        return self._linear(y.transpose(1, 2).flatten(2), rest)

    def _feed_forward(self, x: Tensor, rest: Iterator[Tensor]) -> Tensor:
        if self.m.family == "gpt2":
            return self._linear(F.gelu(self._linear(x, rest), approximate="tanh"), rest)
        return self._linear(F.silu(self._linear(x, rest)) * self._linear(x, rest), rest)


def _rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin
