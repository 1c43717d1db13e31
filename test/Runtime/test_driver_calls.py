"""What the runtime asks of a GPU's driver, seen from a driver that only records."""

import ctypes
import os
import re
import subprocess
import sys

import numpy as np
import pytest
from c_api import AUTO, CUDA, Failure, invoke, tensor
from environment import BUILD_DIR
from handmade import Function, add_program, copy_program, kernel, program
from harness import output_of

DRIVER = str(BUILD_DIR / "lib/libraddle_test_driver.so")


@pytest.fixture(autouse=True)
def calls(monkeypatch, tmp_path):
    """Returns the calls since it was last called."""
    log = tmp_path / "calls.txt"
    monkeypatch.setenv("RADDLE_CUDA_DRIVER", DRIVER)
    monkeypatch.setenv("TEST_DRIVER_LOG", str(log))
    monkeypatch.setenv("TEST_DRIVER_CHIPS", "80:166912")

    def take():
        lines = log.read_text().splitlines()
        log.write_text("")
        return [line for line in lines if line != "init"]

    return take


def call(loaded, rows):
    loaded.call([tensor("i8", [rows, 2], 0x10000)], [tensor("i8", [rows, 2], 0x20000)])


def launches(rows):
    return [f"launch add {2 * rows}x1x1 on stream 7 of context 1"] * 2


def test_a_warm_call_only_launches(load, calls):
    loaded = load(add_program(), kind=CUDA, stream=7)
    calls()
    call(loaded, 100)
    assert calls() == ["alloc 456", "alloc 8", "fill 8 with 0 on stream 7", *launches(100)]
    for rows in (100, 3):
        call(loaded, rows)
        assert calls() == launches(rows)
    call(loaded, 0)
    assert calls() == []


def test_an_outgrown_workspace_is_freed(load, calls):
    loaded = load(add_program(), kind=CUDA, stream=7)
    call(loaded, 100)
    calls()
    call(loaded, 1000)
    assert calls() == ["wait for stream 7", "free", "alloc 2256", *launches(1000)]


@pytest.mark.unsanitized
@pytest.mark.parametrize(("make", "cols"), [(add_program, "2"), (copy_program, "32")])
def test_a_warm_call_allocates_no_host_memory(tmp_path, monkeypatch, make, cols):
    monkeypatch.setenv("TEST_DRIVER_CHIPS", "90:232448")
    (tmp_path / "a.rdl").write_bytes(make())
    cold, *warm = map(int, subprocess.check_output(["raddle-test-warm-call", tmp_path / "a.rdl", cols]).split())
    assert cold > 0
    assert warm == [0, 0]


def test_the_callers_context_is_restored(load):
    driver, current = ctypes.CDLL(DRIVER), ctypes.c_size_t()
    driver.cuCtxSetCurrent(ctypes.c_size_t(42))
    call(load(add_program(), kind=CUDA), 1)
    driver.cuCtxGetCurrent(ctypes.byref(current))
    assert current.value == 42


def test_everything_is_released(load, calls):
    loaded = load(add_program(), kind=CUDA)
    call(loaded, 1)
    call(loaded, 1000)
    loaded.close()
    verbs = [line.split()[0] for line in calls()]
    assert verbs.count("alloc") == verbs.count("free") == 5
    assert verbs.count("load") == verbs.count("unload") == verbs.count("retain") == 1
    assert verbs[-1] == "release"


def test_running_out_of_memory_is_recoverable(load, calls, monkeypatch):
    loaded = load(add_program(), kind=CUDA, stream=7)
    monkeypatch.setenv("TEST_DRIVER_FAILS", "alloc 2256")
    with pytest.raises(Failure, match=r"cannot allocate 2256 bytes on Card 0 \(sm_80\): CUDA_ERROR_OUT_OF_MEMORY"):
        call(loaded, 1000)
    call(loaded, 10)
    assert [line for line in calls() if line.startswith("launch")] == launches(10)


def test_room_to_spare_is_no_reason_to_fail(load, calls, monkeypatch):
    loaded = load(add_program(), kind=CUDA, stream=7)
    call(loaded, 1000)
    calls()
    monkeypatch.setenv("TEST_DRIVER_FAILS", "alloc 4512")
    call(loaded, 1001)
    assert calls() == ["wait for stream 7", "free", "alloc 4512", "alloc 2258", *launches(1001)]


