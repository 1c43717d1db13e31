"""Accumulating scatters of wide rows, which become a counting sort and a segment sum."""

import numpy as np
import pytest
from graphs import Graph, kernels
from harness import check, error_of, optimize, random, run


def index_add(entries, positions, width, element="f32", index="i64", flags=()):
    g = Graph()
    operands = g.argument([entries, width], element), g.argument([positions, width], element)
    return g.text(g.scatter(*operands, {0: g.argument([entries, 1], index)}, "accumulate", *flags))


def exact_sums(updates, dest, ids):
    sums = dest.astype(np.float64)
    np.add.at(sums, ids[:, 0], updates)
    return sums


def indices(entries, low, high, dtype=np.int64):
    return np.random.default_rng([entries, high]).integers(low, high, [entries, 1]).astype(dtype)


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("is_dynamic", [False, True])
@pytest.mark.parametrize(
    ("entries", "positions", "width", "element"),
    [(300, 200, 72, "bf16"), (4500, 33, 64, "f16"), (70, 2500, 17, "f32"), (900, 1, 2051, "f32")],
)
def test_sums(entries, positions, width, element, is_dynamic, target):
    sizes = ("?", "?") if is_dynamic else (entries, positions)
    text = index_add(*sizes, width, element, "i32", ["wrap"])
    inputs = random([entries, width], element), random([positions, width], element)
    ids = indices(entries, -positions, positions, np.int32)
    outputs = check(text, *inputs, ids, target=target)
    assert kernels(outputs) == ["bucket", "segment_sum"]
    np.testing.assert_allclose(
        outputs[0], exact_sums(*inputs, ids), rtol=1e-6 if element == "f32" else 2**-8, atol=1e-6
    )


@pytest.mark.parametrize("entries", [400, 8000])
def test_the_order_of_the_entries_changes_no_bit(entries):
    generator = np.random.default_rng(entries)
    updates = random([entries, 32]) * np.exp2(generator.integers(-20, 20, [entries, 32])).astype(np.float32)
    dest, ids, order = random([100, 32]), indices(entries, 0, 100), generator.permutation(entries)
    text = index_add("?", "?", 32)
    np.testing.assert_array_equal(run(text, updates, dest, ids)[0], run(text, updates[order], dest, ids[order])[0])


def test_extreme_values():
    big, tiny, inf = np.float32(3e38), np.float32(1e-45), np.inf
    rows = [[big, big, -big], [tiny, tiny, tiny], [inf, -big, -big], [inf, -inf, 1], [np.nan, 1, 1], [-0.0] * 3]
    rows += [[big] * 3, [2**20, 2**-12, -(2**20)]]
    updates = np.repeat(np.array(rows, np.float32).reshape(-1, 1), 16, 1)
    ids = np.repeat(np.arange(len(rows)), 3)[:, None]
    [sums] = run(index_add("?", "?", 16), updates, np.full([len(rows) + 1, 16], -0.0, np.float32), ids)
    expected = np.array([big, 3 * tiny, inf, np.nan, np.nan, -0.0, inf, 2**-12, -0.0], np.float32)
    np.testing.assert_array_equal(sums[:, 5], expected)
    assert np.signbit(sums[[5, 8], 5]).all()


@pytest.mark.parametrize("shape", [(0, 5, 16), (9, 5, 0), (0, 0, 16), (9, 5, 3)])
def test_empty_and_narrow_calls(shape):
    entries, positions, width = shape
    inputs = random([entries, width]), random([positions, width]), indices(entries, 0, 5)
    np.testing.assert_allclose(check(index_add("?", "?", "?"), *inputs)[0], exact_sums(*inputs), atol=1e-6)


@pytest.mark.parametrize(("positions", "bad"), [(5, 5), (5, -1), (5, 2**32), (0, 0)])
def test_an_index_out_of_range_fails_the_call(positions, bad):
    ids = np.zeros([40, 1], np.int64)
    ids[17] = bad
    assert "out of range" in error_of(index_add("?", "?", 16), random([40, 16]), random([positions, 16]), ids)


@pytest.mark.parametrize("flags", [[], ["--misalign"]])
def test_weighted_experts_fuse_along_a_middle_dimension(flags):
    g = Graph()
    rows, weights, ids = g.argument([3, 90, 32]), g.argument([3, 90, 1]), g.argument([1, 90, 1], "i64")
    updates = g.map("arith.mulf", rows, g.broadcast(weights, rows.shape))
    sums = g.scatter(updates, g.argument([3, 40, 32]), {1: g.broadcast(ids, rows.shape)}, "accumulate")
    text = g.text(g.map("math.tanh", sums))
    inputs = random([3, 90, 32]), random([3, 90, 1]), indices(90, 0, 40)[None], random([3, 40, 32])
    outputs = check(text, *inputs, flags=flags)
    assert len(outputs.launches) == 2
    expanded = run(optimize(text, "--raddle-expand-scatters"), *inputs, device="reference")
    np.testing.assert_allclose(expanded[0], outputs[0], atol=1e-5)


def test_the_work_is_linear():
    def instructions(entries):
        inputs = random([entries, 64]), random([entries, 64]), indices(entries, 0, entries)
        return sum(launch["warp_instructions"] for launch in run(index_add("?", "?", 64), *inputs).launches)

    assert instructions(4096) < 9 * instructions(512)
