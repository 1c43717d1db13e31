"""Timed problems that are one PyTorch function. Raddle gets its graph, and eager PyTorch is its peer."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import torch
import torch.nn.functional as F
from networks import Argument
from torch import Tensor


@dataclass(frozen=True)
class Operator:
    family: str
    function: Callable[..., Tensor]
    #: For a scale, which a rehearsal makes smaller.
    arguments_at: Callable[[int], list[Argument]]
    #: Further ways to compute `function`, by name.
    peers: Mapping[str, Callable[..., Tensor]] = field(default_factory=dict)
    scale: int = 128
    #: Not counted, so its rate is in bytes.
    flops = 0

    @property
    def arguments(self) -> list[Argument]:
        return self.arguments_at(self.scale)

    @property
    def name(self) -> str:
        return " ".join([self.family, *("x".join(map(str, argument.shape)) for argument in self.arguments)])


OPERATORS = [
    Operator("pointwise", lambda x: F.gelu(x), lambda n: [Argument([64 * n, 64 * n])]),
    Operator("transposes", lambda x: x.T.contiguous(), lambda n: [Argument([64 * n, 32 * n])]),
    Operator(
        "convolutions",
        lambda x, weight: F.conv2d(x, weight, padding=1),
        lambda n: [Argument([n // 4, 2 * n, 32, 32]), Argument([2 * n, 2 * n, 3, 3])],
    ),
    Operator(
        "indexing",
        lambda ids, table: F.embedding(ids, table),
        lambda n: [Argument([256 * n], torch.int64, spread=256 * n), Argument([256 * n, 8 * n])],
    ),
    Operator("scans", lambda x: x.cumsum(1), lambda n: [Argument([32 * n, 32 * n], torch.float32)]),
]
