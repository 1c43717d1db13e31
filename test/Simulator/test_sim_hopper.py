"""Warpgroup products, bulk copies, mbarriers, clusters and dependent launch."""

import ctypes as c
import itertools
import json

import ml_dtypes
import numpy as np
import pytest
from sim_driver import DriverError, call, download, kernel, launch, load, pointer, run, select, upload, words

TYPES = {
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "tf32": np.float32,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
    "s8": np.int8,
    "u8": np.uint8,
}
HOPPER = {"sm": "90a", "shared": 32768, "before": ".shared .align 8 .b64 full; .shared .align 8 .b64 empty;"}
SIGNAL = "mbarrier::complete_tx::bytes"
MEET = "barrier.cluster.arrive; barrier.cluster.wait;"
FINISH = "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
INIT = """setp.eq.u32 %p0, %t, 0; @%p0 mbarrier.init.shared.b64 [full], 1;
@%p0 mbarrier.init.shared.b64 [empty], 1; fence.mbarrier_init.release.cluster; bar.sync 0;"""


def wait(name="full", parity=0):
    return f"{{ W: mbarrier.try_wait.parity.shared.b64 %p1, [{name}], {parity}; @%p1 bra D; bra W; D: }}"


def expect(size):
    return f"@%p0 mbarrier.arrive.expect_tx.shared.b64 _, [full], {size};"


def fetch(size):
    return f"{expect(size)} @%p0 cp.async.bulk.shared::cluster.global.{SIGNAL} [smem], [%arg0], {size}, [full];"


