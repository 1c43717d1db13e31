"""Quantises a pretrained Llama with other libraries, and follows each checkpoint to tokens in PyTorch and in C."""

import argparse
import runpy
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import nn

import raddle.torch
from bench.problems.pretrained import MODELS, NEW_TOKENS, compiled

ROOT = Path(__file__).parents[2]
GROUP = 64
#: Two logits of bf16 that are closer than this may swap places.
NEAR_TIE = 0.26


def layers_of(model: Any) -> dict[str, nn.Linear]:
    return {name: m for name, m in model.named_modules() if isinstance(m, nn.Linear) and name != "lm_head"}


def save_with_compressed_tensors(model: Any, folder: Path) -> dict[str, torch.Tensor]:
    """Gives the library's own dequantised weights, as does the next function."""
    from compressed_tensors import ModelCompressor, quantization

    weights = quantization.QuantizationArgs(num_bits=4, strategy="group", group_size=GROUP, symmetric=False)
    scheme = quantization.QuantizationScheme(targets=["Linear"], weights=weights)
    config = quantization.QuantizationConfig(config_groups={"group_0": scheme}, ignore=["lm_head"])
    quantization.apply_quantization_config(model, config)
    dense = {}
    for name, layer in layers_of(model).items():
        scale, zero = quantization.utils.calculate_qparams(
            *layer.weight.unflatten(1, (-1, GROUP)).aminmax(dim=2), weights
        )
        scale, zero = (
            layer.get_parameter("weight_scale").copy_(scale),
            layer.get_parameter("weight_zero_point").copy_(zero),
        )
        dense[name] = quantization.fake_quantize(layer.weight, scale, zero, weights)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder)
    compressor.update_config(folder)
    return dense


def save_with_torchao(model: Any, folder: Path) -> dict[str, torch.Tensor]:
    from torchao.quantization import IntxWeightOnlyConfig, PerGroup

    config = transformers.TorchAoConfig(IntxWeightOnlyConfig(torch.int4, PerGroup(GROUP)))  # type: ignore[attr-defined]
    model = type(model).from_pretrained(model.name_or_path, dtype=model.dtype, quantization_config=config)
    model.save_pretrained(folder)
    return {name: layer.weight.dequantize() for name, layer in layers_of(model).items()}


def compare(twin: Any, prompt: Sequence[int], tokens: Sequence[int]) -> str:
    """Given the same tokens before it, each must be the twin's choice, or nearly tie with that."""
    logits = twin(torch.tensor([[*prompt, *tokens[:-1]]])).logits[0, len(prompt) - 1 :].float()
    gaps = logits.amax(1) - logits[range(len(tokens)), tokens]
    if len(tokens) != NEW_TOKENS or gaps.max() > NEAR_TIE:
        raise SystemExit(f"the tokens are {tokens}, but the twin chooses {logits.argmax(1).tolist()}")
    return f"{tokens}, with {int((gaps > 0).sum())} near-ties"


@torch.no_grad()
def check(save: Any, folder: Path, target: str) -> None:
    (twin, inputs), (source, _) = (MODELS["llama"].make(pretrained=True) for _ in range(2))
    twin, prompt = twin.bfloat16(), inputs["input_ids"][0, :6].tolist()
    dense = save(source.bfloat16(), folder)
    model = raddle.torch.load_quantized(folder)
    for name, weight in dense.items():
        torch.testing.assert_close(model.get_submodule(name).weight, weight, rtol=0, atol=0)
        twin.get_submodule(name).weight.copy_(weight)
    print(f"  {len(dense)} layers have the library's weights", flush=True)

    export = runpy.run_path(str(ROOT / "examples/llama/export.py"))["export"]
    export(model, 16, target).save(artifact := folder / "model.rdl", graph=False)
    linear, whole = sum(weight.nbytes for weight in dense.values()), sum(each.nbytes for each in twin.parameters())
    share = (artifact.stat().st_size - (whole - linear)) / linear
    print(f"  the linear layers and all code take {share:.3f} of the layers' size in bf16", flush=True)
    library, program = ROOT / "build/lib", folder / "generate"
    flags = [f"-I{ROOT}/include", f"-L{library}", "-lraddle_runtime", f"-Wl,-rpath,{library}", "-o", str(program)]
    subprocess.run(["cc", ROOT / "examples/llama/generate.c", *flags], check=True)
    words = subprocess.check_output([program, artifact, *map(str, [NEW_TOKENS, *prompt])]).split()
    print("  C gives", compare(twin, prompt, [*map(int, words)]), flush=True)

    torch.compiler.reset()
    model.forward = compiled(model.forward, target)
    counts = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS}
    tokens = model.generate(torch.tensor([prompt]), do_sample=False, disable_compile=True, **counts)
    print("  generate gives", compare(twin, prompt, tokens[0, len(prompt) :].tolist()), flush=True)


def main() -> None:
    savers = {"compressed-tensors": save_with_compressed_tensors, "torchao": save_with_torchao}
    parser = argparse.ArgumentParser(prog="scripts/check-checkpoints", description=__doc__)
    parser.add_argument("--only", nargs="+", choices=savers, default=savers)
    parser.add_argument("--target", default="sm_90a")
    options = parser.parse_args()
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    for name in options.only:
        print(name, flush=True)
        with tempfile.TemporaryDirectory() as folder:
            check(savers[name], Path(folder), options.target)


if __name__ == "__main__":
    main()
