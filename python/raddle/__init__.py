"""A graph compiler for neural-network inference on NVIDIA GPUs.

`raddle.torch` and `raddle.ops` need PyTorch, and are imported when they are first used.
"""

import importlib
from types import ModuleType

from raddle._arrays import DeviceArray
from raddle._compiler import FlopCount, compile, count_flops, load
from raddle._devices import synchronize
from raddle._native import CompileError, Error
from raddle._passes import run_passes
from raddle._program import Function, Kernel, Launch, Program, TensorType
from raddle._report import Report, report

__all__ = [
    "CompileError",
    "DeviceArray",
    "Error",
    "FlopCount",
    "Function",
    "Kernel",
    "Launch",
    "Program",
    "Report",
    "TensorType",
    "compile",
    "count_flops",
    "load",
    "report",
    "run_passes",
    "synchronize",
]


def __getattr__(name: str) -> ModuleType:
    if name in ("ops", "torch"):
        return importlib.import_module(f"raddle.{name}")
    raise AttributeError(f"module 'raddle' has no attribute {name!r}")
