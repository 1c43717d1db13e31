"""Holds the floors of Raddle's schedules against published timings of GPUs. A floor is a bound, and not a speed."""

import csv
import os
import random
import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from pathlib import Path
from statistics import geometric_mean
from unittest.mock import patch

import torch

import raddle
from bench.offline.figures import Row
from bench.problems import quantized, serving
from bench.problems.graph import FP8
from bench.problems.kernels import Attention, Fp8Product, Kernel, Product
from bench.problems.networks import Argument

TARGET = "sm_90a"
BLACKWELL = "sm_100f"
#: How many rows of a table each line of the result draws.
SAMPLES = 400
#: Stands for the dynamic size while a problem is written. No other size has these digits.
DYNAMIC = 99991

Timing = dict[str, str]


def totals_of(text: str, shapes: Sequence[Sequence[int]] = (), target: str = TARGET) -> tuple[float, float]:
    """The floor and the roofline, in microseconds."""
    with patch.dict(os.environ, RADDLE_PTXAS=""):
        total = raddle.report(text, target, shapes=shapes).data["total"]
    return total["floor_seconds"] * 1e6, total["bound_seconds"] * 1e6


def placeholders(arguments: Sequence[Argument]) -> list[torch.Tensor]:
    return [torch.empty(tuple(each.shape), dtype=each.dtype, device="meta") for each in arguments]


def floor_with(
    problem: Callable[[int], Kernel], size: int, is_dynamic: bool, element: str = "bf16", target: str = TARGET
) -> float:
    text = problem(DYNAMIC if is_dynamic else size).mlir()
    if element == FP8:
        head, result, body = text.partition(") -> (")
        text = head.replace("bf16", FP8) + result + re.sub(r": \(.*?\) ->", lambda m: m[0].replace("bf16", FP8), body)
    declared = re.findall(r"%a\d+: tensor<((?:\d+x)*)", text)
    shapes = [[size if int(n) == DYNAMIC else int(n) for n in sizes.split("x")[:-1]] for sizes in declared]
    return totals_of(text.replace(str(DYNAMIC), "?"), shapes, target)[0]


def product(row: Timing, is_dynamic: bool, target: str = TARGET) -> float:
    kind = Product if row["type"] == "bfloat16" else Fp8Product
    return floor_with(lambda m: kind(m, int(row["n"]), int(row["k"])), int(row["m"]), is_dynamic, target=target)


@cache
def block_fp8_layer(n: int, k: int, rows: int | None) -> str:
    """Without `rows`, their number is dynamic."""
    function, arguments = quantized.block_fp8(rows or 2, n, k)
    tokens = {0: torch.export.Dim("tokens", max=1 << 16)}
    return raddle.torch.to_mlir(function, placeholders(arguments), None if rows else [tokens, None, tokens, None])


def block_fp8(row: Timing, is_dynamic: bool, target: str = TARGET) -> float:
    m, n, k = (int(row[name]) for name in "mnk")
    shapes = [each.shape for each in quantized.block_fp8(m, n, k)[1]]
    return totals_of(block_fp8_layer(n, k, None if is_dynamic else m), shapes, target)[0]


