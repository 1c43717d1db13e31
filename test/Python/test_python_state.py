"""Initial values, and arguments whose sign the program decides."""

import ml_dtypes
import numpy as np
import pytest

import raddle

COUNTER = """
!t = tensor<2x3xbf16>
func.func @main(%x: !t, %sum: !t {raddle.initial_value = dense<[[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]]> : !t},
                %seen: tensor<i64> {raddle.initial_value = dense<-1> : tensor<i64>},
                %none: tensor<0xi1> {raddle.initial_value = dense<true> : tensor<0xi1>}) -> (!t {raddle.in_place = 1}) {
  %next = arith.addf %sum, %x : !t
  return %next : !t
}
"""


@pytest.mark.parametrize("graph", [True, False])
def test_each_state_starts_anew(tmp_path, graph):
    raddle.compile(COUNTER, "sm_80").save(tmp_path / "a.rdl", graph=graph)
    assert (b"arith.addf" in (tmp_path / "a.rdl").read_bytes()) == graph
    program, ones = raddle.load(tmp_path / "a.rdl", device="sim"), np.ones((2, 3), ml_dtypes.bfloat16)
    assert [argument.has_initial_value for argument in program["main"].arguments] == [False, True, True, True]
    for _ in range(2):
        total, seen, none = state = program.initial_state()
        program(ones, *state)
        assert (total.tolist(), seen.tolist(), none.shape) == ([[2, 3, 4], [5, 6, 7]], -1, (0,))


def test_a_state_of_tensors():
    torch = pytest.importorskip("torch")
    program, ones = raddle.compile(COUNTER, "sm_80", device="sim"), torch.ones(2, 3, dtype=torch.bfloat16)
    state = program.initial_state(like=ones)
    assert [tensor.dtype for tensor in state] == [torch.bfloat16, torch.int64, torch.bool]
    assert program(ones, *state).tolist() == [[2, 3, 4], [5, 6, 7]] and state[1] == -1


def reading(element, body, result="f32"):
    text = f"""
!t = tensor<3x{element}>
!r = tensor<3x{result}>
func.func @main(%x: !t) -> !r {{
  %one = arith.constant dense<1> : !t
  {body}
  return %y : !r
}}"""
    return raddle.compile(text, "sm_80", device="sim")


class Foreign:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize("bits", [8, 16, 32, 64])
def test_unsigned_arrays_suit_unsigned_ops(bits):
    program = reading(f"i{bits}", "%odd = arith.ori %x, %one : !t\n%y = arith.uitofp %odd : !t to !r")
    x = np.array([0, 6, 2**bits - 2], f"uint{bits}")
    for array in (x, Foreign(x), np.repeat(x, 2)[::2]):
        assert (program(array) == (x + 1).astype(np.float32)).all()


@pytest.mark.parametrize(
    ("body", "result"),
    [
        ("%y = arith.sitofp %x : !t to !r", "f32"),
        ("%m = arith.maxsi %x, %one : !t\n%y = arith.uitofp %m : !t to !r", "f32"),
        ("%s = arith.addi %x, %one : !t\n%y = arith.cmpi slt, %s, %one : !t", "i1"),
        ("%y = arith.addi %x, %one : !t", "i8"),
    ],
)
def test_unsigned_arrays_are_refused_where_the_sign_counts(body, result):
    with pytest.raises(raddle.Error, match="argument 0 of @main is read as signed i8, but the array is of uint8"):
        reading("i8", body, result)(np.full(3, 200, np.uint8))