@pytest.mark.parametrize("failing", ["retain", "alloc"])
def test_a_full_gpu_is_no_reason_to_simulate(load, monkeypatch, failing):
    monkeypatch.setenv("TEST_DRIVER_FAILS", failing)
    with pytest.raises(Failure, match=r"Card 0 \(sm_80\): CUDA_ERROR_OUT_OF_MEMORY"):
        load(add_program(), kind=AUTO)


@pytest.mark.parametrize("failing", ["fill", "launch"])
def test_counters_are_cleared_after_a_failure(load, calls, monkeypatch, failing):
    loaded = load(add_program(), kind=CUDA, stream=7)
    monkeypatch.setenv("TEST_DRIVER_FAILS", failing)
    with pytest.raises(Failure):
        call(loaded, 10)
    monkeypatch.delenv("TEST_DRIVER_FAILS")
    calls()
    call(loaded, 10)
    assert calls() == ["fill 8 with 0 on stream 7", *launches(10)]


def test_waiting_touches_no_other_stream(load, calls):
    loaded = load(add_program(), kind=CUDA, stream=7)
    calls()
    loaded.synchronize()
    assert calls() == ["wait for stream 7"]


@pytest.mark.parametrize("is_warm", [False, True])
def test_a_graph_owns_its_memory_and_keeps_its_program(load, calls, monkeypatch, is_warm):
    loaded, driver = load(add_program(), kind=CUDA, stream=7), ctypes.CDLL(DRIVER)
    if is_warm:
        call(loaded, 10)
    monkeypatch.setenv("TEST_DRIVER_CAPTURES", "7")
    calls()

    def captured(rows):
        call(loaded, rows)
        return [line for line in calls() if line != "find the capture"]

    zeroed = ["alloc 8", "upload 8 on stream 99", "wait for stream 99"]
    assert captured(10) == ["alloc 276", *zeroed, *launches(10)]
    assert captured(3) == launches(3)
    assert captured(1000) == ["alloc 2256", *launches(1000)]
    driver.startAnotherCapture()
    assert captured(10) == ["alloc 276", *zeroed, *launches(10)]
    with pytest.raises(Failure, match="cannot wait for a stream while it is captured"):
        loaded.synchronize()
    loaded.close()
    assert calls() == ["free"] * 2 * is_warm
    driver.destroyGraphs()
    load(program([Function()]), kind=CUDA)
    released = calls()
    assert (released.count("free"), released.count("unload")) == (5 + 2, 1), "the graphs' memory and the weights"


def test_the_context_keeps_what_the_driver_cannot_give_to_a_graph(load, calls, monkeypatch):
    loaded = load(add_program(), kind=CUDA, stream=7)
    monkeypatch.setenv("TEST_DRIVER_CAPTURES", "7")
    monkeypatch.setenv("TEST_DRIVER_FAILS", "find the capture")
    call(loaded, 10)
    call(loaded, 10)
    assert "free" not in calls()
    loaded.close()
    assert calls().count("free") == 4 + 2


def copy(loaded, direction):
    size = ctypes.c_size_t(4)
    memory = invoke("MemoryAllocate", loaded.handle, size, returns=ctypes.c_void_p)
    invoke(f"Memory{direction}", memory, ctypes.c_size_t(0), ctypes.create_string_buffer(4), size)


def test_the_capture_of_a_blocking_stream_survives(tmp_path):
    """In a process of its own, since a copy asks whether any context has unfinished calls."""
    (tmp_path / "a.rdl").write_bytes(add_program())
    code = f"""
import os, pathlib, pytest
from c_api import CUDA, Failure, Program
from Runtime.test_driver_calls import call, copy
os.environ["TEST_DRIVER_CAPTURES"] = "8"
loaded = Program(pathlib.Path({str(tmp_path / "a.rdl")!r}), kind=CUDA)
copy(loaded, "Upload")
copy(loaded, "Download")
pytest.raises(Failure, call, loaded, 1).match("cannot use the default stream while a blocking stream is captured")
pytest.raises(Failure, loaded.synchronize).match("cannot wait for the default stream")
del os.environ["TEST_DRIVER_CAPTURES"]
call(loaded, 1)
os.environ["TEST_DRIVER_CAPTURES"] = "8"
pytest.raises(Failure, copy, loaded, "Download").match("a copy cannot wait for earlier calls")
loaded.close()
"""
    subprocess.run([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}, check=True)
    assert "spoil the capture" not in (tmp_path / "calls.txt").read_text()


