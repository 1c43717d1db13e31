"""A worker that checks the Python package as its users call it.

The right results come from PyTorch on the CPU, so the GPU runs little but Raddle's kernels and copies.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.utils.dlpack import from_dlpack

import raddle
import raddle.ops
import raddle.torch
from bench.gpu.processes import Record, skipped
from bench.gpu.serving import DEVICE, IS_REHEARSAL, own_target, serve, watchdog
from bench.gpu.tuning import tune
from bench.problems.kernels import SparseLinear
from bench.problems.networks import Model, Network, arguments_of, raddles_fp8_linear
from bench.problems.twins import normal, twin_of

Function = Callable[..., Any]
# About 0.1 s of an H100's clock: long enough for the host to get ahead.
DELAY_CYCLES = 200_000_000


class NeedsGpu(Exception):
    pass


def put(*tensors: Tensor) -> list[Tensor]:
    return [tensor.to(DEVICE, copy=True) for tensor in tensors]


def side_stream() -> torch.cuda.Stream:
    if IS_REHEARSAL:
        raise NeedsGpu
    return torch.cuda.Stream()


def wait() -> None:
    with watchdog():
        if not IS_REHEARSAL:
            torch.cuda.synchronize()
        raddle.synchronize()


def expect(result: Tensor, function: Function, *inputs: Tensor) -> None:
    """`result` may have twice the error of `function` in the types of `inputs`, against that in f32."""
    wait()
    exact = function(*(x.float() if x.dtype in (torch.float16, torch.bfloat16) else x.clone() for x in inputs))
    eager = function(*(x.clone() for x in inputs))
    if (result.shape, result.dtype) != (eager.shape, eager.dtype):
        raise ValueError(f"the result is {result.dtype} {result.shape}, not {eager.dtype} {eager.shape}")
    error, usual = (float((y.cpu().float() - exact).norm() / exact.norm()) for y in (result, eager))
    if not error <= 2 * usual:
        raise ValueError(f"the error is {error:.1e}, and PyTorch's {usual:.1e}")


def compare(function: Function, *inputs: Tensor) -> None:
    expect(compiled(function)(*put(*inputs)), function, *inputs)


CALLS: dict[str, Callable[[], None]] = {}


def call(function: Callable[[], None]) -> None:
    CALLS[function.__name__.replace("_", " ")] = function


def compiled(function: Function, dynamic: bool = False, **options: Any) -> Function:
    return torch.compile(
        function, backend="raddle", fullgraph=True, dynamic=dynamic, options={"strict": True} | options
    )


def layer(x: Tensor, weight: Tensor) -> Tensor:
    """With few rows its GEMM uses split-K, which needs a workspace and counters."""
    return F.layer_norm(x @ weight, weight.shape[1:])


def layer_inputs(rows: int = 3) -> list[Tensor]:
    return [normal(rows, 4096, dtype=torch.float16), normal(4096, 64, dtype=torch.float16, scale=1 / 64)]


@call
def compiled_fp8_prefill() -> None:
    model = Model("gpt2", 1, 128, 256, heads=2, key_heads=2, vocabulary=101, context=70, fp8=True)
    compare(Network(model, raddles_fp8_linear).__call__, *(argument.draw() for argument in arguments_of(model)))


@call
def compiled_decoding_with_a_cache() -> None:
    model = Model("llama", 1, 256, 256, heads=4, key_heads=2, vocabulary=64, context=300, decodes=True)
    network, inputs = Network(model, raddles_fp8_linear).__call__, [argument.draw() for argument in arguments_of(model)]
    given = put(*inputs)
    expect(compiled(network)(*given), network, *inputs)
    keys = next(number for number, x in enumerate(inputs) if x.dim() == 4)
    expect(given[keys], lambda *tensors: (network(*tensors), tensors[keys])[1], *inputs)


@call
def compiled_convolution() -> None:
    def block(x: Tensor, weight: Tensor) -> Tensor:
        return F.max_pool2d(F.conv2d(x, weight, padding=1).relu(), 2)

    compare(block, normal(2, 16, 18, 18), normal(40, 16, 3, 3))


@call
def compiled_block_sparse_layer() -> None:
    bias, crow, col, values, x = twin_of(SparseLinear(70, 128, 32, 0.5)).draw()
    compare(raddle.ops.linear_bsr, x, crow, col, values, bias.flatten())


@call
def dynamic_and_misaligned_inputs() -> None:
    function = compiled(lambda x, y: (x * y).softmax(0), dynamic=True)
    for start, length in [(0, 4096), (0, 1001), (1, 1001)]:
        x, y = normal(length + 1), normal(length)
        on_x, on_y = put(x, y)
        part = slice(start, start + length)
        expect(function(on_x[part], on_y), lambda x, y: (x * y).softmax(0), x[part], y)


@call
def tuned_compilation() -> None:
    def product(x: Tensor, weight: Tensor) -> Tensor:
        return F.linear(x, weight)

    inputs, file = [normal(64, 128), normal(64, 128)], Path("tuning.json")
    compiled(product, dump_dir="dump", target=own_target())(*put(*inputs))
    [graph] = Path("dump").glob("part*/0-imported.mlir")
    tune(graph.read_text(), file)
    torch.compiler.reset()
    expect(compiled(product, tuning=file, target=own_target())(*put(*inputs)), product, *inputs)


@call
def cuda_graph() -> None:
    """By PyTorch's recipe: a first call on a side stream, and the capture on another."""
    side, function, (x, weight) = side_stream(), compiled(layer), layer_inputs()
    given = put(x, weight)
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        function(*given)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = function(*given)
    for _ in range(3):
        given[0].copy_(x := layer_inputs()[0])
        graph.replay()
        expect(result, layer, x, weight)