def swizzled(offsets, span):
    return offsets ^ (offsets // 128 % (span // 16) * 16)


def place(memory, start, matrix, span, transposed):
    """Lays out a matrix whose second axis is K, and returns its descriptor."""
    lines = np.ascontiguousarray(matrix.T if transposed else matrix).view(np.uint8)
    line, byte = np.indices(lines.shape)
    down = 8 * span
    across = down * len(lines) // 8
    memory[swizzled(start + line * span + byte // span * across + byte % span, span)] = lines
    leading, stride = (down, across) if transposed and span == 16 else (across, down)
    return [16, 128, 64, 32].index(span) << 62 | stride // 16 << 32 | leading // 16 << 16 | start // 16


def product(a, b, initial, types, span=128, transposed=(0, 0), in_registers=False, scales=(1, 1, 1)):
    """One wgmma of `a` by the transpose of `b`."""
    result, a_type, b_type = types.split(".")
    a, b = a.astype(TYPES[a_type]), b.astype(TYPES[b_type])
    n, k = b.shape
    memory = np.zeros(40960, np.uint8)
    descriptors = place(memory, 0, a, span, transposed[0]), place(memory, 8192, b, span, transposed[1])
    # By warp, row, lane of the row, and then register.
    fragments = a.view(np.uint32).reshape(4, 2, 8, 2, 4).transpose(0, 2, 4, 3, 1).copy()
    kind = {"f16": np.float16, "f32": np.float32, "s32": np.int32}[result]
    d = initial.astype(kind).reshape(4, 2, 8, n // 8, 4, 2).transpose(0, 2, 4, 3, 1, 5).copy()
    count = d.nbytes // 512
    operands = ["{%r1, %r2, %r3, %r4}" if in_registers else "%d1", "%d2", *scales[: 1 if result == "s32" else 3]]
    operands += transposed[in_registers:] if k == 16 else ()
    body = f""".reg .b32 %c<{count}>; {INIT} {fetch(memory.size)} {wait()}
    shr.u32 %r0, %s, 4; cvt.u64.u32 %d0, %r0; add.u64 %d1, %d0, {descriptors[0]}; add.u64 %d2, %d0, {descriptors[1]};
    mad.wide.u32 %d3, %t, 16, %arg1; ld.global.v4.b32 {{%r1, %r2, %r3, %r4}}, [%d3];
    mad.wide.u32 %d3, %t, {4 * count}, %arg2; {"".join(f"ld.global.b32 %c{i}, [%d3+{4 * i}];" for i in range(count))}
    wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.m64n{n}k{k}.{types}
      {{{", ".join(f"%c{i}" for i in range(count))}}}, {", ".join(map(str, operands))}; {FINISH}
    {"".join(f"st.global.b32 [%d3+{4 * i}], %c{i};" for i in range(count))}"""
    run(body, memory, fragments, d, block=128, **HOPPER | {"shared": memory.size})
    return d.transpose(0, 4, 1, 3, 2, 5).reshape(64, n)


def check_product(types, n, scales=(1, 1, 1), **options):
    rng = np.random.default_rng(n)
    names = types.split(".")[1:]
    k = 32 // np.dtype(TYPES[names[0]]).itemsize
    ranges = [{"u8": (0, 256), "s8": (-128, 128)}.get(name, (-4, 5)) for name in names]
    a, b, d = rng.integers(*ranges[0], (64, k)), rng.integers(*ranges[1], (n, k)), rng.integers(-9, 9, (64, n))
    got = product(a, b, d, types, scales=scales, **options)
    np.testing.assert_array_equal(got, scales[0] * d + scales[1] * scales[2] * a @ b.T)


@pytest.mark.parametrize("span", [16, 32, 64, 128])
def test_product_layouts(span):
    for transposed, n in itertools.product(itertools.product((0, 1), repeat=2), (8, 136)):
        check_product("f32.bf16.bf16", n, span=span, transposed=transposed)


def test_product_widths():
    for n in range(8, 257, 8):
        check_product("f32.f16.f16", n)


@pytest.mark.parametrize("in_registers", [False, True])
@pytest.mark.parametrize(
    "types", ["f16.f16.f16", "f32.tf32.tf32", "f32.e4m3.e5m2", "f16.e5m2.e4m3", "s32.s8.u8", "s32.u8.s8"]
)
def test_product_types_and_scales(types, in_registers):
    for scales in [(1, 1, 1), (0, 1, 1)] + ([] if "s32" in types else [(1, -1, 1), (1, 1, -1), (0, -1, -1)]):
        check_product(types, 24, scales, span=32, in_registers=in_registers)


def test_product_precision():
    ones, zeros = np.ones((64, 32)), np.zeros((64, 8))
    assert (product(ones, ones[:8], zeros + 2**14 + 3, "f32.e4m3.e4m3") == 2**14 + 34).all()
    assert (product(ones[:, :8] + 3 * 2**-11, ones[:8, :8], zeros, "f32.tf32.tf32") == 8 + 2**-7).all()


def tensor_map(address, sizes, strides, box, steps=(1,) * 5, swizzle=0, data_type=1, fill=0):
    """The arrays are innermost first. The default type is u16."""
    room = np.zeros(192, np.uint8)
    encoded = room[-room.ctypes.data % 64 :][:128]
    arrays = (c.c_uint64 * 5)(*sizes), (c.c_uint64 * 5)(*strides), (c.c_uint * 5)(*box), (c.c_uint * 5)(*steps)
    call("cuTensorMapEncodeTiled", pointer(encoded), data_type, len(sizes), address, *arrays, 0, swizzle, 0, fill)
    return encoded


@pytest.mark.parametrize(("rank", "swizzle"), [(1, 0), (2, 3), (3, 2), (4, 1), (5, 0)])
@pytest.mark.parametrize("stores", [False, True])
def test_tiles(rank, swizzle, stores):
    select(90)
    width = 8 << swizzle if swizzle else 24
    sizes, box, steps = (width + 3, 9, 4, 2, 3)[:rank], (width, 16, 3, 2, 2)[:rank], (1, 1, 2, 1, 1)[:rank]
    corner = ((8, 2, 1, 1, 2) if stores else (8 if rank % 2 else -8, -3, 1, -1, 2))[:rank]
    shape = (*sizes[:0:-1], width + 8)
    tensor = np.arange(1, np.prod(shape) + 1, dtype=np.uint16).reshape(shape)
    address = upload(tensor)
    encoded = tensor_map(address, sizes, tensor.strides[-2::-1], box, steps, swizzle)
    axes = [range(x, x + size, step) for x, size, step in zip(corner, box, steps, strict=True)]
    points = np.array(list(itertools.product(*axes[::-1])))
    # A store writes a row's last 16 bytes whole.
    reach = (width + 8 if stores else sizes[0], *sizes[1:])
    inside = ((points >= 0) & (points < reach[::-1])).all(axis=1)
    where, slots = tuple(points[inside].T), swizzled(2 * np.arange(len(points)), 16 << swizzle)[inside] // 2
    tile = np.arange(len(points), dtype=np.uint16) + 30000
    operand, size = f"[%arg1, {{{', '.join(map(str, corner))}}}]", tile.nbytes
    if stores:
        body = (
            f"{fetch(size)} {wait()} @%p0 cp.async.bulk.tensor.{rank}d.global.shared::cta.bulk_group {operand}, [%s];"
        )
    else:
        body = f"""prefetch.tensormap [%arg1]; cp.async.bulk.prefetch.tensor.{rank}d.L2.global {operand}; {expect(size)}
        @%p0 cp.async.bulk.tensor.{rank}d.shared::cta.global.{SIGNAL} [%s], {operand}, [full]; {wait()}
        @%p0 cp.async.bulk.global.shared::cta.bulk_group [%arg0], [%s], {size};"""
    run(f"{INIT} {body} cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;", tile, encoded, **HOPPER)
    if stores:
        tensor[where] = tile[slots]
        np.testing.assert_array_equal(download(address, np.empty_like(tensor)), tensor)
    else:
        expected = np.zeros_like(tile)
        expected[slots] = tensor[where]
        np.testing.assert_array_equal(tile, expected)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"address": c.c_uint64(8)}, "globalAddress"),
        ({"sizes": (64, 0)}, "globalDim[1]"),
        ({"strides": (136,)}, "globalStrides[0]"),
        ({"box": (64, 257)}, "boxDim[1]"),
        ({"box": (4, 8)}, "multiple of 16"),
        ({"steps": (1, 9)}, "elementStrides[1]"),
        ({"swizzle": 2}, "swizzled boxDim[0]"),
        ({"fill": 1}, "oobFill"),
    ],
)
def test_bad_tensor_maps(change, named, capfd):
    select(90)
    good = {"address": c.c_uint64(256), "sizes": (64, 8), "strides": (128,), "box": (64, 8)}
    tensor_map(**good)
    with pytest.raises(DriverError, match="INVALID_VALUE"):
        tensor_map(**good | change)
    assert named in capfd.readouterr().err


