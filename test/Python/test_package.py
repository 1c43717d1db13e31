"""The package without PyTorch."""

import io
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import ml_dtypes
import numpy as np
import pytest
from environment import BUILD_DIR
from harness import random

import raddle
from raddle import _cache, _native, _progress

PRODUCT = """
func.func @main(%a: tensor<?x32xf16>, %b: tensor<32x16xf16>) -> tensor<?x16xf32> {
  %c = raddle.matmul %a, %b : (tensor<?x32xf16>, tensor<32x16xf16>) -> tensor<?x16xf32>
  return %c : tensor<?x16xf32>
}
"""
TWO_FUNCTIONS = """
!t = tensor<4x8xbf16>
func.func @twice(%x: !t) -> !t {
  %y = arith.addf %x, %x : !t
  return %y : !t
}
func.func @both(%x: !t, %y: !t) -> (!t, tensor<4x8xi1>) {
  %z = arith.maximumf %x, %y : !t
  %less = arith.cmpf olt, %x, %y : !t
  return %z, %less : !t, tensor<4x8xi1>
}
"""
UPDATE = """
!t = tensor<?x4xi32>
func.func @main(%x: !t {raddle.strides = strided<[?, 1]>}, %y: !t) -> (!t {raddle.in_place = 0 : i64}) {
  %z = arith.addi %x, %y : !t
  return %z : !t
}
"""
A, B = random([5, 32], "f16"), random([32, 16], "f16")


def product(a, b=B):
    return pytest.approx(a.astype(np.float64) @ b.astype(np.float64), abs=1e-4)


def python(code, **environment):
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, env=os.environ | environment)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture
def program():
    return raddle.compile(PRODUCT, target="sm_80", device="sim")


