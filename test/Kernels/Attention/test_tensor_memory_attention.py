"""Blackwell's attention, with scores and outputs in tensor memory."""

import numpy as np
import pytest
from graphs import kernels, pin, shapes
from harness import check, error_of, ptx_of, random, replay
from product_graphs import attention

B200 = {"target": "sm_100f"}


def tma(queries, keys, stages=2):
    return pin([queries, keys], [queries // 32], stages, tma=True)


@pytest.mark.parametrize(
    ("size", "value_size", "element"),
    [(32, 32, "f16"), (72, 40, "f16"), (128, 128, "bf16"), (192, 128, "f16"), (256, 256, "bf16")],
)
def test_it_is_the_default_for_every_head_size(size, value_size, element):
    graph = attention(4, 150, 333, size, key_heads=2, value_size=value_size, element=element)
    assert "tcgen05.mma" in ptx_of(graph, "sm_100f")
    assert kernels(check(graph, **B200)) == ["attention"]


@pytest.mark.parametrize("schedule", [tma(128, 32), tma(256, 48, 3), tma(256, 128)])
@pytest.mark.parametrize("attributes", ["", "causal", "causal, offset = -200", "causal, offset = 30, window = 70"])
def test_bands_wrap_around_the_stages(schedule, attributes):
    check(attention(1, 610, 670, 32, f"{attributes}, {schedule}"), **B200)


def test_outputs_are_rescaled_when_later_keys_score_higher():
    k, v, q = (random([1, 1, 256, 48], "f16", seed) for seed in range(3))
    k *= np.arange(1, 257, dtype=np.float16)[:, None] / 8
    check(attention(1, 256, 256, 48, tma(256, 32)), k, v, q, **B200)


@pytest.mark.parametrize("mask", ["i1", "f16"])
def test_tensor_masks_stay_in_the_kernel(mask):
    assert kernels(check(attention(2, 140, 203, 64, tma(256, 64), mask=mask), **B200)) == ["attention"]


@pytest.mark.parametrize("attributes", ["", "causal, offset = -140", "causal, window = 20"])
def test_persistent_blocks_take_several_tiles_in_two_calls(attributes):
    graph = attention(160, 300, 70, 16, f"{attributes}, {tma(256, 32)}", key_heads=40)
    assert [launch["grid"][0] < 320 for launch in replay(graph, **B200)] == [True, True, False]


def test_nothing_is_multiplied_for_a_consumer_that_sees_no_more_keys():
    [launch] = check(attention(1, 512, 512, 64, f"causal, {tma(256, 128)}"), **B200).launches
    assert launch["tensor_flops"] == (1 + 2 + 3 + 4) * 4 * 128 * 128 * 64


@pytest.mark.parametrize(("queries", "keys"), [(1, 70), (130, 1), (70, 0), (129, 257)])
def test_dynamic_sizes(queries, keys):
    sizes = shapes([1, 2, keys, 64], [1, 2, keys, 64], [1, 2, queries, 64])
    assert kernels(check(attention(2, "?", "?", 64, "causal"), flags=sizes, **B200)) == ["attention"]


@pytest.mark.parametrize(
    ("attributes", "size", "reason"),
    [
        (f"f32_weights, {tma(128, 64)}", 64, "without f32_weights"),
        (tma(384, 64), 64, "128 or 256 queries"),
        (tma(256, 64), 256, "640 columns of tensor memory"),
    ],
)
def test_a_bad_schedule_says_why(attributes, size, reason):
    assert reason in error_of(attention(1, 256, 256, size, attributes), **B200)
