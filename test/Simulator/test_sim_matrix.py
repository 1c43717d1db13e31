"""Tensor-core instructions against NumPy, with fragments laid out by the ISA's formulas."""

import os
import subprocess
import sys
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
from sim_driver import run

FLOATS = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "tf32": np.float32,
    "f32": np.float32,
    "f64": np.float64,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
}
LANE = np.arange(32)[:, None]
GROUP, MEMBER = LANE // 4, LANE % 4


def bits_of(name):
    return 8 * np.dtype(FLOATS[name]).itemsize if name in FLOATS else int(name[1:])


def random_matrix(rng, name, shape):
    if name in FLOATS:
        return rng.integers(-6, 7, shape) / 2
    low = -(1 << bits_of(name) - 1) if name[0] == "s" else 0
    return rng.integers(low, low + (1 << min(bits_of(name), 20)), shape)


def registers(elements, name):
    """Packs each lane's elements into its registers, the first in the low bits."""
    if name in FLOATS:
        return np.ascontiguousarray(elements, FLOATS[name]).view(np.uint64 if name == "f64" else np.uint32)
    bits = bits_of(name)
    fields = (elements % (1 << bits)).reshape(32, -1, 32 // bits)
    return (fields << np.arange(0, 32, bits)).sum(axis=2).astype(np.uint32)


def multiply(opcode, a, b, c):
    """Runs an mma on the registers of each lane and returns those of D."""
    size, lines, lists, first = a.itemsize, [], [], 0
    for n, operand in enumerate((a, b, c)):
        names = [f"%{'d' if size == 8 else 'r'}{first + i}" for i in range(operand.shape[1])]
        first += len(names)
        lines.append(f"mad.wide.u32 %own{n}, %t, {size * len(names)}, %arg{n};")
        lines += [f"ld.global.b{8 * size} {name}, [%own{n}+{size * i}];" for i, name in enumerate(names)]
        lists.append("{" + ", ".join(names) + "}")
    lines.append(f"mma.sync.aligned.{opcode} {lists[2]}, {', '.join(lists)};")
    lines += [f"st.global.b{8 * size} [%own2+{size * i}], {name};" for i, name in enumerate(names)]
    run("\n".join(lines), a, b, c, sm=90)
    return c


def product(a, b, c, types, suffix="", prefix=""):
    """Returns the registers of D, and a function that lays out a matrix in the same way."""
    (m, k), (a_type, b_type, c_type) = a.shape, types
    per_word, halves = max(32 // bits_of(a_type), 1), m // 8
    i = np.arange(m * k // 32)
    word = i // per_word
    a = a[GROUP + 8 * (word % halves), (word // halves * 4 + MEMBER) * per_word + i % per_word]
    i = np.arange(k // 4)
    b = b[(i // per_word * 4 + MEMBER) * per_word + i % per_word, GROUP]

    def accumulator(matrix):
        i = np.arange(m // 4)
        return registers(matrix[GROUP + i // 2 * 8, 2 * MEMBER + i % 2], c_type)

    opcode = f"m{m}n8k{k}.row.col{prefix}.{c_type}.{a_type}.{b_type}.{c_type}{suffix}"
    return multiply(opcode, registers(a, a_type), registers(b, b_type), accumulator(c)), accumulator


SHAPES = [
    *[(16, k, "f16", "f16", c) for k in (8, 16) for c in ("f16", "f32")],
    *[(16, k, "bf16", "bf16", "f32") for k in (8, 16)],
    *[(16, k, "tf32", "tf32", "f32") for k in (4, 8)],
    *[(16, 32, a, b, "f32") for a in ("e4m3", "e5m2") for b in ("e4m3", "e5m2")],
    (16, 16, "e4m3", "e5m2", "f16"),
    *[(m, k, "f64", "f64", "f64") for m, k in [(8, 4), (16, 4), (16, 8), (16, 16)]],
    *[(m, k, a, "s8", "s32") for m, k in [(8, 16), (16, 16), (16, 32)] for a in ("s8", "u8")],
    *[(m, k, "s4", "u4", "s32") for m, k in [(8, 32), (16, 32), (16, 64)]],
    *[(m, k, "b1", "b1", "s32") for m, k in [(8, 128), (16, 128), (16, 256)]],
]


@pytest.mark.parametrize("shape", SHAPES, ids=lambda shape: "-".join(map(str, shape)))
def test_product(shape):
    m, k, *types = shape
    rng = np.random.default_rng(k)
    a, b, c = (random_matrix(rng, name, size) for name, size in zip(types, [(m, k), (k, 8), (m, 8)], strict=True))
    got, laid_out = product(a, b, c, types, ".and.popc" if types[0] == "b1" else "")
    np.testing.assert_array_equal(got, laid_out(a @ b + c))
    if types[0] == "b1":
        got, laid_out = product(a, b, c, types, ".xor.popc")
        np.testing.assert_array_equal(got, laid_out((a[:, :, None] ^ b).sum(axis=1) + c))


def test_integer_overflow_wraps_or_saturates():
    a, b, c = np.full((8, 16), 100), np.full((16, 8), 100), np.full((8, 8), 2**31 - 5)
    got, laid_out = product(a, b, c, ["s8", "s8", "s32"])
    np.testing.assert_array_equal(got, laid_out(a @ b + c))
    got, _ = product(a, b, c, ["s8", "s8", "s32"], prefix=".satfinite")
    assert (got == 2**31 - 1).all()


def test_tf32_truncates():
    got, _ = product(np.full((16, 8), 1 + 2**-10 - 2**-23), np.ones((8, 8)), np.zeros((16, 8)), ["tf32", "tf32", "f32"])
    assert (got.view(np.float32) == 8).all()


@pytest.mark.parametrize("name", ["f16", "bf16", "e4m3", "e5m2"])
def test_subnormal_and_special_inputs(name):
    k, info = 256 // bits_of(name), ml_dtypes.finfo(FLOATS[name])
    a = np.zeros((16, k))
    a[:4, 0] = [float(info.smallest_subnormal), -float(info.max), np.nan, np.nan if name == "e4m3" else np.inf]
    got, laid_out = product(a, np.ones((k, 8)), np.zeros((16, 8)), [name, name, "f32"])
    np.testing.assert_array_equal(got.view(np.float32), laid_out(a[:, :1].repeat(8, axis=1)).view(np.float32))


@pytest.mark.parametrize("c_type", ["f16", "f32"])
@pytest.mark.parametrize(("a_layout", "b_layout"), [("row", "col"), ("col", "row")])
def test_four_products_in_quad_pairs(a_layout, b_layout, c_type):
    rng = np.random.default_rng(0)
    a, b, c = (random_matrix(rng, "f16", (4, *size)) for size in [(8, 4), (4, 8), (8, 8)])
    pair, upper, i, j = LANE // 4 % 4, LANE // 16 * 4, np.arange(4), np.arange(8)
    a_part = a[pair, MEMBER + upper, i] if a_layout == "row" else a[pair, i + upper, MEMBER]
    b_part = b[pair, i, MEMBER + upper] if b_layout == "col" else b[pair, MEMBER, i + upper]
    place = (pair, MEMBER + upper, j)
    if c_type == "f32":
        place = (pair, (LANE & 1) + (j & 2) + upper, (j & 4) + (LANE & 2) + (j & 1))
    opcode = f"m8n8k4.{a_layout}.{b_layout}.{c_type}.f16.f16.{c_type}"
    got = multiply(opcode, registers(a_part, "f16"), registers(b_part, "f16"), registers(c[place], c_type))
    np.testing.assert_array_equal(got, registers((a @ b + c)[place], c_type))


@pytest.mark.parametrize("count", [1, 2, 4])
@pytest.mark.parametrize("trans", ["", ".trans"])
def test_load_and_store_matrices(count, trans):
    rows = np.arange(256, dtype=np.uint16).reshape(32, 8)
    loaded, stored = np.zeros((32, 4, 2), np.uint16), np.zeros_like(rows)
    fragments = "{" + ", ".join(f"%r{i}" for i in range(count)) + "}"
    body = f"""
    mad.wide.u32 %d0, %t, 16, %arg0; mad.wide.u32 %d1, %t, 16, %arg1; mad.wide.u32 %d2, %t, 16, %arg2;
    mad.lo.u32 %r8, %t, 16, %s; xor.b32 %r9, %r8, 0x50;
    ld.global.v4.b32 {{%r0, %r1, %r2, %r3}}, [%d0]; st.shared.v4.b32 [%r8], {{%r0, %r1, %r2, %r3}};
    bar.warp.sync -1;
    ldmatrix.sync.aligned.m8n8.x{count}{trans}.shared.b16 {fragments}, [%r9];
    st.global.v4.b32 [%d1], {{%r0, %r1, %r2, %r3}};
    bar.warp.sync -1;
    stmatrix.sync.aligned.m8n8.x{count}{trans}.shared.b16 [%r8], {fragments};
    bar.warp.sync -1;
    ld.shared.v4.b32 {{%r0, %r1, %r2, %r3}}, [%r8]; st.global.v4.b32 [%d2], {{%r0, %r1, %r2, %r3}};"""
    run(body, rows, loaded, stored, shared=512, sm=90)
    matrices = rows[np.arange(32) ^ 5].reshape(4, 8, 8)[:count]
    np.testing.assert_array_equal(stored[: 8 * count], matrices.reshape(-1, 8))
    expected = (matrices.transpose(0, 2, 1) if trans else matrices).reshape(count, 32, 2)
    np.testing.assert_array_equal(loaded[:, :count], expected.transpose(1, 0, 2))


def test_move_matrix():
    matrix = np.arange(64, dtype=np.uint16).reshape(8, 8)
    moved = matrix.copy()
    run("ld.b32 %r0, [%own0]; movmatrix.sync.aligned.m8n8.trans.b16 %r0, %r0; st.b32 [%own0], %r0;", moved)
    np.testing.assert_array_equal(moved, matrix.T)


@pytest.mark.parametrize("vectors", ["sse2", "avx2"])
def test_older_hosts(vectors):
    """The choice of vectors is made once in a process, so these tests run again in another."""
    here = Path(__file__)
    tests = [f"{here}::test_product", here.with_name("test_sim_integer.py"), here.with_name("test_sim_warps.py")]
    tests.append(f"{here.with_name('test_sim_float.py')}::test_correct_rounding")
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", *tests]
    done = subprocess.run(command, env=os.environ | {"RADDLE_SIM_VECTORS": vectors}, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout
