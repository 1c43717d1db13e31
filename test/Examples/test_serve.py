"""examples/serve: each request to a C program with continuous batching must get PyTorch's greedy tokens."""

import runpy
import subprocess

import pytest
from environment import BUILD_DIR, SANITIZER, SOURCE_DIR

transformers = pytest.importorskip("transformers", reason="the models come from transformers")
torch = pytest.importorskip("torch", "2.13", reason="varlen_attn must take pages")
pytest.importorskip("raddle", reason="the Python package is not built")

EXAMPLE = SOURCE_DIR / "examples" / "serve"
SIZES = {"vocab_size": 256, "hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
SIZES |= {"num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 16, "initializer_range": 0.1}
CONFIGS = {
    "qwen2": {"use_sliding_window": True, "sliding_window": 12, "max_window_layers": 1},
    "qwen3_moe": {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 32},
}
#: The cache has room for only some of them at once, and the longest prompt takes two steps.
REQUESTS = [(9, [7]), (3, range(250, 0, -1)), (6, [*range(256), 9, 9]), (12, [255, 0, 3]), (1, [4, 5]), (7, range(30))]


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    path, lib = tmp_path_factory.mktemp("serve") / "serve", BUILD_DIR / "lib"
    flags = ["-Wall", "-Werror", f"-I{SOURCE_DIR}/include", f"-L{lib}", "-lraddle_runtime", f"-Wl,-rpath,{lib}"]
    subprocess.run(["cc", EXAMPLE / "serve.c", *flags, "-o", path], check=True)
    return path


@pytest.mark.parametrize(("kind", "target"), [("qwen2", "sm_80"), ("qwen3_moe", "sm_90a")])
def test_requests_get_pytorchs_tokens(kind, target, program, tmp_path):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES, **CONFIGS[kind])
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()
    compare = runpy.run_path(str(EXAMPLE / "compare.py"))["compare"]
    runpy.run_path(str(EXAMPLE / "export_step.py"))["export"](model, 300, 22, 16, target, False).save(
        tmp_path / "m.rdl"
    )
    model.set_attn_implementation("sdpa")

    def serve(text):
        environment = SANITIZER | {"RADDLE_SIM_CHECKS": "strict"}
        return subprocess.run(
            [program, tmp_path / "m.rdl"], input=text, env=environment, capture_output=True, text=True
        )

    requests = "".join(f"{count} {' '.join(map(str, prompt))}\n" for count, prompt in REQUESTS)
    done = serve(requests)
    assert done.returncode == 0, done.stderr
    assert compare(model, requests, done.stdout) > sum(count for count, _ in REQUESTS) // 2
    first, rest = done.stdout.split(": ", 1)
    with pytest.raises(ValueError, match=f"line {first}"):
        compare(model, requests, f"{first}: {int(rest.split()[0]) ^ 1} {rest.split(' ', 1)[1]}")

    for text, message in [
        ("\n2 x\n", "line 2: the count and the tokens must be whole numbers"),
        ("304 1\n", "line 1: the request does not fit"),
        ("5\n", "line 1: a request needs"),
        ("1 256\n", "index out of range"),
    ]:
        assert message in serve(text).stderr
