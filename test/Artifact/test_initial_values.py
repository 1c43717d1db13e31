"""What `raddle.initial_value` stores, as C callers get it."""

import ctypes

import numpy as np
import pytest
from c_api import Failure, Program, Tensor, invoke
from harness import ToolError, optimize, output_of, random

TABLE = random([3, 700], "f32")
STORED = f'dense<"0x{TABLE.tobytes().hex()}">'
RESOURCE = f'{{-# dialect_resources: {{ builtin: {{ table: "0x04000000{TABLE.tobytes().hex()}" }} }} #-}}'


def function(value, tensor, name="main", more=""):
    return f"""
func.func @{name}(%x: {tensor}, %state: {tensor} {{raddle.initial_value = {value} : {tensor}{more}}})
    -> ({tensor} {{raddle.in_place = 1}}) {{
  return %x : {tensor}
}}
"""


@pytest.fixture
def build(tmp_path):
    def compile_text(text):
        (tmp_path / "a.mlir").write_text(text)
        output_of("raddle-compile", tmp_path / "a.mlir", "--target=sm_80", "-o", tmp_path / "a.rdl")
        return tmp_path / "a.rdl"

    return compile_text


def size_of(loaded, number):
    size = ctypes.c_int64()
    invoke("ProgramGetInitialValueSize", loaded.handle, loaded.function, ctypes.c_size_t(number), ctypes.byref(size))
    return size.value


def value_of(loaded, number, size):
    room, number = ctypes.create_string_buffer(size), ctypes.c_size_t(number)
    invoke("ProgramGetInitialValue", loaded.handle, loaded.function, number, room, ctypes.c_size_t(size))
    return room.raw


@pytest.mark.parametrize(
    ("value", "tensor", "right"),
    [
        ("dense<-1.5>", "tensor<7x11xf16>", np.full(77, -1.5, np.float16)),
        ("dense<true>", "tensor<13xi1>", np.ones(13, bool)),
        ("dense<[true, false, true]>", "tensor<3xi1>", np.array([True, False, True])),
        ("dense<7>", "tensor<i64>", np.array(7)),
        ("dense<1>", "tensor<0x4xi32>", np.empty(0)),
        (STORED, "tensor<3x700xf32>", TABLE),
        ("dense_resource<table>", "tensor<3x700xf32>", TABLE),
    ],
    ids=range(7),
)
def test_a_value_reaches_the_host_and_the_device(build, value, tensor, right):
    path = build(function(value, tensor) + RESOURCE * ("resource" in value))
    output_of("raddle-run", path, "--device=sim", "--check")
    loaded = Program(path)
    path.write_bytes(b"A later write to the file changes nothing.")
    assert (size_of(loaded, 0), size_of(loaded, 1)) == (-1, right.nbytes)
    assert value_of(loaded, 1, right.nbytes) == right.tobytes()

    argument, room = Tensor(), ctypes.create_string_buffer(right.nbytes)
    place = loaded.handle, loaded.function, ctypes.c_size_t(1)
    memory = invoke("MemoryAllocateState", *place, ctypes.byref(argument), returns=ctypes.c_void_p)
    invoke("MemoryDownload", memory, ctypes.c_size_t(0), room, ctypes.c_size_t(right.nbytes))
    assert room.raw == right.tobytes() and np.prod(argument.shape[: argument.rank]) == right.size
    assert bool(argument.address) == bool(right.size)


def test_a_splat_costs_no_space_and_a_shared_value_is_stored_once(build):
    def size(value):
        return build("".join(function(value, "tensor<3x700xf32>", name) for name in "fg")).stat().st_size

    assert size(STORED) - size("dense<2.0>") == pytest.approx(TABLE.nbytes, abs=200)
    assert build(function("dense<2.0>", "tensor<1000000000xf32>")).stat().st_size < 100_000


def test_a_wrong_request_is_refused(build):
    loaded = Program(build(function("dense<1>", "tensor<4xi8>")))
    with pytest.raises(Failure, match="argument 0 of @main has no initial value"):
        value_of(loaded, 0, 4)
    with pytest.raises(Failure, match="argument 1 of @main has 4 bytes, but got room for 3"):
        value_of(loaded, 1, 3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (function("dense<1>", "tensor<4xi8>").replace(": tensor<4xi8>}", ": tensor<4xi16>}"), "its static type"),
        (function("dense<1>", "tensor<?xi8>").replace(": tensor<?xi8>}", ": tensor<4xi8>}"), "its static type"),
        (function("sparse<[[0]], [1]>", "tensor<4xi8>"), "must be dense<...> or dense_resource<...>"),
        (function("dense<1>", "tensor<4xi8>", more=", raddle.strides = strided<[2]>"), "cannot have strides"),
    ],
    ids=range(4),
)
def test_a_wrong_attribute_is_refused(text, message):
    with pytest.raises(ToolError, match=f"the initial value of argument 1 .*{message}"):
        optimize(text)
