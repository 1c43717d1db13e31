import numpy as np
import pytest
from harness import DTYPES, element_of, error_of, optimize, random, run, tensor
from rewrites import Graph, both_sizes

DEFAULT = "--raddle-split-reductions"
# A low threshold gives small tensors three levels.
DEEP = "--raddle-split-reductions=threshold=16"
# Inner and exact, inner and ragged, outer, apart, and everything.
LAYOUTS = [((2, 512), [1]), ((2, 331), [1]), ((331, 3), [0]), ((7, 2, 41), [2, 0]), ((19, 23), [0, 1])]


def add_reduce(graph, kind, x, dims, result, dynamic=False, attributes=""):
    """Only reduced sizes are `dynamic`, since a reduction with dynamic outputs is not split."""
    name, _ = graph.argument(x)
    shape = ["?" if dynamic and dim in dims else size for dim, size in enumerate(x.shape)]
    graph.arguments[-1] = (name, tensor(shape, element_of(x)))
    kept = [size for dim, size in enumerate(x.shape) if dim not in dims]
    attributes = f"dims = array<i64: {', '.join(map(str, dims))}>{attributes}"
    graph.add(f"reduce {kind}", [graph.arguments[-1]], [(kept, result)], attributes)


def compare(graph, split=DEEP, **tolerance):
    rewritten, results = graph.compare(split, **tolerance)
    for line in rewritten.splitlines():
        assert not ("raddle.reduce" in line and "%arg" in line), f"not split: {line}"
    return results


@both_sizes
@pytest.mark.parametrize("kind", ["sum", "mean", "prod", "var"])
def test_float_arithmetic(kind, dynamic):
    graph = Graph()
    for (shape, dims), element in zip(LAYOUTS, ["bf16", "f16", "f32", "f32", "f32"], strict=True):
        x = (1 + random(shape) / 16).astype(DTYPES[element])
        add_reduce(graph, kind, x, dims, "f32", dynamic)
    compare(graph, steps=8)


@both_sizes
@pytest.mark.parametrize("kind", ["max", "min", "argmax", "argmin"])
def test_extremes_see_no_padding(kind, dynamic):
    graph = Graph()
    sign = -1 if kind.endswith("max") else 1
    for (shape, dims), element in zip(LAYOUTS, ["f16", "f8E4M3FN", "i8", "f32", "i64"], strict=True):
        # Few values, so that there are ties, and all on the far side of 0.
        x = (sign * (1 + random(shape, "i8") % 100)).astype(DTYPES[element])
        add_reduce(graph, kind, x, dims, "i64" if kind.startswith("arg") else element, dynamic)
    compare(graph)


@both_sizes
def test_integers_and_booleans(dynamic):
    graph = Graph()
    add_reduce(graph, "sum", random((2, 331), "i32"), [1], "i64", dynamic)
    add_reduce(graph, "sum", random((2, 331), "i8"), [1], "i8", dynamic)
    add_reduce(graph, "prod", random((331, 2), "i16") | 1, [0], "i32", dynamic)
    flags = np.zeros((4, 331), bool)
    flags[1] = flags[2, -1] = flags[3, :-1] = True
    for kind in ("any", "all", "max", "min"):
        add_reduce(graph, kind, flags, [1], "i1", dynamic)
    for kind in ("sum", "prod", "argmax", "argmin"):
        add_reduce(graph, kind, flags, [1], "i32", dynamic)
    compare(graph)


@both_sizes
def test_first_tie_and_first_nan(dynamic):
    x = random((5, 50021))
    x[0, [4099, 4128, 32768, 50020]] = 9
    x[1, 7] = np.inf
    x[1, [30011, 30016, 49152]] = np.nan
    x[2] = -np.inf
    x[3, -1] = 9
    x[4] = 0
    x[4, :3000] = -0.0
    graph = Graph()
    for kind, result in [("argmax", "i64"), ("argmin", "i32"), ("max", "f32")]:
        add_reduce(graph, kind, x, [1], result, dynamic)
    indices, *_ = compare(graph, DEFAULT)
    assert indices.tolist() == [4099, 30011, 0, 50020, 0]


