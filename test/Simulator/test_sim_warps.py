"""Divergence, calls, and the instructions in which threads meet."""

import numpy as np
import pytest
from sim_driver import run, words

LANE = np.arange(32)


def results(body, block=32, **options):
    """What each thread leaves in %r0."""
    out = words(block)
    run(body + "\nst.global.b32 [%own0], %r0;", out, block=block, **options)
    return out.tolist()


@pytest.mark.parametrize("width", [32, 8])
@pytest.mark.parametrize("mode", ["up", "down", "bfly", "idx"])
def test_shuffle(mode, width):
    source = {"up": LANE - 3, "down": LANE + 3, "bfly": LANE ^ 3, "idx": LANE // width * width + 3}[mode]
    valid = source // width == LANE // width
    bounds = (32 - width) << 8 | (0 if mode == "up" else 31)
    body = f"shfl.sync.{mode}.b32 %r0|%p0, %t, 3, {bounds}, -1; @!%p0 add.u32 %r0, %r0, 100;"
    assert results(body) == np.where(valid, source, LANE + 100).tolist()


HALVES = "setp.lt.u32 %p8, %t, 16; selp.b32 %r8, 0xffff, 0xffff0000, %p8; setp.lt.u32 %p1, %t, 20;"


@pytest.mark.parametrize(
    ("instruction", "lower", "upper"),
    [
        ("vote.sync.ballot.b32 %r0, %p1, %r8", 0xFFFF, 0xF0000),
        ("vote.sync.all.pred %p0, %p1, %r8; selp.u32 %r0, 1, 0, %p0", 1, 0),
        ("vote.sync.any.pred %p0, !%p1, %r8; selp.u32 %r0, 1, 0, %p0", 0, 1),
        ("vote.sync.uni.pred %p0, !%p1, %r8; selp.u32 %r0, 1, 0, %p0", 1, 0),
        ("redux.sync.add.u32 %r0, %t, %r8", 120, 376),
        ("sub.s32 %r1, %t, 3; redux.sync.max.s32 %r0, %r1, %r8", 12, 28),
        ("sub.s32 %r1, %t, 3; redux.sync.min.u32 %r0, %r1, %r8", 0, 13),
        ("redux.sync.or.b32 %r0, %t, %r8", 15, 31),
        ("selp.b64 %d0, 0x100000000, 0, %p1; match.all.sync.b64 %r0|%p0, %d0, %r8", 0xFFFF, 0),
        ("@%p8 activemask.b32 %r0; @!%p8 mov.b32 %r0, 7", 0xFFFF, 7),
        ("elect.sync %r0|%p0, %r8", 0, 16),
    ],
)
def test_half_warps(instruction, lower, upper):
    assert results(f"{HALVES} {instruction};", sm=90) == [lower] * 16 + [upper] * 16


def test_match_any():
    assert results("and.b32 %r1, %t, 3; match.any.sync.b32 %r0, %r1, -1;") == (0x11111111 << LANE % 4).tolist()


def test_lanes_meet_at_different_shuffles():
    body = """setp.lt.u32 %p0, %t, 16; add.u32 %r1, %t, 100; @%p0 bra LOW;
    shfl.sync.bfly.b32 %r2, %r1, 16, 31, -1; mov.b32 %r0, %r2; bra DONE;
    LOW: shfl.sync.bfly.b32 %r0, %t, 17, 31, -1;
    DONE:"""
    assert results(body) == np.where(LANE < 16, (LANE ^ 17) + 100, LANE ^ 16).tolist()


def test_lanes_meet_at_different_barriers():
    body = """mad.lo.u32 %r1, %t, 4, %s; xor.b32 %r2, %r1, 132; st.shared.b32 [%r1], %t;
    and.b32 %r3, %t, 1; setp.eq.u32 %p0, %r3, 0; @%p0 bra EVEN;
    barrier.sync 0; bra DONE;
    EVEN: barrier.sync 0;
    DONE: ld.shared.b32 %r0, [%r2];"""
    assert results(body, block=64, shared=256) == (np.arange(64) ^ 33).tolist()


def test_divergent_loops_come_together_again():
    # The rare path lies after the exit in the text, as compilers put it.
    body = """mov.u32 %r1, 0; mov.u32 %r2, 0;
    LOOP: setp.eq.u32 %p0, %r1, 2; @%p0 bra RARE;
    BACK: add.u32 %r1, %r1, 1; setp.le.u32 %p1, %r1, %t; @%p1 bra LOOP;
    activemask.b32 %r0; add.u32 %r0, %r0, %r1; add.u32 %r0, %r0, %r2; st.global.b32 [%own0], %r0; ret;
    RARE: mov.u32 %r2, 1000; bra BACK;"""
    out = words(32)
    run(body, out)
    assert out.tolist() == (LANE + 1000 * (LANE >= 2)).tolist()


def test_indexed_branch():
    body = """rem.u32 %r1, %t, 3; LIST: .branchtargets A, B, C; brx.idx %r1, LIST;
    A: mov.u32 %r0, 5; bra DONE; B: mov.u32 %r0, 6; bra DONE; C: mov.u32 %r0, 7; DONE:"""
    assert results(body) == (5 + LANE % 3).tolist()


def test_names_in_braces_are_local():
    count = "{ .reg .pred p; .reg .u32 %r1; mov.u32 %r1, 0; AGAIN: add.u32 %r0, %r0, 1; add.u32 %r1, %r1, 1;"
    count += "setp.lt.u32 p, %r1, 3; @p bra AGAIN; }"
    assert results(f"mov.u32 %r0, 0; mov.u32 %r1, %t; {count} {count} add.u32 %r0, %r0, %r1;") == (LANE + 6).tolist()


def test_calls():
    functions = """
    .func (.reg .u32 twice) double(.reg .u32 x) { add.u32 twice, x, x; ret; }
    .func (.param .b32 result) odd_or_sum(.param .align 8 .b8 pair[8]) {
      .reg .b32 %r<3>; .reg .pred %p;
      ld.param.v2.b32 {%r0, %r1}, [pair]; and.b32 %r2, %r0, 1; setp.eq.u32 %p, %r2, 0; @%p bra EVEN;
      st.param.b32 [result], 1; ret;
      EVEN: call (%r0), double, (%r0); add.u32 %r0, %r0, %r1; st.param.b32 [result], %r0; ret;
    }"""
    body = """{ .param .align 8 .b8 argument[8]; .param .b32 returned;
      st.param.b32 [argument], %t; st.param.b32 [argument+4], 100;
      call.uni (returned), odd_or_sum, (argument); ld.param.b32 %r0, [returned]; }
    setp.lt.u32 %p0, %t, 8; @%p0 call (%r0), double, (%r0);"""
    expected = np.where(LANE % 2, 1, 2 * LANE + 100) * np.where(LANE < 8, 2, 1)
    assert results(body, before=functions) == expected.tolist()


@pytest.mark.parametrize(
    ("instruction", "expected"),
    [
        ("bar.red.popc.u32 %r0, 0, %p1", 40),
        ("barrier.red.popc.u32 %r0, 3, 96, !%p1", 30),
        ("bar.red.and.pred %p0, 0, %p1; selp.u32 %r0, 1, 0, %p0", 0),
        ("bar.red.or.pred %p0, 0, %p1; selp.u32 %r0, 1, 0, %p0", 1),
    ],
)
def test_barrier_reductions(instruction, expected):
    assert results(f"setp.lt.u32 %p1, %t, 40; {instruction};", block=70) == [expected] * 70


def test_producer_arrives_and_consumer_waits():
    body = """and.b32 %r1, %t, 31; mad.lo.u32 %r1, %r1, 4, %s; mov.u32 %r0, 0;
    setp.lt.u32 %p0, %t, 32; setp.ge.u32 %p1, %t, 64;
    @%p0 bar.sync 1, 64; @%p0 ld.shared.b32 %r0, [%r1];
    @%p1 st.shared.b32 [%r1], %t; @%p1 bar.arrive 1, 64;"""
    assert results(body, block=96, shared=128) == [*range(64, 96)] + [0] * 64


def test_exited_threads_do_not_hold_up_a_barrier():
    assert results("setp.ge.u32 %p0, %t, 20; @%p0 exit; bar.sync 0; mov.u32 %r0, 1;", block=64) == [1] * 20 + [0] * 44


def test_spin_lock_within_and_between_warps():
    body = """setp.eq.u32 %p0, %t, 0; @%p0 st.shared.v2.b32 [%s], {0, 0}; bar.sync 0;
    SPIN: atom.acquire.cta.shared.cas.b32 %r1, [%s], 0, 1; setp.ne.u32 %p1, %r1, 0; @%p1 bra SPIN;
    ld.shared.b32 %r0, [%s+4]; add.u32 %r2, %r0, 1; st.shared.b32 [%s+4], %r2; st.release.cta.shared.b32 [%s], 0;"""
    assert sorted(results(body, block=64, shared=8)) == list(range(64))


def test_special_registers():
    out = np.zeros((2, 3, 2, 2, 3, 7, 2), np.uint32)
    levels = [("ctaid", "nctaid"), ("tid", "ntid")]
    steps = [
        f"mov.u32 %r1, %{size}.{axis}; mov.u32 %r2, %{index}.{axis}; mad.lo.u32 %r0, %r0, %r1, %r2;"
        for index, size in levels
        for axis in "zyx"
    ]
    body = f"""mov.u32 %r0, 0; {"".join(steps)} mov.u32 %r1, %warpid; mov.u32 %r2, %lanemask_lt; popc.b32 %r2, %r2;
    mad.lo.u32 %r1, %r1, WARP_SZ, %r2; mad.wide.u32 %d0, %r0, 8, %arg0; st.global.v2.b32 [%d0], {{%r0, %r1}};"""
    run(body, out, grid=(2, 3, 2), block=(7, 3, 2))
    assert out.reshape(-1, 2).tolist() == [[i, i % 42] for i in range(12 * 42)]
