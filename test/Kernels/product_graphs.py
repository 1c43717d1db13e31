"""Dense, fp8 and block-sparse products, attention, and their operands."""

import numpy as np
from graphs import Graph
from harness import DTYPES, element_of, random, run


def small_integers(shape, element, seed=0):
    """Every order of summing their products is exact, in TF32 and fp8 too."""
    return np.random.default_rng(seed).integers(-3, 4, shape).astype(DTYPES[element])


def product(m, n, k, element, attributes="", a_transposed=False, b_transposed=False):
    g = Graph()
    a = g.transpose(g.argument([k, m], element)) if a_transposed else g.argument([m, k], element)
    b = g.transpose(g.argument([n, k], element)) if b_transposed else g.argument([k, n], element)
    return g.text(g.matmul(a, b, "f32", attributes))


def run_exactly(m, n, k, element, attributes="", a_transposed=False, b_transposed=False, dynamic=False, **options):
    a, b = small_integers((m, k), element), small_integers((k, n), element, seed=1)
    graph = product(*(["?"] * 3 if dynamic else [m, n, k]), element, attributes, a_transposed, b_transposed)
    outputs = run(graph, a.T.copy() if a_transposed else a, b.T.copy() if b_transposed else b, **options)
    np.testing.assert_array_equal(outputs[0], a.astype(np.float64) @ b.astype(np.float64))
    return outputs


def rowwise_product(leading, n, k, result="bf16", bias=True, rhs="f8E4M3FN", attributes=""):
    g = Graph()
    operands = [g.argument([*leading, k], "f8E4M3FN"), g.argument([n, k], rhs), g.argument(leading), g.argument([n])]
    operands += [g.argument([n], "bf16")] if bias else []
    return g.text(g.op("fp8_rowwise_mm", operands, [*leading, n], result, attributes))


def sparse(blocks_per_row, block_cols, block, element="f16", index="i32"):
    generator = np.random.default_rng(0)
    crow = np.cumsum([0, *blocks_per_row]).astype(DTYPES[index])
    col = np.concatenate([np.sort(generator.permutation(block_cols)[:n]) for n in blocks_per_row])
    return crow, col.astype(DTYPES[index]), random((len(col), *block), element)


def addmm(*arrays, attributes="", dynamic=False):
    g = Graph()
    operands = [g.argument(["?"] * x.ndim if dynamic else x.shape, element_of(x)) for x in arrays]
    _, crow, _, values, dense = arrays
    shape = ["?", "?"] if dynamic else [(len(crow) - 1) * values.shape[1], dense.shape[1]]
    return g.text(g.op("addmm_bsr", operands, shape, element_of(values), attributes))


def problem(block, tokens, blocks_per_row=(2, 0, 7, 1), element="f16", index="i32", bias=None):
    rows = len(blocks_per_row) * block[0]
    matrix = sparse(blocks_per_row, 7, block, element, index)
    return random(bias or (rows, tokens), element), *matrix, random((7 * block[1], tokens), element)


def attention(heads, queries, keys, size, attributes="", key_heads=None, value_size=None, mask=None, element="f16"):
    g = Graph()
    cache = [g.argument([1, key_heads or heads, keys, last], element) for last in (size, value_size or size)]
    masks = [g.argument([queries, keys], mask)] if mask else []
    attributes = ", ".join(filter(None, attributes.split(", ")))
    return g.text(g.sdpa(g.argument([1, heads, queries, size], element), *cache, *masks, attributes=attributes))
