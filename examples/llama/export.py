"""Exports a Llama to one artifact, from which generate.c produces tokens."""

import argparse
from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM, LlamaConfig, StaticCache

import raddle
from raddle.torch import Trace


def tiny_llama() -> Any:
    """Its random weights are large enough for each token to depend on those before it."""
    torch.manual_seed(0)
    sizes: dict[str, Any] = {
        "vocab_size": 256,
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
        "num_key_value_heads": 2,
        "initializer_range": 0.2,
    }
    return AutoModelForCausalLM.from_config(LlamaConfig(**sizes)).eval()


def export(model: Any, context: int, target: str) -> raddle.Program:
    """`prefill` takes a prompt and `decode` one token. Both also take the cache, and give the next token."""
    config = model.config
    cache = StaticCache(config=config, max_cache_len=context)
    head = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
    cache.early_initialization(1, config.num_key_value_heads, head, model.dtype, model.device)

    def next_token(tokens: Tensor) -> Any:
        return model(input_ids=tokens, past_key_values=cache, logits_to_keep=1).logits.argmax(-1)

    prompt, token = torch.zeros(1, 2, dtype=torch.int64), torch.zeros(1, 1, dtype=torch.int64)
    length = torch.export.Dim("length", max=context)
    functions = {"prefill": Trace(next_token, (prompt,), ({1: length},)), "decode": Trace(next_token, (token,))}
    return raddle.torch.export_functions(functions, target)


@torch.no_grad()
def generate(model: Any, count: int, prompt: list[int]) -> list[int]:
    """PyTorch's greedy choice, made without a cache."""
    tokens = list(prompt)
    for _ in range(count):
        tokens.append(int(model(torch.tensor([tokens]), use_cache=False).logits[0, -1].argmax()))
    return tokens[len(prompt) :]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("artifact", help="the file to write")
    parser.add_argument("--model", help="the name or folder of a pretrained model like Llama, in place of the tiny one")
    parser.add_argument("--context", type=int, default=64, help="the most tokens that the cache holds")
    parser.add_argument("--target", default="sm_80", help="the chip; the default also runs on later ones")
    parser.add_argument(
        "--sample", type=int, nargs="+", metavar=("COUNT", "TOKEN"), help="also print what PyTorch generates"
    )
    options = parser.parse_args()
    if options.context < 3:
        parser.error("--context must be at least 3")
    if options.sample and len(options.sample) < 2:
        parser.error("--sample needs a count and at least one token")

    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32) if options.model else tiny_llama()
    export(model, options.context, options.target).save(options.artifact, graph=False)
    if options.sample:
        print(*generate(model, options.sample[0], options.sample[1:]))


if __name__ == "__main__":
    main()
