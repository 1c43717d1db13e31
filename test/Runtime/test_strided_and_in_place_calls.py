"""Strides and in-place results through the C API."""

import ctypes
import subprocess
from ctypes import c_int64, c_size_t, c_uint64, c_void_p

import numpy as np
import pytest
from c_api import Failure, Program, as_array, invoke, tensor

FUNCTION = """
func.func @NAME(%x: tensor<?x4xf32> {raddle.strides = strided<[?, 1]>}, %at: tensor<?x1xi64>, %cache: tensor<6x4xf32>)
    -> (tensor<6x4xf32> {raddle.in_place = 2}) {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : tensor<?x4xf32>
  %w = arith.constant dense_resource<weight> : tensor<4xf32>
  %rows = raddle.broadcast %w sizes(%n) : (tensor<4xf32>) -> tensor<?x4xf32>
  %y = arith.OP %x, %rows : tensor<?x4xf32>
  %next = raddle.scatter %y into %cache[%at] {dims = array<i64: 0>}
      : (tensor<?x4xf32>, tensor<6x4xf32>, tensor<?x1xi64>) -> tensor<6x4xf32>
  return %next : tensor<6x4xf32>
}
"""
WEIGHT = np.array([1.25, 2.5, 3.75, 5], np.float32)


@pytest.fixture(scope="module")
def artifact(tmp_path_factory):
    path = tmp_path_factory.mktemp("artifact") / "cache.rdl"
    text = "".join(FUNCTION.replace("NAME", op).replace("OP", op) for op in ("addf", "mulf"))
    text += f'{{-# dialect_resources: {{builtin: {{weight: "0x04000000{WEIGHT.tobytes().hex()}"}}}} #-}}'
    subprocess.run(["raddle-compile", "-", "--target=sm_80", "-o", path], input=text, text=True, check=True)
    return path


class Call:
    """Rows of `x` with gaps, two places and a cache, all in one piece of host memory."""

    def __init__(self, artifact, function="addf"):
        self.program = Program(artifact, function=function)
        self.memory = np.zeros(64, np.float32)
        self.x, self.cache = self.memory[:16].reshape(2, 8)[:, :4], self.memory[32:56].reshape(6, 4)
        self.at = self.memory[16:20].view(np.int64)
        self.x[:], self.at[:] = np.arange(8).reshape(2, 4), [4, 1]
        size = c_size_t(self.memory.nbytes)
        self.mapped = invoke("MemoryMap", self.program.handle, self.memory.ctypes, size, returns=c_void_p)
        start = invoke("MemoryGetAddress", self.mapped, returns=c_uint64)
        self.arguments = [tensor("f32", [2, 4], start), tensor("i64", [2, 1], start + 64)]
        self.arguments.append(tensor("f32", [6, 4], start + 128))
        self.result = tensor("f32", [6, 4], start + 128)
        self.strides = [(8, 1), None, None]

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.program.close()
        invoke("MemoryDestroy", self.mapped, returns=None)

    def run(self):
        strides = (ctypes.POINTER(c_int64) * 3)(*[each and (c_int64 * 2)(*each) for each in self.strides])
        arguments, count = as_array(self.arguments)
        context, function = self.program.context, self.program.function
        invoke("ContextCallStrided", context, function, arguments, strides, count, *as_array([self.result]))
        self.program.synchronize()


@pytest.mark.parametrize(("function", "op"), [("addf", np.add), ("mulf", np.multiply)])
def test_functions_share_a_weight_and_write_into_the_callers_cache(artifact, function, op):
    assert artifact.read_bytes().count(WEIGHT.tobytes()) == 1
    with Call(artifact, function) as call:
        expected = call.memory.copy()
        expected[32:56].reshape(6, 4)[call.at] = op(call.x, WEIGHT)
        call.run()
        np.testing.assert_array_equal(call.memory, expected)


def test_a_bad_index_is_skipped(artifact):
    with Call(artifact) as call:
        call.at[0] = 6
        expected = call.memory.copy()
        expected[36:40] = call.x[1] + WEIGHT
        with pytest.raises(Failure, match="scatter' op has an index out of range"):
            call.run()
        np.testing.assert_array_equal(call.memory, expected)


def test_a_program_tells_its_strides_and_what_is_in_place(artifact):
    with Call(artifact) as call:
        handle, function, numbers = call.program.handle, call.program.function, (c_int64 * 16)()
        for argument, strides in enumerate([[-1, 1], [1, 1], [4, 1]]):
            invoke("ProgramGetStrides", handle, function, c_size_t(argument), numbers)
            assert numbers[:2] == strides
        invoke("ProgramGetInPlace", handle, function, c_size_t(0), numbers)
        assert numbers[0] == 2
        with pytest.raises(Failure, match="has no result 1"):
            invoke("ProgramGetInPlace", handle, function, c_size_t(1), numbers)


@pytest.mark.parametrize(
    ("argument", "strides", "cause"),
    [
        (0, (8, 2), "argument 0 of @addf must have a stride of 1 along dimension 1, but has 2"),
        (0, (-8, 1), "argument 0 of @addf has the negative stride -8"),
        (0, (32, 1), "result 0 of @addf overlaps argument 0"),
        (0, (2**63 - 1, 1), "overflow"),
        (2, (1, 6), "argument 2 of @addf must have a stride of 4 along dimension 0, but has 1"),
    ],
)
def test_wrong_strides_are_refused(artifact, argument, strides, cause):
    with Call(artifact) as call, pytest.raises(Failure, match=cause):
        call.strides[argument] = strides
        call.run()


def test_an_in_place_result_needs_the_address_of_its_argument(artifact):
    with Call(artifact) as call, pytest.raises(Failure, match="must have the address of argument 2"):
        call.result.address += 16
        call.run()
