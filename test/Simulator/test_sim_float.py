"""Floating-point instructions against NumPy and exact fractions."""

import itertools
import math
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from sim_driver import DriverError, apply

TYPES = {
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "f32": np.float32,
    "f64": np.float64,
}
ROUNDINGS = {"rn": round, "rz": math.trunc, "rm": math.floor, "rp": math.ceil}

pytestmark = pytest.mark.filterwarnings("ignore::RuntimeWarning")


def assert_same(got, expected):
    """The same values and the same signs of zero; any NaN matches any other."""
    got, expected = np.asarray(got).astype(np.float64), np.asarray(expected).astype(np.float64)
    np.testing.assert_array_equal(got, expected)
    np.testing.assert_array_equal(np.signbit(got[got == 0]), np.signbit(expected[got == 0]))


def rounded(exact, name, mode):
    """Rounds a nonzero fraction to a type."""
    info = ml_dtypes.finfo(TYPES[name])
    exponent = abs(exact.numerator).bit_length() - exact.denominator.bit_length()
    exponent -= abs(exact) < Fraction(2) ** exponent
    step = Fraction(2) ** (max(exponent, info.minexp) - info.nmant)
    result = abs(ROUNDINGS[mode](exact / step)) * step
    sign = -1.0 if exact < 0 else 1.0
    if result > float(info.max):
        return sign * (math.inf if mode in ("rn", "rm" if exact < 0 else "rp") else float(info.max))
    return sign * float(result)


