"""Products of MXFP8, MXFP4 and NVFP4: on Blackwell's block-scaled instructions, and widened elsewhere."""

import numpy as np
import pytest
from graphs import Graph, kernels, pin
from harness import DTYPES, check, error_of, ptx_of, run
from mx_formats import FORMATS, draw

BLACKWELL = ["sm_100f", "sm_120f"]


def graph_of(operands, attributes="", dynamic=False, element="f32"):
    g = Graph()
    arrays = arrays_of(operands)
    names = {np.dtype(dtype): name for name, dtype in DTYPES.items()}
    arguments = [
        g.argument(["?" if dynamic and number % 2 == 0 else x.shape[0], *x.shape[1:]], names[x.dtype])
        for number, x in enumerate(arrays)
    ]
    return g.text(g.op("mx_mm", arguments, [arguments[0].shape[0], arguments[1].shape[0]], element, attributes))


def arrays_of(operands):
    lhs, rhs = operands
    return lhs.codes, rhs.codes, lhs.tiles, rhs.tiles


def problem(name, m, n, k):
    generator = np.random.default_rng([m, n, k])
    return [draw(generator, name, rows, k) for rows in (m, n)]


def run_exactly(operands, attributes="", dynamic=False, **options):
    outputs = run(graph_of(operands, attributes, dynamic), *arrays_of(operands), **options)
    np.testing.assert_array_equal(outputs[0], operands[0].numbers @ operands[1].numbers.T)
    return outputs


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("where", [{"device": "reference"}, {"target": "sm_80"}, {"target": "sm_90a"}], ids=str)
def test_other_targets_widen_the_numbers(name, where):
    run_exactly(problem(name, 133, 40, 352), dynamic=True, **where)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("target", BLACKWELL)
def test_block_scaled_instructions_are_the_default(name, target):
    assert "block_scale" in ptx_of(graph_of(problem(name, 1, 200, 1120), dynamic=True), target)
    for rows in 1, 40, 300:
        outputs = run_exactly(problem(name, rows, 200, 1120), dynamic=True, target=target)
        assert kernels(outputs) in (["matmul"], ["matmul_short"])


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(
    ("tile", "warps", "fields", "target"),
    [
        ([128, 128, 128], [4, 1], {}, "sm_100f"),
        ([128, 128, 256], [4, 2], {"cluster": 2}, "sm_100f"),
        ([128, 256, 128], [4, 2], {"cluster": 2}, "sm_100f"),
        ([64, 128, 128], [1, 4], {"split": 2}, "sm_100f"),
        ([128, 64, 128], [8, 1], {}, "sm_120f"),
        ([64, 128, 128], [4, 1], {}, "sm_120f"),
    ],
)
def test_pinned_tiles_ragged_on_every_axis(name, tile, warps, fields, target):
    run_exactly(problem(name, 264, 328, 1184), pin(tile, warps, 2, tma=True, **fields), target=target)


@pytest.mark.parametrize("target", BLACKWELL)
def test_persistent_blocks_take_new_scales_for_each_tile(target):
    [launch] = run_exactly(
        problem("nvfp4", 1800, 1800, 64), pin([128, 128, 128], [4, 1], 2, True), target=target
    ).launches
    assert launch["grid"][0] < 15 * 15


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize("target", BLACKWELL)
def test_rows_that_tma_cannot_follow(name, target):
    run_exactly(problem(name, 70, 24, 160), target=target, flags=["--misalign"])
    run_exactly(problem(name, 70, 24, 100), target=target)


@pytest.mark.parametrize("target", [*BLACKWELL, "sm_90a"])
def test_a_scale_that_is_nan_spoils_its_row_alone(target):
    lhs, rhs = operands = problem("mxfp8", 8, 16, 128)
    lhs.tiles[0, 0, 3, 1] = -1
    [y] = run(graph_of(operands), *arrays_of(operands), target=target)
    expected = np.where(np.arange(8)[:, None] == 3, np.nan, lhs.numbers @ rhs.numbers.T)
    np.testing.assert_array_equal(y, expected)


@pytest.mark.parametrize("target", BLACKWELL)
def test_an_epilogue_joins_the_product(target):
    operands, g = problem("nvfp4", 130, 72, 256), Graph()
    arguments = [
        g.argument(x.shape, each) for x, each in zip(arrays_of(operands), ["i8"] * 2 + ["f8E4M3FN"] * 2, strict=True)
    ]
    sums = g.op("mx_mm", arguments, [130, 72], "f32")
    y = g.cast("truncf", g.map("arith.mulf", sums, g.constant(0.37, sums)), "bf16")
    assert kernels(check(g.text(y), *arrays_of(operands), target=target)) == ["matmul"]


def test_the_tiles_of_a_dynamic_operand_are_checked():
    lhs, rhs = problem("mxfp4", 130, 16, 64)
    arrays = lhs.codes, rhs.codes, lhs.tiles[:1], rhs.tiles
    assert "tiles of lhs and of its scale" in error_of(graph_of([lhs, rhs], dynamic=True), *arrays, target="sm_100f")
