import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from raddle_lit import find_ptxas

WEIGHT = np.array([1, 2, 3, 4], np.float32)
GRAPH = f"""func.func @scale(%x: tensor<?x4xf32>) -> (tensor<?x4xf32>, tensor<?xf32>) {{
  %c0 = arith.constant 0 : index
  %rows = tensor.dim %x, %c0 : tensor<?x4xf32>
  %w = arith.constant dense_resource<w> : tensor<4xf32>
  %wide = raddle.broadcast %w sizes(%rows) : (tensor<4xf32>) -> tensor<?x4xf32>
  %y = arith.mulf %x, %wide : tensor<?x4xf32>
  %m = raddle.reduce max %y {{dims = array<i64: 1>}} : (tensor<?x4xf32>) -> tensor<?xf32>
  return %y, %m : tensor<?x4xf32>, tensor<?xf32>
}}
{{-# dialect_resources: {{ builtin: {{ w: "0x04000000{WEIGHT.tobytes().hex()}" }} }} #-}}
"""
X = np.arange(12.0).reshape(3, 4)
FILES = "--input=x.npy --output=y.npy --output=m.npy"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("graph.mlir").write_text(GRAPH)
    np.save("x.npy", X)


def succeed(command, **options):
    done = subprocess.run(command, shell=True, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def fail(command, **options):
    """Checks for one error and no new file."""
    before = set(Path().iterdir())
    done = subprocess.run(command.split(), stdin=subprocess.DEVNULL, capture_output=True, text=True, **options)
    assert done.returncode == 1, done.stderr
    assert done.stderr.count("error:") == 1, done.stderr
    assert set(Path().iterdir()) == before
    return done.stderr


def assert_results():
    np.testing.assert_array_equal(np.load("y.npy"), (X * WEIGHT).astype(np.float32), strict=True)
    np.testing.assert_array_equal(np.load("m.npy"), (X * WEIGHT).max(1))


@pytest.mark.parametrize(("device", "name"), [("sim", "Raddle simulator"), ("reference", "reference")])
@pytest.mark.parametrize("source", ["graph.mlir", "graph.rdl", "- < graph.rdl"])
def test_run(source, device, name):
    succeed("raddle-compile graph.mlir -o graph.rdl")
    assert f"device: {name}" in succeed(f"raddle-run --device={device} {FILES} {source}")
    assert_results()


def test_check_of_an_artifact_with_random_inputs():
    succeed("raddle-compile graph.mlir --target=sm_80 -o graph.rdl")
    report = succeed("raddle-run graph.rdl --check --shape=77x4 --device=sim")
    count = int(re.search(r"^launches: (\d+)$", report, re.MULTILINE)[1])
    assert len(re.findall(r"^  \w+: grid \d+x\d+x\d+, \d+ threads$", report, re.MULTILINE)) == count > 0
    assert "sm_80" in report and "result 1: tensor<77xf32>" in report and report.endswith("check: passed\n")


def test_failed_check():
    t = "tensor<8x64xf32>"
    product = f"raddle.matmul %a, %b {{tf32}} : ({t}, tensor<64x64xf32>) -> {t}"
    Path("tf32.mlir").write_text(
        f"func.func @f(%a: {t}, %b: tensor<64x64xf32>) -> {t} {{ %c = {product}\nreturn %c : {t} }}"
    )
    error = fail("raddle-run tf32.mlir --check --tolerance=2e-5")
    assert re.search(r"result 0: \d+ of 512 elements are wrong; the worst is at \[\d, \d+\]: got \S+, expected", error)
    succeed("raddle-run tf32.mlir --check --tolerance=2e-3")
    succeed("raddle-run tf32.mlir --check")


@pytest.mark.parametrize("promise", ["", "{raddle.align = 16}"])
def test_misalign(promise):
    t = "tensor<4096xf16>"
    Path("neg.mlir").write_text(
        f"func.func @f(%x: {t} {promise}) -> {t} {{ %y = arith.negf %x : {t}\nreturn %y : {t} }}"
    )
    for flag in ("", "--misalign"):
        succeed(f"RADDLE_SIM_PROFILE=profile.jsonl raddle-run neg.mlir --device=sim --check {flag}")
    aligned, misaligned = map(json.loads, Path("profile.jsonl").read_text().splitlines())
    assert misaligned["global_sectors"] > aligned["global_sectors"]


@pytest.mark.parametrize("own_file", [False, True])
def test_profile(own_file):
    succeed("RADDLE_SIM_PROFILE=profile.jsonl raddle-run graph.mlir --device=sim")
    launches = list(map(json.loads, Path("profile.jsonl").read_text().splitlines()))
    report = succeed(f"{'RADDLE_SIM_PROFILE=profile.jsonl' * own_file} raddle-run graph.mlir --profile")
    instructions = sum(launch["warp_instructions"] for launch in launches)
    assert re.search(
        rf"not times.*\n +kernel +warp instructions.*\n(.*\n){{{len(launches)}}} +total +{instructions:,} ", report
    )


def test_only_the_chosen_function_must_suit_the_target():
    t = "tensor<16x16xf8E4M3FN>"
    product = f"raddle.matmul %a, %a : ({t}, {t}) -> tensor<16x16xf32>"
    fp8 = f"func.func @fp8(%a: {t}) -> tensor<16x16xf32> {{ %c = {product}\nreturn %c : tensor<16x16xf32> }}\n"
    Path("two.mlir").write_text(fp8 + GRAPH)
    assert "name one of the program's functions: @fp8, @scale" in fail("raddle-run two.mlir")
    assert "two.mlir:1:" in fail("raddle-run two.mlir --function=fp8 --target=sm_80")
    succeed(f"raddle-run two.mlir --function=scale --target=sm_80 {FILES}")
    assert_results()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("raddle-run absent.mlir", "absent.mlir: cannot read: No such file"),
        ("raddle-run .", "cannot read: Is a directory"),
        ("raddle-run cut.mlir", "cut.mlir:5:"),
        ("raddle-run cut.rdl", "cut.rdl: the artifact is cut off"),
        ("raddle-run -", "the program has no public function"),
        ("raddle-run scalar.mlir", "scalar.mlir:1:14: error: argument 0 has type 'f32'"),
        ("raddle-run graph.mlir --target=sm_75 --device=reference", "sm_75"),
        ("raddle-run graph.mlir --function=other", "there is no function @other; the program has @scale"),
        ("raddle-run graph.mlir --input=x.npy --input=x.npy", "@scale has 1 argument, but got 2 --input files"),
        ("raddle-run graph.mlir --output=y.npy", "@scale has 2 results, but got 1 --output file"),
        ("raddle-run graph.mlir --input=wide.npy", "wide.npy: argument 0 of @scale must be tensor<?x4xf32>, but is"),
        ("raddle-run graph.mlir --output=y.npy --output=absent/m.npy", "absent/m.npy: cannot write: No such file"),
        ("raddle-run graph.mlir --shape=3x5", "must be tensor<?x4xf32>, but is tensor<3x5xf32>"),
        ("raddle-run graph.mlir --shape=3x", "--shape=3x: expected sizes such as"),
        ("raddle-run graph.mlir --shape=-3x4", "--shape=-3x4: expected sizes such as"),
        ("raddle-run graph.mlir --shape=1:3x4", "has no argument left for this shape"),
        ("raddle-run graph.mlir --shape=4000000000000000000x4", "is too large"),
        pytest.param(
            "raddle-run graph.mlir --shape=100000000000000000x4", "out of host memory", marks=pytest.mark.unsanitized
        ),
        ("raddle-run graph.mlir --input=x.npy --seed=1", "for random arguments, not for --input"),
        ("raddle-run graph.mlir --check --tolerance=-1", "--tolerance must be a number from 0 up"),
        ("raddle-run graph.mlir --profile --device=cuda", "--profile shows the simulator's counters"),
        ("raddle-compile cut.mlir -o out.rdl", "cut.mlir:5:"),
        ("raddle-compile cut.rdl -o out.rdl", "cut.rdl is compiled already"),
        ("raddle-compile graph.mlir --target=sm_75 -o out.rdl", "sm_75"),
        ("raddle-compile graph.mlir", "needs -o FILE"),
        ("raddle-compile graph.mlir -o /dev/full", "/dev/full: cannot write: No space left"),
        ("raddle-replay graph.mlir", "graph.mlir: not a Raddle artifact"),
        ("raddle-replay --fast", "unknown option '--fast'"),
    ],
)
def test_bad_input(command, message):
    Path("cut.mlir").write_text(GRAPH[: GRAPH.index("sizes(")])
    Path("cut.rdl").write_bytes(b"\x89RDL\r\n\x1a\n\1")
    Path("scalar.mlir").write_text("func.func @f(%x: f32) { return }")
    np.save("wide.npy", np.zeros((3, 5)))
    assert message in fail(command)


