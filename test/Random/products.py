"""Steps that multiply: dense, fp8 and block-sparse products, and convolutions."""

import math

import numpy as np
from graphs import array
from Random import movement, pointwise, reductions, schedules
from Random.bounds import ULP, as_tf32, chosen, exactly, monotone, moved, summed
from Random.draft import Unfit, known, like
from Reference.cases import FLOATS, FP8, rounded

FACTORS = ["f16", "bf16", "f32", "f16", "bf16", *FP8]
MOST_PRODUCTS = 1_500_000


def swapped(g, x):
    rank = len(x.shape)
    return g.permuted(x, [*range(rank - 2), rank - 1, rank - 2])


def matrices(g, shape, element, in_lines, is_transposed):
    """They may be a part of a larger tensor."""
    if is_transposed:
        return swapped(g, matrices(g, [*shape[:-2], shape[-1], shape[-2]], element, in_lines, False))
    if not g.chance(15):
        return g.fresh(shape, element, in_lines)
    offsets = [g.pick([0, 1]) for _ in shape[:-1]] + [g.pick([0, 16])]
    whole = g.fresh([like([size], size + at) for size, at in zip(shape, offsets, strict=True)], element, in_lines)
    return movement.sliced(g, whole, offsets, shape, [1] * len(shape))


def result_element(g, element):
    return g.pick(FLOATS[::-1] if element in FP8 else [element, element, "f32"])


