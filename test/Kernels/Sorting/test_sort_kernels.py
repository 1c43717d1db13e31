"""Sorts and searches, against NumPy and the reference."""

import numpy as np
import pytest
from graphs import Graph, kernels, pin
from harness import DTYPES, check, error_of, optimize, random, run

TARGETS = ["sm_80", "sm_90a"]


def awkward(shape, element):
    """Many ties, and every special value."""
    x = random(shape, element)
    if element.startswith("i"):
        limits = np.iinfo(x.dtype)
        special = [limits.min, limits.max, 0, -1, 1, 7]
    else:
        special = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, 1e-40]
    generator = np.random.default_rng(shape)
    picks = np.array(special, DTYPES[element])[generator.integers(len(special), size=shape)]
    return np.where(generator.random(shape) < 0.3, picks, x)


def stable_order(x, dim, descending):
    x = x if x.dtype.kind == "i" else x.astype(np.float32)
    if not descending:
        return np.argsort(x, dim, kind="stable")
    return np.flip(x.shape[dim] - 1 - np.argsort(np.flip(x, dim), dim, kind="stable"), dim)


def assert_sorts(x, element, dim=-1, count=None, descending=False, dynamic=(), target="sm_80", attributes=""):
    dim %= x.ndim
    g = Graph(hidden=dynamic)
    attributes = ", ".join(filter(None, ["descending" * descending, attributes]))
    text = g.text(*g.sort(g.argument(x.shape, element), dim, count, attributes))
    outputs = check(text, *(np.zeros(size, np.int8) for size in dynamic), x, target=target)
    order = stable_order(x, dim, descending).take(range(x.shape[dim] if count is None else count), dim)
    values = np.take_along_axis(x, order, dim).astype(outputs[0].dtype)
    np.testing.assert_array_equal(outputs[1], order)
    np.testing.assert_array_equal(outputs[0], values)
    np.testing.assert_array_equal(np.signbit(outputs[0][values == 0]), np.signbit(values[values == 0]))
    return kernels(outputs)


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize("element", ["f32", "f16", "bf16", "i8", "i16", "i32", "i64"])
def test_every_type(element, descending):
    launched = assert_sorts(awkward([5, 300], element), element, descending=descending)
    assert launched == ["sort"] or element == "i64"


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("rows", "length"), [(70, 1), (300, 7), (9, 128), (2, 1025), (1, 4096), (2, 4097), (1, 40000)])
def test_lengths(rows, length, target):
    launched = assert_sorts(awkward([rows, length], "f32"), "f32", target=target)
    assert len(launched) == 1 + (length > 4096) + (length > 32768)


@pytest.mark.parametrize("length", [0, 1, 9, 100, 700, 5000, 66000])
def test_dynamic_lengths(length):
    rows = 3 if length < 10000 else 2
    assert_sorts(awkward([rows, length], "bf16"), "bf16", dynamic=(rows, length))


@pytest.mark.parametrize("dim", [0, 1])
def test_other_dimensions(dim):
    assert assert_sorts(awkward([37, 20, 6], "f16"), "f16", dim, count=5) == ["sort"]


@pytest.mark.parametrize("descending", [False, True])
@pytest.mark.parametrize(
    ("length", "count", "element", "launches"),
    [
        (128, 8, "f32", 1),
        (4000, 1, "f32", 1),
        (50257, 50, "bf16", 3),
        (131072, 64, "f32", 3),
        (9000, 3, "i32", 3),
        (9000, 0, "f16", 0),
        (9000, 5000, "f16", 2),
    ],
)
def test_top_k(length, count, element, launches, descending):
    for x in (awkward([2, length], element), random([2, length], element)):
        assert len(assert_sorts(x, element, count=count, descending=descending, target="sm_90a")) == launches


@pytest.mark.parametrize(("length", "count"), [(20, 20), (21, 20), (6000, 20)])
def test_top_k_of_dynamic_rows(length, count):
    assert_sorts(awkward([2, length], "f32"), "f32", count=count, descending=True, dynamic=(length,))


