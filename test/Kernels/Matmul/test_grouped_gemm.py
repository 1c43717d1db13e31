"""GEMMs whose rows come in groups."""

import numpy as np
import pytest
from graphs import Graph, in_tiles, kernels, pin
from harness import check, error_of, random, run

TARGETS = ["sm_80", "sm_90a"]


def product(x, weights, ends):
    result = np.zeros([len(x), weights.shape[2]])
    for matrix, begin, end in zip(weights, [0, *ends], ends, strict=False):
        result[begin:end] = x[begin:end].astype(np.float64) @ matrix.astype(np.float64)
    return result


def uneven(rows, groups, dtype=np.int32):
    """Some groups are empty, and some rows are left over."""
    ends = np.sort(np.random.default_rng([rows, groups]).integers(0, rows + 1, groups))
    ends[1::4] = ends[:-1:4]
    return ends.astype(dtype)


def grouped(rows, groups, depth, width, element="bf16", transposed=True, index="i32", result="f32", attributes=""):
    g = Graph()
    x = g.argument([rows, depth], element)
    weights = g.argument([groups, width, depth] if transposed else [groups, depth, width], element)
    weights = g.transpose(weights) if transposed else weights
    return g.text(g.grouped(x, weights, g.argument([groups], index), element=result, attributes=attributes))


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("rows", "groups", "depth", "width", "element", "transposed"),
    [
        (700, 5, 128, 200, "bf16", True),
        (300, 150, 64, 64, "f16", False),
        (16, 70, 1024, 72, "bf16", True),
        (1, 1, 1, 1, "f32", False),
        (130, 3, 37, 19, "f32", True),
        (90, 64, 33, 41, "f16", False),
    ],
)
def test_products(rows, groups, depth, width, element, transposed, dynamic, target):
    text = grouped("?" if dynamic else rows, groups, depth, width, element, transposed)
    x, weights, ends = random([rows, depth], element), random([groups, depth, width], element), uneven(rows, groups)
    outputs = check(text, x, weights.swapaxes(1, 2).copy() if transposed else weights, ends, target=target)
    assert len(outputs.launches) == 1
    np.testing.assert_allclose(outputs[0], product(x, weights, ends), atol=2e-4)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("rows", "groups", "depth"), [(0, 3, 64), (70, 0, 64), (70, 3, 0), (70, 3, 64)])
def test_all_sizes_dynamic(rows, groups, depth, target):
    x, weights, ends = random([rows, depth], "f16"), random([groups, depth, 24], "f16"), uneven(rows, groups, np.int64)
    (got,) = check(grouped(*"????", "f16", False, "i64"), x, weights, ends, target=target)
    np.testing.assert_allclose(got, product(x, weights, ends), atol=1e-4)


@pytest.mark.parametrize("target", ["sm_89", "sm_90a"])
@pytest.mark.parametrize("rows", [9, 400])
def test_fp8_with_scales(rows, target):
    g = Graph()
    x, weights, ends = g.argument([rows, 256], "f8E4M3FN"), g.argument([6, 96, 256], "f8E4M3FN"), g.argument([6], "i32")
    text = g.text(g.grouped(x, g.transpose(weights), ends, [g.argument([rows]), g.argument([6, 96])], "bf16"))
    x, weights, ends = random([rows, 256], "f8E4M3FN"), random([6, 96, 256], "f8E4M3FN"), uneven(rows, 6)
    row_scales, scales = random([rows]), random([6, 96])
    row_scales[ends[-1] :] = np.nan
    (got,) = check(text, x, weights, ends, row_scales, scales, target=target)
    scaled = x.astype(np.float32) * row_scales[:, None], (weights.astype(np.float32) * scales[..., None]).swapaxes(1, 2)
    np.testing.assert_allclose(got, product(*scaled, ends), rtol=2**-7, atol=0.1)


def gated(tokens, rows, depth=192, width=64, element="bf16", attributes=""):
    """The first half of an expert layer."""
    g = Graph()
    x, picks = g.argument([tokens, depth], element), g.argument([rows, 1], "i64")
    weights, ends = g.transpose(g.argument([4, 2 * width, depth], element)), g.argument([4], "i32")
    both = g.grouped(g.gather(x, {0: picks}), weights, ends, element="bf16", attributes=attributes)
    if attributes:
        return g.text(both)
    gate, up = (g.slice(both, [0, start], [rows, width]) for start in (0, width))
    return g.text(g.map("arith.mulf", g.map("math.tanh", gate), up))


