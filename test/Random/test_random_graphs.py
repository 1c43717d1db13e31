"""A quick batch of what scripts/check-random runs, and tests of its parts."""

import re

import numpy as np
import pytest
from environment import SOURCE_DIR
from harness import DTYPES
from Random import checks, pointwise
from Random.generator import Case, shrink
from Random.search import report, targets_of
from Random.server import Fault
from Reference.cases import BINARY, UNARY


@pytest.mark.parametrize("seed", range(96))
def test_a_random_graph(server, seed):
    failure = report(server, seed, targets_of(seed, thorough_every=9), tries=30)
    assert not failure, failure


@pytest.fixture(scope="module")
def cases():
    return [Case(seed) for seed in range(1000)]


def test_the_graphs_cover_the_dialect(cases):
    text = "".join(case.text for case in cases)
    folder = SOURCE_DIR / "include/raddle/Dialect/Raddle/IR"
    ops = set(re.findall(r'def Raddle_\w+Op : \w*Op<(?:\w+, )?"(\w+)"', (folder / "RaddleOps.td").read_text()))
    flags = set(re.findall(r"UnitAttr:\$(\w+)", (folder / "RaddleOps.td").read_text()))
    kinds = re.search(r"(?s)def Raddle_ReduceKind.*?\]>", (folder / "RaddleBase.td").read_text())[0]
    assert len(ops) > 20
    # Fusion gives every graph its kernels, wide scatters their segments, and sorts their keys.
    wanted = {f"raddle.{op} " for op in ops - {"kernel", "bucket", "segment_sum", "sort_keys", "count_sort"}} | flags
    wanted |= {f"raddle.reduce {kind} " for kind in re.findall(r', "([a-z]+)">', kinds)}
    wanted |= {f"x{element}>" for element in DTYPES} | {"?", "raddle.strides", "raddle.in_place", "tma = true"}
    assert {word for word in wanted if word not in text} == set()
    assert {len(x.shape) for case in cases for x in case.results} >= set(range(7))
    assert {size for case in cases for x in case.arguments for size in x.shape} >= {0, 1, 13, 63, 65, 127, 129}


def test_the_graphs_cover_the_pointwise_ops():
    text = "".join(
        Case(seed, steps=[pointwise.unary, pointwise.binary, pointwise.integer_op]).text for seed in range(300)
    )
    assert {op for op in [*UNARY, *BINARY, *pointwise.INTEGER_OPS] if f"{op} " not in text} == set()


def test_the_bounds_are_tight(cases):
    results = [x.bounds for case in cases for x in case.results if x.bounds.low.size]
    assert np.mean([(x.low == x.high).mean() for x in results]) > 0.6
    assert np.mean([x.free.mean() for x in results]) < 0.01
    for special in (np.isnan, np.isinf):
        assert sum((special(x.low) & ~x.free).any() for x in results) > 30


def test_one_step_beyond_a_bound_is_wrong(server):
    case = next(case for case in map(Case, range(99)) if [x.element for x in case.results] == ["f32"])
    [result] = case.results
    numbers = np.float32(result.bounds.high).reshape(result.shape)
    checks.check_results(case, [numbers], "this")
    at = np.flatnonzero(np.isfinite(numbers) & ~result.bounds.free)[-1]
    numbers.flat[at] = np.nextafter(numbers.flat[at], np.float32(np.inf))
    with pytest.raises(Fault, match="this gives wrong numbers: 1 of"):
        checks.check_results(case, [numbers], "this")


def test_a_graph_shrinks_to_the_op_that_fails(cases):
    def fails(case):
        return "raddle.scan" in case.text

    case = next(case for case in cases if fails(case) and case.text.count("\n") > 20)
    small = shrink(case, fails)
    assert fails(small)
    assert small.text.count("\n") <= 5
    assert all(x.layout.array.size <= 1 for x in small.arguments)
