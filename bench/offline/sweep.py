"""Ranks the layers of real models by how far their floors lie above the roofline, at sizes that nothing is tuned to."""

import math
import os
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from itertools import product
from multiprocessing import get_context
from typing import Any
from unittest.mock import patch

import torch
from torch.utils._pytree import tree_leaves

import raddle
import raddle.torch
from bench.offline.figures import Row
from bench.problems.layers import LAYERS, Layer
from raddle.torch._backend import Options

#: Tokens and widths: small, large and odd.
SIZES = [(5, 768), (300, 2560), (4099, 5120), (1531, 1000)]
#: About what a launch takes. It is added to both bounds, so that nanoseconds rank nothing.
LAUNCH_SECONDS = 2e-6


@dataclass(frozen=True, order=True)
class Case:
    ratio: float
    launches: int
    name: str


class _Imported(BaseException):
    """Leaves Dynamo before anything is compiled."""


def exported_text(layer: Layer, arguments: Sequence[torch.Tensor], is_dynamic: bool) -> str:
    """What the tools, Python and the C API get, from `to_mlir` or `export`."""
    tokens = torch.export.Dim("tokens", min=3)
    dynamic = [tuple(dict.fromkeys(dims, tokens) for dims in layer.token_dims())] if is_dynamic else None
    return raddle.torch.to_mlir(lambda *xs: layer.function(*xs), arguments, dynamic_shapes=dynamic)


def compiled_text(layer: Layer, arguments: Sequence[torch.Tensor], is_dynamic: bool) -> tuple[str, Any]:
    """What `torch.compile` gives the compiler, and the shapes of its arguments."""

    def leave(_: Any, text: str, device: torch.device, shapes: Any) -> None:
        raise _Imported(text, shapes)

    tensors = [torch.empty_like(x, device="cpu") for x in arguments]
    for tensor, dims in zip(tensors, layer.token_dims(), strict=True):
        torch._dynamo.maybe_mark_dynamic(tensor, dims * is_dynamic)
    torch.compiler.reset()
    try:
        with patch.object(Options, "build", leave):
            torch.compile(lambda *xs: layer.function(*xs), backend="raddle", options={"strict": True})(*tensors)
    except _Imported as imported:
        text, shapes = imported.args
    return text, shapes


def cases_of(layer: Layer, targets: Sequence[str]) -> Iterator[Case]:
    # The two front ends differ in what they know of sizes and addresses, and not in their types.
    ways = [*(("export", dtype) for dtype in layer.dtypes), ("torch.compile", layer.dtypes[0])]
    for (way, dtype), (tokens, width), is_dynamic in product(ways, SIZES, (False, True)):
        arguments = layer.arguments(dtype, tokens, width, "meta")
        if way == "export":
            text, shapes = exported_text(layer, arguments, is_dynamic), [x.shape for x in arguments]
        else:
            text, shapes = compiled_text(layer, arguments, is_dynamic)
        # What no fusion could save.
        least_bytes = sum(x.nbytes for x in tree_leaves([arguments, layer.function(*arguments)]))
        for target in targets:
            if layer.needs_fp8 and target in ("sm_80", "sm_86"):
                continue
            report = raddle.report(text, target, shapes=shapes).data
            bandwidth, kernels = report["peaks"]["bytes_per_second"], report["kernels"]
            compute = math.fsum(kernel["bound_seconds"] for kernel in kernels if kernel["bound_by"] == "compute")
            roofline = min(report["total"]["bound_seconds"], max(compute, least_bytes / bandwidth))
            ratio = (report["total"]["floor_seconds"] + LAUNCH_SECONDS) / (roofline + LAUNCH_SECONDS)
            is_general = any(kernel["variants"][kernel["taken"]]["kind"] == "general" for kernel in kernels)
            words = [way, target, str(dtype).removeprefix("torch."), f"{tokens}x{width}", "dynamic" * is_dynamic]
            yield Case(ratio, len(kernels), " ".join(filter(None, [*words, "general" * is_general])))


def _worst_of(name: str, targets: Sequence[str]) -> Case:
    os.environ.update(RADDLE_PTXAS="", RADDLE_CACHE_DIR="")
    return max(cases_of(LAYERS[name], targets))


def sweep_rows(targets: Sequence[str], pattern: str = "", most: int | None = None) -> Iterator[Row]:
    yield "Floor over roofline", "Worst", "Its launches", "Its case"
    names = [name for name in LAYERS if re.search(pattern, name)]
    with ProcessPoolExecutor(min(len(names), os.cpu_count() or 1) or 1, get_context("spawn")) as pool:
        worst = dict(zip(names, pool.map(partial(_worst_of, targets=targets), names), strict=True))
    for name, case in sorted(worst.items(), key=lambda item: item[1], reverse=True)[:most]:
        yield name, case.ratio, case.launches, case.name
