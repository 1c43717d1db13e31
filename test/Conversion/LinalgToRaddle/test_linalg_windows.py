"""Convolutions, pooling and products, named and generic."""

import re
from random import Random

import numpy as np
import pytest
from Conversion.LinalgToRaddle.forms import function, generic, numbers
from harness import optimize, run

dynamic_or_not = pytest.mark.parametrize("dynamic", [False, True])
SIZES = {"n": 2, "c": 4, "f": 6, "g": 2, "m": 3}
AXES = {"d": (3, 2, 1, 1), "h": (4, 3, 2, 1), "w": (5, 2, 1, 2)}  # Places, taps, step and dilation.

#: The layouts of the input, the weight and the result.
NAMED = {
    "conv_1d_nwc_wcf": "nwc wcf nwf",
    "conv_1d_ncw_fcw": "ncw fcw nfw",
    "conv_2d_nhwc_hwcf": "nhwc hwcf nhwf",
    "conv_2d_nhwc_fhwc": "nhwc fhwc nhwf",
    "conv_2d_nchw_fchw": "nchw fchw nfhw",
    "conv_2d_ngchw_fgchw": "ngchw fgchw ngfhw",
    "conv_2d_ngchw_gfchw": "ngchw gfchw ngfhw",
    "conv_2d_nhwgc_gfhwc": "nhwgc gfhwc nhwgf",
    "conv_3d_ndhwc_dhwcf": "ndhwc dhwcf ndhwf",
    "conv_3d_ncdhw_fcdhw": "ncdhw fcdhw nfdhw",
    "depthwise_conv_1d_nwc_wc": "nwc wc nwc",
    "depthwise_conv_1d_nwc_wcm": "nwc wcm nwcm",
    "depthwise_conv_2d_nchw_chw": "nchw chw nchw",
    "depthwise_conv_2d_nhwc_hwcm": "nhwc hwcm nhwcm",
    "depthwise_conv_3d_ncdhw_cdhw": "ncdhw cdhw ncdhw",
    "pooling_nwc_min": "nwc w nwc",
    "pooling_nchw_max": "nchw hw nchw",
    "pooling_nhwc_sum": "nhwc hw nhwc",
    "pooling_nhwc_max_unsigned": "nhwc hw nhwc",
    "pooling_ndhwc_max": "ndhwc dhw ndhwc",
}


def size_of(letter, operand):
    if letter in SIZES:
        return SIZES[letter]
    places, taps, step, dilation = AXES[letter]
    # The input has an element to spare.
    return [(places - 1) * step + (taps - 1) * dilation + 2, taps, places][operand]


@pytest.mark.parametrize("name", NAMED)
@pytest.mark.parametrize(
    ("element", "total", "dynamic"), [("f16", "f32", False), ("f32", "f32", True), ("i8", "i32", False)]
)
def test_a_named_op(loops, name, element, total, dynamic):
    if "unsigned" in name:
        element = total = "i16"
    layouts = NAMED[name].split()
    arrays = [
        numbers([size_of(letter, operand) for letter in layout], total if operand == 2 else element, operand)
        for operand, layout in enumerate(layouts)
    ]
    axes = [AXES[letter] for letter in layouts[0] if letter in AXES]
    steps, dilations = (f"dense<{[axis[field] for axis in axes]}> : tensor<{len(axes)}xi64>" for field in (2, 3))
    body = f"""%y = linalg.{name} {{strides = {steps}, dilations = {dilations}}}
        ins(%0, %1 : !t0, !t1) outs(%2 : !t2) -> !t2"""
    outputs = loops.expect(body, arrays, {"%y": "!t2"}, dynamic)
    if name.startswith("conv") and element == "f16":
        assert any(launch["tensor_flops"] for launch in outputs.launches)


def test_a_quantised_convolution(loops):
    arrays = [
        numbers([1, 5, 5, 3], "i8", low=-128, high=127),
        numbers([2, 2, 3, 4], "i8"),
        numbers([1, 4, 4, 4], "i32"),
    ]
    body = """%p = arith.constant -7 : i32
      %q = arith.constant 2 : i32
      %y = linalg.conv_2d_nhwc_hwcf_q ins(%0, %1, %p, %q : !t0, !t1, i32, i32) outs(%2 : !t2) -> !t2"""
    loops.expect(body, arrays, {"%y": "!t2"})


MULTIPLY_ADD = "%p = arith.mulf %a, %b : f32\n%r = arith.addf %c, %p : f32\nlinalg.yield %r : f32"


def test_a_transposed_convolution(loops):
    arrays = [numbers([2, 3, 5]), numbers([3, 4, 3]), numbers([2, 4, 16])]
    loops.expect(*generic("nfCWK", ["n, C, W", "C, f, K", "n, f, 3 * W + K"], arrays, MULTIPLY_ADD))