@pytest.mark.parametrize("direction", ["Upload", "Download"])
def test_a_copy_reports_the_bad_data_that_it_has_waited_for(load, monkeypatch, direction):
    loaded = load(add_program(), kind=CUDA)
    call(loaded, 1)
    monkeypatch.setenv("TEST_DRIVER_REPORTS", "1")
    with pytest.raises(Failure, match=r"^add\.mlir:3:4: unlucky input \(in an earlier call"):
        copy(loaded, direction)
    copy(loaded, direction)
    call(loaded, 1)
    loaded.synchronize()


@pytest.mark.parametrize(("version", "cuda"), [("7.0", "12.0"), ("8.4", "12.4"), ("8.7", "12.8")])
def test_an_old_driver_is_told_which_is_needed(load, monkeypatch, version, cuda):
    monkeypatch.setenv("TEST_DRIVER_PTX", "old")
    with pytest.raises(Failure, match=f"code for sm_80 needs NVIDIA's driver for CUDA {cuda} or later"):
        load(program([Function()], [kernel("k", f".version {version}")]), kind=CUDA)


def test_a_cluster_without_room_fails_on_loading(load, monkeypatch):
    monkeypatch.setenv("TEST_DRIVER_CHIPS", "90:232448")
    monkeypatch.setenv("TEST_DRIVER_CLUSTER", "8")
    load(copy_program(8), kind=CUDA)
    with pytest.raises(
        Failure, match=r"cannot run kernel copy in clusters of 16 blocks on Card 0 \(sm_90\): .*no room"
    ):
        load(copy_program(16), kind=CUDA)


def test_a_call_from_the_host_finds_no_earlier_values(tmp_path, calls):
    (tmp_path / "a.rdl").write_bytes(add_program())
    np.save(tmp_path / "x.npy", np.zeros((3, 2), np.int8))
    output_of("raddle-replay", "--device=cuda", tmp_path / "a.rdl", tmp_path / "x.npy", tmp_path / "x.npy")
    before_launches = "\n".join(calls()).split("launch")[::2]
    assert "fill 6 with 255" in before_launches[0] and "fill 6 with 255" in before_launches[1]
    assert "fill 262 with 255" in before_launches[1], "the workspace"


def test_the_capture_of_another_stream_survives(load, calls, monkeypatch):
    monkeypatch.setenv("TEST_DRIVER_CAPTURES", "9")
    loaded = load(add_program(), kind=CUDA, stream=7)
    call(loaded, 10)
    loaded.synchronize()
    loaded.close()
    assert "spoil the capture" not in calls()
    ctypes.CDLL(DRIVER).cuMemFree_v2(0)
    assert "spoil the capture" in calls(), "the thread has its own mode back"


@pytest.mark.parametrize(
    ("cubin", "fails", "loads"),
    [("cubin", "", ["load cubin"]), ("cubin", "load cubin", ["load cubin", "load ptx"]), ("", "", ["load ptx"])],
)
def test_cubin_before_ptx(load, calls, monkeypatch, cubin, fails, loads):
    monkeypatch.setenv("TEST_DRIVER_FAILS", fails)
    load(add_program(cubin=cubin, shared_bytes=70000), kind=CUDA)
    assert [line for line in calls() if line.startswith(("load", "attribute"))] == [*loads, "attribute add 8=70000"]


@pytest.mark.parametrize(
    ("chips", "target", "shared_bytes", "device"),
    [
        ("90:232448 80:166912", "sm_80", 0, "Card 1 (sm_80)"),
        ("80:166912 90:232448", "sm_89", 0, "Card 1 (sm_90)"),
        ("86:101376 90:232448", "sm_80", 150000, "Card 1 (sm_90)"),
        ("100:232448 90:232448", "sm_90a", 0, "Card 1 (sm_90)"),
    ],
)
def test_choice_of_device(load, monkeypatch, chips, target, shared_bytes, device):
    monkeypatch.setenv("TEST_DRIVER_CHIPS", chips)
    assert load(add_program(target=target, shared_bytes=shared_bytes), kind=AUTO).device == device


@pytest.mark.parametrize(
    ("chips", "target", "shared_bytes", "message"),
    [
        ("80:166912", "sm_89", 0, "the program is for sm_89 and cannot run on Card 0 (sm_80)"),
        ("100:232448", "sm_90a", 0, "the program is for sm_90a and cannot run on Card 0 (sm_100)"),
        ("89:101376", "sm_80", 150000, "needs 150000 bytes of shared memory, but Card 0 (sm_89) has 101376"),
        ("", "sm_80", 0, "the driver has no device"),
    ],
)
def test_unsuitable_gpu(load, monkeypatch, chips, target, shared_bytes, message):
    monkeypatch.setenv("TEST_DRIVER_CHIPS", chips)
    data = add_program(target=target, shared_bytes=shared_bytes)
    with pytest.raises(Failure, match=re.escape(message)):
        load(data, kind=CUDA)
    assert "Raddle simulator" in load(data, kind=AUTO).device
    assert "Raddle simulator" in load(data, kind=AUTO, device=0).device


