"""Block rows of small blocks that share the tiles of the dense operand."""

import json
from functools import partial
from itertools import pairwise

import harness
import numpy as np
import pytest
from graphs import Graph, kernels, pin, shapes
from harness import element_of, output_of, random
from product_graphs import addmm, problem, sparse

check, error_of, run = (partial(call, target="sm_90a") for call in (harness.check, harness.error_of, harness.run))
#: The blocks in each row. They fill no whole number of tiles, and one tile has none.
UNEVEN = (2, 0, 7, 1, 3, 3, 5, 0, *[0] * 8, 7, 1, 4)


def merged(width, tile=(128, 256), cluster=2, stages=3):
    return pin([*tile, width], [2, 4], stages, tma=True, cluster=cluster)


@pytest.mark.parametrize("cluster", [1, 2])
@pytest.mark.parametrize(
    ("block", "tile", "element", "index"),
    [
        ((16, 16), (128, 256), "f16", "i32"),
        ((32, 32), (128, 256), "bf16", "i64"),
        ((16, 64), (64, 256), "bf16", "i32"),
        ((32, 16), (64, 128), "f16", "i64"),
    ],
)
@pytest.mark.own_target
def test_each_stored_block_is_multiplied_once(block, tile, element, index, cluster):
    arrays = problem(block, 264, UNEVEN, element, index)
    graph = addmm(*arrays, attributes=f"alpha = 2.0, beta = -0.5, {merged(block[1], tile, cluster)}")
    [launch] = check(graph, *arrays).launches
    assert launch["tensor_flops"] == 2 * sum(UNEVEN) * block[0] * block[1] * -(-264 // tile[1]) * tile[1]


def test_a_block_takes_several_tiles():
    arrays = problem((32, 16), 128 * 50, (1, 0, 2) * 3, bias=(1,))
    [launch] = check(addmm(*arrays, attributes=merged(16, (64, 128))), *arrays).launches
    assert launch["grid"][0] < 6 * 50


def test_columns_may_repeat_and_come_in_any_order():
    bias, crow, col, values, dense = problem((16, 16), 64, UNEVEN)
    arrays = bias, crow, np.random.default_rng(0).integers(0, 7, len(col)).astype(col.dtype), values, dense
    assert kernels(check(addmm(*arrays, attributes=merged(16)), *arrays)) == ["block_sparse"]


def test_a_nan_reaches_only_the_rows_that_have_its_block():
    _, crow, col, _, dense = arrays = problem((16, 16), 64, UNEVEN)
    dense[3 * 16] = np.nan
    [out] = check(addmm(*arrays, attributes=merged(16)), *arrays)
    has_block = [3 in col[begin:end] for begin, end in pairwise(crow)]
    assert np.isnan(out[::16, 0]).tolist() == has_block


@pytest.mark.parametrize(
    ("which", "position", "value"),
    [("col", 3, 7), ("col", 0, -1), ("col", 32, 2**32), ("crow", 19, 34), ("crow", 0, -1), ("crow", 2, 2**31 - 1)],
)
def test_bad_indices_are_reported_and_never_followed(which, position, value):
    arrays = problem((16, 16), 24, UNEVEN, index="i64")
    arrays[1 if which == "crow" else 2][position] = value
    error = error_of(addmm(*arrays, attributes=merged(16)), *arrays)
    assert f"index in {which}" in error and "raddle-sim" not in error


def linear(arrays, tokens, attributes=""):
    g = Graph()
    crow, col, values = (g.argument(array.shape, element_of(array)) for array in arrays)
    x, size = g.argument([tokens, 1024], "f16"), (len(arrays[0]) - 1) * values.shape[1]
    operands = [g.argument([size, 1], "f16"), crow, col, values, g.transpose(x)]
    return g.text(g.map("math.tanh", g.transpose(g.op("addmm_bsr", operands, [size, tokens], "f16", attributes))))


@pytest.mark.parametrize(("block", "stored"), [(16, 32), (16, 13), (32, 16), (32, 10)])
def test_sharing_halves_the_loads(block, stored):
    arrays = sparse([stored] * (256 // block), 1024 // block, (block, block))
    inputs = *arrays, random((256, 1024), "f16"), random((256, 1), "f16")

    def loaded(schedule):
        return run(linear(arrays, 256, schedule), *inputs).launches[0]["global_bytes_loaded"]

    assert loaded(merged(block)) < loaded(pin([block, 256, block], [1, 4], 4, tma=True)) / 2


@pytest.mark.parametrize(("stored", "tokens", "merges"), [(32, 2048, True), (32, 8, False), (2, 2048, False)])
def test_rows_merge_only_where_that_pays(stored, tokens, merges, tmp_path):
    arrays = sparse([stored] * 256, 64, (16, 16))
    sizes = shapes(*(array.shape for array in arrays), (tokens, 1024), (4096, 1))
    for declared in (tokens, "?"):
        (file := tmp_path / "linear.mlir").write_text(linear(arrays, declared))
        report = output_of("raddle-compile", file, "--target=sm_90a", "--report=json", *sizes)
        [kernel] = json.loads(report)["kernels"]
        assert ("merged" in kernel["variants"][kernel["taken"]]["algorithm"]) == merges


def test_a_schedule_that_does_not_suit_is_refused():
    arrays = problem((16, 16), 24)
    assert "as deep as a block is wide" in error_of(addmm(*arrays, attributes=merged(32)), *arrays)
    assert "a static sparse operand" in error_of(addmm(*arrays, attributes=merged(16), dynamic=True), *arrays)
