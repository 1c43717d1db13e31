"""Integer instructions against Python's unbounded integers."""

import itertools

import numpy as np
import pytest
from sim_driver import apply

INTEGERS = ["u16", "u32", "u64", "s16", "s32", "s64"]


def bits_of(name):
    return int(name[1:])


def wrap(value, name):
    value %= 1 << bits_of(name)
    return value - (1 << bits_of(name)) if name[0] == "s" and value >> bits_of(name) - 1 else value


def dtype_of(name):
    return bool if name == "pred" else np.dtype(f"{'i' if name[0] == 's' else 'u'}{bits_of(name) // 8}")


def samples(name):
    if name == "count":
        return [0, 1, 5, 15, 16, 17, 31, 32, 33, 63, 64, 200, 256 + 3]
    top = 1 << bits_of(name) - 1
    return [wrap(v, name) for v in (0, 1, 3, -1, -7, top, top - 1, 0x9E3779B97F4A7C15, 0x61C8864680B583EB)]


def check(instruction, result, sources, function, **options):
    """Tries every combination of the samples of the source types; `count` is a u32 shift count."""
    cases = list(itertools.product(*map(samples, sources)))
    types = [dtype_of("u32" if name == "count" else name) for name in sources]
    columns = [np.array(column, kind) for column, kind in zip(zip(*cases, strict=True), types, strict=True)]
    if "$" not in instruction:
        instruction += " " + ", ".join(f"${i}" for i in range(len(sources) + 1))
    expected = [function(*case) if result == "pred" else wrap(function(*case), result) for case in cases]
    assert apply(instruction, dtype_of(result), *columns, **options).tolist() == expected


def clamp(value, name):
    low = -(1 << bits_of(name) - 1) if name[0] == "s" else 0
    return min(max(value, low), low + (1 << bits_of(name)) - 1)


def quotient(a, b):
    return abs(a) // abs(b) * (-1 if (a < 0) != (b < 0) else 1)


@pytest.mark.parametrize("t", INTEGERS)
def test_arithmetic(t):
    n = bits_of(t)
    check(f"add.{t}", t, [t, t], lambda a, b: a + b)
    check(f"sub.{t}", t, [t, t], lambda a, b: a - b)
    check(f"mul.lo.{t}", t, [t, t], lambda a, b: a * b)
    check(f"mul.hi.{t}", t, [t, t], lambda a, b: a * b >> n)
    check(f"mad.lo.{t}", t, [t, t, t], lambda a, b, c: a * b + c)
    check(f"mad.hi.{t}", t, [t, t, t], lambda a, b, c: (a * b >> n) + c)
    check(f"div.{t}", t, [t, t], lambda a, b: quotient(a, b) if b else -1)
    check(f"rem.{t}", t, [t, t], lambda a, b: a - quotient(a, b) * b if b else -1)
    check(f"min.{t}", t, [t, t], min)
    check(f"max.{t}", t, [t, t], max)
    check(f"sad.{t}", t, [t, t, t], lambda a, b, c: abs(a - b) + c)
    check(f"shr.{t}", t, [t, "count"], lambda a, b: a >> b)
    if t[0] == "s":
        check(f"neg.{t}", t, [t], lambda a: -a)
        check(f"abs.{t}", t, [t], abs)
    if n < 64:
        wide = f"{t[0]}{2 * n}"
        check(f"mul.wide.{t}", wide, [t, t], lambda a, b: a * b)
        check(f"mad.wide.{t}", wide, [t, t, wide], lambda a, b, c: a * b + c)


def test_saturation():
    s = "s32"
    check("add.sat.s32", s, [s, s], lambda a, b: clamp(a + b, s))
    check("sub.sat.s32", s, [s, s], lambda a, b: clamp(a - b, s))
    check("mad.hi.sat.s32", s, [s, s, s], lambda a, b, c: clamp((a * b >> 32) + c, s))
    check("max.relu.s32", s, [s, s], lambda a, b: max(a, b, 0), sm=90)