@pytest.mark.parametrize(
    ("chips", "target"),
    [
        ("", "sm_90a"),
        ("75:65536", "sm_90a"),
        ("75:65536 87:166912 90:232448", "sm_86"),
        ("89:101376", "sm_89"),
        ("90:232448", "sm_90a"),
        ("103:232448", "sm_100f"),
        ("110:232448", "sm_100"),
        ("121:101376", "sm_120f"),
    ],
)
def test_the_tools_compile_for_the_gpu_that_is_present(monkeypatch, chips, target):
    monkeypatch.setenv("TEST_DRIVER_CHIPS", chips)
    graph = """
    func.func @f(%x: tensor<4xf32>) -> tensor<4xf32> {
      return %x : tensor<4xf32>
    }"""

    def output(*command):
        return subprocess.run(command, input=graph, capture_output=True, text=True, check=True).stdout

    assert f".target {target}\n" in output("raddle-compile", "--emit=ptx")
    assert f"({target.rstrip('af')})" in output("raddle-run", "--device=sim")
    assert ".target sm_80\n" in output("raddle-compile", "--emit=ptx", "--target=sm_80")
    assert 'plan.target = "sm_90a"' in output("raddle-opt", "--raddle-lower-to-nvvm")


@pytest.mark.parametrize(
    ("chip", "best"),
    [(86, "add"), (90, "sm_90a"), (100, "sm_100f"), (103, "sm_100f"), (110, "sm_100"), (121, "sm_120f")],
)
def test_a_card_gets_the_best_of_several_targets(load, monkeypatch, calls, chip, best):
    monkeypatch.setenv("TEST_DRIVER_CHIPS", f"{chip}:101376")
    call(load(add_program(others=["sm_100", "sm_120f", "sm_100f", "sm_90a"]), kind=CUDA), 1)
    assert calls()[-1].startswith(f"launch {best} ")


def test_a_card_that_suits_none_of_several_targets(load):
    with pytest.raises(Failure, match="the program is for sm_90a,sm_100f and cannot run on Card 0"):
        load(add_program(target="sm_90a", others=["sm_100f"]), kind=CUDA)


def test_device_by_number(load, monkeypatch):
    monkeypatch.setenv("TEST_DRIVER_CHIPS", "80:166912 90:232448")
    assert load(add_program(), kind=CUDA, device=1).device == "Card 1 (sm_90)"
    with pytest.raises(Failure, match="cannot find device 2: CUDA error 101"):
        load(add_program(), kind=CUDA, device=2)


@pytest.mark.parametrize(
    ("variable", "value", "message"),
    [("TEST_DRIVER_FAILS", "init", "cannot start the driver"), ("RADDLE_CUDA_DRIVER", "./absent.so", "cannot load")],
)
def test_a_stub_or_missing_driver_is_no_gpu(tmp_path, monkeypatch, variable, value, message):
    monkeypatch.setenv(variable, value)
    (tmp_path / "empty.rdl").write_bytes(program([Function()]))
    command = ["raddle-replay", tmp_path / "empty.rdl"]
    assert "Raddle simulator" in subprocess.check_output(command, text=True)
    assert message in subprocess.run([*command, "--device=cuda"], capture_output=True, text=True).stderr


def test_guards_follow_the_addresses(load, calls):
    f = Function()
    aligned = f.expr("aligned", f.tensor("argument", "f32", []), 16)
    f.launch(0, [f.one], guard=aligned)
    f.launch(1, [f.one], guard=f.expr("not", aligned))
    loaded = load(program([f], [kernel("tuned"), kernel("general")]), kind=CUDA)
    calls()
    for address in (0x1010, 0x1014):
        loaded.call([tensor("f32", [], address)], [])
    assert [line.split()[1] for line in calls()] == ["tuned", "general"]


