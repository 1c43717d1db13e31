"""The simulator runs the tensor-memory code that Gluon writes, in forms that no corpus has.

Gluon's layouts and descriptors are proven on hardware, so they judge the simulator's reading of the ISA.
"""

import numpy as np
import pytest
import torch
from mx_formats import draw
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.nvidia import blackwell as bw

from bench.offline.triton_offline import Launch

FP8 = torch.float8_e4m3fn


@pytest.fixture(autouse=True)
def environment(monkeypatch, tmp_path):
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    monkeypatch.setenv("RADDLE_SIM_CHECKS", "on")


@gluon.jit
def places(ROWS: gl.constexpr, COLS: gl.constexpr, layout: gl.constexpr):
    rows, cols = gl.arange(0, ROWS, gl.SliceLayout(1, layout)), gl.arange(0, COLS, gl.SliceLayout(0, layout))
    return rows[:, None] * COLS + cols[None, :]


@gluon.jit
def in_shared(matrix, ROWS: gl.constexpr, COLS: gl.constexpr, layout: gl.constexpr):
    blocked: gl.constexpr = gl.BlockedLayout([1, 1], [4, 8], [4, 1], [1, 0], layout.cga_layout)
    values = gl.load(matrix + places(ROWS, COLS, blocked))
    return gl.allocate_shared_memory(values.dtype, [ROWS, COLS], layout, values)


@gluon.jit
def in_columns(matrix, ROWS: gl.constexpr, COLS: gl.constexpr, layout: gl.constexpr, SHAPE: gl.constexpr, CGA):
    registers: gl.constexpr = bw.get_tmem_reg_layout(matrix.dtype.element_ty, (ROWS, COLS), layout, 4, SHAPE, CGA)
    values = gl.load(matrix + places(ROWS, COLS, registers))
    return bw.allocate_tensor_memory(values.dtype, [ROWS, COLS], layout, values)


@gluon.jit
def product(
    a, b, d, a_scales, b_scales, M: gl.constexpr, N: gl.constexpr, K: gl.constexpr, A: gl.constexpr, B: gl.constexpr,
    D: gl.constexpr, STORE: gl.constexpr, LOAD: gl.constexpr, CGA: gl.constexpr, BLOCKS: gl.constexpr,
    TYPE: gl.constexpr,
):  # fmt: skip
    is_shared: gl.constexpr = isinstance(A, gl.NVMMASharedLayout)
    lhs = in_shared(a, M, K, A) if is_shared else in_columns(a, M, K, A, STORE, CGA)
    rhs, sums = in_shared(b, N, K, B).permute((1, 0)), in_columns(d, M, N, D, STORE, CGA)
    if a_scales is not None:
        left = in_columns(a_scales, M, BLOCKS, bw.TensorMemoryScalesLayout(), "32x32b", CGA)
        right = in_columns(b_scales, N, BLOCKS, bw.TensorMemoryScalesLayout(), "32x32b", CGA)
    done = bw.mbarrier.allocate_mbarrier()
    bw.mbarrier.init(done, 1)
    bw.fence_async_shared(cluster=len(CGA) > 0)
    if len(CGA) > 0:
        bw.mbarrier.fence_init_release_cluster()
        gl.nvidia.hopper.cluster.arrive()
        gl.nvidia.hopper.cluster.wait()
    if a_scales is None:
        bw.tcgen05_mma(lhs, rhs, sums, mbarriers=[done])
    else:
        bw.tcgen05_mma_scaled(lhs, rhs, sums, left, right, TYPE, TYPE, mbarriers=[done])
    bw.mbarrier.wait(done, 0)
    registers: gl.constexpr = bw.get_tmem_reg_layout(d.dtype.element_ty, (M, N), D, 4, LOAD, CGA)
    gl.store(d + places(M, N, registers), sums.load(registers))


def run_with(form, launch):
    compiled = launch.compile("sm_100a")
    assert form in compiled.asm["ptx"]
    launch.run(compiled, "sm_100a")


