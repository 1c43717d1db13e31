"""What each problem's speed is held to on an H100."""

from __future__ import annotations

from dataclasses import dataclass

from catalogue import Timed
from operators import Operator
from problems import Attention, Fp8Product, Model, Product, Rows, SparseLinear
from results import COPY, FASTEST


@dataclass(frozen=True)
class Target:
    family: str
    #: Raddle's speed over that of `against`, which is a peer's name, FASTEST or COPY.
    factor: float
    against: str


def target_of(problem: Timed) -> Target:
    match problem:
        case Product(bias_silu=True):
            return Target("fused epilogues", 1.15, "torch.compile")
        case Product():
            return Target("products", 1, "cuBLAS")
        case Fp8Product():
            return Target("fp8 products", 1, "_scaled_mm")
        case Attention() if problem.queries <= 16:
            return Target("decoding", 0.7, COPY)
        case Attention():
            return Target("attention", 1, FASTEST)
        case SparseLinear():
            return Target("block-sparse", 1.5, "bsr_dense_addmm")
        case Rows():
            return Target("reductions", 0.9, COPY)
        case Model():
            return Target("whole models", 1.2, "torch.compile")
        case Operator():
            return Target(problem.family, 1, FASTEST)
