"""Offsets and indices past 2^31 and 2^32. The tensors are zeros that take no memory, but for the tested part."""

import math
import re

import numpy as np
import pytest
from graphs import Graph
from harness import DTYPES, random
from Random.checks import check_kernels, untouched_bytes
from Random.draft import Draft
from Random.generator import Case
from Random.search import TURNS
from Random.server import STAGES


@pytest.fixture(autouse=True)
def plain_checks(strict_checks, monkeypatch):
    """The strict ones would take memory for all of a tensor."""
    monkeypatch.setenv("RADDLE_SIM_CHECKS", "on")


class FarDraft(Draft):
    """Along one dimension, each argument reaches past 2^31 or 2^32 elements."""

    def __init__(self, choices):
        super().__init__(choices)
        self.strided_share = 100

    def _strides(self, shape, in_lines):
        strides = super()._strides(shape, in_lines)
        if dims := [dim for dim, size in enumerate(shape[: -1 if in_lines else None]) if size > 1]:
            dim = self.pick(dims)
            strides[dim] = (self.pick([2**31, 2**32]) // (shape[dim] - 1) // 16 + 1) * 16
        return strides


@pytest.mark.parametrize("seed", range(48))
def test_a_random_graph_whose_elements_lie_far_apart(server, seed):
    case = Case(seed, draft=FarDraft)
    assert check_kernels(server, case, [TURNS[seed % len(TURNS)]]) or check_kernels(server, case, ["sm_89"])


def zeros(shape, element):
    dtype = np.dtype(DTYPES[element])
    return untouched_bytes(math.prod(shape) * dtype.itemsize).view(dtype).reshape(shape)


def only_last_blocks(tiles, skipped):
    """Makes the one kernel that runs leave out its first blocks, or a persistent one its first tiles."""
    shifted = rf"%own = \2\n%skipped = arith.constant {skipped} : index\n\1 = arith.addi %own, %skipped : index"
    tiles = re.sub(r"(%\w+) = (gpu\.block_id +x)", shifted, tiles)
    fewer = rf"%less_\2 = arith.constant {-skipped} : index\n%left_\2 = arith.addi \3, %less_\2 : index\n\1%left_\2"
    return re.sub(r"(plan\.launch @(\w+) (?:if %\w+ )?blocks )(%\w+)", fewer, tiles)


def f16(g, *shape):
    return g.argument(shape, "f16")


#: Each has more than 2^32 elements in its first argument and in its result, or reads that many, given `n`.
PROBLEMS = {
    "pointwise": (256, lambda g, n: g.map("arith.negf", f16(g, n, 256))),
    "transposition": (4096, lambda g, n: g.transpose(f16(g, n, 64, 64))),
    "sum": (512, lambda g, n: g.reduce("sum", f16(g, n, 512), [1])),
    "sum across rows": (4096, lambda g, n: g.reduce("sum", f16(g, n, 64, 64), [1])),
    "softmax": (512, lambda g, n: g.softmax(f16(g, n, 512), 1)),
    "long softmax": (32768, lambda g, n: g.softmax(f16(g, n, 32768), 1)),
    "scan": (256, lambda g, n: g.scan("sum", f16(g, n, 256), 1)),
    "product": (64, lambda g, n: g.matmul(f16(g, n, 64), f16(g, 64, 64))),
    "batched product": (4096, lambda g, n: g.matmul(f16(g, n, 64, 64), f16(g, n, 64, 64))),
    "attention": (4096, lambda g, n: g.sdpa(*(f16(g, n, 1, 64, 64) for _ in "qkv"))),
}


@pytest.mark.parametrize("target", ["sm_89", "sm_90a"])
@pytest.mark.parametrize("is_dynamic", [False, True], ids=["static", "dynamic"])
@pytest.mark.parametrize("problem", PROBLEMS)
def test_the_end_of_a_dense_tensor(server, problem, is_dynamic, target):
    """Runs the last blocks, and compares the last entry with the reference's for that entry alone."""
    elements, build = PROBLEMS[problem]
    count = 2**32 // elements + 3
    small, large = Graph(), Graph()
    last, whole = build(small, 1), build(large, "?" if is_dynamic else count)
    entries = [random(x.shape, "f16", seed) for seed, x in enumerate(small.arguments)]
    arguments = [zeros([count if size == "?" else size for size in x.shape], "f16") for x in large.arguments]
    for argument, entry in zip(arguments, entries, strict=True):
        argument[-len(entry) :] = entry
    [expected] = server.reference(small.text(last), entries, ["f16"])

    tiles = server.lower(large.text(whole), target)[2]
    [launch] = server.emit().launches_for(*(x.shape for x in arguments))
    server.lower(only_last_blocks(tiles, (launch.grid[0] - 32) // 16 * 16), target, stages=STAGES[3:])
    result = zeros([count, *last.shape[1:]], "f16")
    server.emit()(*arguments, out=result)
    np.testing.assert_allclose(result[-1:], expected, rtol=0, atol=2e-3 * abs(expected).max())


@pytest.mark.parametrize("hidden", [[], [2**32 + 9]], ids=["static", "dynamic"])
def test_gather_and_scatter_reach_the_end(server, hidden):
    size, g = 2**32 + 9, Graph(hidden)
    table, updates = g.argument([size], "i8"), g.argument([4], "i8")
    at, before = (g.argument([4], "i64") for _ in range(2))
    written = g.scatter(updates, table, {0: at}, "wrap")
    server.lower(g.text(written, g.gather(written, {0: before}, "wrap"), in_place=[table]), "sm_90a")
    memory, places = zeros([size], "i8"), np.array([2**31 + 1, 2**32 + 2, -1, 3])
    memory[places - 1] = [1, 2, 3, 4]
    _, read = server.emit()(*[zeros([size], "i8")] * len(hidden), memory, np.int8([5, 6, 7, 8]), places, places - 1)
    assert (read.tolist(), memory[places].tolist()) == ([1, 2, 3, 4], [5, 6, 7, 8])


@pytest.mark.parametrize("hidden", [[], [70001]], ids=["static", "dynamic"])
def test_views_of_a_tensor_that_is_never_stored(server, hidden):
    side, g = 70001, Graph(hidden)
    rows = g.broadcast(g.argument([side, 1], "i64"), [side, side])
    square = g.map("arith.subi", g.reshape(g.iota([side * side], 0), [side, side]), g.transpose(rows))
    line = g.pad(g.reshape(square, [side * side]), [(5, 5)], 7)
    step = side * side // 999
    server.lower(g.text(g.slice(line, [side * side + 6 - 999 * step], [1000], [step])), "sm_89")
    numbers = random((side, 1), "i32").astype(np.int64)
    places = side * side + 1 - step * np.arange(1000)[::-1]
    expected = np.where((places >= 0) & (places < side * side), places - numbers[places % side, 0], 7)
    np.testing.assert_array_equal(server.emit()(*[np.zeros(side, np.int8)] * len(hidden), numbers), expected)


def test_a_reduced_axis_of_more_than_2_to_the_31(server, monkeypatch):
    monkeypatch.setenv("RADDLE_SIM_CHECKS", "off")
    size, g = 2**31 + 4096, Graph([2**31 + 4096])
    x = g.argument([size], "f16")
    server.lower(g.text(*(g.reduce(kind, x, [0], keepdim=True) for kind in ("sum", "argmax"))), "sm_90a")
    values = zeros([size], "f16")
    values[[5, 2**31 - 1, 2**31 + 7, -1]] = 1, 2, 8, 4
    total, place = server.emit()(zeros([size], "i8"), values)
    assert (total.item(), place.item()) == (15, 2**31 + 7)
