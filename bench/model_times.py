"""The host's time for whole models: to compile them, to call them and to simulate them."""

from __future__ import annotations

import ctypes as c
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any
from unittest.mock import patch

import torch
import transformers
from full_size import architecture, call_of
from program import Program, RaddleTensor
from timing import Time, measure
from torch import Tensor

import raddle
import raddle.torch

TARGET = "sm_90a"
INDUCTOR = Path(__file__).resolve().parents[2] / "shared/peers/inductor_offline.py"
MODELS = [name + kind for kind in ("", "_fp8") for name in ("gpt2", "llama2l", "llama2l_decode")]
# In the order of RaddleElementType.
ELEMENTS = ["i1", "i8", "i16", "i32", "i64", "f8E4M3FN", "f8E5M2", "f16", "bf16", "f32"]
WARM_CALLS = 5000


def _make_fp8(model: torch.nn.Module) -> None:
    """GPT-2's linear layers are of its own class, with transposed weights. Its head stays in bf16."""
    for name, layer in list(model.named_modules()):
        is_transposed = type(layer).__name__ == "Conv1D"
        if is_transposed or (isinstance(layer, torch.nn.Linear) and name != "lm_head"):
            weight = torch.empty((layer.weight.T if is_transposed else layer.weight).shape, dtype=torch.float8_e4m3fn)
            model.set_submodule(name, raddle.torch.Fp8Linear(weight, torch.empty(len(weight)), layer.bias))


def model_without_data(name: str, layers: int | None = None) -> tuple[Callable[[Tensor], Any], Tensor]:
    """The weights' pages are never touched."""
    kinds: Any = transformers
    kinds.logging.set_verbosity_error()
    with torch.device("meta"):
        model, tokens = architecture(name, layers=layers)
    model.to_empty(device="cpu")
    if name.endswith("fp8"):
        _make_fp8(model)
    return call_of(model, tokens, "decode" in name)


@dataclass(frozen=True)
class Compilation:
    #: From Dynamo's graph to the program: PyTorch's tracing to ATen, the importer and the compiler.
    back_end: Time
    #: From MLIR text to cubins.
    compiler: Time
    text: str


class _Compiled(BaseException):
    """Leaves Dynamo before the model runs."""


@torch.no_grad()
def _compile(name: str, layers: int | None) -> Compilation:
    build, builds = raddle._compiler.build, []

    def build_for_gpu(text: str, target: str, **_: Any) -> Any:
        start = Time.now()
        artifact = build(text, target)
        builds.append((Time.now() - start, text))
        return artifact

    def backend(module: torch.fx.GraphModule, inputs: Sequence[Any]) -> Any:
        start = Time.now()
        with patch.object(raddle._compiler, "build", build_for_gpu):
            raddle.torch.backend(module, inputs, options={"strict": True, "target": TARGET})
        [(compiler, text)] = builds
        raise _Compiled(Compilation(Time.now() - start, compiler, text))

    forward, ids = model_without_data(name, layers)
    try:
        torch.compile(forward, backend=backend, fullgraph=True, dynamic=False)(ids)
    except _Compiled as done:
        result: Compilation = done.args[0]
    return result


def compile_cold(name: str, layers: int | None = None) -> Compilation:
    """In a process that has compiled nothing."""
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        return pool.submit(_compile, name, layers).result()


def inductor_seconds(name: str) -> float | None:
    """CPU time from Dynamo's graph to cubins."""
    if not INDUCTOR.exists():
        return None
    environment = os.environ | {"OMP_NUM_THREADS": "1", "TRITON_PTXAS_PATH": raddle._native.find_ptxas() or ""}
    script = Path(__file__).with_name("inductor_times.py")
    output = subprocess.check_output([sys.executable, "-Wignore", script, INDUCTOR, name], text=True, env=environment)
    return float(output.split()[-1])


def microseconds_per_launch(program: raddle.Program, moving: bool, repeats: int, calls: int = WARM_CALLS) -> float:
    """Of `raddleContextCall`. If the tensors are `moving`, each call must encode their tensor maps again."""
    libraries = Path(os.environ["RADDLE_BUILD_DIR"], "lib")
    with (
        tempfile.TemporaryDirectory() as folder,
        patch.dict(os.environ, RADDLE_CUDA_DRIVER=str(libraries / "libraddle_idle_driver.so")),
    ):
        program.save(Path(folder, "model.rdl"))
        loaded = Program(libraries / "libraddle_runtime.so", Path(folder, "model.rdl"), stream=0)
    [function] = program.functions.values()

    def call_at(base: int) -> Callable[[], object]:
        arguments: list[Any] = [loaded._context, loaded._function]
        for first, types in ((0, function.arguments), (len(function.arguments), function.results)):
            tensors = (RaddleTensor * len(types))()
            for number, t in enumerate(types):
                place = 1 + (first + number if t.in_place is None else t.in_place)
                tensors[number] = RaddleTensor(
                    ELEMENTS.index(t.element), len(t.shape), tuple(t.shape), base + (place << 32)
                )
            arguments += [tensors, c.c_size_t(len(types))]
        loaded._call("raddleContextCall", c.c_bool, *arguments)
        return partial(loaded._library.raddleContextCall, *arguments)

    turns = [call_at(0), call_at(4096 * moving)] * (calls // 2)
    return measure(lambda: [call() for call in turns], repeats).cpu / len(turns) / len(program.launches) * 1e6


def model_rows(names: Sequence[str], repeats: int) -> Iterator[Sequence[object]]:
    yield "model", "back end, s", "its compiler, s", "Inductor, s", "over Raddle", "launches", "us a launch", "if moved"
    for name in names:
        ours, theirs = compile_cold(name), inductor_seconds(name)
        program = raddle.compile(ours.text, TARGET)
        warm = [microseconds_per_launch(program, moving, repeats) for moving in (False, True)]
        yield (
            name,
            ours.back_end,
            ours.compiler,
            theirs,
            theirs and theirs / ours.back_end.cpu,
            len(program.launches),
            *warm,
        )


def layer_rows() -> Iterator[Sequence[object]]:
    yield "GPT-2's layers", "back end, s", "its compiler, s"
    few, many = compile_cold("gpt2", 2), compile_cold("gpt2", 20)
    yield 2, few.back_end, few.compiler
    yield 20, many.back_end, many.compiler
    yield "ratio", many.back_end.cpu / few.back_end.cpu, many.compiler.cpu / few.compiler.cpu


@torch.no_grad()
def simulator_rows(targets: Sequence[str], repeats: int) -> Iterator[Sequence[object]]:
    model, _ = architecture("gpt2")
    ids = torch.randint(1024, (1, 64))
    yield "GPT-2 on 64 tokens", "checks off, s", "on, s", "on over off"
    for target in targets:
        program = raddle.torch.export(model, (ids,), target=target, kwargs={"use_cache": False})
        times = []
        for checks in ("off", "on"):
            with patch.dict(os.environ, RADDLE_SIM_CHECKS=checks):
                times.append(measure(partial(raddle.Program(program._artifact, "sim"), ids), repeats))
        yield target, *times, times[1].cpu / times[0].cpu
