"""Lowers each supported ATen op to the `raddle` dialect."""

from raddle.torch.lowering import (  # noqa: F401
    attention,
    indexing,
    pointwise,
    products,
    reductions,
    resampling,
    sorting,
    views,
    wide,
    windows,
)
from raddle.torch.lowering.table import find

__all__ = ["find", "wide"]