MULTIPLY = """shr.u32 %r0, %s, 4; cvt.u64.u32 %d0, %r0; wgmma.fence.sync.aligned;
wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%r4, %r5, %r6, %r7}, %d0, %d0, 0, 1, 1, 0, 0;"""
OWN = "mad.lo.u32 %r1, %t, 4, %s;"
FENCED = "fence.proxy.async; bar.sync 0;"
STORED = f"{OWN} st.shared.b32 [%r1], 0; {FENCED}"
COMMIT = "cp.async.bulk.commit_group;"
SEND = "@%p0 cp.async.bulk.global.shared::cta.bulk_group [%arg0], [%s], 512;" + COMMIT
PEER = "mov.u32 %r2, %cluster_ctarank; xor.b32 %r2, %r2, 1; mapa.shared::cluster.u32 %r3, %r1, %r2;"
PROGRAMS = {
    "product": f"{STORED} {MULTIPLY} mov.b32 %r8, %r4; {FINISH} st.global.b32 [%own0], %r8; st.shared.b32 [%r1], 1;",
    "copied": f"{OWN} cp.async.ca.shared.global [%r1], [%own0], 4; cp.async.wait_all; {FENCED} {MULTIPLY} {FINISH}",
    "arrival": f"""{OWN} @%p0 mbarrier.init.shared.b64 [empty], 128; bar.sync 0;
        cp.async.ca.shared.global [%r1], [%own0], 4; cp.async.mbarrier.arrive.noinc.shared.b64 [empty];
        {wait("empty")} xor.b32 %r1, %r1, 4; ld.shared.b32 %r0, [%r1];""",
    "ring": f"""{fetch(512)} bar.sync 0; setp.lt.u32 %p2, %t, 32; @!%p2 bra C;
        {wait("empty")} {fetch(512)} {wait("full", 1)} ret;
        C: {wait()} ld.shared.b32 %r0, [%s]; bar.sync 1, 96;
        setp.eq.u32 %p3, %t, 32; @%p3 mbarrier.arrive.shared.b64 _, [empty];""",
    "store": f"{STORED} {SEND} cp.async.bulk.wait_group 0; bar.sync 0; st.shared.b32 [%r1], 1; ld.b32 %r0, [%own0];",
    "last store": f"{STORED} {SEND} cp.async.bulk.wait_group.read 0;",
    "peer": f"{OWN} st.shared.b32 [%r1], 0; {PEER} {MEET} ld.shared::cluster.b32 %r0, [%r3]; {MEET} ret;",
    "registers": """setp.lt.u32 %p2, %t, 128; @%p2 setmaxnreg.inc.sync.aligned.u32 216;
        @!%p2 setmaxnreg.dec.sync.aligned.u32 40;""",
}
LAUNCHES = {"peer": {"grid": 2, "cluster": 2}, "registers": {"block": 256, "bounds": ".maxnreg 128"}}


