"""What serving's kernels cost beside their plain forms. These are counts and bounds, and not speeds."""

import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from unittest.mock import patch

import torch
from torch import Tensor

import raddle
from bench.offline.counts import profile
from bench.offline.figures import Row
from bench.problems import serving
from bench.problems.catalogue import MODELS
from bench.problems.networks import FP8, Argument
from bench.problems.twins import widened

Function = Callable[..., Tensor]


def count(function: Function, arguments: Sequence[Argument], target: str) -> Counter[str]:
    torch.manual_seed(0)
    inputs = [argument.draw() for argument in arguments]
    program = raddle.compile(raddle.torch.to_mlir(function, inputs), target, device="sim")
    return profile(program, inputs, widened(function)(*inputs).float(), 1e-2)


def cache_over_plain(page: int, dtype: torch.dtype, target: str) -> float:
    """Four sequences decode over 4096 keys. A `page` of 0 stands for no pages."""

    def instructions(page: int, dtype: torch.dtype) -> int:
        arguments = serving.paged_arguments(4, 1, 4096, page or 4096, dtype)
        function, given = (serving.paged_decode, arguments) if page else (serving.decode, arguments[:-1])
        return count(function, given, target)["warp_instructions"]

    return instructions(page, dtype) / instructions(0, torch.bfloat16)


def documents_over_one(target: str) -> float:
    def flops(length: int) -> int:
        arguments = [*[Argument([1, 2, 3072, 128])] * 3, Argument([15], torch.int64, length, length)]
        return count(serving.documents, arguments, target)["tensor_flops"]

    return flops(128) / flops(3072)


def grouped_waste(target: str) -> float:
    rows, width = 32 * 256, 512
    arguments = [Argument([rows, width]), Argument([32, width, width]), Argument([31], torch.int64, 0, 512)]
    return count(serving.grouped, arguments, target)["tensor_flops"] / (2 * rows * width**2)


def expert_layer(top_k: int) -> Function:
    return lambda x, router, gate_up, down: serving.experts(x, x @ router.T, gate_up, down, top_k)


def launches(function: Function, shapes: Sequence[Sequence[int]], target: str, *more: Tensor) -> int:
    inputs = [torch.empty(tuple(shape), dtype=torch.bfloat16, device="meta") for shape in shapes]
    return len(raddle.compile(raddle.torch.to_mlir(function, [*inputs, *more]), target).launches)


def expert_launches(target: str) -> int:
    weights = [[128, 2048], [128, 1536, 2048], [128, 2048, 768]]
    return max(launches(expert_layer(8), [[tokens, 2048], *weights], target) for tokens in (1, 64, 4096))


def grouped_router_launches(target: str) -> int:
    def layer(x: Tensor, router: Tensor, bias: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
        return serving.apply_experts(x, *serving.route_by_groups(x.float() @ router.float().T, bias), gate_up, down)

    weights = [[256, 7168], [256], [256, 4096, 7168], [256, 7168, 2048]]
    return max(launches(layer, [[tokens, 7168], *weights], target) for tokens in (1, 64, 4096))


def sample_launches(target: str) -> int:
    return launches(serving.sample, [[8, 128256]], target, torch.empty(8, dtype=torch.int64, device="meta"))


def invariant_over_default(text: str, target: str) -> float:
    with patch.dict(os.environ, RADDLE_PTXAS=""):
        default, invariant = (raddle.report(text, target, batch_invariant=flag) for flag in (False, True))
    return float(invariant.data["total"]["floor_seconds"] / default.data["total"]["floor_seconds"])


def serving_rows(targets: Sequence[str], pattern: str = "") -> Iterator[Row]:
    llama = next(model for model in MODELS if model.family == "llama")

    def invariant_llama(decodes: bool, context: int, target: str) -> float:
        return invariant_over_default(replace(llama, decodes=decodes, context=context).mlir(), target)

    figures: dict[str, tuple[Callable[[str], float], float]] = {
        "Instructions over a plain cache's, pages of 16": (partial(cache_over_plain, 16, torch.bfloat16), 1.25),
        "The same for pages of 48": (partial(cache_over_plain, 48, torch.bfloat16), 1.25),
        "The same for pages of 256": (partial(cache_over_plain, 256, torch.bfloat16), 1.25),
        "The same for an fp8 cache": (partial(cache_over_plain, 0, FP8), 1.5),
        "The same for an fp8 cache in pages of 16": (partial(cache_over_plain, 16, FP8), 1.5),
        "FLOPs of 16 packed documents over one's, 3072 tokens": (documents_over_one, 0.3),
        "Issued over needed FLOPs, uneven groups of 256 rows": (grouped_waste, 1.3),
        "Launches of an expert layer with its routing": (expert_launches, 6),
        "The same with DeepSeek-V3's routing by groups": (grouped_router_launches, 6),
        "Launches of sampling from 128k logits": (sample_launches, 3),
        "Batch-invariant floor over the default, Llama's prefill": (partial(invariant_llama, False, 2048), 1.1),
        "The same for decoding over 2048 keys": (partial(invariant_llama, True, 2048), 1.1),
    }
    yield "Figure", ", ".join(targets), "Goal"
    for name, (measure, goal) in figures.items():
        if re.search(pattern, name):
            yield name, [measure(target) for target in targets], str(goal)
