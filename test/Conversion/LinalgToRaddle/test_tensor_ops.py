"""Gathers, the tensor dialect, sizes, assertions and types."""

import ml_dtypes
import numpy as np
import pytest
from Conversion.LinalgToRaddle.forms import function, generic, numbers
from harness import error_of, run

dynamic_or_not = pytest.mark.parametrize("dynamic", [False, True])
X, PART, AT = numbers([5, 8], low=-50, high=50), numbers([2, 3]), np.int32([3, 1])
ANY = "tensor<?x?xf32>"
#: What each case may use, besides %0 to %2, which are X, PART and AT.
PRELUDE = """%one = arith.constant 1.0 : f32
  %rows = tensor.dim %0, %c0 : !t0
  %columns = tensor.dim %0, %c1 : !t0
  %first = tensor.extract %2[%c0] : !t2
  %second = tensor.extract %2[%c1] : !t2
  %i = arith.index_cast %first : i32 to index
  %j = arith.index_cast %second : i32 to index
  %corner = tensor.extract %0[%i, %j] : !t0
  %part = tensor.cast %1 : !t1 to tensor<2x3xf32>
"""
REGION = "^bb0(%u: index, %v: index):"
CASES = {
    "pad": (f"tensor.pad %0 low[%c1, %rows] high[%c0, %c2] {{ {REGION} tensor.yield %one : f32 }} : !t0 to {ANY}", ANY),
    "pad with data": (
        f"""tensor.pad %part low[1, 0] high[0, 2] {{ {REGION}
          tensor.yield %corner : f32 }} : tensor<2x3xf32> to tensor<3x5xf32>""",
        "tensor<3x5xf32>",
    ),
    "pad by place": (
        f"""tensor.pad %part low[1, 1] high[1, 1] {{ {REGION}
          %e = tensor.extract %0[%u, %v] : !t0
          tensor.yield %e : f32 }} : tensor<2x3xf32> to tensor<4x5xf32>""",
        "tensor<4x5xf32>",
    ),
    "concat": (f"tensor.concat dim(1) %0, %0, %0 : (!t0, !t0, !t0) -> {ANY}", ANY),
    "insert a slice": ("tensor.insert_slice %part into %0[1, %c1] [2, 3] [2, 3] : tensor<2x3xf32> into !t0", "!t0"),
    "insert at data": ("tensor.insert_slice %part into %0[%i, %j] [2, 3] [1, 2] : tensor<2x3xf32> into !t0", "!t0"),
    "insert an element": ("tensor.insert %one into %0[%j, %i] : !t0", "!t0"),
    "slice at data": ("tensor.extract_slice %0[%i, %j] [1, 3] [1, %i] : !t0 to tensor<3xf32>", "tensor<3xf32>"),
    "splat": (f"tensor.splat %corner[%columns, %rows] : {ANY}", ANY),
    "from elements": ("tensor.from_elements %corner, %one, %one, %corner : tensor<2x2xf32>", "tensor<2x2xf32>"),
    "generate": (
        f"""tensor.generate %rows, %c3 {{ {REGION}
          %w = affine.min affine_map<(v)[n] -> (3 * v + 2, n - 1)>(%v)[%columns]
          %e = tensor.extract %0[%u, %w] : !t0
          tensor.yield %e : f32 }} : {ANY}""",
        ANY,
    ),
}


@dynamic_or_not
@pytest.mark.parametrize("name", CASES)
def test_a_tensor_op(loops, name, dynamic):
    op, result = CASES[name]
    loops.expect(f"{PRELUDE}%y = {op}", [X, PART, AT], {"%y": result}, dynamic)


SIZES = {
    "casts": """%narrow = arith.index_cast %columns : index to i32
      %half = arith.constant 2 : i32
      %less = arith.divsi %narrow, %half : i32
      %n = arith.index_cast %less : i32 to index""",
    "apply": """%n = affine.apply
      affine_map<()[a, b] -> ((a - b) floordiv 2 + b mod 3 + a ceildiv 2)>()[%rows, %columns]""",
    "min": "%n = affine.min affine_map<()[a, b] -> (a + 1, b)>()[%rows, %columns]",
    "max": "%n = affine.max affine_map<()[a, b] -> (a - b, 2)>()[%rows, %columns]",
    "rounded up": """%less = arith.subi %c0, %rows : index
      %down = arith.floordivsi %less, %c4 : index
      %n = arith.subi %c0, %down : index""",
    "select": """%is = arith.cmpi slt, %rows, %columns : index
      %n = arith.select %is, %c3, %columns : index""",
    "a list of sizes": """%list = tensor.from_elements %rows, %columns : tensor<2xindex>
      %n = tensor.extract %list[%c0] : tensor<2xindex>""",
}


@pytest.mark.parametrize("name", SIZES)
def test_a_size(loops, name):
    body = f"{PRELUDE}{SIZES[name]}\n%s = tensor.extract_slice %0[0, 0] [%rows, %n] [1, 1] : !t0 to {ANY}"
    body += f"\n%y = arith.negf %s : {ANY}"
    loops.expect(body, [X, PART, AT], {"%y": ANY}, dynamic=True)


@dynamic_or_not
def test_a_reshape_to_a_list(loops, dynamic):
    body = f"""{PRELUDE}%a = arith.index_cast %columns : index to i64
      %b = arith.index_cast %rows : index to i64
      %list = tensor.from_elements %a, %b : tensor<2xi64>
      %y = tensor.reshape %0(%list) : (!t0, tensor<2xi64>) -> {ANY}"""
    loops.expect(body, [X, PART, AT], {"%y": ANY}, dynamic)


