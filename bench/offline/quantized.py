"""What linear layers with packed weights cost. These are counts and bounds, and not speeds."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from unittest.mock import patch

import raddle
from bench.offline.figures import Row
from bench.offline.floors import placeholders
from bench.offline.serving import count
from bench.problems.kernels import Product
from bench.problems.networks import Operator
from bench.problems.quantized import WEIGHT_ONLY

#: Weight bytes for each warp instruction.
GOALS = {"int8": 6, "int4": 6, "AWQ": 3.2}


def bytes_per_instruction(name: str, target: str) -> float:
    """The worst of 1 and 16 rows, on 3 million weights."""

    def measure(rows: int) -> float:
        function, arguments = WEIGHT_ONLY[name](rows, 1536, 2048)
        weights = sum(tensor.nbytes for tensor in placeholders(arguments[1:]))
        return weights / count(function, arguments, target)["warp_instructions"]

    return min(map(measure, (1, 16)))


def layer(name: str, rows: int) -> str:
    function, arguments = WEIGHT_ONLY[name](rows, 4096, 4096)
    return Operator(name, function, lambda _: arguments).mlir()


def most_launches(target: str) -> int:
    return max(len(raddle.compile(layer(name, 512), target).launches) for name in WEIGHT_ONLY)


def floor_over_bf16(name: str, target: str) -> float:
    def floor(text: str) -> float:
        with patch.dict(os.environ, RADDLE_PTXAS=""):
            return float(raddle.report(text, target).data["total"]["floor_seconds"])

    return max(floor(layer(name, rows)) / floor(Product(rows, 4096, 4096).mlir()) for rows in (512, 1000, 4096))


def quantized_rows(targets: Sequence[str], pattern: str = "") -> Iterator[Row]:
    figures: dict[str, tuple[Callable[[str], float], float | str]] = {
        f"Weight bytes for each instruction, {name}": (partial(bytes_per_instruction, name), GOALS.get(name, ""))
        for name in WEIGHT_ONLY
    }
    figures["Launches at 512 rows, the most of these"] = most_launches, 1
    for name in GOALS:
        figures[f"Floor over bf16's from 512 rows, {name}"] = partial(floor_over_bf16, name), 1.05
    yield "Figure", ", ".join(targets), "Goal"
    for name, (measure, goal) in figures.items():
        if re.search(pattern, name):
            yield name, [measure(target) for target in targets], str(goal)
