"""Each kind of fault, beside the nearest program that is correct."""

import ctypes as c
import re

import numpy as np
import pytest
from sim_driver import allocate, call, select, words


def kind(report):
    return report.partition(":")[0]


OWN = "mad.lo.u32 %r1, %t, 4, %s; setp.eq.u32 %p0, %t, 0;"


@pytest.mark.parametrize("checks", ["off", "on"])
@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("ld.global.b32 %r0, [%own0];", ""),
        ("ld.global.b32 %r0, [%own0+4];", "global_out_of_bounds"),
        ("st.global.b8 [%own0+-1], 0;", "global_out_of_bounds"),
        ("mov.u64 %d0, 0; red.global.add.u32 [%d0], 1;", "global_out_of_bounds"),
        ("cp.async.ca.shared.global [%r1], [%own0+4], 4;", "global_out_of_bounds"),
        ("ld.global.v2.b32 {%r2, %r3}, [%own0];", "misaligned_access"),
        ("st.shared.b16 [%r1+1], 0;", "misaligned_access"),
        ("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%r0}, [%r1+4];", "misaligned_access"),
        ("st.shared.b32 [%r1+4], 0;", "shared_out_of_bounds"),
        ("st.shared.b32 [%t], 0;", "shared_out_of_bounds"),
        (".local .b32 x[4]; ld.local.b32 %r0, [x+16];", "local_out_of_bounds"),
        ("ld.param.b32 %r0, [arg0+8];", "param_out_of_bounds"),
        ("cvta.const.u64 %d0, table; st.b32 [%d0], 0;", "read_only_write"),
        ("cp.async.ca.shared.global [%r1], [%own0], 4, %t;", "invalid_operand"),
        ("LIST: .branchtargets A; brx.idx %t, LIST; A:", "invalid_operand"),
        ("bar.sync %s;", "invalid_operand"),
        ("@%p0 bar.sync 0;", "barrier_divergence"),
        ("@%p0 bra A; bar.sync 0; ret; A: bar.sync 0;", "barrier_divergence"),
        ("shfl.sync.idx.b32 %r0, %t, 0, 31, 0xffff;", "barrier_divergence"),
        ("@%p0 exit; movmatrix.sync.aligned.m8n8.trans.b16 %r0, %t;", "barrier_divergence"),
        ("bar.sync 1, 64;", "deadlock"),
        ("@%p0 trap;", "trap"),
    ],
)
def test_faults_that_need_no_checks(fault, monkeypatch, checks, body, expected):
    monkeypatch.setenv("RADDLE_SIM_CHECKS", checks)
    assert kind(fault(OWN + body, words(32), shared=128, before=".const .b32 table[2];")) == expected


def test_a_failed_assertion_traps(fault):
    body = "{ .param .b64 message; call.uni __assertfail, (message); }"
    assert kind(fault(body, before=".extern .func __assertfail(.param .b64 message);")) == "trap"


def test_warps_wait_at_different_barriers(fault):
    report = fault("shr.u32 %r0, %t, 5; bar.sync %r0;", block=64)
    assert re.fullmatch(r"deadlock: .*barrier 0 has 1 of 2 warps .*barrier 1 has 1 of 2 warps.*", report)


def test_a_report_gives_both_accesses_and_their_source_lines(fault):
    body = """setp.eq.u32 %p0, %t, 5; setp.eq.u32 %p1, %i, 104;
    .loc 1 12 3
    @%p0 st.shared.b32 [%s], 1;
    .loc 2 30 7
    @%p1 ld.shared.b32 %r0, [%s];"""
    assert fault(body, grid=2, block=64, shared=4, before='.file 1 "a.mlir" .file 2 "dir/b.mlir"') == (
        "shared_race: kernel test, block (1, 0, 0), thread (40, 0, 0), PTX line 12 (dir/b.mlir:30:7): "
        "read of 4 bytes at shared address 0x400 is not ordered with the write by "
        "block (1, 0, 0), thread (5, 0, 0), PTX line 10 (a.mlir:12:3)"
    )


