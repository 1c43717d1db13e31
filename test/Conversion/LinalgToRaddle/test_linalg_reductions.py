"""Each way to reduce keeps its own rule for ties and for NaN."""

import itertools

import numpy as np
import pytest
from Conversion.LinalgToRaddle import forms
from Conversion.LinalgToRaddle.forms import filled, generic, numbers
from harness import error_of

dynamic_or_not = pytest.mark.parametrize("dynamic", [False, True])
#: Longer than what is written out step by step.
LONG = 300


def rows(element="f32", length=LONG):
    """With no, a few and only special numbers."""
    parts = [numbers([6, length], element, special=share) for share in (0, 1.5 / max(length, 1), 1)]
    array = np.concatenate(parts)
    if "f" in element:
        array[-3:] = np.array(forms.SPECIAL)[:, None]
    return array


@dynamic_or_not
@pytest.mark.parametrize(
    ("combiner", "element"),
    [("maxnumf", "f32"), ("minnumf", "f16"), ("maxnumf", "f8E5M2"), ("maxui", "i8"), ("minui", "i64")]
    + [(name, element) for name in ("andi", "ori", "xori") for element in ("i1", "i16")]
    + [("addi", "i1"), ("maxsi", "i1"), ("minui", "i1")],
)
def test_a_combiner(loops, combiner, element, dynamic):
    x = rows(element)
    body = f"%r = arith.{combiner} %a, %b : {element}\nlinalg.yield %r : {element}"
    if element.startswith("f8"):
        start = numbers([18], element, special=0.5)
        [y] = forms.run(forms.function(*generic("iJ", ["i, J", "i"], [x, start], body), dynamic), x, start)
        np.testing.assert_array_equal(y, np.fmax(np.fmax.reduce(np.float32(x), 1), np.float32(start)))
    else:
        loops.expect(*generic("iJ", ["i, J", "i"], [x, numbers([18], element, special=0.5)], body), dynamic)


@pytest.mark.parametrize("predicate", ["ogt", "oge", "ugt", "uge", "olt", "ule"])
@pytest.mark.parametrize("swapped", [False, True])
@pytest.mark.parametrize("length", [0, 7, LONG])
def test_a_compare_and_a_select(loops, predicate, swapped, length):
    x = rows(length=length)
    body = f"""%j = linalg.index 1 : index
      %n = arith.index_cast %j : index to i32
      %p = arith.cmpf {predicate}, {"%b, %a" if swapped else "%a, %b"} : f32
      %v = arith.select %p, {"%b, %a" if swapped else "%a, %b"} : f32
      %w = arith.select %p, {"%c, %n" if swapped else "%n, %c"} : i32
      linalg.yield %v, %w : f32, i32"""
    arrays = [x, numbers([18], special=0.3), numbers([18], "i32")]
    loops.expect(*generic("iJ", ["i, J", "i", "i"], arrays, body, outputs=2), dynamic=length != 7)


ARGMAX = {
    "torch-mlir": """%v = arith.maximumf %a, %b : f32
      %p = arith.cmpf ogt, %a, %b : f32
      %w = arith.select %p, %n, %c : i32""",
    "tosa": """%p = arith.cmpf ugt, %a, %b : f32
      %o = arith.cmpf ord, %b, %b : f32
      %q = arith.andi %p, %o : i1
      %v = arith.select %q, %a, %b : f32
      %w = arith.select %q, %n, %c : i32""",
    "jax": """%g = arith.cmpf ogt, %b, %a : f32
      %u = arith.cmpf une, %b, %b : f32
      %p = arith.ori %g, %u : i1
      %e = arith.cmpf oeq, %b, %a : f32
      %l = arith.cmpi slt, %c, %n : i32
      %t = arith.andi %e, %l : i1
      %q = arith.ori %p, %t : i1
      %v = arith.select %p, %b, %a : f32
      %w = arith.select %q, %c, %n : i32""",
    "skips NaN": """%v = arith.maxnumf %a, %b : f32
      %p = arith.cmpf oge, %a, %b : f32
      %w = arith.select %p, %n, %c : i32""",
}