class Foreign:
    """An array of a library that offers only DLPack."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


def test_calls_take_any_size_and_layout(program):
    misaligned = random([1 + 5 * 32], "f16")[1:].reshape(5, 32)
    for a in (A, random([70, 32], "f16"), A[:0], A[::-1], random([32, 9], "f16").T, misaligned):
        assert program(a, B) == product(a)
    assert program(Foreign(A), Foreign(B)) == product(A)


def test_arguments_may_overlap(program):
    memory = random([40, 32], "f16")
    a, b = memory[3:], memory[:16].reshape(32, 16)
    assert program(a, b) == product(a, b)


def test_out_receives_the_result(program):
    out = np.zeros((5, 16), np.float32)
    assert program(A, B, out=out) is out
    assert out == product(A)


def test_an_argument_is_written_in_place():
    memory, step = np.arange(24, dtype=np.int32).reshape(3, 8), np.full((3, 4), 100, np.int32)
    right = memory + np.array([0, 0, 100, 100, 100, 100, 0, 0])
    window, update = memory[:, 2:6], raddle.compile(UPDATE, device="sim")
    assert update(window, step) is window
    assert (memory == right).all()
    with pytest.raises(raddle.Error, match="argument 0 of @main is written, but the array is read-only"):
        update(np.broadcast_to(window, (3, 4)), step)
    with pytest.raises(raddle.Error, match=r"must have the strides \[-1, 1\], but has \[8, 2\]"):
        update(memory[:, ::2], step)


@pytest.mark.parametrize(
    ("arguments", "out", "message"),
    [
        ((A,), None, "the number of arguments of @main is 2, but the call has 1"),
        (
            (A.astype(np.float64), B),
            None,
            r"argument 0 of @main must be tensor<\?x32xf16>, but is tensor<5x32xfloat64>",
        ),
        ((A.astype(">f2"), B), None, "but is tensor<5x32x>f2>"),
        ((A, B[:9]), None, "argument 1 of @main must be tensor<32x16xf16>, but is tensor<9x16xf16>"),
        ((Foreign(A[::2]), B), None, r"must have the strides \[32, 1\], but has \[64, 1\]"),
        ((A, B), np.zeros((4, 16), np.float32), "result 0 of @main must be tensor<5x16xf32>, but is tensor<4x16xf32>"),
        ((A, B), np.zeros((16, 5), np.float32).T, "result 0 of @main must be dense"),
        ((A, [1.0]), None, "argument 1 of @main: expected a NumPy or DLPack array, but got list"),
    ],
)
def test_a_bad_call_is_refused(program, arguments, out, message):
    with pytest.raises((raddle.Error, TypeError), match=message):
        program(*arguments, out=out)


def test_functions_kernels_and_launches(launches):
    program = raddle.compile(TWO_FUNCTIONS, target="sm_89", device="sim")
    x, y = random([4, 8], "bf16"), random([4, 8], "bf16", seed=1)
    larger, less = program["both"](x, y)
    assert larger.dtype == ml_dtypes.bfloat16
    assert (larger == np.maximum(x, y)).all() and (less == (x < y)).all()
    assert [(launch.name, list(launch.grid)) for launch in program["both"].launches] == [
        (launch["kernel"], launch["grid"]) for launch in launches()
    ]
    assert all(f".entry {kernel.name}(" in kernel.ptx and ".target sm_89" in kernel.ptx for kernel in program.kernels)
    with pytest.raises(raddle.Error, match="name one function of: @twice, @both"):
        program(x)


def test_launches_of_dynamic_sizes(program):
    with pytest.raises(raddle.Error, match="use launches_for"):
        _ = program.launches
    assert [len(program.launches_for((rows, 32), (32, 16))) for rows in (0, 100)] == [0, 1]


def test_a_saved_program_loads(program, tmp_path):
    program.save(tmp_path / "product.rdl")
    assert raddle.load(tmp_path / "product.rdl", device="sim")(A, B) == product(A)
    with pytest.raises(raddle.Error, match=r"missing\.rdl: cannot read"):
        raddle.load(tmp_path / "missing.rdl")


def test_a_program_for_several_targets(tmp_path):
    raddle.compile(PRODUCT, "sm_100f,sm_80").save(tmp_path / "both.rdl", graph=False)
    program = raddle.load(tmp_path / "both.rdl", device="sim")
    assert (program.target, program.targets) == ("sm_100f", ["sm_100f", "sm_80"])
    assert program(A, B) == product(A)


def test_errors_name_their_place(tmp_path):
    path = tmp_path / "bad.mlir"
    path.write_text(PRODUCT.replace("32x16", "31x16"))
    with pytest.raises(raddle.CompileError, match=r"bad\.mlir:3:8: error: .*contracted sizes must agree"):
        raddle.compile(str(path))
    with pytest.raises(raddle.CompileError, match="unknown target 'sm_70'"):
        raddle.compile(PRODUCT, target="sm_70")


def test_a_path_may_have_braces(tmp_path):
    (path := tmp_path / "{0}.mlir").write_text(PRODUCT)
    assert raddle.compile(str(path), "sm_80", device="sim")(A, B) == product(A)


def test_flops():
    assert raddle.count_flops(PRODUCT.replace("?", "5")).total == 2 * 5 * 32 * 16
    assert raddle.count_flops(PRODUCT) == raddle.FlopCount(None, "1024*arg0.dim0")
    assert raddle.count_flops(TWO_FUNCTIONS, "both").total == 0


def test_threads_share_programs_and_arrays(program):
    programs = [program, raddle.compile(PRODUCT, target="sm_89", device="sim")]
    inputs = [random([rows, 32], "f16") for rows in range(1, 17)]
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda a: programs[len(a) % 2](a, B), inputs)
    assert list(results) == list(map(product, inputs))


def test_the_cache_holds_each_content_once(monkeypatch, tmp_path):
    for target in ("sm_80", "sm_80", "sm_89"):
        raddle.compile(PRODUCT, target=target)
    assert len(list((tmp_path / "cache").iterdir())) == 2
    monkeypatch.setattr(_native, "compile", None)
    assert raddle.compile(PRODUCT, target="sm_80", device="sim")(A, B) == product(A)


def test_another_build_of_the_compiler_misses_the_cache(monkeypatch, tmp_path):
    library = tmp_path / "libraddle_compiler.so"
    monkeypatch.setattr(_cache, "COMPILER", (_native.__file__, str(library)))
    for build in ("old", "newer"):
        library.write_text(build)
        raddle.compile(PRODUCT, target="sm_80")
    assert len(list((tmp_path / "cache").iterdir())) == 2


def test_a_damaged_or_unusable_cache_only_costs_time(monkeypatch, tmp_path):
    raddle.compile(PRODUCT, target="sm_80")
    [entry] = (tmp_path / "cache").iterdir()
    whole = entry.read_bytes()
    entry.write_bytes(whole[:-1] + bytes([whole[-1] ^ 1]))
    assert raddle.compile(PRODUCT, target="sm_80", device="sim")(A, B) == product(A)
    assert entry.read_bytes() == whole
    monkeypatch.setenv("RADDLE_CACHE_DIR", str(entry / "below_a_file"))
    assert raddle.compile(PRODUCT, target="sm_80", device="sim")(A, B) == product(A)


def test_the_cache_drops_its_oldest_entries_and_nothing_else(monkeypatch, tmp_path):
    raddle.compile(PRODUCT, target="sm_80")
    [old] = (tmp_path / "cache").iterdir()
    os.utime(old, (0, 0))
    (own := old.with_name("model.rdl")).write_bytes(old.read_bytes())
    monkeypatch.setattr(_cache, "MAX_BYTES", old.stat().st_size * 3 // 2)
    raddle.compile(PRODUCT + "\n", target="sm_80")
    assert (old.exists(), own.exists(), len(list(old.parent.iterdir()))) == (False, True, 2)


@pytest.mark.parametrize("is_terminal", [True, False])
def test_progress_shows_on_a_terminal(monkeypatch, program, is_terminal):
    screen = io.StringIO()
    screen.isatty = lambda: is_terminal
    monkeypatch.setattr(sys, "stderr", screen)
    monkeypatch.setattr(_progress, "QUIET_SECONDS", 0)
    with _progress.showing("compiling", "kernels") as progress:
        artifact, _ = _native.compile(_native.Request(PRODUCT.encode(), b"", [], "sm_80", False, None), progress)
        line = "raddle: compiling: {0} of {0} kernels".format(len(artifact.kernels()))
        deadline = time.monotonic() + 60
        while is_terminal and line not in screen.getvalue() and time.monotonic() < deadline:
            time.sleep(0.01)
    assert (line in screen.getvalue(), screen.getvalue().endswith("\r\x1b[K")) == (is_terminal, is_terminal)


def test_a_lent_workspace_holds_the_temporaries():
    simulator = str(BUILD_DIR / "lib/libraddle_sim.so")
    graph = """
