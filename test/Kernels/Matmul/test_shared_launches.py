"""A GEMM with few rows shares its launch with a tiny kernel after it, and with independent GEMMs."""

import numpy as np
import pytest
from graphs import Graph, kernels, pin
from harness import check, random


def launches_of(g, *results, inputs=(), in_place=(), target="sm_90a", flags=()):
    return kernels(check(g.text(*results, in_place=in_place), *inputs, target=target, flags=flags))


def linear(g, x, width):
    return g.matmul(x, g.transpose(g.argument([width, x.shape[-1]], x.element), 1, 0))


@pytest.mark.parametrize("rows, depth, width", [(1, 2048, 512), (1, 64, 4096), (3, 1024, 4096), (7, 128, 200)])
@pytest.mark.own_target
def test_the_last_block_runs_a_softmax(rows, depth, width):
    g = Graph()
    y = linear(g, g.argument([rows, depth], "f16"), width)
    assert launches_of(g, g.softmax(y, 1), y) == ["matmul"]


@pytest.mark.own_target
def test_more_tiles_than_blocks_still_run_the_tail_once():
    g = Graph()
    y = g.matmul(g.argument([600, 8, 64], "f16"), g.argument([600, 64, 64], "f16"))
    corner = g.slice(y, [0, 0, 0], [200, 1, 1])
    assert launches_of(g, g.map("arith.addf", corner, corner), y) == ["matmul"]


@pytest.mark.parametrize("rows, width, target", [(16, 4096, "sm_90a"), (128, 64, "sm_90a"), (1, 512, "sm_80")])
@pytest.mark.own_target
def test_other_kernels_keep_their_launches(rows, width, target):
    g = Graph()
    y = linear(g, g.argument([rows, 128], "f16"), width)
    assert launches_of(g, g.softmax(y, 1), target=target) == ["matmul", "reduction"]


def test_a_pinned_kernel_keeps_its_warps():
    g = Graph()
    y = linear(g, g.argument([1, 128], "f16"), 2048)
    assert launches_of(g, g.reduce("max", y, [1], keepdim=True, attributes=pin([1, 2048], [8]))) == [
        "matmul",
        "reduction",
    ]


@pytest.mark.own_target
def test_independent_gemms_run_side_by_side_with_their_own_counters():
    g = Graph()
    x = g.argument([2, 2048], "bf16")
    wide, narrow, third = linear(g, x, 512), linear(g, x, 128), linear(g, x, 192)
    shares = g.softmax(third, 1)
    assert launches_of(g, wide, narrow, shares) == ["matmul"]
    apart = ["matmul_general"] * 3 + ["reduction_general"]
    assert launches_of(g, wide, narrow, shares, flags=["--misalign"]) == apart


def test_a_gemm_waits_for_its_operand():
    g = Graph()
    assert launches_of(g, linear(g, linear(g, g.argument([2, 1024], "f16"), 1024), 64)) == ["matmul"] * 2


def test_a_gemm_does_not_run_beside_one_that_overwrites_its_weights():
    g = Graph()
    x, table, place = g.argument([1, 64], "f16"), g.argument([256, 64], "f16"), g.argument([1, 1], "i64")
    scores = g.matmul(x, g.transpose(table, 1, 0))
    updated = g.scatter(linear(g, g.argument([1, 128], "f16"), 64), table, {0: place})
    shapes = [1, 64], [256, 64], [1, 128], [64, 128]
    inputs = [random(shape, "f16") for shape in shapes]
    inputs.insert(2, np.array([[5]]))
    assert len(launches_of(g, scores, updated, inputs=inputs, in_place=[None, table])) >= 2