@pytest.mark.parametrize("seed", range(60))
def test_random_maps(loops, seed):
    """Windows, steps, offsets, reversals, diagonals and divisions, in a copy, a reduction or a product."""
    rng = Random(seed)
    names = rng.sample("ijkMN", rng.randrange(1, 5))
    lengths = {name: rng.randrange(1, 6) for name in names}

    def index():
        a, b = rng.choice(names), rng.choice(names)
        windows = [f"{a} + {b}", f"2 * {a} + 3 * {b} + 1", f"5 - {a}", f"{a} - {b} + 4"]
        text = rng.choice([a, a, a, *windows, "0", "2", f"{a} floordiv 2", f"({a} + 1) mod 3"])
        formula = text.replace("floordiv", "//").replace("mod", "%")
        most = max(eval(formula, {a: x, b: y}) for x in range(lengths[a]) for y in range(lengths[b]))
        return text, lengths[a] if text == a else max(most + 1, 6) + rng.randrange(2)

    plain = [(name, lengths[name]) for name in names]
    operands = [[index() for _ in range(rng.randrange(4))] for _ in range(2)]
    operands += [rng.sample(plain, len(plain)), [pair for pair in rng.sample(plain, len(plain)) if pair[0].islower()]]
    arrays = [numbers([size for _, size in operand], seed=number) for number, operand in enumerate(operands)]
    term = rng.choice(["arith.mulf %a, %b", "arith.mulf %a, %c", "arith.subf %a, %b"])
    body = (
        f"%p = {term} : f32\n%r = arith.{rng.choice(['addf', 'addf', 'maximumf'])} %d, %p : f32\nlinalg.yield %r : f32"
    )
    loops.expect(*generic(names, [", ".join(text for text, _ in operand) for operand in operands], arrays, body))


PRODUCTS = {
    "integers": (
        "i8 i8 i16 i32",
        """%x = arith.extsi %a : i8 to i32
        %w = arith.extui %b : i8 to i32
        %p = arith.muli %x, %w : i32
        %r = arith.addi %d, %p : i32""",
        1,
    ),
    "dequantised": (
        "f16 i8 f16 f32",
        """%q = arith.sitofp %b : i8 to f16
        %w = arith.mulf %q, %c : f16
        %x = arith.extf %a : f16 to f32
        %v = arith.extf %w : f16 to f32
        %p = arith.mulf %x, %v : f32
        %r = arith.addf %p, %d : f32""",
        1,
    ),
    "scaled": (
        "f32 f32 f32 f32",
        """%p = arith.mulf %a, %b : f32
        %s = arith.mulf %c, %p : f32
        %r = arith.subf %d, %s : f32""",
        1,
    ),
    "two": (
        "f32 f32 f32 f32",
        """%p = math.fma %a, %b, %d : f32
        %n = math.absf %a : f32
        %w = arith.addf %b, %c : f32
        %q = arith.mulf %n, %w : f32
        %r = arith.addf %p, %q : f32""",
        2,
    ),
}


@dynamic_or_not
@pytest.mark.parametrize("name", PRODUCTS)
def test_the_body_of_a_product(loops, name, dynamic):
    elements, body, count = PRODUCTS[name]
    shapes = [[5, 40], [24, 40], [24], [5, 24]]
    arrays = [numbers(shape, element) for shape, element in zip(shapes, elements.split(), strict=True)]
    form = generic("mnK", ["m, K", "n, K", "n", "m, n"], arrays, f"{body}\nlinalg.yield %r : {elements.split()[-1]}")
    outputs = loops.expect(*form, dynamic)
    assert name != "dequantised" or any(launch["tensor_flops"] for launch in outputs.launches)
    for passes in ([], ["--convert-linalg-to-raddle"]):
        counted = optimize(function(*form), *passes, "--raddle-count-flops")
        assert int(re.search(r"raddle.flops = (\d+)", counted)[1]) == count * 2 * 5 * 24 * 40


def test_integer_sums_wrap(loops):
    a, b = (np.random.default_rng(seed).integers(-(2**62), 2**62, [9, 9]) for seed in range(2))
    loops.expect("%y = linalg.matmul ins(%0, %1 : !t0, !t1) outs(%0 : !t0) -> !t0", [a, b], {"%y": "!t0"})


def test_the_initial_value_joins_the_f32_sum():
    a, start = np.float16([[256, 256]]), np.float16([[-65504]])
    body = "%y = linalg.matmul ins(%0, %1 : !t0, !t1) outs(%2 : !t2) -> !t2"
    arrays = [a, np.float16([[128], [128]]), start]
    assert run(function(body, arrays, {"%y": "!t2"}), *arrays)[0].tolist() == [[32]]
