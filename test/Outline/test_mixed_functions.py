"""Outlining keeps a function's meaning, and its parts compile and run."""

import subprocess

import numpy as np
from harness import error_of, optimize, random, run

MIXED = """
func.func @main(%x: tensor<?x8xf32>, %w: tensor<3x8x8xf32>) -> tensor<?x8xf32> {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c3 = arith.constant 3 : index
  %zero = arith.constant 0.0 : f32
  %n = tensor.dim %x, %c0 : tensor<?x8xf32>
  %start = math.tanh %x : tensor<?x8xf32>
  %y = scf.for %i = %c0 to %c3 step %c1 iter_args(%h = %start) -> tensor<?x8xf32> {
    %layer = tensor.extract_slice %w[%i, 0, 0] [1, 8, 8] [1, 1, 1] : tensor<3x8x8xf32> to tensor<8x8xf32>
    %corner = tensor.extract %h[%c0, %c0] : tensor<?x8xf32>
    %positive = arith.cmpf ogt, %corner, %zero : f32
    %product = raddle.matmul %h, %layer : (tensor<?x8xf32>, tensor<8x8xf32>) -> tensor<?x8xf32>
    %corners = tensor.splat %corner[%n] : tensor<?x8xf32>
    %term = arith.select %positive, %corners, %start : tensor<?x8xf32>
    %next = arith.addf %product, %term : tensor<?x8xf32>
    scf.yield %next : tensor<?x8xf32>
  }
  return %y : tensor<?x8xf32>
}"""
X, W = random([5, 8]), random([3, 8, 8])


def step(h, layer):
    return h @ W[layer] + (h[0, 0] if h[0, 0] > 0 else np.tanh(X))


def test_outlining_keeps_the_result():
    passes = ["--convert-linalg-to-raddle", "--raddle-outline"]
    assert optimize(MIXED, *passes).count("call @main_part") == 2
    [y] = run(MIXED, X, W, device="reference", passes=passes, function="main")
    np.testing.assert_allclose(y, step(step(step(np.tanh(X), 0), 1), 2), rtol=1e-4, atol=1e-4)


def test_a_host_can_drive_the_compiled_parts(tmp_path):
    artifact = tmp_path / "parts.rdl"
    subprocess.run(["raddle-compile", "--mixed", "-o", artifact], input=MIXED, text=True, check=True)

    def call(name, *arrays):
        command = ["raddle-run", artifact, "--device=sim", "--check", f"--function={name}"]
        for number, array in enumerate(arrays):
            np.save(tmp_path / f"{number}.npy", array)
            command.append(f"--input={tmp_path}/{number}.npy")
        subprocess.run([*command, f"--output={tmp_path}/y.npy"], check=True)
        return np.load(tmp_path / "y.npy")

    h = start = call("main_part0", X)
    for layer in range(3):
        expected = step(h, layer)
        h = call("main_part1", h, W, np.empty([layer, 0], np.int8), h[0, 0] > 0, start, h[0, 0], X)
        np.testing.assert_allclose(h, expected, rtol=1e-4, atol=1e-4)


def test_the_tools_refuse_a_mixed_function_at_its_op():
    log = error_of(MIXED, X, W)
    assert ":9:8: error: 'scf.for' op cannot be compiled" in log
    assert log.count("error:") == 1


def test_a_graph_may_have_other_symbols_beside_it():
    graph = """
      gpu.module @theirs {}
      llvm.func @other() { llvm.return }
      func.func @main(%x: tensor<5x8xf32>) -> tensor<5x8xf32> {
        %y = arith.negf %x : tensor<5x8xf32>
        return %y : tensor<5x8xf32>
      }"""
    np.testing.assert_array_equal(run(graph, X)[0], -X)