def multiply(
    a,
    b,
    d,
    form,
    swizzle=64,
    transposed=(False, False),
    a_in_columns=False,
    shapes=("32x32b",) * 2,
    blocks=1,
    scales=(None, None),
):
    """Adds `a @ b.T` to `d`, with PTX that has `form`."""
    (m, k), n, cga, bits = a.shape, len(b), ((1, 0),) * (blocks - 1), 8 * a.itemsize
    layouts = [gl.NVMMASharedLayout(swizzle, bits, 2, flag, cga_layout=list(map(list, cga))) for flag in transposed]
    split = {"cta_split_num": (2, 1), "two_ctas": True} if cga else {}
    if a_in_columns:
        layouts[0] = bw.TensorMemoryLayout((m // blocks, k), 1, **split)
    layouts.append(bw.TensorMemoryLayout((m // blocks, n), 4 // d.itemsize, **split))
    count, kind = scales[0] is not None and scales[0].shape[1], "e2m1" if a.dtype == torch.uint8 else "e4m3"
    arguments = [a, b, d, *scales, m, n, k, *layouts, *shapes, cga, count, kind]
    run_with(form, Launch(product, (1,), arguments, {"num_warps": 4, "num_ctas": blocks}, d))


def check(form, dtype=torch.float16, sums=torch.float32, m=128, n=64, k=128, **options):
    generator = torch.Generator().manual_seed(0)
    a, b, d = (torch.randint(-3, 4, shape, generator=generator) for shape in [(m, k), (n, k), (m, n)])
    multiply(a.to(dtype), b.to(dtype), result := d.to(sums), form, **options)
    assert torch.equal(result.long(), d + a @ b.T)


@pytest.mark.parametrize("shape", ["16x64b", "16x128b", "16x256b"])
def test_shapes_of_stores_and_loads(shape):
    check(f"st.sync.aligned.{shape}", a_in_columns=True, shapes=(shape, "32x32b"))
    check(f"ld.sync.aligned.{shape}", shapes=("32x32b", shape))


@pytest.mark.parametrize(
    ("blocks", "m", "a_in_columns"), [(1, 64, False), (1, 64, True), (2, 64, False), (2, 128, False), (2, 128, True)]
)
@pytest.mark.parametrize(
    ("kind", "dtype", "sums"),
    [
        ("f16", torch.float16, torch.float16),
        ("tf32", torch.float32, torch.float32),
        ("f8f6f4", FP8, torch.float32),
    ],
)
def test_kinds(kind, dtype, sums, blocks, a_in_columns, m):
    check(f"cta_group::{blocks}.kind::{kind}", dtype, sums, m * blocks, k=64, blocks=blocks, a_in_columns=a_in_columns)


@pytest.mark.parametrize("swizzle", [32, 128])
@pytest.mark.parametrize("transposed", [(False, False), (True, True)])
@pytest.mark.parametrize("dtype", [torch.bfloat16, FP8])
def test_orders_and_swizzles(dtype, transposed, swizzle):
    check("tcgen05.mma", dtype, n=128, swizzle=swizzle, transposed=transposed)


@pytest.mark.parametrize("n", [64, 256])
@pytest.mark.parametrize("name", ["mxfp8", "mxfp4", "nvfp4"])
def test_block_scales(name, n):
    lhs, rhs = (draw(np.random.default_rng(rows), name, rows, 256) for rows in (128, n))
    codes = [torch.from_numpy(x.codes.view(np.uint8)).view(FP8 if name == "mxfp8" else torch.uint8) for x in (lhs, rhs)]
    scales = [
        torch.from_numpy(x.scales.view(np.uint8)).view(FP8 if name == "nvfp4" else torch.uint8) for x in (lhs, rhs)
    ]
    multiply(*codes, d := torch.zeros(128, n), "block_scale", scales=scales)
    np.testing.assert_array_equal(d, lhs.numbers @ rhs.numbers.T)


@gluon.jit
def copy(x, y, COLS: gl.constexpr, layout: gl.constexpr):
    columns: gl.constexpr = bw.TensorMemoryLayout((128, COLS), 1)
    tile, done = bw.allocate_tensor_memory(gl.float32, [128, COLS], columns), bw.mbarrier.allocate_mbarrier()
    source = in_shared(x, 128, COLS, layout)
    bw.mbarrier.init(done, 1)
    bw.fence_async_shared()
    bw.tcgen05_copy(source, tile)
    bw.tcgen05_commit(done)
    bw.mbarrier.wait(done, 0)
    registers: gl.constexpr = bw.get_tmem_reg_layout(gl.float32, (128, COLS), columns, 4)
    gl.store(y + places(128, COLS, registers), tile.load(registers))


@pytest.mark.parametrize("swizzle", [32, 64, 128])
def test_copies_of_wide_tiles(swizzle):
    x, y = torch.arange(128 * 64.0), torch.zeros(128 * 64)
    run_with("128x256b", Launch(copy, (1,), [x, y, 64, gl.NVMMASharedLayout(swizzle, 32)], {"num_warps": 4}, y))
    assert torch.equal(x, y)


@gluon.jit
def through_shared(x, y, SOURCE: gl.constexpr, DESTINATION: gl.constexpr):
    tile = gl.load(x + places(64, 64, SOURCE))
    shared = gl.allocate_shared_memory(gl.int8, [64, 64], gl.NVMMASharedLayout(64, 8, transposed=True), tile)
    gl.store(y + places(64, 64, DESTINATION), shared.load(DESTINATION))


@pytest.mark.parametrize("form", ["stmatrix.sync.aligned.m16n8", "ldmatrix.sync.aligned.m16n16"])
def test_transposed_matrices_of_bytes(form):
    sums, plain = gl.NVMMADistributedLayout([2, 0], [4, 1], [16, 8]), gl.BlockedLayout([1, 1], [1, 32], [4, 1], [1, 0])
    layouts = (sums, plain) if form.startswith("st") else (plain, gl.DotOperandLayout(0, sums, 4))
    x, y = torch.randperm(4096, generator=torch.Generator().manual_seed(0)).char(), torch.zeros(4096).char()
    run_with(form, Launch(through_shared, (1,), [x, y, *layouts], {"num_warps": 4}, y))
    assert torch.equal(x, y)
