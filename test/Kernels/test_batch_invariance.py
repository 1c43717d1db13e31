"""With --batch-invariant a row has the same bits in every batch. Results in f32 show each rounding of a sum."""

import numpy as np
import pytest
from graphs import Graph
from harness import check, random, run

INVARIANT = ["--batch-invariant"]
BLOCK = "block = array<i64: 1, 64>"


def product(depth, width, element, attributes=""):
    def build(g, rows):
        x, weight = g.argument([rows, depth], element), g.argument([width, depth], element)
        return g.matmul(x, g.transpose(weight, 1, 0), "f32", attributes)

    return build


def packed(depth, width):
    def build(g, rows):
        shapes = ([rows, depth], "bf16"), ([width, depth // 2], "i8"), ([width, depth // 64], "bf16")
        return g.op("quantized_mm int4", [g.argument(*each) for each in shapes], [rows, width], "f32", BLOCK)

    return build


def reduction(kind, shape, dim, element="f32"):
    return lambda g, rows: g.reduce(kind, g.argument([rows, *shape], element), [dim], element="f32")


def softmax(length):
    return lambda g, rows: g.softmax(g.argument([rows, length]), 1)


def scan(shape, dim):
    return lambda g, rows: g.scan("sum", g.argument([rows, *shape]), dim)


def attention(queries, keys, size, element="bf16"):
    def build(g, rows):
        q, k, v = (g.argument([rows, *shape, size], element) for shape in ([2, queries], [1, keys], [1, keys]))
        return g.sdpa(q, k, v, element="f32", attributes="causal, from_end")

    return build


#: Each layer, and the most rows to try.
LAYERS = {
    "gemm": (product(2048, 72, "bf16"), 300),
    "gemm of odd sizes": (product(1027, 33, "f16"), 130),
    "gemm on int4": (packed(2048, 72), 300),
    "gemm in f32": (product(1024, 40, "f32"), 130),
    "gemm in tf32": (product(1024, 64, "f32", "tf32"), 130),
    "sum of short rows": (reduction("sum", [50], 1), 3000),
    "sum of long rows": (reduction("sum", [70_000], 1, "bf16"), 70),
    "sum of a few slices": (reduction("sum", [8, 96], 1), 200),
    "mean of many slices": (reduction("mean", [3000, 12], 1), 90),
    "variance": (reduction("var", [5120], 1, "f16"), 200),
    "softmax": (softmax(12_288), 140),
    "softmax of long rows": (softmax(40_000), 70),
    "scan": (scan([9000], 1), 520),
    "scan of slices": (scan([70, 4], 1), 40),
    "decoding": (attention(1, 1500, 128), 70),
    "prefill": (attention(130, 300, 64), 70),
    "attention in f32": (attention(3, 200, 32, "f32"), 70),
}


def first_rows(build, most, rows, is_dynamic, target, flags, call=run):
    whole, g = Graph(), Graph([rows] if is_dynamic else [])
    build(whole, most)
    text = g.text(build(g, rows))
    inputs = [random(x.shape, x.element, seed) for seed, x in enumerate(whole.arguments)]
    inputs = [np.zeros(rows, np.int8)] * is_dynamic + [x[:rows] if len(x) == most else x for x in inputs]
    return call(text, *inputs, target=target, flags=flags)[0]


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("name", LAYERS)
def test_rows_keep_their_bits(name, target):
    build, most = LAYERS[name]
    whole = first_rows(build, most, most, False, target, INVARIANT)
    for rows, is_dynamic, call in [(1, False, check), (17, False, run), (5, True, run)]:
        np.testing.assert_array_equal(first_rows(build, most, rows, is_dynamic, target, INVARIANT, call), whole[:rows])


def narrow_product(g, rows):
    x, weight = g.argument([rows, 2048], "f8E4M3FN"), g.argument([200, 2048], "f8E4M3FN")
    return g.matmul(x, g.transpose(weight, 1, 0), "f16")


@pytest.mark.parametrize("target", ["sm_89", "sm_90a"])
@pytest.mark.parametrize("build", [narrow_product, product(2048, 72, "f8E4M3FN"), attention(130, 300, 64, "f8E4M3FN")])
def test_rows_of_fp8_keep_their_bits(build, target):
    whole = first_rows(build, 130, 130, False, target, INVARIANT)
    for rows, is_dynamic in [(1, False), (70, False), (5, True)]:
        np.testing.assert_array_equal(first_rows(build, 130, rows, is_dynamic, target, INVARIANT), whole[:rows])


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_an_expert_gives_a_row_the_same_bits_in_any_group(target):
    x, weights = random([300, 1024], "bf16"), random([4, 1024, 72], "bf16")

    def multiply(rows, ends):
        g, inputs = Graph(), (x[:rows], weights, np.minimum(ends, rows).astype(np.int32))
        operands = (g.argument(each.shape, "i32" if each.ndim == 1 else "bf16") for each in inputs)
        return run(g.text(g.grouped(*operands, element="f32")), *inputs, target=target, flags=INVARIANT)[0]

    whole = multiply(300, [2, 150, 150, 300])
    for rows in (1, 5, 160):
        np.testing.assert_array_equal(multiply(rows, [2, 150, 150, 300]), whole[:rows])


@pytest.mark.parametrize("width", [1, 96])
def test_a_row_that_a_scatter_adds_to_keeps_its_bits(width):
    """As where the rows of experts, which come sorted by expert, are added to their tokens."""
    updates, tokens = random([40 * 70, width]), np.tile(np.arange(70), 40)[:, None]

    def add(rows):
        g, is_kept = Graph(), tokens[:, 0] < rows
        inputs = updates[is_kept], np.zeros([rows, width], np.float32), tokens[is_kept]
        added, dest, at = (g.argument(x.shape, "f32" if x.dtype == np.float32 else "i64") for x in inputs)
        return run(g.text(g.scatter(added, dest, {0: at}, "accumulate")), *inputs, flags=INVARIANT)[0]

    whole = add(70)
    for rows in (1, 9):
        np.testing.assert_array_equal(add(rows), whole[:rows])


@pytest.mark.parametrize("name", ["gemm", "sum of long rows", "decoding"])
@pytest.mark.own_target
def test_by_default_they_do_not(name):
    build, most = LAYERS[name]
    assert (
        first_rows(build, most, 1, False, "sm_80", []) != first_rows(build, most, most, False, "sm_80", [])[:1]
    ).any()


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
@pytest.mark.parametrize(("size", "value_size"), [(128, 128), (256, 256), (576, 512)])
def test_a_token_has_the_same_bits_in_prefill_and_in_decoding(size, value_size, target):
    q, k, v = (
        random([1, 4, 200, size], "f16"),
        random([1, 1, 200, size], "f16", 1),
        random([1, 1, 200, value_size], "f16"),
    )

    def attend(first, end):
        g, inputs = Graph(), (q[:, :, first:end], k[:, :, :end], v[:, :, :end])
        output = g.sdpa(*(g.argument(x.shape, "f16") for x in inputs), element="f32", attributes="causal, from_end")
        return run(g.text(output), *inputs, target=target, flags=INVARIANT)[0]

    whole = attend(0, 200)
    for first, end in [(199, 200), (150, 154), (61, 170)]:
        np.testing.assert_array_equal(attend(first, end), whole[:, :, first:end])


@pytest.mark.parametrize("target", ["sm_90a", "sm_100f", "sm_120f"])
def test_tf32_ties_round_alike_with_and_without_tma(target):
    g, ties = Graph(), np.full([72, 64], 1 + 2**-11, np.float32)
    graph = g.text(product(64, 72, "f32", "tf32")(g, 72))
    for flags in [], ["--misalign"]:
        assert (run(graph, ties, ties, target=target, flags=flags)[0] == 64).all()