def test_flags_that_an_artifact_has_fixed():
    succeed("raddle-compile graph.mlir --target=sm_80 -o graph.rdl")
    assert "graph.rdl is compiled for sm_80, not for sm_89" in fail("raddle-run graph.rdl --target=sm_89")
    assert "do not apply" in fail("raddle-run graph.rdl --attention=decomposed")


def test_emit_text():
    assert "nvvm.read.ptx.sreg" in succeed("raddle-compile graph.mlir --emit=nvvm --dump-dir=stages")
    assert len(list(Path("stages").iterdir())) > 1
    assert succeed("raddle-compile graph.mlir --emit=ptx --target=sm_80").count(".target sm_80") == 1


@pytest.mark.skipif(not find_ptxas(), reason="there is no ptxas")
def test_with_ptxas():
    succeed("raddle-compile graph.mlir --emit=ptx --target=sm_89 -o all.ptx && ptxas -arch=sm_89 all.ptx -o own.cubin")
    succeed("raddle-compile graph.mlir --emit=cubin -o all.cubin")
    assert Path("all.cubin").read_bytes().startswith(b"\x7fELF")
    assert "ptxas" not in succeed("raddle-compile graph.mlir -o graph.rdl")
    assert b"\x7fELF" in Path("graph.rdl").read_bytes()


