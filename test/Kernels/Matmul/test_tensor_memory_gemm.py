"""Blackwell's products: in tensor memory on sm_100f, and with TMA and mma.sync on sm_120f."""

import numpy as np
import pytest
from graphs import Graph, kernels, pin
from harness import DTYPES, check, error_of, ptx_of, replay, run
from product_graphs import addmm, problem, product, rowwise_product, run_exactly, small_integers

B200 = {"target": "sm_100f"}


def tma(tile, warps, stages=3, **fields):
    return pin(tile, warps, stages, tma=True, **fields)


@pytest.mark.parametrize(("a_transposed", "b_transposed"), [(False, True), (True, False)])
@pytest.mark.parametrize(
    ("element", "tile", "warps", "stages", "cluster", "target"),
    [
        ("bf16", [128, 256, 64], [4, 2], 4, 2, "sm_100f"),
        ("f16", [128, 176, 32], [4, 1], 3, 1, "sm_100f"),
        ("f16", [96, 128, 16], [2, 4], 5, 2, "sm_100f"),
        ("bf16", [16, 128, 128], [1, 4], 2, 1, "sm_100f"),
        ("bf16", [128, 128, 32], [8, 1], 4, 1, "sm_120f"),
        ("f16", [128, 48, 64], [4, 1], 2, 1, "sm_120f"),
    ],
)
def test_operand_orders_ragged_on_every_axis(element, tile, warps, stages, cluster, target, a_transposed, b_transposed):
    schedule = tma(tile, warps, stages, cluster=cluster)
    run_exactly(264, 280, 8 + tile[2] * (2 * stages + 1), element, schedule, a_transposed, b_transposed, target=target)


