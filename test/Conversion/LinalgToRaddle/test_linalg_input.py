"""Linalg input against NumPy, named and generalised, with static and dynamic sizes."""

import subprocess

import numpy as np
import pytest
from harness import error_of, random, run, type_of

dynamic_or_not = pytest.mark.parametrize("dynamic", [False, True])


def function(body, arrays, dynamic):
    """In `body`, the arguments are %0, %1, ... of types !t0, !t1, ...; the result %y has the type of the last."""
    aliases = "".join(f"!t{n} = {type_of(array, dynamic)}\n" for n, array in enumerate(arrays))
    arguments = ", ".join(f"%{n}: !t{n}" for n in range(len(arrays)))
    result = f"!t{len(arrays) - 1}"
    return f"{aliases}func.func @main({arguments}) -> {result} {{\n{body}\nreturn %y : {result}\n}}"


def maps(*operands):
    """Indexing maps from one string of loop letters for each operand; a 0 is the constant."""
    loops = ", ".join(sorted(set("".join(operands)) - {"0"}))
    return "[" + ", ".join(f"affine_map<({loops}) -> ({', '.join(operand)})>" for operand in operands) + "]"


def expect(body, arrays, expected, dynamic):
    [y] = run(function(body, arrays, dynamic), *arrays)
    np.testing.assert_allclose(y, expected, rtol=2e-5, atol=2e-5)


@dynamic_or_not
@pytest.mark.parametrize(
    ("lhs", "rhs", "out", "element"),
    [
        ("mk", "kn", "mn", "f16"),
        ("km", "nk", "nm", "f32"),
        ("bmk", "bnk", "bmn", "bf16"),
        ("mk", "bkn", "bmn", "f16"),
        ("mbk", "nbk", "bnm", "f32"),
        ("bmk", "bkn", "mn", "f32"),
        ("bmk", "bk", "bm", "f32"),
        ("mk", "k", "m", "f16"),
        ("k", "k", "", "f32"),
        ("mk", "mk", "m", "f32"),
    ],
)
def test_contraction(lhs, rhs, out, element, dynamic):
    sizes = {"b": 3, "m": 5, "n": 7, "k": 9}
    a, b = (random([sizes[loop] for loop in loops], element, seed) for seed, loops in enumerate([lhs, rhs]))
    c = random([sizes[loop] for loop in out], seed=2)
    body = f"%y = linalg.contract indexing_maps = {maps(lhs, rhs, out)} ins(%0, %1 : !t0, !t1) outs(%2 : !t2) -> !t2"
    expect(body, [a, b, c], c + np.einsum(f"{lhs},{rhs}->{out}", a.astype(float), b.astype(float)), dynamic)


def test_a_broadcast_operand_and_unlike_types():
    a, b, c = random([9], "f16"), random([9, 7], "bf16"), random([5, 7])
    body = """%y = linalg.matmul indexing_maps = [affine_map<(m, n, k) -> (k)>, affine_map<(m, n, k) -> (k, n)>,
        affine_map<(m, n, k) -> (m, n)>] ins(%0, %1 : !t0, !t1) outs(%2 : !t2) -> !t2"""
    expect(body, [a, b, c], c + a.astype(float) @ b.astype(float), dynamic=True)