@pytest.mark.parametrize(
    ("distance", "between", "ordered"),
    [
        (0, "", True),
        (1, "", False),
        (1, "shfl.sync.idx.b32 %r9, %t, 0, 31, -1;", False),
        (1, "fence.acq_rel.cta;", False),
        (1, "bar.warp.sync -1;", True),
        (1, "bar.warp.sync %r8;", True),
        (16, "bar.warp.sync %r8;", False),
        (32, "bar.warp.sync -1;", False),
        (32, "bar.sync 0;", True),
        (32, "bar.sync %r7, 64;", True),
        (64, "bar.sync %r7, 64;", False),
    ],
)
@pytest.mark.parametrize("hazard", ["read after write", "write after read", "write after write"])
@pytest.mark.parametrize("space", ["shared", "global"])
def test_races_within_a_block(fault, space, hazard, distance, between, ordered):
    """One thread accesses a word, and then the thread at `distance` from it does."""
    address = "[%s]" if space == "shared" else "[%arg0]"
    access = {"read": f"ld.{space}.b32 %r0, {address};", "write": f"st.{space}.b32 {address}, %t;"}
    second, first = hazard.split(" after ")
    body = f"""setp.eq.u32 %p0, %t, 2; setp.eq.u32 %p1, %t, {2 ^ distance};
    shr.u32 %r7, %t, 6; and.b32 %r8, %t, 16; shl.b32 %r8, 0xffff, %r8;
    @%p0 st.{space}.b32 {address}, 0; bar.sync 0;
    @%p0 {access[first]} {between} @%p1 {access[second]}"""
    assert kind(fault(body, words(1), block=128, shared=4)) == ("" if ordered else f"{space}_race")


def test_a_write_is_checked_against_readers_that_it_does_not_follow(fault):
    # Every thread reads, and then the last warp writes after a sync of its own lanes alone.
    body = (
        OWN
        + """@%p0 st.shared.b32 [%s], 0; bar.sync 0; ld.shared.b32 %r0, [%s];
    bar.warp.sync -1; setp.eq.u32 %p1, %t, 95; @%p1 st.shared.b32 [%s], 1;"""
    )
    assert kind(fault(body, block=96, shared=4)) == "shared_race"


def test_neighbouring_bytes_do_not_race_but_overlapping_ones_do(fault):
    body = "add.u32 %r1, %s, %t; st.shared.b8 [%r1], 1; setp.eq.u32 %p0, %t, 0;"
    assert fault(body + "ld.shared.b8 %r0, [%r1];", block=64, shared=64) == ""
    assert kind(fault(body + "@%p0 ld.shared.b32 %r0, [%s];", block=64, shared=64)) == "shared_race"


def test_stores_of_the_same_value_are_a_race_only_when_strict(fault, monkeypatch):
    same, different = "st.shared.b32 [%s], 7; ld.shared.b32 %r0, [%s];", "st.shared.b32 [%s], %t;"
    assert kind(fault(same, block=64, shared=4)) == "shared_race"
    monkeypatch.setenv("RADDLE_SIM_CHECKS", "on")
    assert fault(same, block=64, shared=4) == ""
    assert kind(fault(different, block=64, shared=4)) == "shared_race"
    monkeypatch.setenv("RADDLE_SIM_CHECKS", "off")
    assert fault(different, block=64, shared=4) == ""


def test_unwritten_shared_memory(fault):
    body = OWN + "st.shared.b16 [%r1], 0; ld.shared.{} %r0, [%r1];"
    assert fault(body.format("b16"), shared=128) == ""
    assert kind(fault(body.format("b32"), shared=128)) == "uninitialized_shared_read"
    # What one block wrote is not there for the next.
    body = "setp.eq.u32 %p0, %b, 0; @%p0 st.shared.b32 [%s], 0; red.shared.add.u32 [%s], 1;"
    assert kind(fault(body, grid=9, block=1, shared=4)) == "uninitialized_shared_read"


