"""The profile's counters on kernels whose counts can be worked out on paper."""

import json

import pytest
from sim_driver import DriverError, run, words


@pytest.fixture
def profile(tmp_path, monkeypatch):
    path = tmp_path / "profile.jsonl"
    monkeypatch.setenv("RADDLE_SIM_PROFILE", str(path))
    monkeypatch.setenv("RADDLE_SIM_CHECKS", "off")

    def last_line(body, *buffers, **options):
        before = path.read_text() if path.exists() else ""
        run(body, *buffers, **options)
        return json.loads(path.read_text().removeprefix(before))

    return last_line


def test_a_line_describes_its_launch(profile):
    # `kernel` puts five instructions before the body and `ret` after it; a block of 40 threads has two warps.
    assert profile("", grid=(3, 2), block=(20, 2), shared=64) == {
        "kernel": "test",
        "device": "sm_89",
        "grid": [3, 2, 1],
        "block": [20, 2, 1],
        "shared_bytes": 64,
        "warp_instructions": 6 * 2 * 6,
        "tensor_flops": 0,
        "global_sectors": 0,
        "global_sectors_ideal": 0,
        "global_bytes_loaded": 0,
        "unique_global_bytes": 0,
        "shared_wavefronts": 0,
        "shared_wavefronts_ideal": 0,
    }


@pytest.mark.parametrize(
    ("body", "count"),
    [
        ("setp.lt.and.u32 %p0|%p1, %t, 0, %p2; @%p0 add.u32 %r0, %t, 1; bar.sync 0;", 3),
        ("mov.u32 %r0, 0; A: add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, 10; @%p0 bra A;", 1 + 3 * 10),
        # The slowest lane decides how often a loop is issued.
        ("mov.u32 %r0, 0; A: add.u32 %r0, %r0, 1; setp.lt.u32 %p0, %r0, %t; @%p0 bra A;", 1 + 3 * 31),
        # Both sides of a branch are issued, and what follows them once.
        ("setp.lt.u32 %p0, %t, 9; @%p0 bra A; neg.s32 %r0, %t; bra B; A: not.b32 %r0, %t; B: bar.sync 0;", 6),
    ],
)
def test_warp_instructions(profile, body, count):
    assert profile(body)["warp_instructions"] - profile("")["warp_instructions"] == count


def test_a_wait_loop_counts_once(profile):
    body = """setp.ge.u32 %p0, %t, 32; @%p0 bra SET;
    WAIT: ld.acquire.cta.global.b32 %r0, [%arg0]; setp.eq.u32 %p1, %r0, 0; @%p1 bra WAIT; ret;
    SET: st.release.cta.global.b32 [%arg0], 1;"""
    waiting, ready = profile(body, words(1), block=64), profile(body, words(1) + 1, block=64)
    assert waiting == ready
    assert waiting["global_sectors"] == 2


def test_tensor_flops(profile):
    body = """
    mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%r0,%r1,%r2,%r3}, {%t,%t,%t,%t}, {%t,%t}, {%r0,%r1,%r2,%r3};
    mma.sync.aligned.m8n8k16.row.col.s32.s8.s8.s32 {%r0,%r1}, {%t}, {%t}, {%r0,%r1};"""
    assert profile(body, grid=5, block=64)["tensor_flops"] == 10 * 2 * (16 * 8 * 16 + 8 * 8 * 16)


@pytest.mark.parametrize(
    ("stride", "access", "sectors", "ideal", "unique"),
    [
        (4, "ld.global.b32 %r0, [%d0];", 4, 4, 128),
        (4, "ld.global.b32 %r0, [%d0+4];", 5, 4, 128),
        (0, "ld.global.b32 %r0, [%d0];", 1, 1, 4),
        (8, "st.global.b32 [%d0], %t;", 8, 4, 128),
        (64, "ld.global.b16 %h0, [%d0];", 32, 2, 64),
        (16, "ld.global.v4.b32 {%r0, %r1, %r2, %r3}, [%d0];", 16, 16, 512),
        (4, "setp.lt.u32 %p0, %t, 9; @%p0 red.global.add.u32 [%d0], 1;", 2, 2, 36),
        (16, "mad.lo.u32 %r1, %t, 16, %s; cp.async.cg.shared.global [%r1], [%d0], 16, 8;", 16, 8, 256),
    ],
)
def test_global_sectors(profile, stride, access, sectors, ideal, unique):
    # Three blocks access the same bytes.
    line = profile(f"mad.wide.u32 %d0, %t, {stride}, %arg0; {access}", words(512), grid=3, shared=512)
    assert (line["global_sectors"], line["global_sectors_ideal"]) == (3 * sectors, 3 * ideal)
    assert line["unique_global_bytes"] == unique
    assert line["global_bytes_loaded"] == (0 if access.startswith("st.") else 3 * unique)


def test_bulk_copies(profile):
    # One thread loads 256 bytes from the middle of a sector, and stores 64 of them on a sector's boundary.
    body = """setp.ne.u32 %p0, %t, 0; @%p0 ret;
    mbarrier.init.shared.b64 [%s+256], 1; mbarrier.arrive.expect_tx.shared.b64 _, [%s+256], 256;
    cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%s], [%arg0+16], 256, [%s+256];
    A: mbarrier.try_wait.parity.shared.b64 %p0, [%s+256], 0; @!%p0 bra A;
    cp.async.bulk.global.shared::cta.bulk_group [%arg0+512], [%s], 64;
    cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;"""
    line = profile(body, words(256), shared=264, sm=90)
    assert (line["global_sectors"], line["global_sectors_ideal"]) == (9 + 2, 8 + 2)
    assert (line["global_bytes_loaded"], line["unique_global_bytes"]) == (256, 256 + 64)


@pytest.mark.parametrize(
    ("stride", "access", "wavefronts", "ideal"),
    [
        (4, "ld.shared.b32 %r0, [%r8];", 1, 1),
        (0, "ld.shared.b32 %r0, [%r8];", 1, 1),
        (1, "st.shared.b8 [%r8], 0;", 1, 1),
        (8, "ld.shared.b32 %r0, [%r8];", 2, 1),
        (128, "st.shared.b32 [%r8], 0;", 32, 1),
        (132, "st.shared.b32 [%r8], 0;", 1, 1),
        (8, "ld.shared.b64 %d0, [%r8];", 2, 2),
        (16, "ld.shared.v4.b32 {%r0, %r1, %r2, %r3}, [%r8];", 4, 4),
        (32, "ld.shared.v4.b32 {%r0, %r1, %r2, %r3}, [%r8];", 8, 4),
        (128, "ldmatrix.sync.aligned.m8n8.x2.shared.b16 {%r0, %r1}, [%r8];", 16, 2),
        (144, "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%r0, %r1, %r2, %r3}, [%r8];", 4, 4),
    ],
)
def test_shared_wavefronts(profile, stride, access, wavefronts, ideal):
    line = profile(f"mad.lo.u32 %r8, %t, {stride}, %s; {access}", shared=8192)
    assert (line["shared_wavefronts"], line["shared_wavefronts_ideal"]) == (wavefronts, ideal)


def test_a_file_that_cannot_be_written(tmp_path, monkeypatch, capfd):
    monkeypatch.setenv("RADDLE_SIM_PROFILE", str(tmp_path / "missing" / "profile.jsonl"))
    with pytest.raises(DriverError):
        run("")
    assert "cannot append to RADDLE_SIM_PROFILE" in capfd.readouterr().err