@pytest.mark.parametrize("rule", ARGMAX)
@pytest.mark.parametrize(("length", "dynamic"), [(LONG, False), (LONG, True), (1, False), (0, True)])
@pytest.mark.parametrize("starts_at_worst", [False, True])
def test_a_value_and_an_index(loops, rule, length, dynamic, starts_at_worst):
    body = f"""%j = linalg.index 1 : index
      %n = arith.index_cast %j : index to i32
      {ARGMAX[rule]}
      linalg.yield %v, %w : f32, i32"""
    arrays = [rows(length=length), numbers([18], special=0.3), numbers([18], "i32")]
    text, _, results = generic("iJ", ["i, J", "i", "i"], arrays, body, outputs=2)
    if starts_at_worst:
        text = f"""%worst = arith.constant 0xFF800000 : f32
          %zero = arith.constant 0 : i32
          %top = linalg.fill ins(%worst : f32) outs(%1 : !t1) -> !t1
          %at = linalg.fill ins(%zero : i32) outs(%2 : !t2) -> !t2
          {text.replace("outs(%1, %2", "outs(%top, %at")}"""
    if rule == "skips NaN" and not starts_at_worst and (dynamic or length == LONG):
        assert "cannot be reordered" in error_of(forms.function(text, arrays, results, dynamic), *arrays)
    else:
        loops.expect(text, arrays, results, dynamic)


@pytest.mark.parametrize(("predicate", "tie"), itertools.product(["ugt", "slt"], ["ult", "sgt"]))
def test_ties_that_data_breaks(loops, predicate, tie):
    body = f"""%p = arith.cmpi {predicate}, %a, %c : i8
      %same = arith.cmpi eq, %a, %c : i8
      %l = arith.cmpi {tie}, %b, %d : i16
      %t = arith.andi %same, %l : i1
      %q = arith.ori %p, %t : i1
      %v = arith.select %q, %a, %c : i8
      %w = arith.select %q, %b, %d : i16
      linalg.yield %v, %w : i8, i16"""
    arrays = [numbers([20, 5, 16], "i8"), numbers([20, 5, 16], "i16", low=-99, high=99)]
    arrays += [numbers([5], "i8"), numbers([5], "i16")]
    loops.expect(*generic("IjK", ["I, j, K"] * 2 + ["j"] * 2, arrays, body, outputs=2))


def test_a_masked_sum(loops):
    body = "%s = arith.addf %c, %a : f32\n%r = arith.select %b, %s, %c : f32\nlinalg.yield %r : f32"
    loops.expect(*generic("iJ", ["i, J", "i, J", "i"], [rows(), rows("i1"), numbers([18])], body), dynamic=True)


def test_a_short_recurrence_is_written_out(loops):
    body = "%p = arith.muli %b, %b : i32\n%r = arith.subi %a, %p : i32\nlinalg.yield %r : i32"
    loops.expect(*generic("IjK", ["I, j, K", "j"], [numbers([3, 5, 2], "i32"), numbers([5], "i32")], body))


@pytest.mark.parametrize(("combiner", "identity"), [("addf", 0.0), ("maximumf", "0xFF800000"), ("addf", 1.0)])
@pytest.mark.parametrize("padding", ["low[0, 39] high[0, 0]", "low[0, 0] high[0, 39]", "low[0, 38] high[0, 1]"])
def test_a_scan_as_a_window(loops, combiner, identity, padding):
    body = f"""{filled("start", identity, [3, 40], "f32")}
      %padded = tensor.pad %0 {padding} {{ ^bb0(%i: index, %j: index): tensor.yield %start.n : f32 }}
          : !t0 to tensor<3x79xf32>
      %window = tensor.empty() : tensor<40xf32>
      %y = linalg.generic {{iterator_types = ["parallel", "parallel", "reduction"], indexing_maps = [
          affine_map<(i, j, k) -> (i, j + k)>, affine_map<(i, j, k) -> (k)>, affine_map<(i, j, k) -> (i, j)>]}}
          ins(%padded, %window : tensor<3x79xf32>, tensor<40xf32>) outs(%start : !t0) {{
        ^bb0(%a: f32, %unused: f32, %b: f32):
          %r = arith.{combiner} %a, %b : f32
          linalg.yield %r : f32
      }} -> !t0"""
    outputs = loops.expect(body, [numbers([3, 40], special=0.01)], {"%y": "!t0"})
    assert ("scan_" in outputs.log) == (identity != 1.0 and "38" not in padding)