def test_without_ptxas():
    compiler = shutil.which("raddle-compile")
    bare = {name: value for name, value in os.environ.items() if name not in ("CUDA_HOME", "RADDLE_PTXAS")}
    bare["PATH"] = str(Path.cwd())
    assert "ptxas was not found" in succeed(f"'{compiler}' graph.mlir -o graph.rdl", env=bare)
    assert "ptxas" in fail("raddle-compile graph.mlir --emit=cubin -o all.cubin", env=bare, executable=compiler)
    succeed(f"raddle-run graph.rdl {FILES}")
    assert_results()


@pytest.mark.parametrize(
    ("tool", "options"),
    [
        ("raddle-compile", "emit function mixed o omit-graph report shape"),
        (
            "raddle-run",
            "check device function graph input list-schedules misalign mixed output profile save-inputs seed shape"
            " tolerance tune",
        ),
    ],
)
def test_help_lists_only_our_options(tool, options):
    listed = set(re.findall(r"^  --?([a-z-]+)", succeed(f"{tool} --help"), re.MULTILINE))
    shared = "allow-unregistered-dialect attention batch-invariant dump-dir help help-list split-input-file target"
    shared += " tuning version"
    assert listed == {*options.split(), *shared.split()}


@pytest.mark.parametrize("tool", ["raddle-compile --emit=ptx", "raddle-run"])
def test_an_unknown_target_has_no_place_in_the_source(tool):
    done = subprocess.run([*tool.split(), "--target=sm_7"], input="", capture_output=True, text=True)
    assert done.returncode == 1
    assert re.fullmatch("error: unknown target 'sm_7'; the targets are sm_80, .*\n", done.stderr)
