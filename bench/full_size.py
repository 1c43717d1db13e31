"""Times full-size models with random weights on a GPU: under Raddle, eagerly, and under Inductor."""

from __future__ import annotations

import argparse
import statistics
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers
from torch import Tensor

WORKLOADS = ["gpt2", "llama-prefill", "llama-decode"]
RUNNERS = ["eager", "raddle", "inductor"]
# Each call of the decoding workload takes one place.
ROOM_IN_CACHE = 256


def architecture(name: str, small: bool = False, layers: int | None = None) -> tuple[Any, int]:
    """GPT-2 or two layers of Llama 3 8B in bf16, on the default device, and how many tokens it is run on."""
    kinds: Any = transformers
    if name.startswith("gpt2"):
        sizes = {"n_embd": 64, "n_layer": 1, "n_head": 2} if small else {"n_layer": layers or 12}
        model, tokens = kinds.GPT2LMHeadModel(kinds.GPT2Config(**sizes)), 1024
    else:
        shrink = 16 if small else 1
        sizes = {"hidden_size": 4096 // shrink, "intermediate_size": 14336 // shrink, "head_dim": 128}
        heads = {"num_attention_heads": 32 // shrink, "num_key_value_heads": max(8 // shrink, 1)}
        config = kinds.LlamaConfig(vocab_size=1024, num_hidden_layers=layers or 2, **sizes, **heads)
        model, tokens = kinds.LlamaModel(config), 2048
    return model.to(torch.bfloat16).eval(), 32 if small else tokens


def call_of(model: Any, tokens: int, decodes: bool) -> tuple[Callable[[Tensor], Any], Tensor]:
    """A function and its argument: all the tokens, or if it `decodes`, one with a nearly full cache of them."""
    cache = None
    if decodes:
        kinds: Any = transformers
        cache = kinds.StaticCache(config=model.config, max_cache_len=tokens)
        cache.early_initialization(1, model.config.num_key_value_heads, 128, torch.bfloat16, model.device)
        for layer in cache.layers:
            layer.cumulative_length += max(tokens - ROOM_IN_CACHE, 0)

    def forward(ids: Tensor) -> Any:
        return model(input_ids=ids, past_key_values=cache, use_cache=decodes)[0]

    return forward, torch.randint(1024, (1, 1 if decodes else tokens), device=model.device)


def workload(name: str, device: str, small: bool = False) -> tuple[Callable[[Tensor], Any], Tensor]:
    torch.manual_seed(0)
    with torch.device(device):
        model, tokens = architecture(name, small)
    return call_of(model, tokens, "decode" in name)


def microseconds(call: Callable[[], object], calls: int, rounds: int) -> float:
    """The median wall-clock time of a call among several in a row."""
    wait: Callable[[], None] = torch.cuda.synchronize if torch.cuda.is_initialized() else lambda: None
    times = []
    for _ in range(rounds):
        wait()
        start = time.perf_counter()
        for _ in range(calls):
            call()
        wait()
        times.append((time.perf_counter() - start) / calls * 1e6)
    return statistics.median(times)


def replayed(call: Callable[[], object]) -> Callable[[], None]:
    """The call as a CUDA graph, which leaves out the host's time."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        call()
    with torch.cuda.graph(graph, stream=stream):
        call()
    return graph.replay


@torch.no_grad()
def prepare(name: str, runner: str, device: str, small: bool) -> tuple[Callable[[], Any], str]:
    """The compiled call, and what its first run showed."""
    eager, ids = workload(name, device, small)
    right = eager(ids).float()
    function, ids = workload(name, device, small)
    if runner != "eager":
        function = torch.compile(function, backend=runner, options={"strict": True} if runner == "raddle" else None)
    start = time.perf_counter()
    difference = (function(ids).float() - right).abs().max() / right.abs().max()
    return lambda: function(ids), f"first call {time.perf_counter() - start:.1f} s, {difference:.1e} from eager"


@torch.no_grad()
def measure(call: Callable[[], Any], device: str) -> str:
    if device == "cpu":
        return f"{microseconds(call, 1, 1):.0f} us a call on the host"
    plain = f"{microseconds(call, 20, 5):.0f} us a call"
    try:
        return f"{plain}, {microseconds(replayed(call), 20, 5):.0f} us as a CUDA graph"
    except RuntimeError as error:
        return f"{plain}, but no CUDA graph: {str(error).splitlines()[0]}"


def kernel_table(call: Callable[[], Any]) -> str:
    with torch.no_grad(), torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        call()
        torch.cuda.synchronize()
    events = sorted(profile.key_averages(), key=lambda event: -event.self_device_time_total)
    return "\n".join(
        f"  {e.self_device_time_total:8.1f} us {e.count:3} x {e.key[:90]}" for e in events if e.self_device_time_total
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=WORKLOADS)
    parser.add_argument("--runners", nargs="+", choices=RUNNERS, default=RUNNERS)
    parser.add_argument("--kernels", action="store_true", help="also list the time of each kernel")
    options = parser.parse_args()
    for name in options.workloads:
        for runner in options.runners:
            torch.compiler.reset()
            call, first = prepare(name, runner, "cuda", small=False)
            print(f"{name:14}{runner:9}{measure(call, 'cuda')}; {first}", flush=True)
            if options.kernels:
                print(kernel_table(call), flush=True)


if __name__ == "__main__":
    main()