@pytest.mark.parametrize(
    ("name", "old", "new", "expected", "level"),
    [
        ("product", FINISH, "", "wgmma_register_in_flight", "on"),
        ("product", "aligned 0;", "aligned 1;", "wgmma_register_in_flight", "on"),
        ("product", FINISH, "st.shared.b32 [%r1], 2;" + FINISH, "shared_race", "on"),
        ("product", FENCED, "bar.sync 0;", "missing_proxy_fence", "on"),
        ("product", FENCED, "fence.proxy.async;", "shared_race", "on"),
        ("product", "wgmma.fence.sync.aligned;", "", "missing_wgmma_fence", "on"),
        ("product", "%r0, %s, 4;", "%r0, 40960, 4;", "shared_out_of_bounds", "on"),
        ("product", "st.shared.b32 [%r1], 0;", "", "uninitialized_shared_read", "on"),
        ("product", "%d0, 0, 1", "%d0, 1, 1", "undefined_register_read", "strict"),
        ("copied", FENCED, "bar.sync 0;", "missing_proxy_fence", "strict"),
        ("arrival", wait("empty"), "", "shared_race", "on"),
        ("arrival", "128; bar.sync 0;", "128;", "shared_race", "on"),
        ("arrival", ".noinc", "", "deadlock", "on"),
        ("ring", f"C: {wait()}", "C:", "async_copy_not_awaited", "on"),
        ("ring", "bar.sync 1, 96;", "", "shared_race", "on"),
        ("ring", expect(512), expect(528), "deadlock", "on"),
        ("ring", "_, [empty];", "_, [empty], 2;", "invalid_mbarrier", "on"),
        ("ring", "@%p0 mbarrier.init.shared.b64 [empty], 1;", "", "invalid_mbarrier", "on"),
        ("ring", "fence.mbarrier_init.release.cluster;", "", "missing_proxy_fence", "strict"),
        ("ring", "[%arg0]", "[%arg0+528]", "global_out_of_bounds", "on"),
        ("ring", "[smem]", "[smem+8]", "misaligned_access", "on"),
        ("store", COMMIT, "", "shared_race", "on"),
        ("store", "wait_group 0", "wait_group.read 0", "global_race", "strict"),
        ("last store", COMMIT, "", "async_copy_not_awaited", "strict"),
        ("peer", f"{MEET} ret;", "", "absent_block_access", "on"),
        ("peer", "cluster.arrive;", "cluster.arrive.relaxed;", "shared_race", "on"),
        ("peer", "%r2, %r2, 1", "%r2, %r2, 2", "shared_out_of_bounds", "on"),
        ("peer", "ld.shared::cluster", "ld.shared", "shared_out_of_bounds", "on"),
        ("registers", "216", "224", "deadlock", "on"),
        ("registers", "216", "120", "invalid_operand", "on"),
    ],
)
def test_one_change_makes_a_fault(name, old, new, expected, level, fault, monkeypatch):
    def kind(body):
        return fault(body, words(256), **HOPPER | {"block": 128} | LAUNCHES.get(name, {})).partition(":")[0]

    good = INIT + PROGRAMS[name]
    assert kind(good) == ""
    assert kind(good.replace(old, new)) == expected
    monkeypatch.setenv("RADDLE_SIM_CHECKS", "on")
    assert kind(good.replace(old, new)) == (expected if level == "on" else "")


