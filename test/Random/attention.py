"""Steps that attend, by the op or by its parts."""

import math

import numpy as np
from Random import bounds, movement, pointwise, schedules
from Random.bounds import ULP, chosen, exactly, monotone, moved
from Random.draft import Unfit, known, times
from Random.products import FACTORS, group_ends, matrices, result_element, scaled, sums_of, swapped
from Reference.cases import FLOATS, FP8

#: How far rounding to the values' type moves a probability, as a share and as an amount.
ROUNDING = {"f32": (ULP, 0), "bf16": (2.0**-8, 0)} | dict.fromkeys(["f16", *FP8], (2.0**-11, 2.0**-24))
#: The same with `f32_weights`.
WHOLE = 4 * ULP, 2.0**-49
HIDDEN = exactly(-np.inf)


def _scores(q, keys, scale, is_tf32):
    sums = sums_of(lambda a, b: a @ b.swapaxes(-1, -2), q.shape[-1], q.element, is_tf32, q.bounds, keys)
    return scaled(sums, exactly(scale).widened(2 * ULP)).freed(np.isfinite(sums.high) & (abs(sums.high) > 1e30))


def _hidden(scores, keeps):
    """A hidden score that is not finite may or may not be read."""
    return chosen(keeps, scores, HIDDEN.freed(scores.free | ~(scores.high < np.inf)))


def _weighted(scores, values, rounding, is_tf32, masked_rows, hides_nan=False):
    share, amount = rounding
    weights = bounds.softmax(scores, -1, masked_rows)
    weights = chosen(np.isnan(weights.low) & hides_nan, exactly(0.0), weights)
    weights = weights.widened(2 * (2.0**-10 if is_tf32 else share), amount * (scores.high > -np.inf))
    values = values.freed(~np.isfinite(values.low) | (abs(values.high) > 1e30))
    return sums_of(np.matmul, scores.low.shape[-1], "f32", is_tf32, weights, values)


def _repeated(x, q):
    heads = q.shape[-3] // max(x.shape[-3], 1)
    return moved(lambda a: np.broadcast_to(a.repeat(heads, -3), [*q.shape[:-2], *x.shape[-2:]]), x.bounds)


def _index_mask(g, shape):
    """A rule on the positions of the query and the key."""
    element = g.pick(["i32", "i64"])
    query, key = (movement.counting(g, shape, dim, element) for dim in (0, 1))

    def shifted(name, x):
        return pointwise.apply_to_integers(g, name, x, g.filled(g.pick([1, 5, 16, 33, 70]), shape, element))

    def term():
        match g.pick(["band", "chunks", "first"]):
            case "band":
                ahead = shifted(g.pick(["arith.addi", "arith.subi"]), query)
                return pointwise.compared(g, g.pick(["sle", "slt", "sgt", "ne", "ult"]), key, ahead)
            case "chunks":
                return pointwise.compared(g, g.pick(["eq", "sle"]), *(shifted("arith.divsi", x) for x in (key, query)))
        return pointwise.compared(g, "slt", key, g.filled(g.pick([4, 40]), shape, element))

    if g.chance(50):
        return pointwise.apply_to_integers(g, g.pick(["arith.andi", "arith.ori", "arith.xori"]), term(), term())
    return term()


def _mask(g, shape, element):
    if g.chance(35):
        return _index_mask(g, shape[-2:])
    return g.fresh(g.broadcastable(shape), g.pick(["i1", "i1", "f32", *[element] * (element in FLOATS)]))


def _masked(scores, mask):
    if mask.element == "i1":
        return _hidden(scores, mask.bounds.low)
    total = monotone(np.add, scores, mask.bounds).widened(2 * ULP, 2 * ULP * np.nan_to_num(abs(mask.bounds.low)))
    return chosen(
        mask.bounds.low == -np.inf,
        _hidden(scores, False),
        total.freed(np.isfinite(total.high) & (abs(total.high) > 1e30)),
    )


