import numpy as np
import pytest
from harness import error_of, run


@pytest.fixture
def inputs_of(tmp_path):
    """The arguments that raddle-run makes, after the reference has accepted them."""

    def make(graph, *flags):
        run(graph, device="reference", flags=[f"--save-inputs={tmp_path}", *flags])
        return [np.load(path) for path in sorted(tmp_path.glob("input*.npy"))]

    return make


PRODUCT = """
func.func @main(%bias: tensor<5xf32>, %a: tensor<?x?xf32>, %b: tensor<?x5xf32>) -> tensor<?x5xf32> {
  %c = raddle.matmul %a, %b : (tensor<?x?xf32>, tensor<?x5xf32>) -> tensor<?x5xf32>
  return %c : tensor<?x5xf32>
}"""


def test_seed(inputs_of):
    first, again, other = (inputs_of(PRODUCT, f"--seed={seed}")[1] for seed in (1, 1, 2))
    assert (first == again).all()
    assert (first != other).mean() > 0.99
    assert abs(first.mean()) < 0.15 and 0.9 < first.std() < 1.1


def test_weights_keep_a_product_near_one(inputs_of):
    _, a, b = inputs_of(PRODUCT, "--shape=64x4000")
    assert 0.8 < (a @ b).std() < 1.25


@pytest.mark.parametrize(
    ("flags", "a", "b"),
    [
        ([], (32, 32), (32, 5)),
        (["--shape=3x7"], (3, 7), (7, 5)),
        (["--shape=3,7", "--shape=7,5"], (3, 7), (7, 5)),
        (["--shape=5", "--shape=0x7", "--shape=?x5"], (0, 7), (7, 5)),
        (["--shape=2:5000x5"], (32, 5000), (5000, 5)),
    ],
)
def test_shapes(inputs_of, flags, a, b):
    assert [array.shape for array in inputs_of(PRODUCT, *flags)] == [(5,), a, b]


CONSTRAINED = """
func.func @main(%x: tensor<?xf32>, %y: tensor<?xf32>, %flat: tensor<?xf32>) -> (tensor<?xf32>, tensor<?x768xf32>) {
  %c0 = arith.constant 0 : index
  %n = tensor.dim %x, %c0 : tensor<?xf32>
  %m = tensor.dim %y, %c0 : tensor<?xf32>
  raddle.assume %n {multiple_of = 7}
  raddle.assume %m {min = 50, multiple_of = 5}
  %sum = arith.addf %x, %y : tensor<?xf32>
  %rows = raddle.reshape %flat sizes(%n) : (tensor<?xf32>) -> tensor<?x768xf32>
  return %sum, %rows : tensor<?xf32>, tensor<?x768xf32>
}"""


def test_default_sizes_meet_the_constraints(inputs_of):
    assert [len(array) for array in inputs_of(CONSTRAINED)] == [70, 70, 70 * 768]


def test_no_sizes_fit():
    error = error_of(CONSTRAINED, device="reference", flags=["--shape=2:769"])
    assert "found no sizes that suit the dynamic dimensions of @main" in error


def assert_valid_structure(crow, col, columns):
    assert crow[0] == 0 and crow[-1] == len(col) and (np.diff(crow) >= 0).all()
    assert col.min() >= 0 and col.max() < columns
    assert all((np.diff(row) > 0).all() for row in np.split(col, crow[1:-1]))


@pytest.mark.parametrize("blocks", [20, 48, None])
def test_sparse_structure(inputs_of, blocks):
    graph = """
    func.func @main(%bias: tensor<f32>, %crow: tensor<?xi32>, %col: tensor<?xi32>, %values: tensor<?x2x3xf32>,
                    %dense: tensor<?x4xf32>) -> tensor<?x4xf32> {
      %y = raddle.addmm_bsr %bias, %crow, %col, %values, %dense
          : (tensor<f32>, tensor<?xi32>, tensor<?xi32>, tensor<?x2x3xf32>, tensor<?x4xf32>) -> tensor<?x4xf32>
      return %y : tensor<?x4xf32>
    }"""
    flags = ["--shape=9", f"--shape={blocks}", "--shape=4:18x4"] if blocks else ["--shape=3", "--shape=4:18x4"]
    _, crow, col, _, _ = inputs_of(graph, *flags)
    assert_valid_structure(crow, col, columns=6)
    assert blocks != 20 or np.ptp(np.diff(crow)) >= 2


