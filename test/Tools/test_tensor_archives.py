"""raddle-run on .npz and .safetensors files, which NumPy and the safetensors package write and read."""

import json
import struct
import subprocess
import zipfile
from random import Random

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch

GRAPH = """
!t = tensor<?x3xf32>
func.func @main(%q: !t, %k: !t, %ids: tensor<2xi64>) -> (!t, tensor<2xi64>) {
  %y = arith.subf %q, %k : !t
  return %y, %ids : !t, tensor<2xi64>
}"""
Q, K, IDS = np.float32([[1, 2, 3], [4, 5, 6]]), np.full([2, 3], 0.5, np.float32), np.array([7, -8])
SAVERS = {
    "a.npz": lambda path, tensors: np.savez(path, **tensors),
    "packed.npz": lambda path, tensors: np.savez_compressed(path, **tensors),
    "a.safetensors": lambda path, tensors: safetensors.numpy.save_file(tensors, path, {"format": "np"}),
}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "graph.mlir").write_text(GRAPH)


def call(*flags, source="graph.mlir"):
    """What was printed as an error; nothing after a success."""
    done = subprocess.run(["raddle-run", source, "--device=sim", *flags], capture_output=True, errors="replace")
    assert done.returncode in (0, 1), done.stderr
    return done.stderr if done.returncode else ""


def expect_results(*inputs, source="graph.mlir"):
    assert not call(*(f"--input={path}" for path in inputs), "--output=out.npz", source=source)
    with np.load("out.npz") as results:
        assert results.files == ["output0", "output1"]
        np.testing.assert_array_equal(results["output0"], Q - K, strict=True)
        np.testing.assert_array_equal(results["output1"], IDS, strict=True)


@pytest.mark.parametrize("file", SAVERS)
@pytest.mark.parametrize(
    "tensors",
    [
        {"ids": IDS, "unused": Q, "k": K, "q": Q},
        {"input10": IDS, "input9": K, "input8": Q},
        {"2": IDS, "0": Q.astype(np.float64), "1": K.astype(np.float16)},
    ],
    ids=["named", "numbered", "other-widths"],
)
def test_one_file_for_all_arguments(file, tensors):
    SAVERS[file](file, tensors)
    expect_results(file)


def test_an_artifact_knows_the_names():
    subprocess.run(["raddle-compile", "graph.mlir", "-o", "graph.rdl"], check=True)
    np.savez("a.npz", k=K, q=Q, ids=IDS)
    expect_results("a.npz", source="graph.rdl")


def test_an_npz_has_an_order():
    np.savez("a.npz", z=Q, y=K, x=IDS)
    expect_results("a.npz")


def test_files_follow_each_other():
    np.save("q.npy", Q)
    safetensors.numpy.save_file({"tokens": IDS, "weight": K}, "rest.safetensors")
    expect_results("q.npy", "rest.safetensors")


@pytest.mark.parametrize("file", SAVERS)
def test_picking_by_name(file):
    SAVERS[file](file, {"a:b": K, "layer.0/é": Q, "c": IDS})
    expect_results(f"{file}:layer.0/é", f"{file}:a:b", f"{file}:c")
    assert "it has no tensor 'd', but 'a:b'" in call(f"--input={file}:d")


@pytest.mark.parametrize(
    ("file", "tensors", "message"),
    [
        ("a.safetensors", {"x": Q, "y": K, "z": IDS}, "cannot tell which of its tensors ('x', 'y', 'z')"),
        ("a.npz", {"k": K, "query": Q, "ids": IDS}, "'k' names an argument, but would go to another"),
        ("a.npz", {"a": Q, "b": K}, "has 3 arguments, but got 2 tensors"),
        ("a.npz", {}, "has 3 arguments, but got 0 tensors"),
        ("a.npz", {"a": Q, "b": K, "c": IDS, "d": Q}, "it has 4 tensors"),
        ("a.npz", {"q": Q, "k": IDS, "ids": IDS}, "a.npz:k: expected elements of type f32"),
        ("a.safetensors", {"q": Q, "k": K[:, :2].copy(), "ids": IDS}, "a.safetensors:k: argument 1 of @main must be"),
    ],
)
def test_nothing_is_guessed(file, tensors, message, tmp_path):
    SAVERS[file](file, tensors)
    assert message in call(f"--input={file}", "--output=out.npz")
    assert not (tmp_path / "out.npz").exists()


