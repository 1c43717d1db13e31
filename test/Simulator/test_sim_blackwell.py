"""Tensor memory, its products and faults, and the block-scaled products of sm_120f."""

import ml_dtypes
import numpy as np
import pytest
from sim_driver import run
from test_sim_hopper import INIT, MEET, TYPES, fetch, place, wait

DECLARED = ".shared .align 8 .b64 full; .shared .align 8 .b64 empty; .shared .align 4 .b32 slot;"
B200 = {"sm": "100f", "version": "8.8", "block": 128, "shared": 40960, "before": DECLARED}
BEFORE, AFTER = "tcgen05.fence::before_thread_sync;", "tcgen05.fence::after_thread_sync;"
HAND_OVER = f"{BEFORE} bar.sync 0; {AFTER}"
#: Of each kind: its name and the codes of its types.
KINDS = {"f16": ("f16", 0), "bf16": ("f16", 1), "tf32": ("tf32", 2), "e4m3": ("f8f6f4", 0), "e5m2": ("f8f6f4", 1)}
KINDS |= {"u8": ("i8", 0), "s8": ("i8", 1)}


def with_columns(body, group=1, frees=True):
    """%base is the address of 128 columns, and %mine that of the warp's lanes in them."""
    own = f"cta_group::{group}.sync.aligned"
    meet = f"{BEFORE} {MEET} {AFTER}" if group == 2 else HAND_OVER
    return f""".reg .b32 %base, %mine, %c<64>; {INIT} setp.lt.u32 %p2, %t, 32;
    @%p2 tcgen05.alloc.{own}.shared::cta.b32 [slot], 128; {meet}
    ld.shared.b32 %base, [slot]; and.b32 %r0, %t, 96; mad.lo.u32 %mine, %r0, 65536, %base;
    {body} {meet} {f"@%p2 tcgen05.dealloc.{own}.b32 %base, 128;" * frees}"""


def registers(count):
    return f"{{{', '.join(f'%c{i}' for i in range(count))}}}"


def to_columns(count, buffer, first=0):
    """Each thread has a row of the buffer."""
    loads = "".join(f"ld.global.b32 %c{i}, [%d3+{4 * i}];" for i in range(count))
    return f"""mad.wide.u32 %d3, %i, {4 * count}, %arg{buffer}; {loads} add.u32 %r1, %mine, {first};
    tcgen05.st.sync.aligned.32x32b.x{count}.b32 [%r1], {registers(count)}; tcgen05.wait::st.sync.aligned;"""


def from_columns(count, buffer, shape=None, suffix=""):
    stores = "".join(f"st.global.b32 [%d3+{4 * i}], %c{i};" for i in range(count))
    return f"""tcgen05.ld.sync.aligned.{shape or f"32x32b.x{count}"}.b32 {registers(count)}, [%mine]{suffix};
    tcgen05.wait::ld.sync.aligned; mad.wide.u32 %d3, %i, {4 * count}, %arg{buffer}; {stores}"""