def test_a_dynamic_count():
    assert_sorts(awkward([2, 200], "f32"), "f32", count=11, dynamic=(11,))
    g = Graph(hidden=(11,))
    text = g.text(*g.sort(g.argument([2, 200]), 1, 11))
    assert "cannot take 201 of 200 elements" in error_of(text, np.zeros(201, np.int8), random([2, 200]))


@pytest.mark.parametrize(("tile", "warps"), [([2, 256], [1]), ([1, 256], [8]), ([1, 64], [32]), ([1, 4096], [8])])
def test_pinned_networks(tile, warps):
    g = Graph(hidden=(200,))
    keys = g.argument([3, 200], "i32")
    text = f"raddle.sort_keys {keys.name} count(%n200) {{span = 4096, {pin(tile, warps)}}} : (RESULT) -> RESULT"
    x = np.random.default_rng(0).permutation(600).reshape(3, 200).astype(np.int32)
    (got,) = check(g.text(g.line(text, keys.shape, "i32")), np.zeros(200, np.int8), x)
    np.testing.assert_array_equal(got, np.sort(x))


def routing(tokens, experts, picks, dynamic):
    """The sorted experts of all tokens, their running counts, and rows that are put back in the tokens' order."""
    pairs = tokens * picks
    g = Graph(hidden=(tokens, pairs) if dynamic else ())
    logits, rows = g.argument([tokens, experts]), g.argument([pairs, 8])
    ids, order = g.sort(g.reshape(g.sort(logits, 1, picks, "descending")[1], [pairs]), 0)
    ones, zeros = (g.line(f"arith.constant dense<{n}> : RESULT", [], "i32") for n in (1, 0))
    counts = g.scatter(g.broadcast(ones, [pairs]), g.broadcast(zeros, [experts]), {0: ids}, "accumulate")
    back = g.scatter(rows, g.full(0.0, rows), {0: g.reshape(order, [pairs, 1])})
    return g.text(ids, order, g.scan("sum", counts, 0), back), [np.zeros(size, np.int8) for size in g.hidden]


@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(("tokens", "experts", "picks"), [(3, 4, 2), (50, 60, 6), (1500, 16, 4)])
def test_routing_takes_one_counting_sort(tokens, experts, picks, dynamic):
    text, sizes = routing(tokens, experts, picks, dynamic)
    logits, rows = random([tokens, experts]), random([tokens * picks, 8])
    outputs = check(text, *sizes, logits, rows, target="sm_90a")
    ids = stable_order(logits, 1, True)[:, :picks].ravel()
    order = np.argsort(ids, kind="stable")
    wanted = ids[order], order, np.bincount(ids, minlength=experts).cumsum(), rows[np.argsort(order)]
    for got, right in zip(outputs, wanted, strict=True):
        np.testing.assert_array_equal(got, right)
    assert [name for name in kernels(outputs) if name != "pointwise"] == ["reduction", "count_sort"]
    assert "raddle.scatter" not in optimize(text, "--raddle-expand-sorts", "--canonicalize")


def test_fused_sorts_have_a_reference():
    text, _ = routing(50, 60, 6, False)
    inputs = random([50, 60]), random([300, 8])
    fused = run(text, *inputs, device="reference", passes=["--raddle-fuse"])
    for got, right in zip(fused, run(text, *inputs, device="reference"), strict=True):
        np.testing.assert_array_equal(got, right)


@pytest.mark.parametrize("side", ["left", "right"])
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize(
    ("rows", "length", "element"), [(1, 0, "f32"), (1, 1, "i64"), (1, 1000, "bf16"), (5, 33, "f32"), (5, 64, "i8")]
)
def test_search(rows, length, element, dynamic, side):
    table, values = awkward([rows, length], element), awkward([5, 211], element)
    table = np.take_along_axis(table, stable_order(table, 1, False), 1)
    g = Graph()
    operands = [g.argument([len(x), "?" if dynamic else x.shape[1]], element) for x in (table, values)]
    text = g.text(g.op("search", operands, operands[1].shape, "i64", "right" * (side == "right")))
    wide = np.int64 if element.startswith("i") else np.float32
    wanted = [np.searchsorted(table[n % rows].astype(wide), values[n].astype(wide), side) for n in range(5)]
    np.testing.assert_array_equal(check(text, table, values)[0], wanted)
