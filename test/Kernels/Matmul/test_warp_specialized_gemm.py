"""Hopper's products, with a TMA producer and wgmma consumers."""

import re

import numpy as np
import pytest
from graphs import Graph, in_tiles, kernels, pin, shapes
from harness import DTYPES, check, error_of, ptx_of, replay, run
from product_graphs import addmm, problem, product, rowwise_product, run_exactly, small_integers

HOPPER = {"target": "sm_90a"}


def tma(tile, warps, stages, cluster=1):
    return pin(tile, warps, stages, tma=True, cluster=cluster)


@pytest.mark.parametrize("a_transposed", [False, True])
@pytest.mark.parametrize("b_transposed", [False, True])
@pytest.mark.parametrize(
    ("element", "tile", "warps", "stages", "cluster"),
    [
        ("bf16", [128, 256, 64], [8, 1], 4, 2),
        ("f16", [256, 96, 32], [8, 1], 3, 1),
        ("f16", [192, 48, 16], [12, 1], 5, 2),
        ("bf16", [32, 128, 64], [1, 4], 2, 2),
        ("f16", [128, 48, 128], [4, 1], 2, 2),
    ],
)
def test_every_operand_order_ragged_on_every_axis(element, tile, warps, stages, cluster, a_transposed, b_transposed):
    depth = 8 + tile[2] * (2 * stages + 1)
    run_exactly(264, 280, depth, element, tma(tile, warps, stages, cluster), a_transposed, b_transposed, **HOPPER)