@pytest.mark.parametrize("t", ["u", "s"])
def test_parts_of_words(t):
    def parts(value, n):
        return [wrap(value >> shift, f"{t}{n}") for shift in range(0, 32, n)]

    def dot(a, b):
        return sum(x * y for x, y in zip(a, b, strict=True))

    def pairwise(function):
        return lambda a, b: dot(
            [function(*p) % 65536 for p in zip(parts(a, 16), parts(b, 16), strict=True)], [1, 65536]
        )

    w = f"{t}32"
    check(f"mul24.lo.{w}", w, [w, w], lambda a, b: parts(a, 24)[0] * parts(b, 24)[0])
    check(f"mad24.hi.{w}", w, [w, w, w], lambda a, b, c: (parts(a, 24)[0] * parts(b, 24)[0] >> 16) + c)
    check(f"dp4a.{w}.{w}", w, [w, w, w], lambda a, b, c: dot(parts(a, 8), parts(b, 8)) + c)
    check(f"dp2a.hi.{w}.{w}", w, [w, w, w], lambda a, b, c: dot(parts(a, 16), parts(b, 8)[2:]) + c)
    check(f"add.{t}16x2", w, [w, w], pairwise(int.__add__), sm=90)
    check(f"min.{t}16x2", w, [w, w], pairwise(min), sm=90)


@pytest.mark.parametrize(
    ("low", "high", "function"),
    [
        ("add.cc.u32 %r10, %r10, %r12", "addc.u32 %r11, %r11, %r13", lambda a, b: a + b),
        ("sub.cc.u32 %r10, %r10, %r12", "subc.u32 %r11, %r11, %r13", lambda a, b: a - b),
        ("sub.cc.u32 %r10, %r10, %r12", "addc.u32 %r11, 0, 0", lambda a, b: a % 2**32 - b % 2**32 + 2**32),
        (
            "mad.lo.cc.u32 %r10, %r12, %r13, %r10",
            "madc.hi.u32 %r11, %r12, %r13, %r11",
            lambda a, b: a + b % 2**32 * (b >> 32),
        ),
    ],
)
def test_carry_chain(low, high, function):
    text = f"mov.b64 {{%r10, %r11}}, $1; mov.b64 {{%r12, %r13}}, $2; {low}; {high}; mov.b64 $0, {{%r10, %r11}}"
    check(text, "u64", ["u64", "u64"], function)


@pytest.mark.parametrize("t", ["b16", "b32", "b64"])
def test_logic(t):
    check(f"and.{t}", t, [t, t], lambda a, b: a & b)
    check(f"or.{t}", t, [t, t], lambda a, b: a | b)
    check(f"xor.{t}", t, [t, t], lambda a, b: a ^ b)
    check(f"not.{t}", t, [t], lambda a: ~a)
    check(f"cnot.{t}", t, [t], lambda a: int(a == 0))
    check(f"shl.{t}", t, [t, "count"], lambda a, b: a << b)


@pytest.mark.parametrize("n", [32, 64])
def test_bit_fields(n):
    def extract(a, start, length, signed):
        start, length = start % 256, length % 256
        return wrap(a >> start, f"{'s' if signed else 'u'}{length}") if length else 0

    def insert(field, base, start, length):
        place = (1 << length % 256) - 1 << start % 256
        return field << start % 256 & place | base & ~place

    b, u, s = f"b{n}", f"u{n}", f"s{n}"
    check(f"bfe.{u}", u, [u, "count", "count"], lambda *x: extract(*x, False))
    check(f"bfe.{s}", s, [s, "count", "count"], lambda *x: extract(*x, True))
    check(f"bfi.{b}", b, [b, b, "count", "count"], insert)
    check(f"popc.{b}", "u32", [b], int.bit_count)
    check(f"clz.{b}", "u32", [b], lambda a: n - a.bit_length())
    check(f"brev.{b}", b, [b], lambda a: int(f"{a:0{n}b}"[::-1], 2))
    check(f"bfind.{s}", "u32", [s], lambda a: max(a, ~a).bit_length() - 1)
    check(f"bfind.shiftamt.{u}", "u32", [u], lambda a: n - a.bit_length() if a else -1)


@pytest.mark.parametrize(("mode", "limit"), [("wrap", lambda n: n % 32), ("clamp", lambda n: min(n, 32))])
def test_counts(mode, limit):
    w = "b32"
    check(f"shf.l.{mode}.b32", w, [w, w, "count"], lambda a, b, n: (b << 32 | a) << limit(n) >> 32)
    check(f"shf.r.{mode}.b32", w, [w, w, "count"], lambda a, b, n: (b << 32 | a) >> limit(n))
    check(f"bmsk.{mode}.b32", w, ["count", "count"], lambda a, b: (1 << limit(b)) - 1 << limit(a))
    check(f"szext.{mode}.s32", w, [w, "count"], lambda a, n: wrap(a, f"s{limit(n)}") if limit(n) else 0)


