"""Tiny configurations of the models that scripts/check-models runs with pretrained weights."""

import pytest
import torch
from full_size import workload
from models import MODELS, check_outputs, check_tokens

import raddle


# MiniLM has BERT's architecture, and generating runs the language models in f32.
@pytest.mark.parametrize(
    ("name", "dtype", "target"),
    [
        ("gpt2", torch.float16, "sm_80"),
        ("llama", torch.bfloat16, "sm_90a"),
        ("minilm", torch.float32, "sm_89"),
        ("bert", torch.bfloat16, "sm_90a"),
        ("vit", torch.float16, "sm_90a"),
        ("t5", torch.float32, "sm_90a"),
        ("whisper", torch.float32, "sm_80"),
        ("resnet", torch.float32, "sm_89"),
        ("resnet", torch.float16, "sm_90a"),
    ],
)
def test_outputs_match_eager(name, dtype, target, launches):
    check_outputs(*MODELS[name].make(), dtype, target=target)
    assert launches()


@pytest.mark.parametrize(("name", "cache"), [("gpt2", "dynamic"), ("llama", "static")])
def test_greedy_decoding_gives_eagers_tokens(name, cache, launches):
    check_tokens(*MODELS[name].make(num_hidden_layers=1), cache_implementation=cache)
    assert launches()


@pytest.mark.parametrize(("name", "most"), [("gpt2", 87), ("llama-prefill", 22), ("llama-decode", 20)])
def test_launches_of_full_size_models(name, most, monkeypatch):
    monkeypatch.setenv("RADDLE_PTXAS", "")
    forward, ids = workload(name, "meta")
    launches = raddle.compile(raddle.torch.to_mlir(forward, (ids,), weights=False), target="sm_90a").launches
    assert len(launches) <= most
    assert sum(launch.name.startswith("attention") for launch in launches) == (12 if name == "gpt2" else 2)