@pytest.mark.parametrize(
    ("combiner", "element", "ufunc"),
    [
        ("addf", "f32", np.add),
        ("mulf", "f32", np.multiply),
        ("maximumf", "f32", np.maximum),
        ("minimumf", "f32", np.minimum),
        ("maxsi", "i16", np.maximum),
        ("minsi", "i8", np.minimum),
        ("ori", "i1", np.logical_or),
        ("andi", "i1", np.logical_and),
    ],
)
@pytest.mark.parametrize("start", [None, 0, 1])
def test_reduction_honours_its_initial_value(combiner, element, ufunc, start):
    x, initial = random([2, 40, 1], element), random([40], element, seed=1)
    literal = f"{start}.0" if element == "f32" else start
    fill = f"%s = arith.constant {literal} : {element}\n%i = linalg.fill ins(%s : {element}) outs(%1 : !t1) -> !t1\n"
    body = "%y = linalg.reduce {{ arith.{} }} ins(%0 : !t0) outs({} : !t1) dimensions = [0, 2]"
    body = body.format(combiner, "%1") if start is None else fill + body.format(combiner, "%i")
    expected = ufunc(ufunc.reduce(x, axis=(0, 2)), initial if start is None else x.dtype.type(start))
    expect(body, [x, initial], expected, dynamic=True)


def test_maximum_of_nothing_is_the_initial_value():
    x, initial = random([3, 0]), random([3])
    body = "%y = linalg.reduce { arith.maximumf } ins(%0 : !t0) outs(%1 : !t1) dimensions = [1]"
    expect(body, [x, initial], initial, dynamic=True)


@dynamic_or_not
def test_generic_with_maps_indices_and_captures(dynamic):
    x, row, scale, out = random([6, 4, 5]), random([5]), random([]), random([4, 5, 6], seed=1)
    body = f"""
      %c1 = arith.constant 1 : index
      %n = tensor.dim %3, %c1 : !t3
      %wide = arith.constant 0.1 : f64
      %scale = tensor.extract %2[] : !t2
      %y = linalg.generic {{indexing_maps = {maps("kij", "j", "ijk")},
          iterator_types = ["parallel", "parallel", "parallel"]}} ins(%0, %1 : !t0, !t1) outs(%3 : !t3) {{
      ^bb0(%x: f32, %row: f32, %out: f32):
        %i = linalg.index 0 : index
        %k = linalg.index 2 : index
        %keeps = arith.cmpi ult, %i, %k : index
        %far = arith.muli %k, %n : index
        %whole = arith.index_cast %far : index to i32
        %real = arith.sitofp %whole : i32 to f32
        %tenth = arith.truncf %wide : f64 to f32
        %a = math.fma %x, %scale, %row : f32
        %b = math.fma %real, %tenth, %out : f32
        %c = arith.select %keeps, %a, %b : f32
        linalg.yield %c : f32
      }} -> !t3"""
    i, _, k = np.indices(out.shape)
    expected = np.where(i < k, x.transpose(1, 2, 0) * scale + row[:, None], k * 0.5 + out)
    expect(body, [x, row, scale, out], expected, dynamic)


@dynamic_or_not
def test_named_elementwise_ops_softmax_and_reshapes(dynamic):
    x, bias, flat = random([4, 6]), random([4]), random([24])
    body = f"""
      %a = linalg.elementwise kind=#linalg.elementwise_kind<add> indexing_maps = {maps("ij", "i", "ij")}
          ins(%0, %1 : !t0, !t1) outs(%0 : !t0) -> !t0
      %b = linalg.tanh ins(%a : !t0) outs(%0 : !t0) -> !t0
      %c = linalg.map {{ arith.subf }} ins(%b, %0 : !t0, !t0) outs(%0 : !t0)
      %d = linalg.softmax dimension(0) ins(%c : !t0) outs(%0 : !t0) -> !t0
      %y = tensor.collapse_shape %d [[0, 1]] : !t0 into !t2"""
    weights = np.exp(np.tanh(x + bias[:, None]) - x)
    expect(body, [x, bias, flat], (weights / weights.sum(0)).ravel(), dynamic)