@pytest.mark.parametrize(
    ("tile", "warps", "cluster", "n"),
    [([64, 16, 16], [4, 1], 1, 2584), ([128, 32, 16], [8, 1], 2, 4488), ([8, 64, 16], [1, 4], 1, 1096)],
)
def test_persistent_blocks_take_several_tiles(tile, warps, cluster, n):
    [launch] = run_exactly(300, n, 40, "f16", tma(tile, warps, 2, cluster), b_transposed=True, **HOPPER).launches
    assert launch["grid"][0] < -(-300 // tile[0]) * -(-n // tile[1])


@pytest.mark.parametrize(
    ("element", "attributes"), [("f16", ""), ("bf16", ""), ("f8E5M2", tma([128, 128, 128], [8, 1], 3)), ("f32", "tf32")]
)
@pytest.mark.parametrize(("m", "k"), [(200, 912), (1, 16), (200, 0)])
def test_dynamic_sizes(element, attributes, m, k):
    assert "tile.tma_load" in in_tiles(product("?", "?", "?", element, attributes, b_transposed=True))
    outputs = run_exactly(m, 72, k, element, attributes, b_transposed=True, dynamic=True, **HOPPER)
    assert "matmul_general" not in kernels(outputs)


@pytest.mark.parametrize(("m", "tile", "warps"), [(1, [8, 64, 64], [1, 4]), (40, [64, 32, 64], [4, 1])])
def test_few_rows_split_the_depth(m, tile, warps):
    [launch] = run_exactly(m, 72, 4104, "f16", tma(tile, warps, 3), b_transposed=True, **HOPPER).launches
    assert launch["grid"][0] >= 4 * -(-72 // tile[1])


def test_a_split_tile_leaves_its_counters_for_the_next_call():
    launches = replay(product(5, 72, 4104, "f16", tma([8, 64, 64], [1, 4], 3)), **HOPPER)
    assert launches[0]["grid"] == launches[1]["grid"] != [2, 1, 1]


@pytest.mark.parametrize(
    ("block", "tile", "warps", "tokens"),
    [
        ((64, 64), [64, 128, 64], [4, 1], 264),
        ((144, 80), [128, 48, 32], [8, 1], 56),
        ((16, 16), [16, 64, 16], [1, 4], 72),
    ],
)
def test_sparse_rows_wrap_around_the_stages(block, tile, warps, tokens):
    arrays = problem(block, tokens)
    assert kernels(check(addmm(*arrays, attributes=tma(tile, warps, 3)), *arrays, **HOPPER)) == ["block_sparse"]


def test_uneven_sparse_rows_are_drawn_by_persistent_blocks_in_two_calls():
    arrays = problem((16, 16), 520, [7, 0, 1, 0, 2, 0] * 12)
    graph = addmm(*arrays, attributes=tma([16, 64, 16], [1, 4], 2))
    assert check(graph, *arrays, **HOPPER).launches[0]["grid"][0] < 72 * 9
    replay(graph, **HOPPER)


def test_batches_that_are_views():
    g = Graph()
    heads = g.transpose(g.slice(g.argument([3, 70, 5, 96], "f16"), [1, 0, 1, 16], [2, 70, 4, 72]), 0, 2, 1, 3)
    shared = g.broadcast(g.argument([1, 4, 72, 40], "f16"), [2, 4, 72, 40])
    graph = g.text(g.transpose(g.matmul(heads, shared), 0, 2, 1, 3))
    assert "tile.tma_store" in in_tiles(graph)
    assert kernels(check(graph, **HOPPER)) == ["matmul"]


@pytest.mark.parametrize(("tile", "warps"), [([128, 64, 64], [8, 1]), ([48, 128, 64], [1, 4])])
@pytest.mark.parametrize("n", [136, 131])
def test_siblings_with_results_of_every_width_and_order(tile, warps, n):
    g = Graph()
    x = g.argument([152, 200], "bf16")
    gate, up = (g.matmul(x, g.transpose(g.argument([n, 200], "bf16")), "f32", tma(tile, warps, 3)) for _ in range(2))
    y = g.map("arith.addf", g.map("arith.mulf", gate, up), g.broadcast(g.argument([n]), [152, n]))
    y = g.map("arith.addf", y, g.argument([152, n]))
    flags = g.line(f"arith.cmpf olt, {gate.name}, {up.name} : {gate.type}", [152, n], "i1")
    results = [y, g.transpose(g.cast("truncf", y, "f16")), g.cast("truncf", gate, "bf16"), flags]
    arguments = [np.random.default_rng(seed).integers(-1, 2, a.shape) for seed, a in enumerate(g.arguments)]
    assert kernels(check(g.text(*results), *(a.astype(np.float32) for a in arguments), **HOPPER)) == ["matmul"]


@pytest.mark.parametrize("n", [67, 70])
def test_a_single_row_is_not_written_past_its_end(n):
    run_exactly(1, n, 64, "f16", b_transposed=True, **HOPPER)


def test_odd_rows_of_the_result_are_stored_along_their_lines():
    g = Graph()
    y = g.matmul(g.argument([256, 64], "f16"), g.transpose(g.argument([257, 64], "f16")))
    [launch] = check(g.text(y), **HOPPER).launches
    assert launch["global_sectors"] <= 1.5 * launch["global_sectors_ideal"]


def test_tf32_is_rounded_on_its_way_in():
    a = np.tile(1 + np.float32([0.25, 0.5, 0.75, 1.5] * 2) * 2**-10, (72, 1))
    graph = product(72, 8, 8, "f32", "tf32", b_transposed=True)
    assert "tile.tma_load" in in_tiles(graph)
    assert (run(graph, a, np.eye(8, dtype=np.float32), **HOPPER)[0] == 1 + np.float32([0, 0, 1, 2] * 2) * 2**-10).all()


@pytest.mark.own_target
def test_fp8_sums_are_promoted_unless_fast_ones_are_asked_for():
    a, b = (np.random.default_rng(0).uniform(1, 16, (rows, 8192)).astype(DTYPES["f8E4M3FN"]) for rows in (72, 24))
    exact = a.astype(np.float64) @ b.astype(np.float64).T
    errors = []
    for attributes in ("", tma([64, 24, 128], [4, 1], 4), "fast_accum"):
        graph = rowwise_product([72], 24, 8192, "f32", bias=False, attributes=attributes)
        errors.append(np.abs(run(graph, a, b, np.ones(72), np.ones(24), **HOPPER)[0] / exact - 1).max())
    assert errors[0] < 2**-19 < errors[1] < 2**-12 < errors[2] < 0.1


def test_misaligned_operands_take_the_general_kernel():
    graph = product("?", 64, "?", "f16")
    for flags in (["--misalign", *shapes([70, 64], [64, 64])], shapes([70, 60], [60, 64])):
        [launch] = check(graph, flags=flags, **HOPPER).launches
        assert "matmul_general" in launch["kernel"]
        assert launch["tensor_flops"] > 0


@pytest.mark.parametrize(
    ("schedule", "k", "target", "reason"),
    [
        (tma([128, 128, 64], [8, 1], 4), 64, "sm_89", "tma needs sm_90a"),
        (tma([128, 128, 64], [8, 1], 4), 60, "sm_90a", "aligned rows"),
        (tma([128, 128, 64], [4, 2], 4), 64, "sm_90a", "all along M or all along N"),
        (tma([96, 128, 64], [4, 1], 4), 64, "sm_90a", "a multiple of [64, 8]"),
        (tma([64, 24, 64], [4, 1], 4), 64, "sm_90a", "a multiple of 16"),
        (tma([256, 256, 64], [8, 1], 2), 64, "sm_90a", "cannot hold 256 accumulators"),
        (tma([128, 256, 64], [8, 1], 5), 64, "sm_90a", "bytes of shared memory"),
        (tma([128, 128, 64], [8, 1], 4, cluster=3), 64, "sm_90a", "clusters"),
        (pin([128, 128, 64], [2, 2], 4, cluster=2), 64, "sm_90a", "a cluster needs tma"),
    ],
)
def test_a_bad_schedule_says_why(schedule, k, target, reason):
    assert reason in error_of(product(256, 256, k, "f16", schedule), target=target)


def test_a_cluster_starts_without_a_fence_over_global_memory():
    g = Graph()
    a, b = (g.argument([256, 256], "f16") for _ in range(2))
    ptx = ptx_of(g.text(g.matmul(a, b, attributes=tma([128, 128, 64], [8, 1], 3, cluster=2))), "sm_90a")
    assert set(re.findall(r"barrier\.cluster\.arrive[.\w]*", ptx)) == {"barrier.cluster.arrive.relaxed"}


@pytest.mark.parametrize(
    ("element", "tile", "warps", "stages", "cluster"),
    [
        ("f16", [64, 16, 16], [8, 1], 3, 1),
        ("bf16", [128, 32, 16], [8, 1], 4, 2),
        ("f8E4M3FN", [16, 64, 32], [1, 8], 5, 1),
    ],
)
@pytest.mark.parametrize(("m", "n", "k"), [(40, 16, 48), (300, 4488, 112), (520, 4104, 16)])
def test_consumers_take_turns_at_any_number_of_tiles(element, tile, warps, stages, cluster, m, n, k):
    schedule = pin(tile, warps, stages, tma=True, cluster=cluster, pingpong=True)
    outputs = run_exactly(m, n, k, element, schedule, b_transposed=True, dynamic=True, **HOPPER)
    assert kernels(outputs) == ["matmul"]


@pytest.mark.parametrize(
    ("tile", "warps", "has_tma"),
    [([64, 96, 64], [4, 1], True), ([112, 64, 64], [1, 4], True), ([64, 64, 32], [2, 2], False)],
)
@pytest.mark.parametrize("k", [1096, 72])
def test_a_pinned_split(tile, warps, has_tma, k):
    schedule = pin(tile, warps, 3, tma=has_tma, split=3)
    [launch] = run_exactly(130, 136, k, "bf16", schedule, b_transposed=True, **HOPPER).launches
    assert launch["grid"][0] == 3 * -(-130 // tile[0]) * -(-136 // tile[1])


@pytest.mark.parametrize(
    ("schedule", "why"),
    [
        (pin([128, 64, 64], [8, 1], 3, tma=True, split=2), "split takes 4 warps"),
        (pin([64, 64, 64], [4, 1], 3, tma=True, pingpong=True), "pingpong takes 8 warps"),
        (pin([64, 64, 64], [2, 2], 3, pingpong=True), "pingpong needs tma"),
    ],
)
def test_a_split_or_ping_pong_that_cannot_be(schedule, why):
    assert why in error_of(product(128, 128, 128, "f16", schedule), **HOPPER)


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_dynamic_rows_take_the_schedule_that_suits_them(target):
    graph, taken = product("?", 768, 2048, "bf16", b_transposed=True), set()
    b = small_integers((768, 2048), "bf16", seed=1)
    for m in (65, 257, 1281):
        outputs = run(graph, a := small_integers((m, 2048), "bf16"), b, target=target)
        np.testing.assert_array_equal(outputs[0], a.astype(np.float32) @ b.astype(np.float32).T)
        assert kernels(outputs) == ["matmul"]
        taken.add(outputs.launches[0]["kernel"])
    assert len(taken) > 1