def test_find_nth_bit():
    start, offset = np.array([3, 3, 3, 2, 2, 2, 30], np.uint32), np.array([1, -1, 0, 0, 2, -2, 2], np.int32)
    found = apply("fns.b32 $0, 0xaaaaaaaa, $1, $2", np.int32, start, offset)
    assert found.tolist() == [3, 3, 3, -1, 5, -1, -1]


def test_lookup_logic():
    for function in (lambda a, b, c: a & b ^ c, lambda a, b, c: (a | ~b) & c, lambda a, b, c: ~a ^ b | a & c):
        check(f"lop3.b32 $0, $1, $2, $3, {function(0xF0, 0xCC, 0xAA) & 255}", "b32", ["b32"] * 3, function)


def test_permute():
    def permute(a, b, selectors):
        source = (b << 32 | a).to_bytes(8, "little")
        nibbles = [selectors >> shift & 15 for shift in (0, 4, 8, 12)]
        return int.from_bytes([source[n] if n < 8 else 255 * (source[n - 8] >> 7) for n in nibbles], "little")

    check("prmt.b32", "b32", ["b32"] * 3, permute)
    modes = {
        "f4e": lambda c, i: c + i,
        "b4e": lambda c, i: (c - i) % 8,
        "rc8": lambda c, i: c,
        "ecl": max,
        "ecr": min,
        "rc16": lambda c, i: c % 2 * 2 + i % 2,
    }
    for mode, pick in modes.items():
        got = apply(f"prmt.b32.{mode} $0, 0x03020100, 0x07060504, $1", np.uint32, np.arange(4, dtype=np.uint32))
        assert got.view(np.uint8).tolist() == [pick(c, i) for c in range(4) for i in range(4)]


@pytest.mark.parametrize("t", INTEGERS)
def test_comparisons(t):
    names = {"eq": "eq", "ne": "ne", "lt": "lt", "le": "le", "gt": "gt", "ge": "ge"}
    if t[0] == "u":
        names |= {"lo": "lt", "ls": "le", "hi": "gt", "hs": "ge"}
    for name, method in names.items():
        check(f"setp.{name}.{t}", "pred", [t, t], getattr(int, f"__{method}__"))
    check(f"set.lt.u32.{t}", "u32", [t, t], lambda a, b: -(a < b))
    check(f"set.lt.f32.{t}", "u32", [t, t], lambda a, b: 0x3F800000 * (a < b))
    check(f"slct.{t}.s32", t, [t, t, "s32"], lambda a, b, c: a if c >= 0 else b)
    text = f"setp.gt.{t} %p7, $3, 1; setp.lt.xor.{t} %p8|$0, $1, $2, !%p7"
    check(text, "pred", [t, t, t], lambda a, b, c: (a >= b) != (c <= 1))


@pytest.mark.parametrize("to", ["u8", "s8", *INTEGERS])
def test_conversions(to):
    register = to if bits_of(to) > 8 else f"{to[0]}16"
    for source in INTEGERS:
        check(f"cvt.{to}.{source}", register, [source], lambda a: wrap(a, to))
        if any(clamp(v, to) != v for v in samples(source)):
            check(f"cvt.sat.{to}.{source}", register, [source], lambda a: clamp(a, to))
    check(f"cvt.{to}.s8", register, ["u16"], lambda a: wrap(wrap(a, "s8"), to))


def test_packing():
    s = "s32"
    check("cvt.pack.sat.s16.s32", s, [s, s], lambda a, b: clamp(a, "s16") << 16 | clamp(b, "s16") & 65535)
    check("cvt.pack.sat.u8.s32.b32", s, [s, s, s], lambda a, b, c: c << 16 | clamp(a, "u8") << 8 | clamp(b, "u8"))
    text = "mov.b64 {%h4, %h5, _, %h7}, $1; mov.b32 %r9, {%h7, %h4}; mov.b64 $0, {%r9, %r9}"
    check(text, "u64", ["u64"], lambda a: (a >> 48 | (a & 65535) << 16) * (2**32 + 1))