@pytest.mark.parametrize(
    ("after", "expected"),
    [
        ("cp.async.commit_group; cp.async.wait_group 0; bar.sync 0; ld.shared.b32 %r0, [%r2];", ""),
        ("cp.async.commit_group; cp.async.wait_group 0; bar.sync 0; st.shared.b32 [%r2], 0;", ""),
        ("cp.async.commit_group; cp.async.commit_group; cp.async.wait_group 1; ld.shared.b32 %r0, [%r1];", ""),
        ("cp.async.commit_group; cp.async.wait_group 1; ld.shared.b32 %r0, [%r1];", "async_copy_not_awaited"),
        ("cp.async.wait_group 0; ld.shared.b32 %r0, [%r1];", "async_copy_not_awaited"),
        ("cp.async.commit_group; bar.sync 0; st.shared.b32 [%r2], 0;", "async_copy_not_awaited"),
        ("bar.sync 0; cp.async.wait_all; ld.shared.b32 %r0, [%r2];", "shared_race"),
    ],
)
@pytest.mark.parametrize("source_size", [4, 0])
def test_async_copies(fault, source_size, after, expected):
    body = f"{OWN} xor.b32 %r2, %r1, 4; cp.async.ca.shared.global [%r1], [%own0], 4, {source_size}; {after}"
    assert kind(fault(body, words(32), shared=128)) == expected


@pytest.mark.parametrize(
    ("body", "reported"),
    [
        ("add.u32 %r3, %r2, 1;", True),
        ("mov.b32 %r3, %r2; st.global.b32 [%own0], %r3;", True),
        ("selp.b32 %r3, 0, %r2, %p0; st.global.b32 [%own0], %r3;", True),
        ("selp.b32 %r3, %r2, 0, %p0; st.global.b32 [%own0], %r3;", False),
        ("mov.b32 %r3, %r2; @%p0 st.global.b32 [%own0], %r3;", False),
    ],
)
def test_undefined_registers_are_a_fault_only_when_strict(fault, monkeypatch, body, reported):
    body = f"{OWN} @%p0 ld.global.b32 %r2, [%own0]; {body}"
    assert kind(fault(body, words(32))) == ("undefined_register_read" if reported else "")
    monkeypatch.setenv("RADDLE_SIM_CHECKS", "on")
    assert fault(body, words(32)) == ""


def test_unwritten_global_memory(fault, monkeypatch):
    select(89)
    read, fresh, copy = "ld.global.b32 %r0, [%own0];", allocate(128), allocate(128)
    call("cuMemsetD8_v2", fresh, 0, c.c_size_t(62))
    assert re.match(r"uninitialized_global_read: .* thread \(15, 0, 0\).* offset 60 ", fault(read, fresh))
    call("cuMemcpyDtoD_v2", copy, fresh, c.c_size_t(128))
    assert fault(read, copy, block=15) == ""
    assert kind(fault(read, copy, block=16)) == "uninitialized_global_read"
    assert fault("st.global.b32 [%own0], 0;", fresh) == ""
    assert fault(read, fresh) == ""
    monkeypatch.setenv("RADDLE_SIM_CHECKS", "on")
    assert fault(read, copy) == ""


def test_blocks_race_in_global_memory_only_when_strict(fault, monkeypatch):
    body = "setp.eq.u32 %p0, %b, 3; @%p0 st.global.b32 [%arg0], 1; @!%p0 ld.global.b32 %r0, [%arg0];"
    assert kind(fault(body, words(1), grid=4, block=1)) == "global_race"
    assert kind(fault("st.global.b32 [%arg0], 1;", words(1), grid=2, block=1)) == "global_race"
    assert fault("st.global.b32 [%arg0], 1;", words(1), block=64) == ""
    assert fault("red.global.max.u32 [%arg0], %i;", words(1), grid=8, block=64) == ""
    assert kind(fault("red.cta.global.max.u32 [%arg0], %i;", words(1), grid=8, block=64)) == "global_race"
    assert kind(fault("st.global.b32 [%own0], 1; ld.global.nc.b32 %r0, [%own0];", words(32))) == "global_race"
    monkeypatch.setenv("RADDLE_SIM_CHECKS", "on")
    # Unchecked, the blocks' race would be one between the host's threads too.
    monkeypatch.setenv("RADDLE_SIM_THREADS", "1")
    assert fault(body, words(1), grid=4, block=1) == ""


