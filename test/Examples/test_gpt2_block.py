"""examples/gpt2_block.mlir with the weights of a pretrained model, against transformers."""

import copy

import numpy as np
import pytest
from environment import SOURCE_DIR
from harness import run

MODEL = "distilbert/distilgpt2"
SENTENCE = (
    "Before the weaver throws the first shuttle, she spreads four hundred threads across the loom "
    "with a wooden comb, so that none of them will cross or tangle."
)
BLOCK = SOURCE_DIR / "examples" / "gpt2_block.mlir"


def trace_first_block(model, tokens):
    """The block's input and output in a run of the whole model, which knows how to mask it."""
    seen = []
    with model.h[0].register_forward_hook(lambda _, inputs, output: seen.extend([inputs[0], output])):
        model(tokens, use_cache=False)
    return [tensor[0].numpy() for tensor in seen]


@pytest.fixture(scope="module")
def pretrained():
    """The block's arguments, and its output in PyTorch's f32 and f16."""
    torch = pytest.importorskip("torch", reason="the expected results come from PyTorch")
    transformers = pytest.importorskip("transformers", reason="the model comes from transformers")
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(MODEL)
        model = transformers.AutoModel.from_pretrained(MODEL, dtype=torch.float32, n_layer=1)
    except OSError as error:
        pytest.skip(f"{MODEL} cannot be loaded: {error}")

    tokens = tokenizer(SENTENCE, return_tensors="pt").input_ids
    half = copy.deepcopy(model).half()
    with torch.inference_mode():
        _, in_f32 = trace_first_block(model, tokens)
        embeddings, in_f16 = trace_first_block(half, tokens)
    weights = [parameter.detach().numpy() for parameter in half.h[0].parameters()]
    return [embeddings, *weights], in_f32, in_f16


@pytest.mark.parametrize("device", ["reference", "sim"])
def test_error_is_at_most_twice_that_of_pytorch_in_f16(pretrained, device):
    arguments, in_f32, in_f16 = pretrained
    outputs = run(BLOCK, *arguments, device=device)

    ours, theirs = outputs[0] - in_f32, in_f16 - in_f32
    assert np.abs(ours).max() <= 2 * np.abs(theirs).max()
    # A few features of GPT-2 are far larger than the rest, and decide the maximum alone.
    assert np.linalg.norm(ours) <= 2 * np.linalg.norm(theirs)

    if device == "sim":
        tokens = len(in_f32)
        in_products = 2 * tokens * sum(weight.size for weight in arguments[1:] if weight.ndim == 2)
        assert sum(launch["tensor_flops"] for launch in outputs.launches) >= in_products
        assert sum(launch["tensor_flops"] > 0 for launch in outputs.launches) == 5, "four products and attention"