@pytest.mark.parametrize("checks", ["off", "strict"])
def test_a_move_follows_its_product(checks, monkeypatch):
    monkeypatch.setenv("RADDLE_SIM_CHECKS", checks)
    out = np.zeros(128, np.float32)
    run(PROGRAMS["product"].replace("[%r1], 0;", "[%r1], 0x3c003c00;"), out, block=128, **HOPPER)
    assert (out == 16).all()


def test_multicast_with_remote_arrivals():
    """Rank 0 sends a row to all four blocks, and a second one when they have all read the first."""
    send = f"""@%p2 cp.async.bulk.shared::cluster.global.{SIGNAL}.multicast::cluster
    [%s], [%arg0+OFFSET], 128, [full], 15;"""
    body = f"""{INIT.replace("[empty], 1", "[empty], 4")} {MEET} {OWN}
    mov.u32 %r2, %cluster_ctarank; setp.eq.and.u32 %p2, %r2, 0, %p0; mapa.shared::cluster.u32 %r3, empty, 0;
    {expect(128)} {send.replace("OFFSET", "0")} {wait()} ld.shared.b32 %r4, [%r1]; bar.warp.sync -1;
    @%p0 mbarrier.arrive.release.cluster.shared::cluster.b64 _, [%r3];
    @!%p2 bra SENT; {wait("empty")} {send.replace("OFFSET", "128")} SENT: bar.warp.sync -1;
    {expect(128)} {wait("full", 1)} ld.shared.b32 %r5, [%r1];
    mad.lo.u32 %r4, %r5, %r2, %r4; st.global.b32 [%own1], %r4;"""
    rows, out = np.arange(64, dtype=np.uint32), words(256)
    run(body, rows, out, grid=8, bounds=".reqnctapercluster 4", **HOPPER)
    np.testing.assert_array_equal(out.reshape(8, 32), rows[:32] + np.arange(8)[:, None] % 4 * rows[32:])


def test_copy_between_blocks():
    body = f"""{INIT} {OWN} st.shared.b32 [%r1], %i; fence.proxy.async; {MEET} {PEER} {expect(128)}
    mapa.shared::cluster.u32 %r4, full, %r2;
    @%p0 cp.async.bulk.shared::cluster.shared::cta.{SIGNAL} [%r3+128], [%s], 128, [%r4];
    {wait()} ld.shared.b32 %r0, [%r1+128]; st.global.b32 [%own0], %r0; {MEET}"""
    out = words(128)
    run(body, out, grid=4, cluster=2, **HOPPER)
    np.testing.assert_array_equal(out, np.arange(128) ^ 32)