def _operands(g):
    if g.values and not g.chance(10):
        q, in_lines = g.operand(FACTORS, [3, 4, 4, 5, 6], most=10000), False
        if q.shape[-1] > 300 or math.prod(q.shape[:-2]) > 16 or q.shape[-2] > 300:
            raise Unfit
    else:
        batch = [g.size(2) for _ in range(g.pick([1, 1, 0, 2]))]
        heads, in_lines = g.pick([1, 2, 4]), not g.chance(25)
        queries = g.size(g.pick([8, 260 // heads]))
        depth = g.pick([16, 32, 64, 64, 8, 24, 5, 72, 128, g.size(33)])
        q = matrices(g, [*batch, heads, queries, depth], g.pick(FACTORS), in_lines, g.chance(10))
    *batch, heads, _, depth = q.shape
    keys = g.size(
        min(1100, 40000 // max(math.prod(q.shape[:-1]), 1), 60000 // max(math.prod([*batch, heads, depth]), 1))
    )
    batch = [g.pick([size, size, 1]) for size in batch]
    groups = [heads, heads, *(count for count in (1, 2) if heads % count == 0)]
    key_heads = g.pick(groups)
    k = matrices(g, [*batch, key_heads, keys, depth], q.element, in_lines, g.chance(15))
    shape = [*batch, g.pick([key_heads] * 4 + groups), keys, g.pick([depth, depth, g.size(72)])]
    return q, k, matrices(g, shape, q.element, in_lines, g.chance(15)), in_lines


def _score_function(g, scores, shape):
    """The inputs and the body of a score function, and what it makes of `scores`."""
    if g.chance(50):
        return ("%r = math.tanh %s : f32",), pointwise.float_bounds("math.tanh", "f32", scores.rounded("f32"))
    bias = g.fresh(g.broadcastable(shape), "f32", is_finite=True)
    result = pointwise.float_bounds("arith.subf", "f32", scores.rounded("f32"), bias.bounds)
    return (bias, "%r = arith.subf %s, %x0 : f32"), result


def sdpa(g):
    q, k, v, in_lines = _operands(g)
    shape = [*q.shape[:-1], k.shape[-2]]
    queries, keys = shape[-2:]
    scale, is_tf32 = g.pick([None, 0.125, 0.01, -0.25, 1.0, 0.0]), q.element == "f32" and g.chance(40)
    attributes = [scale is not None and f"scale = {scale}", "tf32" * is_tf32]
    scores = _scores(q, _repeated(k, q), max(q.shape[-1], 1) ** -0.5 if scale is None else scale, is_tf32)
    values, score, lengths, counts = _repeated(v, q), None, None, keys
    if g.chance(20):
        score, scores = _score_function(g, scores, shape)
    masks = [_mask(g, shape, q.element)] if g.chance(35) else []
    scores = _masked(scores, *masks) if masks else scores
    if g.chance(20):
        batch, index = g.broadcastable(shape[:-3]), g.pick(["i32", "i64"])
        counts = np.clip(g.choices.generator().integers(-1, keys + 2, batch), 0, keys)
        lengths = g.given(np.asarray(counts, f"int{index[1:]}"), batch, index)
        counts = np.reshape(counts, [*batch, 1, 1, 1])
    if g.chance(50):
        offset, window = g.pick([0, 0, 1, -1, 17, -40]), g.pick([None, None, 1, 16, 33, 100])
        from_end = g.chance(40)
        attributes += [
            "causal",
            offset and f"offset = {offset}",
            window and f"window = {window}",
            "from_end" * from_end,
        ]
        ages = np.arange(queries)[:, None] + offset + (counts - queries) * from_end - np.arange(keys)
        scores = _hidden(scores, (ages >= 0) & (ages < (window or np.inf)))
    scores = chosen(np.arange(keys) < counts, scores, HIDDEN)
    values = chosen(np.arange(keys)[:, None] < counts, values, exactly(0.0))
    gives_nan, is_whole = g.chance(15), g.chance(15)
    hides_nan = not gives_nan and g.chance(15)
    attributes += ["nan_masked_rows" * gives_nan, "zero_nan_rows" * hides_nan, "f32_weights" * is_whole]
    may_use_tma = in_lines and q.element != "f32"
    attributes = schedules.attributes(*attributes, schedules.for_attention(g, may_use_tma))
    y = g.sdpa(
        q, k, v, *masks, element=result_element(g, q.element), attributes=attributes, lengths=lengths, score=score
    )
    result = _weighted(
        scores, values, WHOLE if is_whole else ROUNDING[q.element], is_tf32, np.nan if gives_nan else 0.0, hides_nan
    )
    return known(y, result.rounded(y.element), 2 * math.prod(shape) * (q.shape[-1] + v.shape[-1]))


def _log_sum_exp(scores):
    ends = [np.logaddexp.reduce(end, -1, keepdims=True, initial=-np.inf) for end in (scores.low, scores.high)]
    is_unsure = (scores.is_unsure | ~(scores.high < np.inf)).any(-1, keepdims=True)
    sizes = np.where(np.isfinite(scores.high), abs(scores.high), 0).max(-1, keepdims=True, initial=0)
    error = (8 + 4 * sizes + bounds.rounding_steps(scores.low.shape[-1])) * ULP
    return bounds.Bounds(*ends, is_unsure).widened(4 * ULP, error).with_either_zero().rounded("f32")


def packed(g):
    """Sequences of different lengths, whose keys may lie in pages."""
    element, heads, depth = g.pick(FACTORS), g.pick([1, 2, 4]), g.pick([16, 32, 64, 24])
    count, queries, key_heads = g.size(4, least=1), g.size(130 // heads), g.pick([1, heads])
    q = matrices(g, [1, heads, queries, depth], element, True, False)
    page, pages = g.pick([16, 1, 5, 32]), g.pick([1, 2, 5])
    table = g.choices.generator().integers(0, 6, [count * pages, 1, 1, 1], np.int32)
    numbers = g.given(table, [times(count, pages), 1, 1, 1], "i32") if g.chance(50) else None

    stored = g.pick([element, element, *FP8]) if element in ("f16", "bf16") else element

    def cache():
        return g.converted(stored_cache(stored), element)

    def stored_cache(element):
        shape = [count, page * pages, key_heads, depth]
        if not numbers:
            return g.permuted(g.fresh(shape, element), [0, 2, 1, 3])
        pool = g.fresh([6, page, key_heads, depth], element)
        text = f"raddle.gather {pool.name}[{numbers.name}] {{dims = array<i64: 0>}}"
        rows = g.line(f"{text} : ({pool.type}, {numbers.type}) -> RESULT", [numbers.shape[0], *pool.shape[1:]], element)
        return g.permuted(g.reshaped(known(rows, moved(lambda a: a[table.ravel()], pool.bounds)), shape), [0, 2, 1, 3])

    k, v, keys = cache(), cache(), np.arange(page * pages)
    counts = g.choices.generator().integers(0, len(keys) + 1, count, np.int32)
    lengths, (ends, groups) = g.given(counts, [count], "i32"), group_ends(g, count, queries)
    is_seen, is_causal = keys < counts[:, None, None, None], g.chance(70)
    spread = [moved(lambda a: a.repeat(heads // key_heads, 1), x.bounds) for x in (k, v)]
    values = chosen(is_seen.swapaxes(-1, -2), spread[1], exactly(0.0))
    scores = _scores(q, spread[0], depth**-0.5, False)
    if is_causal:
        scores = _hidden(scores, keys <= np.arange(queries)[:, None] + (counts - ends.bounds.low)[:, None, None, None])
    scores = chosen(is_seen, scores, HIDDEN)

    pin = schedules.for_attention(g, element != "f32" and page % 16 == 0)

    def attend(flag, result, result_element, outside):
        flags = schedules.attributes("causal, from_end" * is_causal, flag, pin)
        y = g.sdpa(q, k, v, element=result_element, attributes=flags, lengths=lengths, ends=ends)
        own = moved(lambda a: a[np.minimum(groups, count - 1), :, np.arange(queries)].swapaxes(0, 1)[None], result)
        own = chosen((groups < count)[:, None], own, exactly(outside)).with_either_zero().rounded(result_element)
        return known(y, own, 2 * heads * queries * len(keys) * depth * (1 if flag else 2))

    results = [attend("", _weighted(scores, values, ROUNDING[element], False, 0.0), result_element(g, element), 0.0)]
    return results + [attend("log_sum_exp", _log_sum_exp(scores), "f32", -np.inf) for _ in range(g.chance(40))]


def written_out(g):
    """Two products and a softmax. The scores may or may not be rounded, so no other step may take them."""
    element = g.pick(FLOATS)
    batch, queries, keys, depth = [g.size(3) for _ in range(g.pick([1, 2]))], g.size(65), g.size(130), g.size(33)
    q, k, v = (g.fresh([*batch, rows, depth], element, is_finite=True) for rows in (queries, keys, keys))
    shape, flops = [*batch, queries, keys], 2 * math.prod([*batch, queries, keys, depth])
    share, factor = 2 * ROUNDING[element][0], g.pick([0.0625, 0.03125])
    products = g.matmul(q, swapped(g, k))
    x = g.map("arith.mulf", products, g.filled(factor, shape, element))
    scores = _scores(q, k.bounds, factor, False).widened(share, 2.0**-24)
    if g.chance(70):
        mask = _mask(g, shape, element)
        if mask.element == "i1":
            x, scores = g.select(g.spread(mask, shape), x, g.filled(-np.inf, shape, element)), _masked(scores, mask)
        else:
            mask = g.converted(mask, element)
            x, scores = g.map("arith.addf", x, g.spread(mask, shape)), _masked(scores, mask).widened(share)
    zeroes = g.chance(40)
    y = g.matmul(g.softmax(x, len(shape) - 1, "zero_masked_rows" * zeroes), v)
    return known(
        y, _weighted(scores, v.bounds, ROUNDING[element], False, 0.0 if zeroes else np.nan).rounded(element), 2 * flops
    )


STEPS = [sdpa] * 4 + [packed, written_out]