@both_sizes
def test_variance_survives_a_large_mean(dynamic):
    graph = Graph()
    for length, correction in [(60013, "1"), (65536, "0"), (60013, "2.5"), (60013, "70000")]:
        x = random((2, length)) + np.float32([[500], [-500]])
        x[:, 30000:] += 1
        add_reduce(graph, "var", x, [1], "f32", dynamic, f", correction = {correction}")
    # The mean of a chunk is rounded to 3e-5, which moves a variance near 1 by a tenth of that.
    compare(graph, DEFAULT, absolute=1e-5)


def test_half_precision_partials_are_f32():
    rising = (100 + random((30011,), "i8") % 20).astype(np.float16)
    graph = Graph()
    add_reduce(graph, "sum", np.concatenate([rising, -rising, np.float16([3])]), [0], "f16")
    add_reduce(graph, "mean", np.ones(70000, np.float16), [0], "f16")
    assert [float(result) for result in compare(graph, DEFAULT)] == [3, 1]


@pytest.mark.parametrize("length", [0, 1, 9])
def test_a_dynamic_length_may_be_shorter_than_its_chunks(length):
    graph = Graph()
    x = random((2, length))
    for kind in ("sum", "prod", "mean", "var"):
        add_reduce(graph, kind, x, [1], "f32", dynamic=True)
    add_reduce(graph, "max", x, [1], "f32", dynamic=True, attributes=", allow_empty")
    if length:
        add_reduce(graph, "argmin", x, [1], "i64", dynamic=True)
    compare(graph, DEFAULT, steps=8)


@pytest.mark.parametrize(("kind", "result"), [("max", "f32"), ("argmax", "i64")])
def test_an_extreme_of_nothing_stays_an_error(kind, result):
    graph = Graph()
    add_reduce(graph, kind, random((2, 0)), [1], result, dynamic=True)
    assert "needs an element" in error_of(optimize(graph.text(), DEFAULT), *graph.inputs, device="reference")


@pytest.mark.parametrize("batch", [3, "?"])
@pytest.mark.parametrize("kind", ["mean", "var", "argmax"])
def test_the_rows_of_a_producer(kind, batch):
    rows, element = tensor([batch, 5, 7, 12], "f32"), "i64" if kind == "argmax" else "f32"
    merged, each, one = tensor([batch, 420], "f32"), tensor([batch], element), tensor([], element)
    graph = f"""
        func.func @main(%x: {rows}) -> ({one}, {each}, {each}) {{
          %c0 = arith.constant 0 : index
          %n = tensor.dim %x, %c0 : {rows}
          %p = raddle.softmax %x {{dim = 3}} : ({rows}) -> {rows}
          %0 = raddle.reduce {kind} %p {{dims = array<i64: 0, 1, 2, 3>}} : ({rows}) -> {one}
          %1 = raddle.reduce {kind} %p {{dims = array<i64: 3, 2, 1>}} : ({rows}) -> {each}
          %flat = raddle.reshape %p {"sizes(%n)" * (batch == "?")} : ({rows}) -> {merged}
          %2 = raddle.reduce {kind} %flat {{dims = array<i64: 1>}} : ({merged}) -> {each}
          return %0, %1, %2 : {one}, {each}, {each}
        }}"""
    rewritten = optimize(graph, DEEP)
    assert "x12xf32>) -> " + tensor([batch, 5, 7], "f32") in rewritten
    assert "x12xf32>) -> " + tensor([batch, 35], "f32") in rewritten
    x = random((3, 5, 7, 12))
    for old, new in zip(run(graph, x, device="reference"), run(rewritten, x, device="reference"), strict=True):
        np.testing.assert_allclose(new, old, rtol=1e-6, strict=True)