def gated_inputs(tokens, rows, depth=192, width=64, element="bf16"):
    picks = np.random.default_rng(rows).integers(tokens, size=[rows, 1])
    return random([tokens, depth], element), picks, random([4, 2 * width, depth], element), uneven(rows, 4)


@pytest.mark.parametrize(
    ("target", "element"), [("sm_80", "bf16"), ("sm_90a", "bf16"), ("sm_89", "f8E4M3FN"), ("sm_90a", "f8E4M3FN")]
)
@pytest.mark.parametrize("rows", [8, 1100])
def test_the_gather_and_the_gate_join_the_kernel(rows, target, element):
    text = gated(100, rows, 256, element=element)
    assert kernels(check(text, *gated_inputs(100, rows, 256, element=element), target=target)) == ["grouped"]


def test_hopper_gathers_in_a_persistent_kernel():
    tiles = in_tiles(gated(4096, 32768, 2048, 768)).split("gpu.func")[1]
    assert "tile.specialize" in tiles and "tile.copy_async" in tiles and "tile.tma_load" in tiles


@pytest.mark.parametrize(
    "schedule",
    [
        pin([128, 128, 64], [8, 1], 4, tma=True),
        pin([256, 64, 64], [8, 1], 3, tma=True),
        pin([64, 128, 32], [4, 1], 5, tma=True),
        pin([16, 64, 64], [1, 4], 4, tma=True),
        pin([32, 128, 64], [1, 4], 3, tma=True),
        pin([128, 128, 64], [8, 1], 4),
        pin([48, 64, 32], [1, 2], 2),
    ],
)
def test_pinned_schedules(schedule):
    x, picks, weights, ends = inputs = gated_inputs(100, 600)
    (got,) = check(gated(100, 600, attributes=schedule), *inputs, target="sm_90a")
    np.testing.assert_allclose(got, product(x[picks[:, 0]], weights.swapaxes(1, 2), ends), rtol=2**-7, atol=1e-3)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("ends", [[10, 5, 20], [-1, 5, 20], [1, 2, 201], [2**32 + 1, 2**32 + 2, 2**32 + 3]])
def test_bad_ends_fail_the_call(ends, target):
    inputs = random([200, 64], "bf16"), random([3, 64, 64], "bf16"), np.array(ends)
    for device in ("sim", "reference"):
        message = error_of(grouped(200, 3, 64, 64, index="i64"), *inputs, target=target, device=device)
        assert "'raddle.grouped_mm' op has an end that is out of range or out of order" in message


@pytest.mark.parametrize("target", TARGETS)
def test_a_bad_row_fails_the_call(target):
    x, picks, weights, ends = gated_inputs(100, 600)
    picks[3] = 100
    assert "'raddle.gather' op has an index out of range" in error_of(
        gated(100, 600), x, picks, weights, ends, target=target
    )


@pytest.mark.parametrize("target", TARGETS)
def test_only_the_chosen_experts_are_read(target):
    weights = np.full([32, 256, 512], np.nan, np.float16)
    weights[[3, 20]] = 1
    ends = np.repeat(np.array([0, 5, 8], np.int32), [3, 17, 12])
    outputs = run(grouped(8, 32, 512, 256, "f16"), np.ones([8, 512], np.float16), weights, ends, target=target)
    np.testing.assert_array_equal(outputs[0], 512)
    assert outputs.launches[0]["global_bytes_loaded"] < 3 * weights[0].nbytes


@pytest.mark.parametrize(("depth", "width"), [(0, 8), (8, 0)])
def test_empty_matrices(depth, width):
    g = Graph()
    operands = g.argument([5, depth], "f16"), g.argument([2, depth, width], "f16"), g.argument([2], "i32")
    inputs = np.ones([5, depth], np.float16), np.ones([2, depth, width], np.float16), np.array([1, 4], np.int32)
    [output] = check(g.text(g.grouped(*operands)), *inputs)
    assert output.shape == (5, width) and not output.any()