@call
def replayed_graph() -> None:
    """Each call has new tensors, so it updates the graph while earlier launches of it may still be running."""
    function, calls = compiled(layer, cuda_graphs=True), [layer_inputs() for _ in range(4)]
    results = [function(*put(*inputs)) for inputs in calls]
    for result, inputs in zip(results, calls, strict=True):
        expect(result, layer, *inputs)


@call
def order_on_a_side_stream() -> None:
    side, function, (x, weight) = side_stream(), compiled(layer), layer_inputs()
    stale, fresh, on_weight = put(-x, x, weight)
    with torch.cuda.stream(side):
        function(stale, on_weight)
        torch.cuda._sleep(DELAY_CYCLES)
        result = function(stale.copy_(fresh), on_weight).clone()
    expect(result, layer, x, weight)


@call
def batch_invariance() -> None:
    """One query decodes with mma.sync and many take wgmma, so this shows whether the two sum alike."""

    def attend(q: Tensor, k: Tensor, weight: Tensor) -> Tensor:
        return F.linear(F.scaled_dot_product_attention(q, k, k), weight)

    function = compiled(attend, batch_invariant=True, target=own_target())
    q, k, weight = put(normal(1, 2, 130, 128), normal(1, 2, 300, 128), normal(64, 128))
    many, one = function(q, k, weight), function(q[:, :, :1].contiguous(), k, weight)
    expect(many, attend, q.cpu(), k.cpu(), weight.cpu())
    if not torch.equal(many[:, :, :1], one):
        raise ValueError("a row has other bits alone than in a batch")


@call
def bad_index() -> None:
    function, table, ids = compiled(lambda ids, table: F.embedding(ids, table)), normal(10, 64), torch.arange(10)
    try:
        function(*put(ids + 1, table))
        wait()
    except raddle.Error as error:
        if "out of range" not in str(error):
            raise
    else:
        raise ValueError("an index out of range raised no error")
    expect(function(*put(ids, table)), F.embedding, ids, table)


@call
def exported_program() -> None:
    x, weight = layer_inputs(70)
    rows = ({0: torch.export.Dim("rows", max=128)}, None)
    raddle.torch.export(layer, (x, weight), dynamic_shapes=rows).save("layer.rdl")
    program = raddle.load("layer.rdl", device="cuda")
    expect(program(*put(x, weight)), layer, x, weight)
    expect(program(x[:3], weight), layer, x[:3], weight)


class Foreign:
    """An array of another library, which Raddle can reach only through DLPack."""

    def __init__(self, tensor: Tensor) -> None:
        self.__dlpack__, self.__dlpack_device__ = tensor.__dlpack__, tensor.__dlpack_device__


@call
def dlpack_arrays() -> None:
    inputs = layer_inputs()
    program, given = raddle.compile(raddle.torch.to_mlir(layer, inputs)), put(*inputs)
    expect(from_dlpack(program(*map(Foreign, given))), layer, *inputs)


@call
def temporary_argument() -> None:
    """PyTorch hands a freed block out again at once, while the kernel that reads it waits on another stream."""
    side, (x, weight) = side_stream(), layer_inputs()
    program, (wrong, on_weight) = raddle.compile(raddle.torch.to_mlir(layer, [x, weight])), put(-x, weight)
    program(wrong, on_weight, stream=side.cuda_stream)
    wait()
    with torch.cuda.stream(side):
        torch.cuda._sleep(DELAY_CYCLES)
    result = program(*put(x), on_weight, stream=side.cuda_stream)
    wrong.clone()
    expect(result, layer, x, weight)


def answer(entry: Record) -> Record:
    try:
        CALLS[entry["name"]]()
    except NeedsGpu:
        return skipped("it needs a GPU's streams")
    return {"outcome": "passed", "ptxas": raddle._native.find_ptxas()}


if __name__ == "__main__":
    serve(answer)