TYPES = {"i1": torch.bool, "i8": torch.int8, "i64": torch.int64, "f16": torch.half, "bf16": torch.bfloat16}
TYPES |= {"f32": torch.float, "f8E4M3FN": torch.float8_e4m3fn, "f8E5M2": torch.float8_e5m2}


@pytest.mark.parametrize("shape", [[3], [], [2, 0]])
def test_safetensors_keep_each_type(shape, tmp_path):
    types = ", ".join(f"tensor<{'x'.join([*map(str, shape), name])}>" for name in TYPES)
    names = [f"%a{number}" for number in range(len(TYPES))]
    arguments = ", ".join(f"{name}: {type}" for name, type in zip(names, types.split(", "), strict=True))
    (tmp_path / "graph.mlir").write_text(
        f"func.func @f({arguments}) -> ({types}) {{ return {', '.join(names)} : {types} }}"
    )
    given = [torch.full(shape, 1.5).to(dtype) for dtype in TYPES.values()]
    safetensors.torch.save_file({f"x{number}": x for number, x in enumerate(given)}, "in.safetensors")
    assert not call("--input=in.safetensors", "--output=out.safetensors")
    results = safetensors.torch.load_file("out.safetensors")
    for number, x in enumerate(given):
        result = results[f"output{number}"]
        assert (result.dtype, result.float().tolist()) == (x.dtype, x.float().tolist())


def test_bf16_is_widened():
    tensors = {"q": torch.tensor(Q).bfloat16(), "k": torch.tensor(K).to(torch.float8_e5m2), "ids": torch.tensor(IDS)}
    safetensors.torch.save_file(tensors, "a.safetensors")
    expect_results("a.safetensors")


def test_a_file_for_each_result():
    np.savez("a.npz", Q, K, IDS)
    assert not call("--input=a.npz", "--output=y.safetensors", "--output=ids.npz")
    np.testing.assert_array_equal(safetensors.numpy.load_file("y.safetensors")["output0"], Q - K)
    with zipfile.ZipFile("ids.npz") as archive:
        assert (archive.namelist(), archive.testzip()) == (["output1.npy"], None)


def test_a_flipped_bit_in_the_data_is_noticed(tmp_path):
    np.savez("a.npz", Q, K, IDS)
    (tmp_path / "a.npz").write_bytes((tmp_path / "a.npz").read_bytes().replace(K.tobytes(), (K * 2).tobytes()))
    assert "a.npz:arr_1: the .npz file is cut off or damaged" in call("--input=a.npz")


@pytest.mark.parametrize(
    ("header", "message"),
    [
        ("[" * 100_000, "header is malformed"),
        ('{"q": 1', "header is malformed"),
        (json.dumps({"q": {"dtype": "C64", "shape": [], "data_offsets": [0, 8]}}), "'C64' is not supported"),
        (json.dumps({"q": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 8]}}), "do not span the 24 bytes"),
        (json.dumps({"q": {"dtype": "F32", "shape": [2, 3], "data_offsets": [0, 24]}}), "cut off"),
        (json.dumps({"q": {"dtype": "F32", "shape": [-1], "data_offsets": [0, 8]}}), "a.safetensors:q: "),
        (json.dumps({"q": {"dtype": "F32"}}), "its description is malformed"),
    ],
    ids=range(7),
)
def test_a_bad_header(header, message, tmp_path):
    (tmp_path / "a.safetensors").write_bytes(struct.pack("<Q", len(header)) + header.encode() + bytes(8))
    assert message in call("--input=a.safetensors")


@pytest.mark.parametrize("file", SAVERS)
def test_damage_never_aborts(file, tmp_path):
    SAVERS[file](file, {"q": Q, "k": K, "ids": IDS})
    whole, rng = (tmp_path / file).read_bytes(), Random(0)
    for _ in range(10):
        (tmp_path / file).write_bytes(whole[: rng.randrange(len(whole))])
        assert file in call(f"--input={file}")
    for _ in range(40):
        at = rng.randrange(len(whole))
        (tmp_path / file).write_bytes(whole[:at] + rng.choice([b"\xff" * 4, b"\0", b"9"]) + whole[at + 1 :])
        call(f"--input={file}")