def test_sparse_structure_through_views_casts_and_calls(inputs_of):
    graph = """
    func.func @main(%bias: tensor<f32>, %packed: tensor<20xi32>, %grid: tensor<3x4xi64>, %values: tensor<12x2x2xf32>,
                    %dense: tensor<10x4xf32>) -> tensor<8x4xf32> {
      %narrow = raddle.slice %packed[3] {steps = array<i64: 2>} : (tensor<20xi32>) -> tensor<5xi32>
      %crow = arith.extsi %narrow : tensor<5xi32> to tensor<5xi64>
      %col = call @columns(%grid) : (tensor<3x4xi64>) -> tensor<12xi64>
      %y = raddle.addmm_bsr %bias, %crow, %col, %values, %dense
          : (tensor<f32>, tensor<5xi64>, tensor<12xi64>, tensor<12x2x2xf32>, tensor<10x4xf32>) -> tensor<8x4xf32>
      return %y : tensor<8x4xf32>
    }
    func.func private @columns(%grid: tensor<3x4xi64>) -> tensor<12xi64> {
      %t = raddle.transpose %grid {permutation = array<i64: 1, 0>} : (tensor<3x4xi64>) -> tensor<4x3xi64>
      %col = raddle.reshape %t : (tensor<4x3xi64>) -> tensor<12xi64>
      return %col : tensor<12xi64>
    }"""
    _, packed, grid, _, _ = inputs_of(graph)
    assert_valid_structure(packed[3:13:2], grid.T.ravel(), columns=5)


def test_fp8_scales_and_bounds_are_positive(inputs_of):
    graph = """
    func.func @main(%x: tensor<64x16xf32>, %bound: tensor<f32>, %w: tensor<64x16xf8E4M3FN>, %scales: tensor<8x8xf16>)
        -> tensor<64x64xf32> {
      %q, %s = raddle.quantize_fp8_rowwise %x, %bound
          : (tensor<64x16xf32>, tensor<f32>) -> (tensor<64x16xf8E4M3FN>, tensor<64xf32>)
      %flat = raddle.reshape %scales : (tensor<8x8xf16>) -> tensor<64xf16>
      %ws = arith.extf %flat : tensor<64xf16> to tensor<64xf32>
      %y = raddle.fp8_rowwise_mm %q, %w, %s, %ws
          : (tensor<64x16xf8E4M3FN>, tensor<64x16xf8E4M3FN>, tensor<64xf32>, tensor<64xf32>) -> tensor<64x64xf32>
      return %y : tensor<64x64xf32>
    }"""
    x, bound, w, scales = inputs_of(graph)
    assert bound >= 0.5 and scales.min() > 0
    assert x.min() < 0 and w.min() < 0 and np.isfinite(w).all()


@pytest.mark.parametrize(
    ("expression", "element", "is_valid"),
    [
        ("arith.divsi %a, %b", "i8", lambda b: b != 0),
        ("arith.remui %a, %b", "i64", lambda b: b != 0),
        ("arith.shli %a, %b", "i8", lambda b: (b >= 0) & (b < 8)),
        ("math.log %b", "f16", lambda b: b > 0),
        ("math.asin %b", "f32", lambda b: abs(b) < 1),
    ],
)
def test_domains(inputs_of, expression, element, is_valid):
    t = f"tensor<2000x{element}>"
    a, b = inputs_of(f"func.func @main(%a: {t}, %b: {t}) -> {t} {{\n%y = {expression} : {t}\nreturn %y : {t} }}")
    assert is_valid(b).all() and len(np.unique(b)) > 5
    assert not is_valid(a).all()
