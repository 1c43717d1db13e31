"""One graph, saved in the ways that people and other tools save it."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

FUNCTION = """// Größer als null, 正の数
func.func @main(%x: tensor<3xf32>) -> tensor<3xf32> {
  %w = arith.constant dense_resource<w> : tensor<3xf32>
  %y = arith.mulf %x, %w : tensor<3xf32>
  return %y : tensor<3xf32>
}
"""
WEIGHTS = f'{{-# dialect_resources: {{ builtin: {{ w: "0x04000000{np.float32([1, 2, 3]).tobytes().hex()}" }} }} #-}}\n'
GRAPH = FUNCTION + WEIGHTS
OTHERS = "func.func @first() { return }\nfunc.func private @declared(f32)\n"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    np.save("x.npy", np.array([5.0, 7.0, 11.0]))


def tool(*command, input=None):
    done = subprocess.run(command, input=input, capture_output=True)
    assert done.returncode == 0, done.stderr.decode(errors="replace")
    return done.stdout


def assert_runs(path, function="main", input=None):
    """Through an artifact, so that ptxas sees the kernels too."""
    tool("raddle-compile", path, "--target=sm_80", "-o", "a ü.rdl", input=input)
    tool(
        "raddle-run", "a ü.rdl", "--function", function, "--device=sim", "--check", "--input=x.npy", "--output=y ü.npy"
    )
    assert np.load("y ü.npy").tolist() == [5, 14, 33]


FORMS = {
    "crlf": lambda: GRAPH.replace("\n", "\r\n").encode(),
    "byte-order mark": lambda: GRAPH.encode("utf-8-sig"),
    "no final newline": lambda: GRAPH.rstrip().encode(),
    "comment in latin-1": lambda: GRAPH.encode("latin-1", "replace"),
    "module": lambda: f"module {{\n{FUNCTION}}}\n{WEIGHTS}".encode(),
    "named module": lambda: f'module @net attributes {{torch.name = "Net"}} {{\n{FUNCTION}}}\n{WEIGHTS}'.encode(),
    "several functions": lambda: (OTHERS + GRAPH).encode(),
    "generic": lambda: tool("raddle-opt", "--mlir-print-op-generic", "--mlir-print-debuginfo", input=GRAPH.encode()),
    "bytecode": lambda: tool("raddle-opt", "--emit-bytecode", input=GRAPH.encode()),
    "bytecode aligned to 1 MiB": lambda: tool(
        "raddle-opt", "--emit-bytecode", input=GRAPH.replace("0x04000000", "0x00001000").encode()
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_forms(form):
    Path("graph.mlir").write_bytes(data := FORMS[form]())
    assert_runs("graph.mlir")
    assert_runs("-", input=data)
    assert b"arith.mulf" in tool("raddle-opt", input=data)


@pytest.mark.parametrize(
    "path", ["my models/modèle 模型.mlir", 'a "b" \\c {0} %s.mlir', os.fsdecode(b"caf\xe9.mlir")], ids=ascii
)
def test_paths(path):
    Path(path).parent.mkdir(exist_ok=True)
    Path(path).write_text(GRAPH)
    assert_runs(path)


@pytest.mark.parametrize(
    "name",
    ["layer.0/forward-pass", "1st", "größe 模型", "add", "shared_memory", "%r1", "f" * 5000],
    ids=lambda name: ascii(name[:20]),
)
def test_function_names(name):
    assert_runs("-", name, input=GRAPH.replace("@main", f'@"{name}"').encode())


def test_utf_16_is_named():
    done = subprocess.run(["raddle-run"], input=GRAPH.encode("utf-16"), capture_output=True)
    assert (done.returncode, done.stderr) == (
        1,
        b"raddle-run: error: <stdin>: the text is in UTF-16; save it as UTF-8\n",
    )
