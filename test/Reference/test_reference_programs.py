"""What surrounds the ops: calls, constants, aliases, and errors at run time."""

import numpy as np
import pytest
from harness import error_of, random, run, type_of


def reference(graph, *inputs):
    return run(graph, *inputs, device="reference")


def failure(graph, *inputs):
    message = error_of(graph, *inputs, device="reference")
    assert message.count("error:") == 1, message
    return message


def test_results_may_alias_arguments_and_each_other():
    graph = """
    !t = tensor<?x3xf32>
    func.func @main(%x: !t) -> (!t, !t, !t, tensor<6xf32>, !t, tensor<2x2xf32>) {
      %c0 = arith.constant 0 : index
      %one = arith.constant 1.0 : f32
      %changed = tensor.insert %one into %x[%c0, %c0] : !t
      %flat = raddle.reshape %x : (!t) -> tensor<6xf32>
      %corner = tensor.extract_slice %x[0, 1] [2, 2] [1, 1] : !t to tensor<2x2xf32>
      return %x, %changed, %changed, %flat, %x, %corner : !t, !t, !t, tensor<6xf32>, !t, tensor<2x2xf32>
    }"""
    x = random((2, 3))
    changed = x.copy()
    changed[0, 0] = 1
    for actual, expected in zip(reference(graph, x), [x, changed, changed, x.ravel(), x, x[:, 1:]], strict=True):
        np.testing.assert_array_equal(actual, expected, strict=True)


def test_no_arguments_and_no_results():
    assert reference("func.func @main() {\n return\n}") == []


def test_calls_kernels_and_loops():
    graph = """
    !t = tensor<?xf32>
    func.func @main(%x: !t) -> (!t, !t) {
      %same, %once = call @exp(%x) : (!t) -> (!t, !t)
      %c0 = arith.constant 0 : index
      %c1 = arith.constant 1 : index
      %n = tensor.dim %x, %c0 : !t
      %often = scf.for %i = %c0 to %n step %c1 iter_args(%carried = %once) -> !t {
        %next = raddle.kernel pointwise {
          %pair:2 = func.call @exp(%carried) : (!t) -> (!t, !t)
          raddle.yield %pair#1 : !t
        } : !t
        scf.yield %next : !t
      }
      %sum = arith.addf %same, %once : !t
      return %sum, %often : !t, !t
    }
    func.func private @exp(%x: !t) -> (!t, !t) {
      %twice = arith.addf %x, %x : !t
      return %x, %twice : !t, !t
    }"""
    total, often = reference(graph, np.float32([1, 2, 3]))
    assert total.tolist() == [3, 6, 9]
    assert often.tolist() == [16, 32, 48]


def with_resource(declared, data):
    return f"""
    func.func @main() -> {declared} {{
      %weight = arith.constant dense_resource<weight> : {declared}
      return %weight : {declared}
    }}
    {{-# dialect_resources: {{ builtin: {{ weight: "0x08000000{data.hex()}" }} }} #-}}"""


@pytest.mark.parametrize(("shape", "element"), [((1024, 1024), "bf16"), ((3, 5), "f8E5M2"), ((9,), "i1"), ((), "i64")])
def test_resources(shape, element):
    weight = random(shape, element)
    [actual] = reference(with_resource(type_of(weight), weight.tobytes()))
    np.testing.assert_array_equal(actual, weight.astype(actual.dtype), strict=True)


def test_written_constants():
    graph = """
    func.func @main() -> (tensor<3xi1>, tensor<2xf16>, tensor<2xf8E4M3FN>, tensor<0xi8>) {
      %a = arith.constant dense<[true, false, true]> : tensor<3xi1>
      %b = arith.constant dense<[1.5, -2.0]> : tensor<2xf16>
      %c = arith.constant dense<3.0> : tensor<2xf8E4M3FN>
      %d = arith.constant dense<> : tensor<0xi8>
      return %a, %b, %c, %d : tensor<3xi1>, tensor<2xf16>, tensor<2xf8E4M3FN>, tensor<0xi8>
    }"""
    assert [array.tolist() for array in reference(graph)] == [[True, False, True], [1.5, -2], [3, 3], []]


def test_short_resource():
    assert "needs 12 bytes, but resource 'weight' has 8" in failure(with_resource("tensor<3xf32>", bytes(8)))


MATRICES = """
!m = tensor<?x?xf32>
func.func @main(%a: !m, %b: !m) -> {result} {{
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %rows = tensor.dim %b, %c0 : !m
  %columns = tensor.dim %b, %c1 : !m
  {before}
  %y = {op}
  return %y : {result}
}}"""
DIFFERENCE = "%d = arith.subi %rows, %columns : index"
HUGE = "%s = arith.constant {} : index\t%h = arith.shli %rows, %s : index"