NORMALISE = f"""
func.func @main(%x: tensor<?x24xf32>) -> tensor<?x2x12xf32> {{
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %n = tensor.dim %x, %c0 : tensor<?x24xf32>
  %e = tensor.empty(%n) : tensor<?x1xf32>
  %z = linalg.fill ins(%zero : f32) outs(%e : tensor<?x1xf32>) -> tensor<?x1xf32>
  %s:2 = linalg.generic {{indexing_maps = {maps("ij", "i0", "i0")}, iterator_types = ["parallel", "reduction"]}}
      ins(%x : tensor<?x24xf32>) outs(%z, %z : tensor<?x1xf32>, tensor<?x1xf32>) {{
  ^bb0(%a: f32, %sum: f32, %squares: f32):
    %0 = arith.addf %a, %sum : f32
    %1 = arith.mulf %a, %a : f32
    %2 = arith.addf %squares, %1 : f32
    linalg.yield %0, %2 : f32, f32
  }} -> (tensor<?x1xf32>, tensor<?x1xf32>)
  %f = tensor.empty(%n) : tensor<?x24xf32>
  %y = linalg.generic {{indexing_maps = {maps("ij", "i0", "i0", "ij")}, iterator_types = ["parallel", "parallel"]}}
      ins(%x, %s#0, %s#1 : tensor<?x24xf32>, tensor<?x1xf32>, tensor<?x1xf32>) outs(%f : tensor<?x24xf32>) {{
  ^bb0(%a: f32, %sum: f32, %squares: f32, %out: f32):
    %0 = arith.subf %a, %sum : f32
    %1 = arith.divf %0, %squares : f32
    linalg.yield %1 : f32
  }} -> tensor<?x24xf32>
  %r = tensor.expand_shape %y [[0], [1, 2]] output_shape [%n, 2, 12] : tensor<?x24xf32> into tensor<?x2x12xf32>
  return %r : tensor<?x2x12xf32>
}}"""


def test_reductions_that_keep_a_dimension_fuse_into_one_launch():
    x = random([5, 24])
    outputs = run(NORMALISE, x, flags=["--check"])
    expected = (x - x.sum(1, keepdims=True)) / (x * x).sum(1, keepdims=True)
    np.testing.assert_allclose(outputs[0], expected.reshape(5, 2, 12), rtol=2e-5, atol=2e-6)
    assert len(outputs.launches) == 1


def test_generic_ops_convert_like_the_named_ones():
    a, b, c = random([2, 5, 9], "f16"), random([2, 9, 7], "f16"), random([2, 5, 7])
    named = function("%y = linalg.batch_matmul ins(%0, %1 : !t0, !t1) outs(%2 : !t2) -> !t2", [a, b, c], dynamic=True)
    command = ["mlir-opt", "--linalg-generalize-named-ops"]
    generic = subprocess.run(command, input=named, capture_output=True, text=True, check=True).stdout
    assert "linalg.generic" in generic
    np.testing.assert_array_equal(run(generic, a, b, c)[0], run(named, a, b, c)[0])


@pytest.mark.parametrize("device", ["sim", "reference"])
def test_sizes_that_disagree_are_an_error(device):
    arrays = [random([5, 9]), random([8, 7]), random([5, 7])]
    graph = function("%y = linalg.matmul ins(%0, %1 : !t0, !t1) outs(%2 : !t2) -> !t2", arrays, dynamic=True)
    assert "contracted sizes must agree, but are 9 and 8" in error_of(graph, *arrays, device=device)


def test_an_unknown_op_is_one_error_at_that_op():
    graph = """func.func @main(%x: tensor<8xf32>) -> tensor<4x2xf32> {
      %zero = arith.constant 0.0 : f32
      %e = tensor.empty() : tensor<4x2xf32>
      %z = linalg.fill ins(%zero : f32) outs(%e : tensor<4x2xf32>) -> tensor<4x2xf32>
      %y = linalg.pack %x inner_dims_pos = [0] inner_tiles = [2] into %z : tensor<8xf32> -> tensor<4x2xf32>
      return %y : tensor<4x2xf32>
    }"""
    log = error_of(graph)
    assert ":5:12: error: 'linalg.pack' op cannot be compiled" in log
    assert log.count("error:") == 1
