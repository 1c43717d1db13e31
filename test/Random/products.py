"""Steps that multiply: dense, fp8 and block-sparse products, and convolutions."""

import math

import ml_dtypes
import mx_formats
import numpy as np
from graphs import array
from harness import element_of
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


def _spread(values, block, shape):
    return values.repeat(block[0], -2).repeat(block[1], -1)[..., : shape[-2], : shape[-1]]


def _given(g, array, element, in_lines=False):
    return g.given(rounded(array, element), list(array.shape), element, in_lines)


def _in_groups(g, x, count):
    """The ends, and the product of `x` with a matrix of [N, K] for each group. A `count` of 0 means no groups."""
    if not count:
        return None, lambda a, b: a @ b.T, True
    ends, groups = group_ends(g, count, x.shape[0])
    own = np.minimum(groups, count - 1), np.arange(x.shape[0])
    return ends, lambda a, b: (a @ b.swapaxes(1, 2))[own], (groups < count)[:, None]


def packed_product(g):
    encoding, is_grouped = g.pick(["int4", "int4", "fp4", "int8", "fp8"]), g.chance(25)
    if g.values and g.chance(30):
        x, in_lines = _left_operand(g, FLOATS, [2] if is_grouped else [1, 2, 3])
    else:
        shape, in_lines = [g.size(g.pick([16, 140])), g.pick([32, 64, 96, 256, 320, 1024])], not g.chance(15)
        x = matrices(g, shape, g.pick(["f16", "bf16"]), in_lines, g.chance(15))
    count, depth, generator = g.pick([1, 3]) * is_grouped, int(x.shape[-1]), g.choices.generator()
    if depth % 2 and "4" in encoding:
        raise Unfit
    shape = [count] * is_grouped + [int(_columns(g, x, max(count, 1))), depth]
    block = g.pick([1, 1, 1, 5, 128]), g.pick([16, 32, 64, 128, 24, 4096])
    grid = [*shape[:-2], *(-(-size // step) for size, step in zip(shape[-2:], block, strict=True))]
    interleaved, zeros = "4" in encoding and depth % 32 == 0 and g.chance(50), []
    if "4" in encoding:
        numbers = generator.integers(0, 16, shape, np.uint8)
        nibbles = numbers.reshape(-1, 4, 8).swapaxes(1, 2).reshape(shape) if interleaved else numbers
        codes = _given(g, (nibbles[..., ::2] | nibbles[..., 1::2] << 4).view(np.int8), "i8", in_lines)
        numbers = (numbers.view(ml_dtypes.float4_e2m1fn) if encoding == "fp4" else numbers).astype(np.float32)
    else:
        element = "i8" if encoding == "int8" else g.pick(FP8)
        codes = _given(g, generator.integers(-128, 128, shape), element, in_lines)
        numbers = np.float32(codes.bounds.low)
    if "int" in encoding and g.chance(50):
        zeros = [_given(g, generator.integers(*g.pick([(0, 16), (-128, 128)]), grid), "i8")]
        numbers = numbers - np.float32(_spread(zeros[0].bounds.low, block, shape))
    elif encoding == "int4":
        numbers = numbers - 8
    if (kind := g.pick([x.element, x.element, "f32", FP8[0], "i8"])) == "i8":
        scales = _given(g, generator.integers(115, 128, grid), kind)
        factors = np.exp2(scales.bounds.low - 127)
    else:
        factors = (scales := _given(g, generator.normal(0, 0.1, grid), kind)).bounds.low
    weights = exactly(rounded(numbers * np.float32(_spread(factors, block, shape)), x.element))

    ends, add_up, is_real = _in_groups(g, x, count)
    text = f"raddle.quantized_mm {encoding} {x.name}, {codes.name}, {scales.name}"
    text += "".join(f" zeros({each.name})" for each in zeros) + (f" ends({ends.name})" if ends else "")
    text += f" {{block = {array(block)}{', interleaved' * interleaved}}}"
    types = ", ".join(each.type for each in (x, codes, scales, *zeros, ends) if each)
    y = g.line(f"{text} : ({types}) -> RESULT", [*x.shape[:-1], shape[-2]], result_element(g, x.element))
    sums = chosen(is_real, summed(add_up, depth, x.bounds, weights), exactly(0.0))
    return known(y, sums.with_either_zero().rounded(y.element), 2 * math.prod(y.shape) * depth)


def block_scaled_product(g):
    count, generator, in_lines = g.pick([0, 0, 1, 3]), g.choices.generator(), not g.chance(15)
    batch = [] if count else [g.size(3) for _ in range(g.pick([0, 1]))]
    x = g.fresh([*batch, g.size(g.pick([16, 140])), g.pick([48, 128, 256, 400, 1024])], g.pick(FP8), in_lines)
    shape, rows = [count] * bool(count) + [int(_columns(g, x, max(count, 1))), x.shape[-1]], g.pick([1, 128])
    weights, blocks = g.fresh(shape, x.element, in_lines), -(-shape[-1] // 128)
    x_scales = g.given(np.float32(generator.uniform(0.1, 2, [*x.shape[:-1], blocks])), [*x.shape[:-1], blocks], "f32")
    scales = _given(g, generator.uniform(0.1, 2, [*shape[:-2], -(-shape[-2] // rows), blocks]), "f32")
    (ends, add_up, is_real), element = _in_groups(g, x, count), result_element(g, x.element)
    if ends:
        y = g.grouped(x, swapped(g, weights), ends, [x_scales, swapped(g, scales)], element)
    else:
        y = g.op("fp8_rowwise_mm", [x, weights, x_scales, scales], [*x.shape[:-1], shape[-2]], element)
    factors = [
        scaled(codes.bounds, exactly(_spread(own.bounds.low, (height, 128), codes.shape)))
        for codes, own, height in [(x, x_scales, 1), (weights, scales, rows)]
    ]
    sums = chosen(is_real, sums_of(add_up, shape[-1], x.element, False, *factors), exactly(0.0))
    return known(y, sums.with_either_zero().rounded(element), 2 * math.prod(y.shape) * shape[-1])


def mx_product(g):
    name, in_lines = g.pick([*mx_formats.FORMATS]), not g.chance(15)
    rows, depth = [int(g.size(g.pick([16, 270]))) for _ in "mn"], g.pick([32, 100, 128, 256, 352, 1024])
    lhs, rhs = (mx_formats.draw(g.choices.generator(), name, count, depth) for count in rows)
    arrays = lhs.codes, rhs.codes, lhs.tiles, rhs.tiles
    operands = [_given(g, array, element_of(array), in_lines) for array in arrays]
    y = g.op("mx_mm", operands, [len(lhs.codes), len(rhs.codes)], g.pick(FLOATS))
    sums = exactly(lhs.numbers @ rhs.numbers.T)
    return known(y, sums.with_either_zero().rounded(y.element), 2 * math.prod(y.shape) * depth)


def integer_product(g):
    x, in_lines = _left_operand(g, ["i8"], [2, 2, 3])
    weights = matrices(g, [x.shape[-1], _columns(g, x)], "i8", in_lines, g.chance(70))
    y = g.matmul(x, weights, "i32")
    is_unsure = (x.bounds.free | (x.bounds.low != x.bounds.high)).any(-1, keepdims=True)
    sums = exactly(x.bounds.low @ weights.bounds.low).freed(is_unsure)
    return known(y, sums, 2 * math.prod(y.shape) * x.shape[-1])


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
STEPS += [packed_product, block_scaled_product, mx_product, integer_product]
