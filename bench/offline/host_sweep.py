"""Ranks the sweep's layers by the host's time, through each interface, with a dynamic number of tokens."""

import ctypes
import os
import re
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch

import raddle
from bench.offline.figures import Row
from bench.offline.model_times import TARGET, in_new_process
from bench.offline.sweep import exported_text
from bench.offline.timing import measure
from bench.problems.layers import LAYERS, Layer
from raddle._devices import Devices

TOKENS, WIDTH = 37, 1000
CALLS = 500
LIBRARIES = Path(os.environ["RADDLE_BUILD_DIR"], "lib")
CUDA_DEVICE = 1


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("type", ctypes.c_int),
        ("rank", ctypes.c_size_t),
        ("shape", ctypes.c_int64 * 16),
        ("address", ctypes.c_uint64),
    )


class _Function(ctypes.Structure):
    _fields_ = (("index", ctypes.c_size_t), ("arguments", ctypes.c_size_t), ("results", ctypes.c_size_t))


def _c_call(artifact: Path, shapes: Sequence[Sequence[int]]) -> Callable[[], Any]:
    """`raddleContextCall`, on addresses that only the idle driver accepts."""
    library = ctypes.CDLL(str(LIBRARIES / "libraddle_runtime.so"))
    library.raddleGetLastError.restype = ctypes.c_char_p

    def invoke(name: str, *arguments: Any, returns: Any = ctypes.c_bool) -> Any:
        getattr(library, name).restype = returns
        if not (result := getattr(library, name)(*arguments)):
            raise RuntimeError(library.raddleGetLastError().decode())
        return returns(result)

    program = invoke("raddleProgramLoad", bytes(artifact), CUDA_DEVICE, 0, returns=ctypes.c_void_p)
    context = invoke("raddleContextCreate", program, None, returns=ctypes.c_void_p)
    invoke("raddleProgramFindFunction", program, None, ctypes.byref(function := _Function()))
    arguments, results = (_Tensor * function.arguments)(), (_Tensor * function.results)()
    for number, (argument, shape) in enumerate(zip(arguments, shapes, strict=True)):
        invoke("raddleProgramGetArgument", program, function, ctypes.c_size_t(number), ctypes.byref(argument))
        argument.shape[: len(shape)] = shape
        argument.address = (1 + number) << 40
    tensors = arguments, ctypes.c_size_t(len(arguments)), results, ctypes.c_size_t(len(results))
    invoke("raddleProgramInferResults", program, function, *tensors)
    for number, result in enumerate(results):
        home = ctypes.c_int64()
        invoke("raddleProgramGetInPlace", program, function, ctypes.c_size_t(number), ctypes.byref(home))
        result.address = (1 + (home.value if home.value >= 0 else len(arguments) + number)) << 40
    invoke("raddleContextCall", context, function, *tensors)
    return partial(library.raddleContextCall, context, function, *tensors)


@torch.no_grad()
def _times_of(layer: Layer, repeats: int, folder: Path) -> list[float]:
    def microseconds(call: Callable[[], Any]) -> float:
        call()
        return measure(lambda: [call() is None for _ in range(CALLS)], repeats).cpu / CALLS * 1e6

    tensors = layer.arguments(layer.dtypes[0], TOKENS, WIDTH, "cpu")
    text, artifact = exported_text(layer, tensors, is_dynamic=True), folder / "layer.rdl"
    command = ["raddle-compile", "-", f"--target={TARGET}", "-o", str(artifact)]
    tool = measure(partial(subprocess.run, command, input=text, text=True, capture_output=True, check=True), 1)
    for tensor, dims in zip(tensors, layer.token_dims(), strict=True):
        torch._dynamo.maybe_mark_dynamic(tensor, dims)
    torch.compiler.reset()
    compiled = torch.compile(lambda *xs: layer.function(*xs), backend="raddle", options={"strict": True})
    with patch.object(Devices, "run_on_host", lambda *_: None):
        in_python = [microseconds(partial(call, *tensors)) for call in (compiled, raddle.load(artifact))]
    return [*in_python, microseconds(_c_call(artifact, [x.shape for x in tensors])), tool.cpu]


def _all_times(names: Sequence[str], repeats: int) -> list[Row]:
    os.environ["RADDLE_CUDA_DRIVER"] = str(LIBRARIES / "libraddle_idle_driver.so")
    with tempfile.TemporaryDirectory() as folder:
        return [(name, *_times_of(LAYERS[name], repeats, Path(folder))) for name in names]


def host_rows(repeats: int, pattern: str = "", most: int | None = None) -> Iterator[Row]:
    """With `most`, only the layers that are among the slowest so many in some column."""
    yield "Host time", "torch.compile (us)", "Python (us)", "C API (us)", "raddle-compile (s)"
    rows = in_new_process(_all_times, [name for name in LAYERS if re.search(pattern, name)], repeats)
    slowest = {row[0] for column in range(1, 5) for row in sorted(rows, key=lambda row: -row[column])[:most]}
    yield from sorted((row for row in rows if row[0] in slowest), key=lambda row: -row[1])