def sums_of(add_up, count, element, is_tf32, *operands):
    """wgmma truncates fp8 sums to 14 bits after every 32 terms."""
    if element in FP8:
        return summed(add_up, count // 32 + 1, *operands, bits=13)
    return summed(add_up, count, *(map(as_tf32, operands) if is_tf32 else operands))


def scaled(x, *factors):
    for factor in factors:
        x = monotone(np.multiply, x, factor).widened(ULP, 2.0**-149)
    return x


def _left_operand(g, elements, ranks):
    """An earlier value, or a new one that TMA can load."""
    if g.values and not g.chance(10):
        x = g.operand(elements, ranks)
        # That could be attention, which rounds as `attention.written_out` allows for.
        if "raddle.bmm" in x.history and x.history & {"raddle.softmax", "math.exp"}:
            raise Unfit
        return x, False
    element, in_lines = g.pick(elements), not g.chance(25)
    batch = [g.size(3) for _ in range(g.pick([rank for rank in ranks if rank > 1]) - 2)]
    rows = g.size(260 // max(math.prod(batch), 1))
    depth = g.size(g.pick([130, 300, 2048 if rows < 20 else 300]), least=g.pick([0, 16]))
    return matrices(g, [*batch, rows, depth], element, in_lines, element not in FP8 and g.chance(25)), in_lines


def _columns(g, x, batches=1):
    return g.size(min(260, MOST_PRODUCTS // max(math.prod(x.shape), 1), 80000 // max(batches * x.shape[-1], 1)))


def matmul(g):
    x, in_lines = _left_operand(g, FACTORS, [2, 2, 2, 3, 3, 1, 4, 5, 6])
    batch = x.shape[:-2] if g.chance(60) else []
    shape = [*batch, x.shape[-1], _columns(g, x, math.prod(batch))]
    element, is_tf32 = result_element(g, x.element), x.element == "f32" and g.chance(50)
    is_transposed = g.chance(90 if x.element in FP8 or is_tf32 else 40)
    attributes = schedules.attributes("tf32" * is_tf32, schedules.for_product(g, x.element, in_lines, cluster=2))

    def product(a, b):
        y = g.matmul(a, b, element, attributes)
        sums = sums_of(np.matmul, a.shape[-1], x.element, is_tf32, a.bounds, b.bounds)
        return known(y, sums.rounded(element), 2 * math.prod(y.shape) * a.shape[-1])

    if len(x.shape) == 2 and not in_lines and g.chance(25):
        return product(g.fresh([g.size(33), x.shape[0]], x.element), x)
    siblings = [
        product(x, matrices(g, shape, x.element, in_lines, is_transposed)) for _ in range(g.pick([1] * 5 + [2]))
    ]
    return siblings if len(siblings) == 1 or g.chance(30) else pointwise.apply(g, "arith.mulf", *siblings)


def fp8_product(g):
    if g.chance(40):
        (x, scales), in_lines = reductions.quantized(g, g.operand(FLOATS, [2, 3, 4])), False
    else:
        x, in_lines = _left_operand(g, FP8, [2, 2, 3, 4])
        scales = g.fresh(x.shape[:-1], "f32", is_finite=True)
    cols = _columns(g, x)
    weights, weight_scales = g.fresh([cols, x.shape[-1]], g.pick(FP8), in_lines), g.fresh([cols], "f32", is_finite=True)
    bias = [g.fresh([cols], g.pick(FLOATS))] if g.chance(50) else []
    attributes = schedules.attributes("fast_accum" * g.chance(30), schedules.for_product(g, x.element, in_lines, 2))
    operands = [x, weights, scales, weight_scales, *bias]
    y = g.op("fp8_rowwise_mm", operands, [*x.shape[:-1], cols], result_element(g, x.element), attributes)
    sums = sums_of(lambda a, b: a @ b.T, x.shape[-1], x.element, False, x.bounds, weights.bounds)
    row_scales = moved(lambda a: a[..., None], scales.bounds)
    # The three factors may meet in any order, which matters only beyond the range of f32.
    is_extreme = [(abs(z.high) > 1e15) & np.isfinite(z.high) for z in (sums, row_scales)]
    result = scaled(sums, row_scales, weight_scales.bounds).freed(is_extreme[0] | is_extreme[1])
    result = monotone(np.add, result, bias[0].bounds) if bias else result
    return known(y, result.with_either_zero().rounded(y.element), 2 * math.prod(y.shape) * x.shape[-1])


def group_ends(g, count, rows):
    """An argument, and the group of each row. The rows after the last end are in group `count`."""
    ends, index = np.sort(g.choices.generator().integers(0, rows + 1, count)), g.pick(["i32", "i64"])
    if g.chance(60):
        ends[-1:] = rows
    return g.given(rounded(ends, index), [count], index), np.searchsorted(ends, np.arange(rows), "right")


def grouped(g):
    x, in_lines = _left_operand(g, FACTORS, [2])
    count, is_tf32 = g.size(8, least=1), x.element == "f32" and g.chance(50)
    shape = [x.shape[0], _columns(g, x, count)]
    weights = matrices(g, [count, x.shape[1], shape[1]], x.element, in_lines, g.chance(70))
    ends, groups = group_ends(g, count, shape[0])
    is_real, own = (groups < count)[:, None], np.minimum(groups, count - 1)
    scales = [g.fresh(each, "f32", is_finite=True) for each in (shape[:1], [count, shape[1]]) * g.chance(30)]
    attributes = schedules.attributes("tf32" * is_tf32, schedules.for_product(g, x.element, in_lines))
    y = g.grouped(x, weights, ends, scales, result_element(g, x.element), attributes)

    def add_up(a, b):
        return (a @ b)[own, np.arange(shape[0])]

    sums = sums_of(add_up, x.shape[1], x.element, is_tf32, x.bounds, weights.bounds)
    if scales:
        factors = moved(lambda a: a[:, None], scales[0].bounds), moved(lambda a: a[own], scales[1].bounds)
        sums = scaled(sums, *factors).freed((abs(sums.high) > 1e15) & np.isfinite(sums.high))
    result = chosen(is_real, sums, exactly(0.0)).with_either_zero()
    return known(y, result.rounded(y.element), 2 * math.prod(shape) * x.shape[1])


def block_sparse(g):
    height, depth = (g.pick([1, 2, 3, 8, 16, 16, 24, 32, 32, 64, 72]) for _ in "hw")
    in_lines = not g.chance(30)
    if g.values and not g.chance(10):
        dense, in_lines = g.operand(FLOATS, [2]), False
        depth = math.gcd(depth, dense.shape[0])
    else:
        shape = [g.hide(depth * g.pick([1, 2, 5])), g.size(130)]
        dense = matrices(g, shape, g.pick(FLOATS[::-1]), in_lines, g.chance(40))
    generator, columns = g.choices.generator(), dense.shape[0] // depth
    counts = [min(g.pick([1, 0, 2, 5]), columns) for _ in range(g.pick([1, 2, 3, 5]))]
    cols = [column for count in counts for column in sorted(generator.permutation(columns)[:count])]
    index, entries, ends = g.pick(["i32", "i64"]), g.hide(len(cols)), g.hide(len(counts) + 1)
    crow = g.given(rounded(np.cumsum([0, *counts]), index), [ends], index)
    col = g.given(rounded(cols, index), [entries], index)
    values = g.fresh([entries, height, depth], dense.element, in_lines)
    shape = [like([ends], len(counts) * height), dense.shape[1]]
    bias = g.fresh(g.broadcastable(shape), g.pick([dense.element, *FLOATS]))
    alpha, beta, is_tf32 = (
        g.pick([1.0, 2.0, -0.3, 0.0]),
        g.pick([1.0, 0.0, 0.7]),
        dense.element == "f32" and g.chance(50),
    )
    pin = schedules.for_product(g, dense.element, in_lines and min(height, depth) >= 16)
    if height in (16, 32) and depth in (16, 32, 64) and g.chance(40):
        pin = schedules.for_merged_rows(g, depth)
    attributes = schedules.attributes(f"alpha = {alpha}, beta = {beta}", "tf32" * is_tf32, pin)
    y = g.op("addmm_bsr", [bias, crow, col, values, dense], shape, result_element(g, dense.element), attributes)

    def add_up(blocks, right):
        sums = np.zeros((len(counts), height, shape[1]))
        for row, block, column in zip(np.repeat(range(len(counts)), counts), blocks, cols, strict=True):
            sums[row] += block @ right[column * depth :][:depth]
        return sums.reshape(shape)

    sums = sums_of(add_up, max(counts) * depth, dense.element, is_tf32, values.bounds, dense.bounds)
    result = exactly(np.zeros(shape))
    for factor, term in [(alpha, sums), (beta, bias.bounds)]:
        if factor:
            result = monotone(np.add, result, term if factor == 1 else scaled(term, exactly(factor)))
    return known(y, result.with_either_zero().rounded(y.element), 2 * shape[1] * math.prod(values.shape))


def convolution(g):
    if g.values and not g.chance(10):
        x = g.operand(FLOATS, [3, 4, 4, 5], most=8000)
    else:
        shape = [g.size(3), g.pick([1, 3, 8, 16, 24]), *g.shape(g.pick([1, 2, 2, 3]), 200)]
        last = [shape[0], *shape[2:], shape[1]]
        x = g.fresh(shape, g.pick(FLOATS)) if g.chance(50) else g.fresh(last, g.pick(FLOATS))
        x = x if x.shape == shape else g.permuted(x, [0, len(shape) - 1, *range(1, len(shape) - 1)])
    batch, channels, *sizes = x.shape
    if not 0 < channels <= 300 or 0 in sizes:
        raise Unfit
    groups = g.pick([count for count in (1, 1, 2, int(channels)) if channels % count == 0])
    outputs, is_transposed = g.pick([1, 2, 8, 17][: 2 if groups > 2 else 4]), g.chance(25)
    options = ([1, 2, 3, 3, 4][: 5 if len(sizes) < 3 else 2], [1, 1, 2, 3], [1, 1, 2], [0, 1, 2])
    taps, steps, dilations, padding = ([g.pick(each) for _ in sizes] for each in options)
    extra = [g.pick(range(step)) * is_transposed for step in steps]
    spare = 2 * np.array(padding) - np.multiply(dilations, np.subtract(taps, 1))
    if is_transposed:
        counts = np.multiply(np.subtract(sizes, 1), steps) - spare + extra + 1
    else:
        counts = (sizes + spare - 1) // steps + 1
    if counts.min() < 1:
        raise Unfit
    first = [int(channels), outputs] if is_transposed else [groups * outputs, channels // groups]
    # Whether a weight meets the padding's zeros is left open, which would show if it were infinite.
    weight, is_tf32 = g.fresh([*first, *taps], x.element, is_finite=True), x.element == "f32" and g.chance(40)
    attributes = (
        f"steps = {array(steps)}, dilations = {array(dilations)}, padding = {array(padding)}, groups = {groups}"
    )
    attributes += f", transposed, output_padding = {array(extra)}" * is_transposed + ", tf32" * is_tf32
    shape = [batch, groups * outputs, *(like([size], int(count)) for size, count in zip(sizes, counts, strict=True))]
    y = g.op("conv", [x, weight], shape, result_element(g, x.element), attributes)
    near, far = (sizes, counts) if is_transposed else (counts, sizes)

    def add_up(image, weights):
        image = image.reshape(batch, groups, channels // groups, *sizes)
        weights = weights.reshape(groups, first[0] // groups, first[1], *taps)
        sums = np.zeros((batch, groups, outputs, *counts))
        for tap in np.ndindex(*taps):
            reached = [
                np.arange(n) * s + t * d - p for n, s, t, d, p in zip(near, steps, tap, dilations, padding, strict=True)
            ]
            inside = [(at >= 0) & (at < size) for at, size in zip(reached, far, strict=True)]
            own = (..., *np.ix_(*inside))
            other = (..., *np.ix_(*(at[mask] for at, mask in zip(reached, inside, strict=True))))
            if is_transposed:
                sums[other] += np.einsum("ngc...,gco->ngo...", image[own], weights[(..., *tap)])
            else:
                sums[own] += np.einsum("ngc...,goc->ngo...", image[other], weights[(..., *tap)])
        return sums.reshape(shape)

    sums = sums_of(add_up, channels // groups * math.prod(taps), x.element, is_tf32, x.bounds, weight.bounds)
    return known(y, sums.rounded(y.element), 2 * batch * math.prod(weight.shape) * int(math.prod(near)))


STEPS = [matmul] * 4 + [fp8_product, grouped, block_sparse, convolution]