def gather(ids, statement=""):
    body = f"""%row = arith.index_cast %b : i64 to index
      %column = linalg.index 2 : index
      {statement}
      %e = tensor.extract %0[%row, %column] : !t0
      linalg.yield %e : f32"""
    return generic("ijk", ["0, k", "i, j", "i, j, k"], [X, ids, np.zeros([*ids.shape, 8], np.float32)], body)


@dynamic_or_not
def test_a_gather(loops, dynamic):
    assert len(loops.expect(*gather(numbers([3, 4], "i64", low=0, high=4)), dynamic).launches) == 1


def test_an_index_out_of_range_fails_the_call():
    form = gather(np.int64([[1, 5]]))
    assert "out of range" in error_of(function(*form), *form[1])


def test_a_gather_reads_only_in_its_branch(loops):
    body = """%row = arith.index_cast %a : i64 to index
      %inside = arith.cmpi ult, %row, %c4 : index
      %e = scf.if %inside -> f32 {
        %x = tensor.extract %2[%row, %row] : !t2
        scf.yield %x : f32
      } else {
        scf.yield %b : f32
      }
      linalg.yield %e : f32"""
    text, arrays, results = generic("i", ["i", "i"], [np.int64([0, 3, 4, -1, 1 << 40]), numbers([5])], body)
    loops.expect(text, [*arrays, X], results)


def test_an_assertion_on_data_is_reported():
    statement = '%fine = arith.cmpi ne, %row, %c2 : index\ncf.assert %fine, "no row {0} or 2"'
    good, bad = (gather(np.int64([[1, last]]), statement) for last in (3, 2))
    np.testing.assert_array_equal(run(function(*good), *good[1])[0], X[None, [1, 3]])
    assert "no row {0} or 2" in error_of(function(*bad), *bad[1])


def test_an_assertion_that_no_result_needs_is_reported():
    body = f'{PRELUDE}%fine = arith.cmpi sgt, %first, %second : i32\ncf.assert %fine, "must fall"'
    text = function(body, [X, PART, AT], {"%0": "!t0"})
    np.testing.assert_array_equal(run(text, X, PART, AT)[0], X)
    assert "must fall" in error_of(text, X, PART, AT[::-1])


def test_an_assertion_on_sizes_is_a_check_of_the_call():
    body = f"""{PRELUDE}%fine = arith.cmpi slt, %rows, %columns : index
      cf.assert %fine, "must be wide"
      %y = arith.negf %0 : !t0"""
    text = function(body, [X, PART, AT], {"%y": "!t0"}, dynamic=True)
    assert len(run(text, X, PART, AT).launches) == 1
    log = error_of(text, X.T, PART, AT)
    assert "must be wide" in log
    assert "launches" not in log


@pytest.mark.parametrize(
    ("element", "dtype"), [("f8E4M3FN", ml_dtypes.float8_e4m3fn), ("f8E5M2", ml_dtypes.float8_e5m2)]
)
def test_a_cast_to_fp8_overflows_as_upstreams_does(element, dtype):
    x = np.float32([0.3, 448, 464, 465, -500, 61439, 61440, np.inf, np.nan])
    body = f"%r = arith.truncf %a : f32 to {element}\nlinalg.yield %r : {element}"
    form = generic("i", ["i", "i"], [x, np.zeros(9, dtype)], body)
    np.testing.assert_array_equal(run(function(*form), *form[1])[0], np.float32(x.astype(dtype)))


DOUBLES = [
    "math.exp %x",
    "math.log %x",
    "math.tanh %x",
    "math.sin %x",
    "math.atan %x",
    "math.erf %x",
    "math.sqrt %x",
    "math.powf %x, %x",
    "arith.divf %big, %x",
]


@pytest.mark.parametrize("op", DOUBLES)
def test_f64_between_narrower_types(loops, op):
    """The result is the error of rounding to f32, which f32 work would lose."""
    body = f"""%big = arith.constant 1234.56789012345 : f64
      %x = arith.extf %a : f32 to f64
      %wide = {op} : f64
      %near = arith.truncf %wide : f64 to f32
      %back = arith.extf %near : f32 to f64
      %lost = arith.subf %wide, %back : f64
      %r = arith.truncf %lost : f64 to f32
      linalg.yield %r : f32"""
    x = np.float32([0.3, 0.77, 1.9, 2.6, 3.1])
    loops.expect(*generic("i", ["i", "i"], [x, x], body), rtol=1e-3)


def test_a_sparse_constant():
    body = """%s = arith.constant sparse<[[0, 2], [1, 0]], [1.5, -4.0]> : tensor<2x3xf32>
      %y = arith.addf %s, %0 : !t0"""
    [y] = run(function(body, [PART], {"%y": "!t0"}), PART)
    np.testing.assert_array_equal(y, PART + np.float32([[0, 0, 1.5], [-4, 0, 0]]))


def test_a_function_marked_no_inline():
    callee = """func.func private @twice(%x: !t0) -> !t0 attributes {no_inline} {
      %y = linalg.add ins(%x, %x : !t0, !t0) outs(%x : !t0) -> !t0
      return %y : !t0
    }"""
    text = function("%y = func.call @twice(%0) {no_inline} : (!t0) -> !t0", [X], {"%y": "!t0"}) + callee
    np.testing.assert_array_equal(run(text, X)[0], 2 * X)


def test_an_unused_seed():
    seed = "ml_program.global private mutable @seed(dense<0> : tensor<i64>) : tensor<i64>"
    np.testing.assert_array_equal(run(function("%y = arith.negf %0 : !t0", [X], {"%y": "!t0"}) + seed, X)[0], -X)