@pytest.mark.parametrize(
    ("before", "op", "b", "message"),
    [
        ("", "arith.addf %a, %b : !m", (2, 4), "operand sizes must agree, but are 3 and 4"),
        ("", "raddle.matmul %a, %b : (!m, !m) -> !m", (5, 4), "contracted sizes must agree, but are 3 and 5"),
        ("", "raddle.matmul %a, %b : (!m, !m) -> tensor<2x9xf32>", (3, 4), "result sizes must agree, but are 4 and 9"),
        ("", "tensor.cast %b : !m to tensor<2x9xf32>", (2, 4), "must agree, but are 4 and 9"),
        ("", "raddle.reshape %a sizes(%rows, %columns) : (!m) -> !m", (2, 4), "counts must agree, but are 6 and 8"),
        ("", "raddle.broadcast %b sizes(%columns, %columns) : (!m) -> !m", (1, 4), "but are 1 and 4"),
        ("", "raddle.slice %a[0, 1] sizes(%rows, %columns) : (!m) -> !m", (2, 3), "reaches 4 elements"),
        ("", "raddle.pad %a sizes(%rows, %rows) {fill = 0.0 : f32} : (!m) -> !m", (2, 2), "cannot shrink 3 to 2"),
        ("", "raddle.reduce max %b {dims = array<i64: 1>} : (!m) -> tensor<?xf32>", (2, 0), "max needs an element"),
        (DIFFERENCE, "raddle.slice %a[%d, 0] sizes(%c1, %c1) : (!m) -> !m", (1, 2), "negative size or offset -1"),
        (DIFFERENCE, "raddle.iota sizes(%d, %d) {dim = 0} : !m", (1, 3), "negative size or offset -2"),
        (HUGE.format(32), "raddle.iota sizes(%h, %h) {dim = 0} : !m", (1, 1), "too many elements"),
        (HUGE.format(26), "raddle.iota sizes(%h, %h) {dim = 0} : !m", (1, 1), "cannot allocate"),
        ("%q = arith.divui %rows, %columns : index", "raddle.iota sizes(%q, %q) {dim = 0} : !m", (1, 0), "by 0"),
        ("raddle.assume %rows {max = 4}", "math.exp %b : !m", (5, 1), "at most 4, but it is 5"),
        ("raddle.assume %rows {multiple_of = 4}", "math.exp %b : !m", (6, 1), "multiple of 4, but has 6"),
    ],
)
def test_sizes_are_checked(before, op, b, message):
    graph = MATRICES.format(before=before, op=op, result=op.split()[-1])
    printed = failure(graph, random((2, 3)), random(b))
    assert message in printed
    assert "cannot allocate" in printed or ":8:" in printed or ":9:" in printed, "the error names the op's line"


@pytest.mark.parametrize(
    ("crow", "col", "message"),
    [
        ([0, 1, 2], [0, 3], "col[1] is 3, but there are 3 block columns"),
        ([0, 1, 2], [-1, 0], "col[0] is -1"),
        ([0, 1, 3], [0, 1], "block row 1 the entries from 1 up to 3, but there are 2"),
        ([0, 2, 1], [0, 1], "block row 1 the entries from 2 up to 1"),
        ([-1, 1, 2], [0, 1], "block row 0 the entries from -1 up to 1"),
        ([0, -(2**31), 2], [0, 1], "block row 0 the entries from 0 up to -2147483648"),
        ([0, 1, 2], [0], "lengths of values and col must agree"),
        ([], [0, 1], "needs at least one element in crow"),
    ],
)
def test_sparse_indices_are_checked(crow, col, message):
    graph = """
    !i = tensor<?xi32>
    !m = tensor<?x?xf32>
    func.func @main(%bias: tensor<f32>, %crow: !i, %col: !i, %values: tensor<?x?x?xf32>, %dense: !m) -> !m {
      %y = raddle.addmm_bsr %bias, %crow, %col, %values, %dense : (tensor<f32>, !i, !i, tensor<?x?x?xf32>, !m) -> !m
      return %y : !m
    }"""
    assert message in failure(graph, random(()), np.int32(crow), np.int32(col), random((2, 2, 2)), random((6, 4)))


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ("", "needs a body"),
        ("{\n %y = call @other(%x) : (tensor<f32>) -> tensor<f32>\n return %y : tensor<f32>\n}", "is recursive"),
    ],
)
def test_calls_that_cannot_be_inlined(rest, message):
    graph = f"""
    func.func @main(%x: tensor<f32>) -> tensor<f32> {{
      %y = call @other(%x) : (tensor<f32>) -> tensor<f32>
      return %y : tensor<f32>
    }}
    func.func private @other(%x: tensor<f32>) -> tensor<f32> {rest}"""
    assert message in failure(graph, random(()))


@pytest.mark.parametrize(
    ("key", "message"),
    [
        ((3, 5, 8), "has 3 key or value heads, which must divide the 4 of query"),
        ((0, 5, 8), "needs a key and a value head"),
        ((2, 5, 7), "head sizes of query and key must agree, but are 8 and 7"),
    ],
)
def test_attention_sizes_are_checked(key, message):
    graph = """
    !t = tensor<?x?x?xf32>
    func.func @main(%q: !t, %k: !t) -> !t {
      %y = raddle.sdpa %q, %k, %k : (!t, !t, !t) -> !t
      return %y : !t
    }"""
    assert message in failure(graph, random((4, 3, 8)), random(key))


def test_result_of_another_type():
    graph = """
    func.func @main(%x: tensor<f32>) -> tensor<f64> {
      %y = arith.extf %x : tensor<f32> to tensor<f64>
      return %y : tensor<f64>
    }"""
    assert "cannot take or return 'tensor<f64>'" in failure(graph, random(()))