@pytest.mark.parametrize(
    ("shape", "suffix", "lane", "column"),
    [
        ("16x64b.x4", "", lambda t, r: t // 4 + t % 2 * 8, lambda t, r: 2 * r + t // 2 % 2),
        ("16x128b.x2", "", lambda t, r: t // 4 + r % 2 * 8, lambda t, r: t % 4 + r // 2 * 4),
        ("16x256b.x1", "", lambda t, r: t // 4 + r // 2 * 8, lambda t, r: t % 4 * 2 + r % 2),
        ("16x32bx2.x4", ", 4", lambda t, r: t % 16, lambda t, r: t // 16 * 4 + r),
    ],
)
def test_shapes_of_loads(shape, suffix, lane, column):
    stored, loaded = np.arange(1024, dtype=np.uint32).reshape(4, 32, 8), np.zeros((4, 32, 4), np.uint32)
    run(with_columns(to_columns(8, 0) + from_columns(4, 1, shape, suffix)), stored, loaded, **B200)
    thread, number = np.indices((32, 4))
    np.testing.assert_array_equal(loaded, stored[:, lane(thread, number), column(thread, number)])


def test_a_packing_load_takes_the_low_halves_of_two_columns():
    stored, loaded = np.arange(1024, dtype=np.uint32).reshape(128, 8) * 0x10001, np.zeros((128, 4), np.uint32)
    run(with_columns(to_columns(8, 0) + from_columns(4, 1, "32x32b.x4.pack::16b")), stored, loaded, **B200)
    np.testing.assert_array_equal(loaded.view(np.uint16), stored.astype(np.uint16))


def described(memory, start, matrix, span=32, transposed=False):
    """Blackwell's descriptors have a version, and one more bit for the swizzle, below the others."""
    return place(memory, start, matrix, span, transposed) | 1 << 46


def start_product(operands, kind, group=1, waits=True):
    """The operands may name the descriptors of A and B as %d1 and %d2."""
    commit = f"tcgen05.commit.cta_group::{group}.mbarrier::arrive::one.shared::cluster"
    commit += ".multicast::cluster.b64 [empty], 3;" if group == 2 else ".b64 [empty];"
    return f"""setp.eq.u32 %p3, %i, 0; setp.eq.u32 %p4, 0, 0;
    @%p3 tcgen05.mma.cta_group::{group}.kind::{kind} [%base], {operands}, %p4; @%p3 {commit}
    {f"{wait('empty')} {AFTER}" * waits}"""


def with_operands(memory, descriptors):
    """Each block loads its own part of buffer 0."""
    size = memory.shape[-1]
    return f"""mad.wide.u32 %arg0, %b, {size}, %arg0; {fetch(size)} {wait()} and.b32 %r0, %s, 0x3ffff;
    shr.u32 %r0, %r0, 4; cvt.u64.u32 %d0, %r0;
    add.u64 %d1, %d0, {descriptors[0]}; add.u64 %d2, %d0, {descriptors[1]};"""


def check_product(a_type, b_type, n=32, span=32, transposed=(0, 0), a_in_columns=False, group=1):
    rng, (kind, a_code), b_code = np.random.default_rng(n), KINDS[a_type], KINDS[b_type][1]
    k, result = 32 // np.dtype(TYPES[a_type]).itemsize, np.int32 if kind == "i8" else np.float32
    a, b = (
        rng.integers(0 if name == "u8" else -4, 5, (rows, k)) for name, rows in [(a_type, 128 * group), (b_type, n)]
    )
    initial = rng.integers(-9, 9, (128 * group, 64)).astype(result)
    memory, d = np.zeros((group, 40960), np.uint8), initial.copy()
    for own, rows, columns in zip(memory, np.split(a, group), np.split(b, group), strict=True):
        descriptors = [
            described(own, start, matrix.astype(TYPES[name]), span, flag)
            for start, matrix, name, flag in zip((0, 20480), (rows, columns), (a_type, b_type), transposed, strict=True)
        ]
    form = 8 * group << 24 | n // 8 << 17 | transposed[1] << 16 | transposed[0] << 15 | b_code << 10 | a_code << 7
    form |= (2 if kind == "i8" else 1) << 4
    body = with_operands(memory, descriptors) + to_columns(64, 1) + to_columns(8, 2, first=64)
    body += f"add.u32 %r2, %base, 64; {BEFORE} {MEET if group == 2 else 'bar.sync 0;'} {AFTER}"
    body += start_product(f"{'[%r2]' if a_in_columns else '%d1'}, %d2, {form}", kind, group) + from_columns(64, 1)
    options = B200 | {"grid": group, "cluster": group if group > 1 else None} | ({"sm": "100a"} if kind == "i8" else {})
    run(with_columns(body, group), memory, d, a.astype(TYPES[a_type]), **options)
    np.testing.assert_array_equal(d, initial + np.pad(a @ b.T, [(0, 0), (0, 64 - n)]))


@pytest.mark.parametrize("span", [16, 32, 64, 128])
@pytest.mark.parametrize("transposed", [(0, 0), (0, 1), (1, 0)])
def test_product_layouts(span, transposed):
    check_product("bf16", "bf16", 64, span, transposed)


@pytest.mark.parametrize("group", [1, 2])
@pytest.mark.parametrize("a_in_columns", [False, True])
@pytest.mark.parametrize("types", ["f16 f16", "tf32 tf32", "e4m3 e5m2", "s8 u8"])
def test_product_types_alone_and_in_pairs(types, a_in_columns, group):
    check_product(*types.split(), a_in_columns=a_in_columns, group=group)


def scaled_operand(rng, rows, kind):
    """The codes of 32 bytes of K, four scales for each row, and the numbers when the scales start at byte 0."""
    if kind == "mxf8f6f4":
        codes = rng.integers(-4, 5, (rows, 32)).astype(ml_dtypes.float8_e4m3fn)
        numbers = codes.astype(np.float32)
    else:
        nibbles = rng.integers(0, 16, (rows, 64), np.uint8)
        codes, numbers = nibbles[:, ::2] | nibbles[:, 1::2] << 4, nibbles.view(ml_dtypes.float4_e2m1fn)
    scales = np.exp2(rng.integers(-2, 3, (rows, 4)))
    block = 16 if kind == "mxf4nvf4" else 32
    numbers = numbers.astype(np.float32) * scales.repeat(block, 1)[:, : numbers.shape[1]]
    element = ml_dtypes.float8_e4m3fn if kind == "mxf4nvf4" else ml_dtypes.float8_e8m0fnu
    return codes.view(np.uint8), scales.astype(element).view(np.uint8), numbers


@pytest.mark.parametrize(("kind", "block"), [("mxf8f6f4", 32), ("mxf4", 32), ("mxf4nvf4", 16)])
def test_block_scales_are_copied_to_tensor_memory(kind, block):
    rng, memory, d = np.random.default_rng(0), np.zeros(16384, np.uint8), np.zeros((128, 64), np.float32)
    (a, a_scales, lhs), (b, b_scales, rhs) = (scaled_operand(rng, 128, kind) for _ in "ab")
    descriptors = described(memory, 0, a), described(memory, 4096, b[:64])
    copies = ""
    for number, scales in enumerate((a_scales, b_scales)):
        tile = scales.reshape(4, 32, 4).transpose(1, 0, 2).reshape(32, 16)
        copies += f"""add.u64 %d4, %d0, {described(memory, 8192 + 512 * number, tile, 16)};
        add.u32 %r{4 + number}, %base, {64 + 4 * number};
        @%p0 tcgen05.cp.cta_group::1.32x128b.warpx4 [%r{4 + number}], %d4;"""
    form = 1 << 27 | (block == 32) << 23 | 8 << 17 | (kind != "mxf8f6f4") * (1 << 10 | 1 << 7)
    body = with_operands(memory, descriptors) + to_columns(64, 1) + HAND_OVER + copies
    body += start_product(f"%d1, %d2, {form}, [%r4], [%r5]", f"{kind}.block_scale.block{block}")
    run(with_columns(body + from_columns(64, 1)), memory, d, **B200)
    np.testing.assert_array_equal(d, lhs @ rhs[:64].T)


@pytest.mark.parametrize(
    ("kind", "form"),
    [
        ("mxf8f6f4", "scale_vec::1X.m16n8k32.row.col.f32.e4m3.e4m3.f32.ue8m0"),
        ("mxf4", "scale_vec::2X.m16n8k64.row.col.f32.e2m1.e2m1.f32.ue8m0"),
        ("mxf4nvf4", "scale_vec::4X.m16n8k64.row.col.f32.e2m1.e2m1.f32.ue4m3"),
    ],
)
def test_block_scaled_products_of_a_warp(kind, form):
    rng = np.random.default_rng(1)
    (a, a_scales, lhs), (b, b_scales, rhs) = (scaled_operand(rng, rows, kind) for rows in (16, 8))
    lanes = np.zeros((8, 4, 8), np.uint32)
    lanes[..., :4] = a.view(np.uint32).reshape(2, 8, 2, 4).transpose(1, 3, 2, 0).reshape(8, 4, 4)
    lanes[..., 4:6] = b.view(np.uint32).reshape(8, 2, 4).transpose(0, 2, 1)
    # The selectors below name the last two lanes of each four for A, and the second for B.
    lanes[:, 2:, 6], lanes[:, 1, 7] = a_scales.view(np.uint32).reshape(2, 8).T, b_scales.view(np.uint32)[:, 0]
    d = np.zeros((8, 4, 2, 2), np.float32)
    body = f"""mad.wide.u32 %d0, %t, 32, %arg0; ld.global.v4.b32 {{%r0, %r1, %r2, %r3}}, [%d0];
    ld.global.v4.b32 {{%r4, %r5, %r6, %r7}}, [%d0+16]; mov.b32 %r8, 0;
    mma.sync.aligned.kind::{kind}.block_scale.{form} {{%r9, %r10, %r11, %r12}}, {{%r0, %r1, %r2, %r3}}, {{%r4, %r5}},
      {{%r8, %r8, %r8, %r8}}, %r6, {{0, 1}}, %r7, {{0, 1}};
    mad.wide.u32 %d0, %t, 16, %arg1; st.global.v4.b32 [%d0], {{%r9, %r10, %r11, %r12}};"""
    run(body, lanes, d, sm="120f", version="8.8")
    np.testing.assert_array_equal(d.transpose(2, 0, 1, 3).reshape(16, 8), lhs @ rhs.T)


def test_rounding_to_fp4_and_to_exponents():
    x, out = np.float32(np.linspace(-8, 8, 129)), np.zeros((129, 2), np.uint16)
    body = """.reg .b8 %q; ld.global.f32 %r0, [%own0]; cvt.rn.satfinite.e2m1x2.f32 %q, %r0, %r0; cvt.u16.u8 %h0, %q;
    abs.f32 %r0, %r0; cvt.rp.satfinite.ue8m0x2.f32 %h1, %r0, %r0; st.global.v2.b16 [%own1], {%h0, %h1};"""
    run(body, x, out, **B200 | {"block": 129})
    np.testing.assert_array_equal(out[:, 0], 17 * x.clip(-6, 6).astype(ml_dtypes.float4_e2m1fn).view(np.uint8))
    exponents = np.ceil(np.log2(np.maximum(abs(x), 2.0**-127))) + 127
    np.testing.assert_array_equal(out[:, 1], 257 * exponents)


PRODUCT = f"%d1, %d2, {8 << 24 | 1 << 17 | 1 << 4}"


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        (start_product(PRODUCT, "f16") + from_columns(8, 1), ""),
        (start_product(PRODUCT, "f16", waits=False) + from_columns(8, 1) + wait("empty"), "tensor_memory_race"),
        (start_product(PRODUCT, "f16", waits=False) + wait("empty") + from_columns(8, 1), "missing_tcgen05_fence"),
        (start_product(PRODUCT, "f16", waits=False), "tensor_memory_race"),
        (start_product(f"%d1, %d2, {8 << 24 | 1 << 4}", "f16"), "invalid_operand"),
        ("add.u32 %mine, %mine, 124;" + from_columns(8, 1), "tensor_memory_out_of_bounds"),
        ("mov.b32 %mine, %base;" + from_columns(8, 1), "tensor_memory_out_of_bounds"),
        ("@%p2 tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [slot], 48;", "invalid_operand"),
    ],
    ids=["sound", "early load", "no fence", "early release", "no columns", "past the end", "other lanes", "size"],
)
def test_faults(fault, steps, expected):
    memory = np.zeros(8192, np.uint8)
    descriptors = [described(memory, start, np.zeros((128, 16), np.float16)) for start in (0, 4096)]
    body = with_columns(with_operands(memory, descriptors) + to_columns(8, 1) + HAND_OVER + steps)
    assert fault(body, memory, np.zeros((128, 8), np.uint32), **B200).partition(":")[0] == expected


def test_columns_must_be_freed(fault):
    assert fault(with_columns("", frees=False), **B200).startswith("tensor_memory_not_freed")


def test_a_matrix_of_fp4_is_loaded_into_bytes():
    memory, loaded = np.random.default_rng(0).integers(0, 256, (8, 16), np.uint8), np.zeros((8, 16), np.uint8)
    body = f"""{INIT} {fetch(128)} {wait()} mad.lo.u32 %r0, %t, 16, %s;
    ldmatrix.sync.aligned.m8n16.x1.shared.b8x16.b4x16_p64 {{%r1}}, [%r0]; st.global.b32 [%own1], %r1;"""
    run(body, memory, loaded, **B200 | {"block": 32})
    np.testing.assert_array_equal(loaded, np.stack([memory[:, :8] & 15, memory[:, :8] >> 4], -1).reshape(8, 16))


def test_a_range_of_registers_does_not_define_its_stem():
    out = np.zeros(32, np.uint32)
    run(".reg .b32 a, a<2>; mov.b32 a, 1; mov.b32 a1, 2; add.u32 a0, a, a1; st.global.b32 [%own0], a0;", out)
    assert (out == 3).all()
