"""The graphs of the scale benchmark, just past the sizes at which fusion must cut them."""

import re

import numpy as np
import pytest
from big_graphs import GRAPHS, Graph, tensor
from harness import check, optimize, random


def largest_kernel(graph):
    fused = optimize(graph, "--raddle-fuse")
    return max(body.count("\n") for body in re.findall(r"raddle\.kernel.*?raddle\.yield", fused, re.S))


@pytest.mark.parametrize("name", GRAPHS)
def test_kernels_do_not_grow_with_the_graph(name):
    assert largest_kernel(GRAPHS[name](1000)) < 450


def test_reshapes_after_a_product():
    g = Graph()
    x = g.op("matmul", [g.argument(tensor(6, 8)), g.argument(tensor(8, 35))], tensor(6, 35))
    for _ in range(30):
        x = g.op("reshape", [g.op("transpose", [x], tensor(35, 6), " {permutation = array<i64: 1, 0>}")], tensor(6, 35))
    assert largest_kernel(g.finish(x)) < 50
    check(g.finish(x))


def test_a_scatter_between_long_chains_of_views():
    g = Graph()

    def shuffled(x):
        for _ in range(20):
            x = g.op("transpose", [x], tensor(35, 6), " {permutation = array<i64: 1, 0>}")
            x = g.op("reshape", [x], tensor(6, 35))
        return x

    types = tensor(1, 35), tensor(6, 35), tensor(1, 1, element="i64")
    row, dest, at = map(g.argument, types)
    scatter = f"raddle.scatter {row} into {shuffled(dest)}[{at}] {{dims = array<i64: 0>}}"
    check(g.finish(shuffled(g.add(f"{scatter} : ({', '.join(types)}) -> {types[1]}", types[1]))))


@pytest.mark.parametrize("after_product", [False, True])
def test_a_chain_of_transposes(after_product):
    g = Graph()
    x = g.argument(square := tensor(16, 16))
    if after_product:
        x = g.op("matmul", [x, x], square)
    for _ in range(601):
        x = g.op("transpose", [x], square, " {permutation = array<i64: 1, 0>}")
    assert largest_kernel(g.finish(x)) < 200
    assert len(check(g.finish(x)).launches) == 4


@pytest.mark.parametrize("rows", [2, "?"])
def test_a_wide_concat(rows):
    g = Graph()
    arrays = [random([2, 8], seed=seed) for seed in range(70)]
    parts = [g.argument(tensor(rows, 8, element="f32")) for _ in arrays]
    joined = g.op("concat", parts, tensor(140 if rows == 2 else rows, 8, element="f32"), " {dim = 0 : i64}")
    [y] = check(g.finish(joined), *arrays)
    np.testing.assert_array_equal(y, np.concatenate(arrays))