@pytest.mark.parametrize("first", ["ld.global.b32 %r0, [%own0];", "st.global.b32 [%own0], 1;"])
def test_a_coalesced_access_keeps_its_lanes_apart(fault, first):
    again = "st.global.b32 [%own0], 2;"
    byte_of_lane_5 = "setp.eq.u32 %p0, %t, {}; @%p0 st.global.b8 [%arg0+22], 2;"
    assert fault(first + again + byte_of_lane_5.format(5), words(64), block=64) == ""
    report = fault(first + byte_of_lane_5.format(0), words(64), block=64)
    assert re.match(r"global_race: .* thread \(0, 0, 0\).* thread \(5, 0, 0\)", report)
    swapped = "xor.b64 %own0, %own0, 128;" + again
    assert kind(fault(first + swapped, words(64), block=64)) == "global_race"
    assert fault(first + "bar.sync 0;" + swapped, words(64), block=64) == ""


def count_in(order):
    return f"@%p0 atom.{order}.global.inc.u32 %r0, [%arg1], 5;"


@pytest.mark.parametrize(
    ("count", "ordered"),
    [
        ("bar.sync 0;" + count_in("acq_rel.gpu"), True),
        ("bar.sync 0; @%p0 fence.acq_rel.gpu;" + count_in("relaxed.gpu") + "@%p0 fence.acq_rel.gpu;", True),
        ("membar.gl; bar.sync 0;" + count_in("acquire.gpu"), True),
        ("bar.sync 0;" + count_in("relaxed.gpu"), False),
        ("bar.sync 0;" + count_in("release.gpu"), False),
        ("bar.sync 0;" + count_in("acquire.gpu"), False),
        ("bar.sync 0; @%p0 fence.acq_rel.gpu;" + count_in("relaxed.gpu"), False),
        ("bar.sync 0; @%p0 fence.acq_rel.cta;" + count_in("acquire.gpu"), False),
        ("@%p0 fence.acq_rel.gpu; bar.sync 0;" + count_in("acquire.gpu"), False),
        (count_in("acq_rel.gpu"), False),
    ],
)
@pytest.mark.parametrize("block", [32, 96])
def test_the_last_block_combines_the_partials(fault, count, ordered, block):
    loads = "".join(f"ld.global.b32 %r3, [%d0+{4 * block * i}]; add.u32 %r2, %r2, %r3;" for i in range(6))
    body = f"""setp.eq.u32 %p0, %t, 0; st.global.b32 [%own0], %i;
    {count} @%p0 st.shared.b32 [%s], %r0; bar.sync 0;
    ld.shared.b32 %r1, [%s]; setp.ne.u32 %p1, %r1, 5; @%p1 ret;
    mad.wide.u32 %d0, %t, 4, %arg0; mov.u32 %r2, 0; {loads} mad.wide.u32 %d1, %t, 4, %arg2; st.global.b32 [%d1], %r2;"""
    sums = words(block)
    report = fault(body, words(6 * block), words(1), sums, grid=6, block=block, shared=4)
    assert kind(report) == ("" if ordered else "global_race")
    if ordered:
        np.testing.assert_array_equal(sums, np.arange(6 * block).reshape(6, block).sum(axis=0))


@pytest.mark.parametrize(("store", "expected"), [("release", ""), ("relaxed", "global_race")])
def test_order_passes_along_a_chain_of_blocks(fault, store, expected):
    """Each block waits for the flag of the one before, and then reads what the first one wrote."""
    body = f"""setp.eq.u32 %p0, %b, 0; @%p0 st.global.b32 [%arg0], 7; @%p0 bra DONE;
    SPIN: ld.acquire.gpu.global.b32 %r0, [%own1+-4]; setp.eq.u32 %p1, %r0, 0; @%p1 bra SPIN;
    ld.global.b32 %r0, [%arg0];
    DONE: st.{store}.gpu.global.b32 [%own1], 1;"""
    assert kind(fault(body, words(1), words(5), grid=5, block=1)) == expected
