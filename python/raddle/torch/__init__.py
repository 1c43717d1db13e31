"""Raddle for PyTorch: the `torch.compile` back end, export, converters for linear layers, and a loader."""

from raddle import _needs_torch  # noqa: F401
from raddle.torch._backend import backend
from raddle.torch._checkpoint import load_quantized
from raddle.torch._convert import (
    BlockSparseLinear,
    Fp8Linear,
    Report,
    convert_to_block_sparse,
    convert_to_fp8,
    convert_to_int4,
)
from raddle.torch._errors import FallbackWarning, UnsupportedError
from raddle.torch._export import export, export_functions, report, to_mlir
from raddle.torch._model import Trace
from raddle.torch._packed import PackedWeight, QuantizedLinear

__all__ = [
    "BlockSparseLinear",
    "FallbackWarning",
    "Fp8Linear",
    "PackedWeight",
    "QuantizedLinear",
    "Report",
    "Trace",
    "UnsupportedError",
    "backend",
    "convert_to_block_sparse",
    "convert_to_fp8",
    "convert_to_int4",
    "export",
    "export_functions",
    "load_quantized",
    "report",
    "to_mlir",
]