!t = tensor<64x64xf32>
func.func @main(%x: !t) -> !t {
  %square = raddle.matmul %x, %x : (!t, !t) -> !t
  %cube = raddle.matmul %square, %x : (!t, !t) -> !t
  return %cube : !t
}"""
    code = f"""
import ctypes, numpy as np, raddle
program, driver = raddle.compile({graph!r}, target="sm_80"), ctypes.CDLL({simulator!r})
call = raddle._native.Call(program._artifact, 0, [("f32", [64, 64], [])])
x, cube, workspace = (program._devices.gpu(0).allocate(call.workspace_bytes()) for _ in range(3))
context, host = ctypes.c_void_p(), np.ones(64 * 64, np.float32)
assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == driver.cuCtxSetCurrent(context) == 0
assert driver.cuMemcpyHtoD_v2(ctypes.c_uint64(x.address), host.ctypes, host.nbytes) == 0
program._devices.stream(0, 0).run(call, raddle._native.Addresses([x.address, cube.address]), workspace.address)
for memory in (workspace, cube):
    assert driver.cuMemcpyDtoH_v2(host.ctypes, ctypes.c_uint64(memory.address), host.nbytes) == 0
    print(*set(host))
"""
    assert python(code, RADDLE_CUDA_DRIVER=simulator).split() == ["64.0", "4096.0"]


def test_arrays_on_a_gpu():
    """The simulator stands in for the CUDA driver."""
    simulator = str(BUILD_DIR / "lib/libraddle_sim.so")
    code = f"""
import ctypes, ml_dtypes, numpy as np, pytest, raddle
from raddle import _native
driver = ctypes.CDLL({simulator!r})
program = raddle.compile({TWO_FUNCTIONS!r}, target="sm_80", device="cuda")
x = np.arange(32).reshape(4, 8).astype("bfloat16")
assert (program["twice"](x) == 2 * x).all()

executable = program._devices.gpu(0)
context, stream = ctypes.c_void_p(), ctypes.c_void_p()
assert driver.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) == driver.cuCtxSetCurrent(context) == 0
assert driver.cuStreamCreate(ctypes.byref(stream), 1) == 0
host = ctypes.c_void_p(x.ctypes.data)

class Array:
    memory, streams = executable.allocate(x.nbytes), []
    def __dlpack_device__(self):
        return 2, 0
    def __dlpack__(self, stream):
        self.streams.append(stream)
        return self.memory.to_dlpack("bf16", x.shape, 0).__dlpack__()

assert driver.cuMemcpyHtoD_v2(ctypes.c_uint64(Array.memory.address), host, x.nbytes) == 0
result = program["twice"](program["twice"](Array(), stream=stream.value))
assert Array.streams == [stream.value] and result.__dlpack_device__() == (2, 0)
with pytest.raises(raddle.Error, match="argument 1 of @both must be on cuda:0, .* but is on the host"):
    program["both"](result, x)
raddle.synchronize()
element, shape, _, address, owner = _native.from_dlpack(result.__dlpack__())
del result
assert driver.cuMemcpyDtoH_v2(host, ctypes.c_uint64(address), x.nbytes) == 0
counter = raddle.compile(
    "func.func @f(%n: tensor<2xi8> {{raddle.initial_value = dense<5> : tensor<2xi8>}}) {{ return }}", "sm_80")
[state], fives = counter.initial_state(like=Array()), np.zeros(2, np.int8)
assert driver.cuMemcpyDtoH_v2(fives.ctypes, ctypes.c_uint64(state._memory.address), 2) == 0 and (fives == 5).all()
print(element, shape, x.astype(int).sum())
"""
    assert python(code, RADDLE_CUDA_DRIVER=simulator) == f"bf16 [4, 8] {4 * sum(range(32))}\n"
