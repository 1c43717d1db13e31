"""Hopper's attention, with a TMA producer and wgmma consumers."""

import numpy as np
import pytest
from assembly import assemble
from graphs import Graph, in_tiles, kernels, pin, shapes
from harness import DTYPES, check, error_of, replay, run
from product_graphs import attention

HOPPER = {"target": "sm_90a"}


def tma(queries, keys, stages=2):
    return pin([queries, keys], [queries // 16], stages, tma=True)


@pytest.mark.parametrize(
    ("size", "value_size", "element"),
    [(32, 32, "f16"), (64, 64, "bf16"), (72, 40, "f16"), (128, 128, "bf16"), (192, 128, "f16"), (256, 256, "bf16")],
)
def test_it_is_the_default_for_every_head_size(size, value_size, element):
    graph = attention(4, 150, 333, size, key_heads=2, value_size=value_size, element=element)
    assert "tile.tma_store" in in_tiles(graph)
    assert kernels(check(graph, **HOPPER)) == ["attention"]


@pytest.mark.parametrize("schedule", [tma(64, 32), tma(128, 48, 3), tma(192, 64)])
@pytest.mark.parametrize(
    "attributes", ["", "causal", "causal, from_end", "causal, offset = -200", "causal, offset = 30, window = 70"]
)
def test_bands_wrap_around_the_stages(schedule, attributes):
    check(attention(1, 410, 470, 32, f"{attributes}, {schedule}"), **HOPPER)


@pytest.mark.parametrize("element", ["f16", "bf16"])
@pytest.mark.parametrize("size", [64, 128, 256])
def test_f32_weights_use_wgmma_and_do_not_spill(size, element, tmp_path):
    check(attention(2, 200, 300, size, "causal, f32_weights", element=element), **HOPPER)
    assemble(attention(32, 4096, 4096, size, "causal, f32_weights", element=element), "sm_90a", ["wgmma"], tmp_path)


@pytest.mark.parametrize("element", ["f16", "bf16"])
@pytest.mark.parametrize("schedule", [tma(128, 32), pin([64, 32], [4], 2), pin([16, 64], [1, 4], 2)])
def test_f32_weights_keep_what_a_half_would_round(schedule, element):
    # Each query has one heavy key with a value of 0, and light ones whose large values almost cancel.
    k, v = np.zeros((2, 1, 1, 100, 16), np.float32)
    k[..., 1:, 0], k[..., 1:, 1], v[..., 1:, :] = -1, np.arange(99) % 2, (-4096.0) * (-1) ** np.arange(99)[:, None]
    v[..., 99, :] = 0
    q = np.zeros((1, 1, 128, 16), np.float32)
    q[..., 0], q[..., 1] = np.arange(128) % 16, 2.0**-7
    q, k, v = (x.astype(DTYPES[element]) for x in (q, k, v))
    graph = attention(1, 128, 100, 16, f"f32_weights, scale = 1.0, {schedule}", element=element)
    weights = np.exp(q.astype(float) @ k.astype(float).swapaxes(-1, -2))
    [out] = run(graph, k, v, q, **HOPPER)
    exact = weights / weights.sum(-1, keepdims=True) @ v.astype(float)
    np.testing.assert_allclose(out.astype(float), exact, rtol=2.0**-10 if element == "f16" else 2.0**-7)


@pytest.mark.parametrize("mask", ["i1", "f16"])
def test_tensor_masks_stay_in_the_kernel(mask):
    assert kernels(check(attention(2, 140, 203, 64, tma(128, 64), mask=mask), **HOPPER)) == ["attention"]


@pytest.mark.parametrize("attributes", ["", "causal", "causal, offset = -128"])
def test_persistent_blocks_take_several_tiles_in_two_calls(attributes):
    graph = attention(140, 136, 40, 16, f"{attributes}, {tma(128, 16)}", key_heads=35)
    assert [launch["grid"][0] < 280 for launch in replay(graph, **HOPPER)] == [True, True, False]


@pytest.mark.parametrize("attributes", ["", "causal", "causal, offset = -70", "causal, window = 20"])
def test_a_consumer_lets_pass_the_keys_that_it_does_not_see(attributes):
    # Each block takes several tiles, so the pipes and the turns must come out even.
    check(attention(140, 200, 150, 16, f"{attributes}, {tma(192, 32)}", key_heads=35), **HOPPER)


def test_no_consumer_multiplies_for_rows_that_see_nothing():
    [launch] = check(attention(1, 256, 256, 64, f"causal, {tma(192, 64)}"), **HOPPER).launches
    assert launch["tensor_flops"] == (1 + 2 + 3 + 4) * 4 * 64**3


@pytest.mark.parametrize(("queries", "keys"), [(1, 70), (130, 1), (70, 0), (129, 257)])
def test_dynamic_sizes(queries, keys):
    sizes = shapes([1, 2, keys, 64], [1, 2, keys, 64], [1, 2, queries, 64])
    assert kernels(check(attention(2, "?", "?", 64, "causal"), flags=sizes, **HOPPER)) == ["attention"]


def test_heads_that_are_views_of_one_projection():
    g = Graph()
    projected = g.argument([2, 100, 3, 4, 32], "bf16")
    q, k, v = (
        g.transpose(g.reshape(g.slice(projected, [0, 0, n, 0, 0], [2, 100, 1, 4, 32]), [2, 100, 4, 32]), 0, 2, 1, 3)
        for n in range(3)
    )
    graph = g.text(g.reshape(g.transpose(g.sdpa(q, k, v, attributes="causal"), 0, 2, 1, 3), [200, 128]))
    assert "tile.tma_store" in in_tiles(graph)
    assert kernels(check(graph, **HOPPER)) == ["attention"]


@pytest.mark.parametrize(
    ("schedule", "size", "element", "reason"),
    [
        (tma(128, 64), 64, "f32", "f16, bf16 or fp8"),
        (tma(128, 64), 60, "f16", "aligned rows"),
        (tma(256, 64), 64, "f16", "64, 128 or 192 queries"),
        (tma(192, 128), 128, "f16", "cannot hold"),
        (tma(128, 128, 4), 128, "f16", "bytes of shared memory"),
    ],
)
def test_a_bad_schedule_says_why(schedule, size, element, reason):
    assert reason in error_of(attention(1, 256, 256, size, schedule, element=element), **HOPPER)
