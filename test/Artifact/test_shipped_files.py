"""What the files that leave a machine say of it."""

import subprocess

import numpy as np
import pytest
from harness import output_of

GRAPH = r"""func.func @main(%x: tensor<?xf32>, %y: tensor<?xf32>, %at: tensor<2xi32>) -> tensor<2xf32> {
  %sum = arith.addf %x, %y : tensor<?xf32>
  %picked = raddle.gather %sum[%at] {dims = array<i64: 0>} : (tensor<?xf32>, tensor<2xi32>) -> tensor<2xf32>
  %w = arith.constant dense_resource<gate_weight> : tensor<2xf32>
  %z = arith.mulf %picked, %w : tensor<2xf32>
    loc(callsite("a"("/classified/a.py":7:1) at "C:\\classified\\b.py":2:3 to 4:5))
  return %z : tensor<2xf32> loc("../classified/c.py":1:1)
}
{-# dialect_resources: { builtin: { gate_weight: "0x040000000000404000008040" } } #-}
"""


@pytest.fixture
def source(tmp_path):
    (tmp_path / "classified").mkdir()
    (path := tmp_path / "classified/net{0}{{1}.mlir").write_text(GRAPH)
    return path


def run(artifact, *flags, lengths=(3, 3), at=(0, 2)):
    arrays = [*(np.ones(length, np.float32) for length in lengths), np.array(at, np.int32)]
    np.savez(inputs := artifact.with_suffix(".npz"), *arrays)
    done = subprocess.run(
        ["raddle-run", artifact, "--device=sim", f"--input={inputs}", *flags], capture_output=True, text=True
    )
    return done.stdout + done.stderr


@pytest.mark.parametrize(
    "flags",
    [
        "-o -",
        "--emit=ptx",
        "--emit=nvvm --mlir-print-debuginfo",
        "--report=table",
        "--report=json",
        "--report=html",
    ],
)
def test_an_output_names_the_file_and_no_folder(source, flags):
    written = subprocess.check_output(["raddle-compile", source, "--target=sm_80", *flags.split()])
    assert b"a.py" in written and b"classified" not in written


def test_messages_name_the_file_and_the_line(source, tmp_path):
    output_of("raddle-compile", source, "--target=sm_80", "-o", artifact := tmp_path / "a.rdl")
    assert f"error: {source.name}:2:10: " in run(artifact, lengths=(3, 4))
    assert f"error: {source.name}:3:13: " in run(artifact, at=(0, 3))


def test_an_artifact_without_its_graph_runs(source, tmp_path):
    output_of("raddle-compile", source, "--target=sm_80", "--omit-graph", "-o", artifact := tmp_path / "a.rdl")
    assert b"func.func" not in artifact.read_bytes() and b"gate_weight" not in artifact.read_bytes()
    assert "[6, 8]" in run(artifact)
    assert "the artifact does not hold the graph of @main" in run(artifact, "--check")


def test_lowered_text_keeps_the_weights(source):
    assert "0000404000008040" in output_of("raddle-compile", source, "--emit=nvvm")