def nvfp4(row: Timing, is_dynamic: bool) -> float:
    m, n, k = (int(row[name]) for name in "mnk")
    shapes = [[m, k // 2], [n, k // 2], *([-(-rows // 128), -(-k // 64), 32, 16] for rows in (m, n))]
    types = [
        f"tensor<{'?' if is_dynamic and number % 2 == 0 else first}x{'x'.join(map(str, rest))}x{element}>"
        for number, ((first, *rest), element) in enumerate(zip(shapes, ["i8", "i8", FP8, FP8], strict=True))
    ]
    result = f"tensor<{'?' if is_dynamic else m}x{n}xbf16>"
    text = f"""func.func @main({", ".join(f"%a{number}: {each}" for number, each in enumerate(types))}) -> {result} {{
      %y = raddle.mx_mm %a0, %a1, %a2, %a3 : ({", ".join(types)}) -> {result}
      return %y : {result}
    }}"""
    return totals_of(text, shapes, BLACKWELL)[0]


def attention(row: Timing, is_dynamic: bool) -> float:
    batch, heads, key_heads, size = (int(row[name]) for name in ("batch", "heads", "kv_heads", "head_size"))
    if "tokens" in row:
        return floor_with(
            lambda n: Attention(batch, heads, key_heads, n, n, size, True), int(row["tokens"]), is_dynamic
        )
    element = FP8 if row["cache"] == "fp8" else "bf16"
    keys = int(row["cached_tokens"]) + 1
    return floor_with(lambda n: Attention(batch, heads, key_heads, 1, n, size), keys, is_dynamic, element)


@cache
def expert_layer(width: int, hidden: int, top_k: int, count: int, tokens: int | None, is_fp8: bool) -> str:
    """Without `tokens`, their number is dynamic."""
    inputs = placeholders(serving.expert_arguments(tokens or 2, width, hidden, count, is_fp8))
    rows = {0: torch.export.Dim("tokens", max=1 << 16)}
    shapes = None if tokens else [(rows, rows, *[None] * (len(inputs) - 2))]
    layer: Callable[..., torch.Tensor] = serving.fp8_experts if is_fp8 else serving.experts
    return raddle.torch.to_mlir(lambda *tensors: layer(*tensors, top_k=top_k), inputs, shapes)


def experts(row: Timing, is_dynamic: bool) -> float:
    """Scaled so that it is 0.9 of the published time where the goal is 1.05 times the roofline."""
    tokens, width, hidden, top_k, count = (int(row[name]) for name in list(row)[2:-1])
    is_fp8 = row["type"] == "fp8"
    text = expert_layer(width, hidden, top_k, count, None if is_dynamic else tokens, is_fp8)
    arguments = serving.expert_arguments(tokens, width, hidden, count, is_fp8)
    floor, roofline = totals_of(text, [each.shape for each in arguments])
    return floor * min(1, float(row["us"]) / (roofline * 1.05 / 0.9))


def floor_rows(folder: Path | None, pattern: str = "", samples: int = SAMPLES) -> Iterator[Row]:
    if not folder:
        print("skipped the floors: no --published was given")
        return

    def read(name: str, card: str = "h100", **wanted: str) -> list[Timing]:
        with open(folder / f"{card}-{name}.csv", newline="") as file:
            rows = [row for row in csv.DictReader(file) if wanted.items() <= row.items()]
        return [row for row in rows if 65 <= int(row.get("m", 65)) <= 4096]

    groups: dict[str, tuple[Callable[[Timing, bool], float], list[Timing]]] = {
        "bf16 GEMMs": (product, read("products", type="bfloat16")),
        "fp8 GEMMs": (product, read("products", type="fp8")),
        "block-scaled fp8 GEMMs": (block_fp8, read("products", type="fp8_block")),
        "causal prefill": (attention, read("prefill")),
        "decoding": (attention, read("decode", cache="bfloat16")),
        "decoding on an fp8 cache": (attention, read("decode", cache="fp8")),
        "bf16 expert layers": (experts, read("experts", type="bfloat16", routing="balanced")),
        "fp8 expert layers": (experts, read("experts", type="fp8", routing="balanced")),
        "B200, bf16 GEMMs": (partial(product, target=BLACKWELL), read("products", "b200", type="bfloat16")),
        "B200, fp8 GEMMs": (partial(product, target=BLACKWELL), read("products", "b200", type="fp8")),
        "B200, block-scaled fp8 GEMMs": (
            partial(block_fp8, target=BLACKWELL),
            read("products", "b200", type="fp8_block"),
        ),
        "B200, NVFP4 GEMMs": (nvfp4, read("products", "b200", type="nvfp4")),
    }
    yield "Floor over published time", "Geometric mean", "Worst", "Worst problem"
    for group, (measure, rows) in groups.items():
        drawn = random.Random(0).sample(rows, min(samples, len(rows)))
        for is_dynamic in (False, True):
            if re.search(pattern, name := f"{group}, {'dynamic' if is_dynamic else 'static'}"):
                ratios = [(measure(row, is_dynamic) / float(row["us"]), list(row.values())[1:-1]) for row in drawn]
                worst, sizes = max(ratios)
                yield name, geometric_mean(ratio for ratio, _ in ratios), worst, " x ".join(sizes)
