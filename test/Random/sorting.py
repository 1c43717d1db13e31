"""Steps that sort, search and draw."""

import numpy as np
from Random.bounds import exactly, moved
from Random.draft import Dynamic, Unfit, known
from Random.movement import SOME_RANKS
from Random.reductions import NUMBERS
from Reference.cases import FLOATS
from Reference.sampling import bits_of, draw


def _is_exact(x):
    """Whether every element is known, but for the sign of a zero."""
    return ~x.bounds.free & ((x.bounds.low == x.bounds.high) | np.isnan(x.bounds.low))


def _sorted(g, x, dim, count, is_descending):
    ranks = np.unique(x.bounds.low, return_inverse=True)[1].reshape(x.shape)
    order = np.argsort(-ranks if is_descending else ranks, dim, kind="stable").take(range(count), dim)
    is_unsure = ~_is_exact(x).all(dim, keepdims=True)
    shape = [count if axis == dim else size for axis, size in enumerate(x.shape)]
    operand = f" count({g.index(count)})" if isinstance(count, Dynamic) and count is not x.shape[dim] else ""
    types = f"({x.type}) -> (RESULT, {g.type_of(shape, 'i64')})"
    text = f"raddle.sort {x.name}{operand} {{dim = {dim}{', descending' * is_descending}}} : {types}"
    values = moved(lambda a: np.take_along_axis(a, order, dim), x.bounds).freed(is_unsure)
    y = known(g.line(text, shape, x.element), values)
    return [y, known(g.second_result(y, shape, "i64"), exactly(order, is_unsure))]


def sort(g):
    x = g.operand(NUMBERS, SOME_RANKS)
    dim = g.pick(range(len(x.shape))[::-1])
    length = x.shape[dim]
    count = length if g.chance(50) else g.hide(min(int(length), g.pick([1, 2, 8, 50, 0])))
    return g.choices.shuffled(_sorted(g, x, dim, count, g.chance(50)))


def search(g):
    x, is_right = g.operand(NUMBERS, SOME_RANKS, most=5000), g.chance(50)
    batch = g.broadcastable(x.shape[:-1])
    unordered = g.fresh([*batch, g.size(20000 // max(np.prod(batch), 1))], x.element)
    rows, _ = _sorted(g, unordered, len(batch), unordered.shape[-1], False)
    table = np.broadcast_to(rows.bounds.low, [*x.shape[:-1], rows.shape[-1]])
    counts = np.zeros(x.shape, np.int64)
    for row in np.ndindex(*x.shape[:-1]):
        counts[row] = np.searchsorted(table[row], x.bounds.low[row], "right" if is_right else "left")
    return known(g.op("search", [rows, x], x.shape, "i64", "right" * is_right), exactly(counts, ~_is_exact(x)))


def random(g):
    counter = g.operand(["i64"])
    seed = g.partner(counter.shape, "i64")
    bits = bits_of(seed.bounds.low, counter.bounds.low).view(np.int64).reshape(counter.shape)
    return known(g.op("random", [seed, counter], counter.shape), exactly(bits, seed.bounds.free | counter.bounds.free))


def sample(g):
    x = g.operand(FLOATS, [2])
    rows, tokens = x.shape
    if tokens == 0 or rows > 64:
        raise Unfit
    generator, index = g.choices.generator(), g.pick(["i32", "i64"])
    options = [([0, 0.7, 1, 2], "f32"), ([0, 1, 5, 200], index), ([1, 0.8713, 0.3141], "f32"), (range(99), "i64")]
    arrays = [generator.choice(each, rows).astype({"f": "float", "i": "int"}[e[0]] + e[1:]) for each, e in options]
    settings = [g.given(array, [rows], element) for array, (_, element) in zip(arrays, options, strict=True)]
    drawn = np.array([draw(*row) for row in zip(x.bounds.low, *arrays, strict=True)], np.int64)
    return known(g.op("sample", [x, *settings], [rows], "i64"), exactly(drawn, ~_is_exact(x).all(1)))


STEPS = [sort, sort, sort, search, random, sample]
