"""How each ATen op is written in Raddle's dialect."""

from raddle.torch.lowering import indexing, pointwise, products, reductions, resampling, views, windows  # noqa: F401
from raddle.torch.lowering.table import find

__all__ = ["find"]