@pytest.mark.parametrize(
    ("blocks", "options", "launched"),
    [
        (100, {"resident": 2}, "14x1x1"),
        (2**40, {"resident": 1}, "7x1x1"),
        (3, {"resident": 1, "dependent": True}, "3x1x1 6=1"),
        (100, {"resident": 1, "cluster": 2}, "6x1x1 4=2"),
        (96, {"resident": 1, "cluster": 8, "dependent": True}, "8x1x1 4=8 6=1"),
        (96, {"cluster": 16}, "96x1x1 4=16"),
    ],
)
def test_launch_attributes(load, calls, blocks, options, launched):
    f = Function()
    f.launch(0, [f.constant(blocks)], **options)
    loaded = load(program([f], [kernel("k")]), kind=CUDA)
    assert ("attribute k 14=1" in calls()) == (options.get("cluster", 1) > 8)
    loaded.call([], [])
    assert [re.sub(r" on stream \d+ of context \d+", "", line) for line in calls()] == [f"launch k {launched}"]


def test_clusters_divide_the_grid(load):
    f = Function()
    f.launch(0, [f.constant(3)], cluster=2)
    with pytest.raises(Failure, match="kernel k has 3 blocks, which clusters of 2 do not divide"):
        load(program([f], [kernel("k")]), kind=CUDA).call([], [])


def test_a_tensor_map_is_encoded_when_it_changes(load, calls, monkeypatch):
    f = Function()
    rows, cols = f.expr("size", 0, 0), f.expr("size", 0, 1)
    x = f.tensor("argument", "bf16", [rows, cols])
    view = f.tensor_map(x, "bf16", [cols, rows], [cols], [64, 8], offset=f.constant(8), swizzle=128)
    f.launch(0, [f.one])
    f.launch(0, [f.one], [("map", view)], guard=f.expr("aligned", x, 16))
    loaded = load(program([f], [kernel("k")]), kind=CUDA)

    def encodings(shape, address=0x1000):
        calls()
        loaded.call([tensor("bf16", shape, address)], [])
        return [line for line in calls() if not line.startswith("launch")]

    assert encodings([5, 64]) == ["encode 0x1010 type 1, 5 rows 128 apart, modes 3 2 0"]
    assert encodings([5, 64]) == []
    assert encodings([6, 64], 0x1002) == [], "its launch does not run"
    assert encodings([5, 64], 0x2000) == ["encode 0x2010 type 1, 5 rows 128 apart, modes 3 2 0"]
    assert encodings([0, 64]) == []
    assert encodings([1, 9]) == ["encode 0x1010 type 1, 1 rows 32 apart, modes 3 2 0"]
    monkeypatch.setenv("TEST_DRIVER_FAILS", "encode")
    for _ in range(2):
        with pytest.raises(Failure, match="cannot encode a tensor map of kernel k"):
            encodings([7, 64])
        assert [line.split()[0] for line in calls()] == ["encode"]


def launch_map(f, rows=2, stride=4):
    view = f.tensor_map(f.buffer("status"), "f32", [f.one, f.constant(rows)], [f.constant(stride)], [4, 1])
    f.launch(0, [f.one], [("map", view)])


@pytest.mark.parametrize(
    ("add_launch", "message"),
    [
        (lambda f: f.launch(0, [f.one, f.constant(65536)]), "a side of its grid is 65536, but must be from 1 to 65535"),
        (lambda f: f.launch(0, [f.one], [("i32", f.constant(2**31))]), "a 32-bit argument is 2147483648"),
        (lambda f: f.launch(0, [f.one], [("buffer", f.buffer("workspace", f.one))]), "a workspace offset is 1"),
        (lambda f: launch_map(f, rows=2**32 + 1), "a tensor map's size is 4294967297"),
        (lambda f: launch_map(f, stride=-4), "a tensor map's stride is -4"),
    ],
)
def test_a_refused_call_launches_nothing(load, calls, add_launch, message):
    f = Function()
    f.launch(0, [f.one])
    add_launch(f)
    loaded = load(program([f], [kernel("k")]), kind=CUDA)
    calls()
    with pytest.raises(Failure, match=f"out of range for kernel k: {message}"):
        loaded.call([], [])
    assert calls() == []


def test_replay_notices_a_gpu_that_differs_from_the_simulator(tmp_path):
    # This driver runs nothing and gives zeros, which is what the recording has too.
    (tmp_path / "add.rdl").write_bytes(add_program())
    np.save(tmp_path / "x.npy", np.zeros((4, 2), np.int8))
    replay = ["raddle-replay", "--device=cuda", "add.rdl", "x.npy", "x.npy"]
    assert [subprocess.run(replay + flags, cwd=tmp_path).returncode for flags in ([], ["--against-sim"])] == [0, 1]
