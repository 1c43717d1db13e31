"""The graphs of the scale benchmark, just past the sizes at which fusion must cut them."""

import re

import numpy as np
import pytest
from harness import check, optimize, random

from bench.problems.graph import Graph
from bench.problems.large_graphs import GRAPHS, shuffle


def largest_kernel(graph):
    fused = optimize(graph, "--raddle-fuse")
    return max(body.count("\n") for body in re.findall(r"raddle\.kernel.*?raddle\.yield", fused, re.S))


@pytest.mark.parametrize("name", GRAPHS)
def test_kernels_do_not_grow_with_the_graph(name):
    assert largest_kernel(GRAPHS[name](1000)) < 450


def test_reshapes_after_a_product():
    g = Graph()
    x = shuffle(g, g.op("matmul", [g.argument([6, 8]), g.argument([8, 35])], [6, 35]), 30)
    assert largest_kernel(g.finish(x)) < 50
    check(g.finish(x))


def test_a_scatter_between_long_chains_of_views():
    g = Graph()
    row, dest, at = g.argument([1, 35]), g.argument([6, 35]), g.argument([1, 1], "i64")
    check(g.finish(shuffle(g, g.scatter_rows(row, shuffle(g, dest, 20), at), 20)))


@pytest.mark.parametrize("after_product", [False, True])
@pytest.mark.own_target
def test_a_chain_of_transposes(after_product):
    g = Graph()
    x = g.argument([16, 16])
    if after_product:
        x = g.op("matmul", [x, x], x.shape)
    for _ in range(601):
        x = g.transpose(x)
    assert largest_kernel(g.finish(x)) < 200
    assert len(check(g.finish(x)).launches) == 4


@pytest.mark.parametrize("rows", [2, "?"])
def test_a_wide_concat(rows):
    g = Graph()
    arrays = [random([2, 8], seed=seed) for seed in range(70)]
    parts = [g.argument([rows, 8], "f32") for _ in arrays]
    joined = g.op("concat", parts, [140 if rows == 2 else rows, 8], "dim = 0")
    [y] = check(g.finish(joined), *arrays)
    np.testing.assert_array_equal(y, np.concatenate(arrays))
