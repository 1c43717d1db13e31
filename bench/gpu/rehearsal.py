"""Stand-ins for PyTorch's CUDA calls, so that the timing code runs on the simulator.

They take only the arguments that the real ones take. Every time is NaN, so no figure can pass for a speed.
"""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from importlib import import_module
from typing import Any
from unittest.mock import create_autospec, patch

import torch

from bench.gpu import timer
from bench.gpu.program import Program
from bench.gpu.serving import IS_REHEARSAL

# Any other peer that is left out of a rehearsal fails it.
GPU_ONLY_PEERS = {"cuDNN", "efficient", "flash with a window", "cuBLASLt"}


class Stream:
    """It is a class, because Transformers names it in annotations that are evaluated."""


class Graph:
    """As on a GPU, Raddle's launches run when the graph is replayed, and not when it is captured."""

    def __init__(self) -> None:
        self.launches: list[Callable[[], None]] = []

    def replay(self) -> None:
        for launch in self.launches:
            launch()


@contextmanager
def capturing(graph: Graph, **_: Any) -> Iterator[None]:
    launch = Program.launch
    with patch.object(Program, "launch", lambda *given: graph.launches.append(partial(launch, *given))):
        yield


def _compile_without_inductor(compile_: Any, function: Any, backend: str = "inductor", **options: Any) -> Any:
    """Inductor would take minutes over C++ that a GPU never runs."""
    return compile_(function, backend="aot_eager" if backend == "inductor" else backend, **options)


def _stand_in() -> None:
    # Triton's interpreter runs PyTorch's sparse kernels, which are defined only where there is a GPU.
    os.environ["TRITON_INTERPRET"] = "1"
    with patch("torch.utils._triton.has_triton", return_value=True):
        sparse = import_module("torch.sparse._triton_ops")
    # It takes only a tuple for a grid.
    grids = sparse.grid_partitioner
    patch.object(sparse, "grid_partitioner", lambda *given: ((tuple(g), *rest) for g, *rest in grids(*given))).start()
    event = create_autospec(torch.cuda.Event)
    event.return_value.elapsed_time.return_value = math.nan
    patch.multiple(
        torch.cuda,
        Stream=Stream,
        Event=event,
        CUDAGraph=Graph,
        graph=create_autospec(torch.cuda.graph, side_effect=capturing),
        set_stream=create_autospec(torch.cuda.set_stream),
        current_stream=create_autospec(torch.cuda.current_stream, return_value=Stream()),
    ).start()
    patch.object(torch, "compile", partial(_compile_without_inductor, torch.compile)).start()
    patch.multiple(timer, ROTATED_BYTES=1 << 14, COPIED_BYTES=1 << 10, ROUNDS=1, GRAPH_MICROSECONDS=0).start()


def prepare_for_timing() -> None:
    """The default stream cannot be captured."""
    if IS_REHEARSAL:
        _stand_in()
    torch.cuda.set_stream(torch.cuda.Stream())
