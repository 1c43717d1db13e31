"""One artifact with kernels for several targets."""

import subprocess

import pytest
from graphs import Graph
from harness import output_of, random

TARGETS = "sm_80,sm_90a,sm_100,sm_100f,sm_120f"
WEIGHT = random((256, 512), "f16")


def layer():
    g = Graph()
    weight = g.line(f'arith.constant dense<"0x{WEIGHT.tobytes().hex()}"> : RESULT', WEIGHT.shape, "f16")
    return g.text(g.matmul(g.argument([136, 256], "f16"), weight, "f32"))


def tool(*command):
    return subprocess.run(command, input=layer(), capture_output=True, text=True)


@pytest.fixture(scope="module")
def artifact(tmp_path_factory):
    path = tmp_path_factory.mktemp("targets") / "layer.rdl"
    assert tool("raddle-compile", f"--target={TARGETS}", "-o", path).returncode == 0
    return path


def test_the_weights_are_stored_once(artifact):
    assert artifact.read_bytes().count(WEIGHT.tobytes()[:4096]) == 1


@pytest.mark.parametrize("target", TARGETS.split(","))
def test_each_target_agrees_with_the_reference(artifact, target):
    log = output_of("raddle-run", artifact, "--device=sim", f"--target={target}", "--check")
    assert "check: passed" in log and f"({target.rstrip('af')})" in log


def test_each_target_has_its_own_dumps(tmp_path):
    tool("raddle-compile", "--target=sm_80,sm_100f", f"--dump-dir={tmp_path}", "-o", tmp_path / "a.rdl")
    assert {path.parent.name for path in tmp_path.glob("*/*.ptx")} == {"sm_80", "sm_100f"}


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--target=sm_80,sm_90a", "--emit=ptx"], "names several targets, which only an artifact can hold"),
        (["--target=sm_80,sm_90a", "--report"], "names several targets, which only an artifact can hold"),
        (["--target=sm_80,sm_91", "-o", "-"], "unknown target 'sm_91'"),
    ],
)
def test_a_list_that_does_not_apply(flags, message):
    done = tool("raddle-compile", *flags)
    assert (done.returncode, done.stdout) == (1, "") and message in done.stderr


def test_a_run_for_another_target(artifact):
    assert f"is compiled for {TARGETS}, not for sm_89" in tool("raddle-run", artifact, "--target=sm_89").stderr