def numbers(name, seed, count=160):
    """Finite and nonzero: half of any size, half near 1."""
    rng, kind = np.random.default_rng(seed), np.dtype(TYPES[name])
    values = np.frombuffer(rng.bytes(count // 2 * kind.itemsize), kind)
    values = np.concatenate([values, rng.normal(size=count // 2).astype(kind)])
    return np.where(np.isfinite(values) & (values != 0), values, kind.type(3))


def specials(name, arity=1):
    info = ml_dtypes.finfo(TYPES[name])
    sizes = [0.0, float(info.smallest_subnormal), float(info.tiny), 0.75, 1.5, float(info.max), math.inf, math.nan]
    cases = itertools.product([sign * size for size in sizes for sign in (1, -1)], repeat=arity)
    return np.array(list(cases)).astype(TYPES[name]).T.copy()


def flushed(values):
    return np.where(abs(values) < np.finfo(values.dtype).tiny, values * 0, values)


def evaluate(opcode, name, *inputs, **options):
    """Runs an instruction whose operands all have one type, which may be a packed pair."""
    kind = inputs[0].dtype
    word = np.dtype(f"u{kind.itemsize * (2 if name.endswith('x2') else 1)}")
    operands = ", ".join(f"${i}" for i in range(len(inputs) + 1))
    return apply(f"{opcode}.{name} {operands}", word, *(x.view(word) for x in inputs), **options).view(kind)


EXACT = {
    "add": (2, lambda a, b: a + b),
    "sub": (2, lambda a, b: a - b),
    "mul": (2, lambda a, b: a * b),
    "fma": (3, lambda a, b, c: a * b + c),
    "div": (2, lambda a, b: a / b),
    "rcp": (1, lambda a: 1 / a),
}


@pytest.mark.parametrize("name", ["f32", "f64", "f32x2", "f16", "f16x2", "bf16", "bf16x2"])
def test_correct_rounding(name):
    element = name.removesuffix("x2")
    for opcode in EXACT if name in ("f32", "f64") else ["add", "sub", "mul", "fma"]:
        arity, function = EXACT[opcode]
        inputs = [numbers(element, seed) for seed in range(arity)]
        exact = [function(*(Fraction(float(x)) for x in case)) for case in zip(*inputs, strict=True)]
        for mode in ["rn"] if "16" in name else ROUNDINGS:
            zero = -0.0 if mode == "rm" else 0.0
            expected = [rounded(value, element, mode) if value else zero for value in exact]
            assert_same(evaluate(f"{opcode}.{mode}", name, *inputs, sm=100), expected)


def test_half_fma_rounds_once():
    # The product lies halfway between two numbers, and c is too small to show in a sum of doubles.
    a, b, c = (np.array(x, TYPES["bf16"]) for x in ([1.5, 1.5], [1 + 2**-7] * 2, [-(2.0**-100), 2.0**-100]))
    assert_same(evaluate("fma.rn", "bf16", a, b, c), [1.5 + 2**-7, 1.5 + 2**-6])


@pytest.mark.parametrize("name", ["f32", "f64"])
def test_square_root(name):
    x = abs(numbers(name, 0))
    assert_same(evaluate("sqrt.rn", name, x), np.sqrt(x))
    for low, high, square in zip(evaluate("sqrt.rz", name, x), evaluate("sqrt.rp", name, x), x, strict=True):
        assert Fraction(float(low)) ** 2 <= Fraction(float(square)) <= Fraction(float(high)) ** 2
        assert high <= np.nextafter(low, np.inf)


@pytest.mark.parametrize("name", ["f16", "f32"])
def test_modifiers(name):
    a, b = specials(name, 2)
    assert_same(evaluate("add", name, a, b), a + b)
    assert_same(evaluate("mul.ftz", name, a, b), flushed(flushed(a) * flushed(b)))
    assert_same(evaluate("add.sat", name, a, b), np.where(a + b > 0, np.minimum(a + b, 1), 0))
    assert_same(evaluate("neg", name, a), -a)
    assert_same(evaluate("abs.ftz", name, a), abs(flushed(a)))


def test_relu():
    a, b, c = (np.array(x, np.float16) for x in ([2, -2, np.nan, 1], [3, 3, 1, 1], [1, 1, 1, -4]))
    assert_same(evaluate("fma.rn.relu", "f16x2", a, b, c), [7, 0, np.nan, 0])


@pytest.mark.parametrize("name", ["f16", "bf16x2", "f32", "f64"])
@pytest.mark.parametrize("pick", [min, max])
def test_extremes(name, pick):
    def extreme(*values):
        known = [float(x) for x in values if x == x]
        return pick(known, key=lambda x: (x, math.copysign(1, x)), default=math.nan)

    opcode = pick.__name__
    a, b = specials(name.removesuffix("x2"), 2)
    expected = np.array(list(map(extreme, a, b)))
    assert_same(evaluate(opcode, name, a, b), expected)
    if name != "f64":
        assert_same(evaluate(f"{opcode}.NaN", name, a, b), np.where(np.isnan(a) | np.isnan(b), np.nan, expected))
        sign = np.where(np.signbit(a) != np.signbit(b), -1, 1)
        assert_same(evaluate(f"{opcode}.xorsign.abs", name, a, b), sign * list(map(extreme, abs(a), abs(b))))
    if name == "f32":
        inputs = specials(name, 3)
        assert_same(evaluate(opcode, name, *inputs, sm=100, version="8.8"), list(map(extreme, *inputs)))


@pytest.mark.parametrize("name", ["f16", "bf16", "f32", "f64"])
def test_comparisons(name):
    a, b = specials(name, 2)
    unordered = np.isnan(a) | np.isnan(b)
    cases = {"eq": a == b, "ne": (a < b) | (a > b), "lt": a < b, "le": a <= b, "gt": a > b, "ge": a >= b}
    cases |= {f"{key}u": value | unordered for key, value in cases.items()} | {"nan": unordered, "num": ~unordered}
    for comparison, expected in cases.items():
        np.testing.assert_array_equal(apply(f"setp.{comparison}.{name} $0, $1, $2", bool, a, b, sm=90), expected)


def test_packed_and_flushing_comparisons():
    a, b = specials("f16", 2)
    assert_same(evaluate("set.lt.f16x2", "f16x2", a, b), a < b)
    upper = apply("setp.gt.f16x2 %p8|$0, $1, $2", bool, a.view(np.uint32), b.view(np.uint32))
    np.testing.assert_array_equal(upper, (a > b)[1::2])
    a, b = specials("f32", 2)
    np.testing.assert_array_equal(apply("setp.eq.ftz.f32 $0, $1, $2", bool, a, b), flushed(a) == flushed(b))


@pytest.mark.parametrize("name", ["f32", "f64"])
def test_signs_and_classes(name):
    a, b = specials(name, 2)
    assert_same(evaluate("copysign", name, a, b), np.copysign(b, a))
    subnormal = (a != 0) & (flushed(a) == 0)
    classes = {"finite": np.isfinite(a), "infinite": np.isinf(a), "number": a == a, "notanumber": a != a}
    for test, expected in (classes | {"subnormal": subnormal, "normal": np.isfinite(a) & ~subnormal}).items():
        np.testing.assert_array_equal(apply(f"testp.{test}.{name} $0, $1", bool, a), expected)


@pytest.mark.parametrize(
    ("opcode", "name", "function", "tolerance"),
    [
        ("ex2.approx.ftz", "f32", np.exp2, 2**-22),
        ("lg2.approx", "f32", np.log2, 2**-22),
        ("sin.approx", "f32", np.sin, 2**-22),
        ("cos.approx", "f32", np.cos, 2**-22),
        ("rsqrt.approx", "f32", lambda x: 1 / np.sqrt(x), 2**-22),
        ("sqrt.approx", "f32", np.sqrt, 2**-23),
        ("rcp.approx", "f32", np.reciprocal, 2**-23),
        ("tanh.approx", "f32", np.tanh, 2**-11),
        ("rsqrt.approx", "f64", lambda x: 1 / np.sqrt(x), 2**-50),
        ("rcp.approx.ftz", "f64", np.reciprocal, 2**-19),
        ("ex2.approx", "f16x2", np.exp2, 2**-10),
        ("tanh.approx", "bf16", np.tanh, 2**-8),
    ],
)
def test_approximations(opcode, name, function, tolerance):
    x = np.array([*np.linspace(-9, 9, 60), 0, np.inf, -np.inf, np.nan]).astype(TYPES[name.removesuffix("x2")])
    got = evaluate(opcode, name, x, sm=90).astype(np.float64)
    np.testing.assert_allclose(got, function(x.astype(np.float64)), rtol=tolerance)


def test_approximations_are_no_better_than_promised():
    x = np.linspace(0.5, 2, 64, dtype=np.float32)
    assert abs(evaluate("tanh.approx", "f32", x) / np.tanh(x) - 1).max() > 2**-14
    a, b = np.float32([2.0**127, 6]), np.float32([2.0**127, 3])
    assert_same(evaluate("div.approx", "f32", a, b), [0, 2])
    assert_same(evaluate("div.full", "f32", a, b), [1, 2])


def near_ties(name):
    """The f32 numbers at and next to the values of a narrow type and the midpoints between them."""
    kind = np.dtype(TYPES[name])
    values = np.arange(1 << 8 * kind.itemsize, dtype=f"u{kind.itemsize}").view(kind).astype(np.float64)
    points = np.concatenate([values, (values[1:] + values[:-1]) / 2, values * 1.04]).astype(np.float32)
    return np.concatenate([points, np.nextafter(points, np.inf), np.nextafter(points, -np.inf), specials("f32")[0]])


@pytest.mark.parametrize("name", ["f16", "bf16", "e4m3", "e5m2"])
def test_every_rounding_boundary(name):
    x, kind = near_ties(name), np.dtype(TYPES[name])
    largest = float(ml_dtypes.finfo(kind).max)

    def convert(modifiers):
        pairs = apply(f"cvt.rn{modifiers}.{name}x2.f32 $0, $2, $1", f"u{2 * kind.itemsize}", x, -x).view(kind)
        return pairs.reshape(-1, 2)

    both = np.stack([x, -x], axis=1)
    assert_same(convert(".satfinite"), np.clip(both, -largest, largest).astype(kind))
    assert_same(convert(".relu.satfinite"), np.where(both <= 0, 0, np.minimum(both, largest)).astype(kind))
    if kind.itemsize == 2:
        assert_same(convert(""), both.astype(kind))
        assert_same(apply(f"cvt.rn.{name}.f32 $0, $1", kind, x), x.astype(kind))


def test_every_code_widens():
    codes = np.arange(1 << 16, dtype=np.uint16)
    for name in ("f16", "bf16"):
        assert_same(apply(f"cvt.f32.{name} $0, $1", np.float32, codes), codes.view(TYPES[name]))
        assert_same(apply(f"cvt.f64.{name} $0, $1", np.float64, codes, sm=90), codes.view(TYPES[name]))
    for name in ("e4m3", "e5m2"):
        assert_same(apply(f"cvt.rn.f16x2.{name}x2 $0, $1", np.uint32, codes).view(np.float16), codes.view(TYPES[name]))


@pytest.mark.parametrize("mode", ROUNDINGS)
def test_directed_conversions(mode):
    for to, source in [("f32", "f64"), ("f16", "f64"), ("f16", "f32"), ("bf16", "f32")]:
        x = numbers(source, 1)
        expected = [rounded(Fraction(float(value)), to, mode) for value in x]
        assert_same(apply(f"cvt.{mode}.{to}.{source} $0, $1", TYPES[to], x), expected)
    for to, source in itertools.product(["f16", "f32", "f64"], ["s16", "s32", "u32", "s64", "u64"]):
        x = np.frombuffer(np.random.default_rng(2).bytes(512), f"{source[0].replace('s', 'i')}{int(source[1:]) // 8}")
        expected = [rounded(Fraction(int(value)), to, mode) for value in x]
        assert_same(apply(f"cvt.{mode}.{to}.{source} $0, $1", TYPES[to], x), expected)


@pytest.mark.parametrize(
    ("mode", "function"), [("rni", np.rint), ("rzi", np.trunc), ("rmi", np.floor), ("rpi", np.ceil)]
)
@pytest.mark.parametrize("name", ["f16", "f32", "f64"])
def test_rounding_to_integers(name, mode, function):
    x = np.concatenate([numbers(name, 3), np.arange(-4, 4, 0.25).astype(TYPES[name]), specials(name)[0]])
    assert_same(apply(f"cvt.{mode}.{name}.{name} $0, $1", x.dtype, x), function(x))
    for to, kind in [("s16", np.int16), ("s32", np.int32), ("u32", np.uint32), ("s64", np.int64), ("u64", np.uint64)]:
        info = np.iinfo(kind)
        nan = (info.min or info.max // 2 + 1) if "64" in name + to else 0
        expected = [int(min(max(v, info.min), info.max)) if v == v else nan for v in function(x).tolist()]
        assert apply(f"cvt.{mode}.{to}.{name} $0, $1", kind, x).tolist() == expected


def test_tf32():
    x = np.float32([1 + 2**-11, -1 - 2**-11, 1 + 2**-11 - 2**-23, 1 + 3 * 2**-11, np.inf, np.nan, 3.4028e38])
    away = [1 + 2**-10, -1 - 2**-10, 1, 1 + 2**-9]
    largest = (2 - 2**-10) * 2.0**127
    assert_same(apply("cvt.rna.tf32.f32 $0, $1", np.float32, x), [*away, np.inf, np.nan, np.inf])
    assert_same(apply("cvt.rna.satfinite.tf32.f32 $0, $1", np.float32, x), [*away, largest, np.nan, largest])
    assert_same(apply("cvt.rn.tf32.f32 $0, $1", np.float32, x[:4], sm=90), [1, -1, 1, 1 + 2**-9])


@pytest.mark.parametrize("name", ["f16", "bf16"])
@pytest.mark.parametrize("opcode", ["add", "sub", "fma"])
def test_mixed_precision(opcode, name, capfd):
    arity, function = EXACT[opcode]
    inputs = [*(numbers(name, seed) for seed in range(arity - 1)), numbers("f32", 7)]
    exact = [function(*(Fraction(float(x)) for x in case)) for case in zip(*inputs, strict=True)]
    operands = ", ".join(f"${i}" for i in range(arity + 1))

    def mixed(modifiers, sm=100):
        return apply(f"{opcode}.{modifiers}.f32.{name} {operands}", np.float32, *inputs, sm=sm)

    for mode in ROUNDINGS:
        assert_same(mixed(mode), [rounded(value, "f32", mode) for value in exact])
    np.testing.assert_array_equal(mixed("rn.sat"), np.clip(mixed("rn"), 0, 1))
    with pytest.raises(DriverError):
        mixed("rn", sm=90)
    assert "needs sm_100" in capfd.readouterr().err