@pytest.mark.parametrize(("tile", "warps", "cluster"), [([128, 32, 16], [4, 1], 2), ([32, 128, 16], [2, 4], 1)])
def test_persistent_blocks_fill_each_accumulator_again(tile, warps, cluster):
    [launch] = run_exactly(1100, 4488, 40, "f16", tma(tile, warps, 2, cluster=cluster), False, True, **B200).launches
    assert 2 * launch["grid"][0] < -(-1100 // tile[0]) * -(-4488 // tile[1])


@pytest.mark.parametrize("target", ["sm_100f", "sm_120f"])
@pytest.mark.parametrize(("element", "attributes"), [("bf16", ""), ("f8E5M2", ""), ("f8E4M3FN", ""), ("f32", "tf32")])
def test_it_is_the_default_with_dynamic_sizes(element, attributes, target):
    ptx = ptx_of(product("?", 72, "?", element, attributes, b_transposed=True), target)
    assert "cp.async.bulk.tensor" in ptx and ("tcgen05.mma" in ptx) == (target == "sm_100f")
    for m, k in (200, 912), (1, 16), (200, 0):
        outputs = run_exactly(m, 72, k, element, attributes, b_transposed=True, dynamic=True, target=target)
        assert "matmul_general" not in kernels(outputs)


def test_a_copy_on_sm_120f_names_no_cluster():
    assert "shared::cluster" not in ptx_of(product(4096, 4096, 4096, "bf16", b_transposed=True), "sm_120f")


@pytest.mark.parametrize(("tile", "warps"), [([128, 96, 64], [4, 1]), ([112, 128, 64], [1, 4])])
@pytest.mark.parametrize("k", [1096, 72])
def test_a_pinned_split_whose_parts_may_have_no_step(tile, warps, k):
    [launch] = run_exactly(130, 136, k, "bf16", tma(tile, warps, split=3), b_transposed=True, **B200).launches
    assert launch["grid"][0] == 3 * -(-130 // tile[0]) * -(-136 // tile[1])


def test_few_rows_split_the_depth_in_two_calls():
    launches = replay(product(5, 200, 4104, "f16", b_transposed=True), **B200)
    assert launches[0]["grid"] == launches[1]["grid"] and launches[0]["grid"][0] >= 8


@pytest.mark.parametrize(
    ("block", "tile", "warps"),
    [((64, 64), [64, 128, 64], [2, 4]), ((144, 80), [128, 48, 32], [4, 1]), ((16, 16), [16, 128, 16], [1, 4])],
)
def test_uneven_and_empty_sparse_rows(block, tile, warps):
    arrays = problem(block, 264)
    assert kernels(check(addmm(*arrays, attributes=tma(tile, warps)), *arrays, **B200)) == ["block_sparse"]


@pytest.mark.parametrize(("tile", "warps", "cluster"), [([128, 128, 64], [4, 2], 2), ([48, 128, 64], [1, 4], 1)])
@pytest.mark.parametrize("n", [136, 131])
def test_siblings_with_results_of_every_width_and_order(tile, warps, cluster, n):
    g = Graph()
    x, schedule = g.argument([152, 200], "bf16"), tma(tile, warps, cluster=cluster)
    gate, up = (g.matmul(x, g.transpose(g.argument([n, 200], "bf16")), "f32", schedule) for _ in range(2))
    y = g.map("arith.addf", g.map("arith.mulf", gate, up), g.broadcast(g.argument([n]), [152, n]))
    results = [y, g.transpose(g.cast("truncf", y, "f16")), g.cast("truncf", gate, "bf16"), g.compare("olt", gate, up)]
    arguments = [np.random.default_rng(seed).integers(-1, 2, a.shape) for seed, a in enumerate(g.arguments)]
    assert kernels(check(g.text(*results), *(a.astype(np.float32) for a in arguments), **B200)) == ["matmul"]


def test_fp8_is_summed_in_f32():
    a, b = (np.random.default_rng(0).uniform(1, 16, (rows, 8192)).astype(DTYPES["f8E4M3FN"]) for rows in (72, 24))
    graph = rowwise_product([72], 24, 8192, "f32", bias=False)
    assert "kind::f8f6f4" in ptx_of(graph, "sm_100f")
    [y] = run(graph, a, b, np.ones(72), np.ones(24), **B200)
    assert np.abs(y / (a.astype(np.float64) @ b.astype(np.float64).T) - 1).max() < 2**-19


def test_integers_keep_mma_sync():
    g = Graph()
    graph = g.text(g.matmul(g.argument([200, 64], "i8"), g.transpose(g.argument([72, 64], "i8")), "i32"))
    assert "tcgen05" not in ptx_of(graph, "sm_100f")
    a, b = small_integers((200, 64), "i8"), small_integers((72, 64), "i8", seed=1)
    np.testing.assert_array_equal(run(graph, a, b, **B200)[0], a.astype(int) @ b.astype(int).T)


@pytest.mark.parametrize(
    ("schedule", "k", "target", "reason"),
    [
        (tma([128, 128, 64], [4, 1]), 60, "sm_100f", "aligned rows"),
        (tma([128, 128, 64], [8, 1]), 64, "sm_100f", "4 warps along M or N"),
        (tma([64, 128, 64], [4, 1]), 64, "sm_100f", "128 along the 4 warps"),
        (tma([128, 48, 64], [4, 1], cluster=2), 64, "sm_100f", "a multiple of 32 across"),
        (tma([128, 272, 64], [4, 1]), 64, "sm_100f", "fit tensor memory twice"),
        (tma([128, 128, 48], [4, 1]), 64, "sm_100f", "bytes deep"),
        (tma([128, 128, 64], [4, 1], cluster=4), 64, "sm_100f", "a pair"),
        (tma([128, 128, 64], [4, 2], split=2), 64, "sm_100f", "split takes 4 warps"),
        (tma([128, 128, 64], [4, 1]), 64, "sm_100", "tma needs sm_90a, sm_100f or sm_120f"),
        (tma([128, 64, 64], [1, 4]), 64, "sm_120f", "its warps lie along M"),
    ],
)
def test_a_bad_schedule_says_why(schedule, k, target, reason):
    assert reason in error_of(product(256, 256, k, "f16", schedule), target=target)
