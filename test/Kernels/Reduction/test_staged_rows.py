"""Reductions with stages: blocks that take one tile of rows after another, and long rows that stay on the chip."""

import re

import numpy as np
import pytest
from assembly import assemble
from graphs import Graph, kernels, pin, shapes
from harness import check, error_of, optimize, random, run
from row_graphs import layer_norm, rms_norm, softmax


def chosen(graph, target):
    passes = [f"--{name}=target={target}" for name in ("raddle-fuse", "raddle-choose-schedules")]
    return "raddle.schedule = #raddle." + re.search(r"schedule<.*?>", optimize(graph, *passes))[0]


def has_stages(graph, target):
    return "stages" in chosen(graph, target)


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
@pytest.mark.parametrize(
    ("shape", "tile", "warps", "stages"),
    [
        ([9001, 200], [1, 256], 2, 3),
        ([5000, 512], [1, 512], 2, 2),
        ([30001, 24], [4, 32], 1, 4),
        ([3, 64], [2, 64], 4, 5),
    ],
)
@pytest.mark.parametrize("make", [rms_norm, layer_norm, softmax])
def test_a_block_takes_tiles_in_turn(make, shape, tile, warps, stages, target):
    [launch] = check(make(shape, attributes=pin(tile, [warps], stages)), target=target).launches
    assert shape[0] < 100 or launch["grid"][0] * tile[0] * 2 < shape[0]


@pytest.mark.parametrize(("element", "weights"), [("bf16", "bf16"), ("f16", "f32"), ("f32", "f32")])
@pytest.mark.own_target
def test_a_norm_of_many_rows_loads_its_weights_once_for_each_block(element, weights):
    rows, cols = 3200, 2048
    [launch] = check(rms_norm([rows, cols], element, weights), target="sm_80").launches
    blocks, (x, w) = launch["grid"][0], (random([cols], kind).nbytes for kind in (element, weights))
    assert blocks <= rows / 4
    assert launch["global_bytes_loaded"] == rows * x + blocks * w


@pytest.mark.parametrize(
    ("rows", "flags", "kernel"), [(0, [], None), (1, [], ""), (700, [], ""), (5, ["--misalign"], "_general")]
)
def test_any_number_of_rows(rows, flags, kernel):
    graph = rms_norm([777, 4096], hidden=[777], attributes=chosen(rms_norm([16384, 4096]), "sm_90a"))
    outputs = check(graph, target="sm_90a", flags=[*shapes([rows], [rows, 4096], [4096]), *flags])
    assert kernels(outputs) == [f"reduction{kernel}"] * (rows > 0)


@pytest.mark.parametrize("tile", [[2, 128], [2, 32]])
def test_inputs_that_cannot_be_copied_are_loaded_in_place(tile):
    check(rms_norm([9, 128], attributes=pin(tile, [1], 2), padded=True))
    check(rms_norm([9, 127], attributes=pin(tile, [1], 2)))


def test_few_rows_and_rows_that_share_nothing_take_no_stages():
    assert has_stages(rms_norm([16384, 4096]), "sm_90a")
    assert not has_stages(rms_norm([256, 4096]), "sm_90a") and not has_stages(softmax([16384, 4096]), "sm_90a")


@pytest.mark.parametrize(
    ("target", "cols", "element", "loaded"),
    [
        ("sm_80", 20000, "bf16", 20000),
        ("sm_80", 128256, "bf16", 128256),
        ("sm_80", 65536, "f32", 65536),
        ("sm_89", 32768, "f16", 32768),
        ("sm_89", 131072, "bf16", 131072 + 32768),
        ("sm_89", 110000, "f32", 220000),
    ],
)
@pytest.mark.own_target
def test_without_clusters_a_row_is_read_once_as_far_as_it_fits(target, cols, element, loaded):
    # Fewer rows would each be shared among blocks.
    x = np.tile(random([2, cols], element), [32, 1])
    outputs = run(softmax(x.shape, element), x, target=target)
    np.testing.assert_array_equal(outputs[0], np.tile(outputs[0][:2], [32, 1]))
    [expected] = run(softmax([2, cols], element), x[:2], device="reference")
    np.testing.assert_allclose(outputs[0][:2].astype(float), expected.astype(float), rtol=2**-7, atol=2**-24)
    [launch] = outputs.launches
    assert launch["global_bytes_loaded"] == 64 * loaded * x.itemsize


@pytest.mark.parametrize("cols", [264, 512, 776, 2048, 2056, 5000])
@pytest.mark.parametrize("rows", [1, 2])
@pytest.mark.parametrize("make", [layer_norm, softmax])
def test_steps_in_stages_in_registers_and_in_memory(make, rows, cols):
    check(make([5, cols], "bf16", pin([rows, 256], [1], 2)), target="sm_80")


@pytest.mark.parametrize("element", ["f32", "i64"])
def test_searches_meet_kept_steps_in_order(element):
    g = Graph()
    x = g.argument([40, 1500], element)
    results = [g.reduce(kind, x, [1], keepdim=True, attributes=pin([1, 128], [1], 3)) for kind in ("argmax", "argmin")]
    values = np.random.default_rng(0).integers(-400, 400, (40, 1500)).astype(random([], element).dtype)
    check(g.text(*results), values, target="sm_80")


@pytest.mark.parametrize("target", ["sm_80", "sm_89", "sm_90a"])
def test_chosen_stages_do_not_spill(target, tmp_path):
    graphs = [
        graph
        for cols in (128, 768, 4096, 5120, 16384, 131072)
        for shape in [[2**27 // cols, cols]]
        for graph in (layer_norm(shape), rms_norm(shape, "f16", "f32"), softmax(shape))
        if has_stages(graph, target)
    ]
    assert len(graphs) >= 6
    for graph in graphs:
        assemble(graph, target, [r"cp\.async\.cg"], tmp_path)


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        (softmax([4, 512], attributes=pin([1, 256], [1], 2, cluster=2)), "and no cluster"),
        (softmax([4, 512], attributes=pin([1, 24], [1], 2)), "a multiple of 16 columns"),
        (softmax([512, 64], attributes=pin([32, 32], [1], 2), dim=0), "stages need contiguous rows"),
        (softmax([4, 512], attributes=pin([1, 32], [1], 65)), "at most 64 stages"),
        (softmax([4, 2**20], attributes=pin([1, 8192], [8], 64)), "bytes of shared memory"),
    ],
)
def test_bad_stages(graph, message):
    assert message in error_of(graph, target="sm_90a")


def test_kept_steps_need_a_static_length():
    g = Graph(hidden=[512])
    graph = g.text(g.softmax(g.argument([4, 512]), 1, pin([1, 256], [1], 2)))
    assert "whose length is static" in error_of(graph, flags=shapes([512], [4, 512]))