@pytest.mark.parametrize(
    ("kind", "value", "size"), [("b32", "%i", 4), ("b64", "%d1", 8), ("v4.u32", "{%i, %t, %b, %i}", 16)]
)
def test_asynchronous_stores(kind, value, size, fault):
    """Each thread sends to its place in the other block, and reads the last word that came."""
    body = f"""{INIT} {MEET} mad.lo.u32 %r1, %t, {size}, %s; {PEER} mapa.shared::cluster.u32 %r4, full, %r2;
    mov.b64 %d1, {{%t, %i}}; st.async.weak.shared::cluster.{SIGNAL}.{kind} [%r3], {value}, [%r4]; {expect(32 * size)}
    {wait()} ld.shared.b32 %r0, [%r1+{size - 4}]; st.global.b32 [%own0], %r0; {MEET}"""
    out = words(128)
    run(body, out, grid=4, cluster=2, **HOPPER)
    np.testing.assert_array_equal(out, np.arange(128) ^ 32)
    for old, new, expected in [
        (wait(), MEET, "async_copy_not_awaited"),
        (expect(32 * size), expect(33 * size), "deadlock"),
        (f"%t, {size}, %s", "%t, 0, %s", "async_copy_not_awaited"),
    ]:
        assert expected in fault(body.replace(old, new), out, grid=4, cluster=2, **HOPPER)


def test_cluster_registers(fault):
    names = ["clusterid.x", "clusterid.y", "cluster_ctaid.x", "cluster_ctaid.y", "cluster_ctarank", "nclusterid.y"]
    body = "mov.u32 %r0, %ctaid.y; mad.lo.u32 %r0, %r0, 4, %b; mad.wide.u32 %d0, %r0, 24, %arg0;"
    body += "".join(f"mov.u32 %r0, %{name}; st.global.b32 [%d0+{4 * i}], %r0;" for i, name in enumerate(names))
    out = words((9, 4, 6))
    run(body, out, grid=(4, 9), block=1, cluster=(2, 3), sm=90)
    y, x = np.indices((9, 4))
    np.testing.assert_array_equal(out, np.dstack([x // 2, y // 3, x % 2, y % 3, x % 2 + y % 3 * 2, 0 * x + 3]))
    assert "must divide the grid" in fault("", grid=3, cluster=2, sm=90)
    assert "the limit is 8" in fault("", grid=16, cluster=16, sm=90)
    assert ".reqnctapercluster is" in fault("", grid=4, cluster=4, sm=90, bounds=".reqnctapercluster 2")


@pytest.mark.parametrize(
    ("body", "races"),
    [
        ("ld.global.b32 %r0, [%own0];", False),
        ("ld.global.b32 %r0, [%own1];", True),
        ("st.global.b32 [%own0], 0;", True),
        ("griddepcontrol.wait; ld.global.b32 %r0, [%own1];", False),
        (f"{INIT} @%p0 griddepcontrol.wait; bar.sync 0; ld.global.b32 %r0, [%own1];", False),
        (f"{INIT} {fetch(128).replace('arg0', 'arg1')} {wait()}", True),
    ],
)
def test_dependent_launch(body, races, capfd):
    select(90)
    copy = "griddepcontrol.launch_dependents; ld.global.b32 %r0, [%own0]; st.global.b32 [%own1], %r0;"
    first, second = (load(kernel(text, 2, 90, before=HOPPER["before"])) for text in (copy, body))
    buffers = [upload(words(64)), upload(words(64))]

    def fails(dependent, synchronizes=False):
        launch(first, buffers, block=64)
        if synchronizes:
            call("cuCtxSynchronize")
        try:
            launch(second, buffers, block=64, shared=128, dependent=dependent)
        except DriverError:
            assert "dependent_launch_race" in capfd.readouterr().err
            return True
        return False

    assert (fails(True), fails(False), fails(True, synchronizes=True)) == (races, False, False)


def test_profile(tmp_path, monkeypatch):
    monkeypatch.setenv("RADDLE_SIM_PROFILE", str(tmp_path / "profile"))
    # In the second launch, three warps spin until the last one starts the copy.
    for sender in (0, 96):
        start = INIT.replace("%t, 0;", f"%t, {sender};")
        run(f"{start} bar.sync 0; {fetch(512)} {wait()} {MULTIPLY} {FINISH}", words(128), block=128, **HOPPER)
    first, second = map(json.loads, (tmp_path / "profile").read_text().splitlines())
    assert first == second
    assert (first["tensor_flops"], first["global_sectors"], first["unique_global_bytes"]) == (2 * 64 * 8 * 16, 16, 512)
