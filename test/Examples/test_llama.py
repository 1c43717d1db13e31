"""examples/llama: a C program must generate PyTorch's tokens from one artifact."""

import runpy
import subprocess
from types import SimpleNamespace

import pytest
from environment import BUILD_DIR, SANITIZER, SOURCE_DIR

pytest.importorskip("transformers", reason="the model comes from transformers")
pytest.importorskip("raddle", reason="the Python package is not built")

EXAMPLE = SOURCE_DIR / "examples" / "llama"
CONTEXT = 48


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    folder, lib = tmp_path_factory.mktemp("llama"), BUILD_DIR / "lib"
    script = SimpleNamespace(**runpy.run_path(str(EXAMPLE / "export.py")))
    model = script.tiny_llama()
    script.export(model, CONTEXT, "sm_90a").save(folder / "llama.rdl")
    flags = ["-Wall", "-Werror", f"-I{SOURCE_DIR}/include", f"-L{lib}", "-lraddle_runtime", f"-Wl,-rpath,{lib}"]
    subprocess.run(["cc", EXAMPLE / "generate.c", *flags, "-o", folder / "generate"], check=True)

    def generate(*words):
        command = [folder / "generate", folder / "llama.rdl", *map(str, words)]
        return subprocess.run(command, env=SANITIZER | {"RADDLE_SIM_CHECKS": "strict"}, capture_output=True, text=True)

    return SimpleNamespace(folder=folder, model=model, generate=generate, expect=script.generate)


@pytest.mark.parametrize(("count", "prompt"), [(8, [9]), (20, [255, 0]), (12, range(3, 3 + 37 * 5, 5)), (1, range(48))])
def test_the_tokens_are_pytorchs(llama, count, prompt):
    expected = llama.expect(llama.model, count, prompt)
    assert len(set(expected)) > count // 2, "a model that repeats itself would hide a fault"
    done = llama.generate(count, *prompt)
    assert done.returncode == 0, done.stderr
    assert list(map(int, done.stdout.split())) == expected


def test_the_functions_share_their_weights(llama):
    weight = llama.model.lm_head.weight.detach().numpy().tobytes()
    assert (llama.folder / "llama.rdl").read_bytes().count(weight) == 1


def test_the_program_needs_neither_python_nor_llvm(llama):
    libraries = subprocess.check_output(
        ["ldd", llama.folder / "generate", BUILD_DIR / "lib/libraddle_sim.so"], text=True
    )
    assert "libraddle_runtime" in libraries
    assert not any(name in libraries for name in ("libpython", "libLLVM", "libMLIR", "libtorch"))


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ([1, 256], "out of range"),
        ([3, *range(CONTEXT - 1)], "out of range"),
        ([1, *range(CONTEXT + 1)], str(CONTEXT)),
        ([1, "one"], "whole numbers"),
    ],
)
def test_bad_input_is_an_error(llama, words, cause):
    done = llama.generate(*words)
    assert done.returncode == 1 and cause in done.stderr
