"""GEMMs on packed weights, with block scales and on integers, against NumPy."""

import ml_dtypes
import numpy as np
import pytest
from graphs import Graph, Value, array, kernels, pin
from harness import DTYPES, check, element_of, optimize, random, run

TARGETS = ["sm_80", "sm_89", "sm_90a"]
E2M1 = np.arange(16, dtype=np.uint8).view(ml_dtypes.float4_e2m1fn).astype(np.float32)


def blocks_of(size, block):
    return -(-size // block)


def spread(values, block, shape):
    return values.repeat(block[0], -2).repeat(block[1], -1)[..., : shape[-2], : shape[-1]]


class Weights:
    """Random operands of `raddle.quantized_mm`, and the weights that they stand for."""

    def __init__(self, encoding, shape, block, half, scale=None, zeros=False, interleaved=False, seed=0):
        self.encoding, self.shape, self.half = encoding, shape, half
        self.attributes = f"block = {array(block)}" + ", interleaved" * interleaved
        generator = np.random.default_rng(seed)
        grid = [*shape[:-2], *map(blocks_of, shape[-2:], block)]
        if encoding in ("int4", "fp4"):
            codes = generator.integers(0, 16, shape, np.uint8)
            numbers = E2M1[codes] if encoding == "fp4" else codes.astype(np.float32)
            if interleaved:
                codes = codes.reshape(-1, 4, 8).swapaxes(1, 2).reshape(shape)
            codes = (codes[..., ::2] | codes[..., 1::2] << 4).view(np.int8)
        else:
            codes = random(shape, "i8" if encoding == "int8" else "f8E4M3FN", seed)
            numbers = codes.astype(np.float32)
        if scale == "i8":
            scales = generator.integers(120, 130, grid, np.uint8).view(np.int8)
            factors = np.exp2(scales.view(np.uint8).astype(np.float32) - 127)
        else:
            scales = generator.uniform(0.02, 0.5, grid).astype(DTYPES[scale or half])
            factors = scales.astype(np.float32)
        self.arrays = [codes, scales]
        if zeros:
            self.arrays.append(generator.integers(*((0, 16) if encoding == "int4" else (-128, 128)), grid, np.int8))
            numbers = numbers - spread(self.arrays[-1], block, shape)
        elif encoding == "int4":
            numbers = numbers - 8
        self.values = (numbers * spread(factors, block, shape)).astype(DTYPES[half]).astype(np.float64)

    def multiply(self, graph, x, ends=None, element=None):
        codes, scales, *zeros = operands = [graph.argument(each.shape, element_of(each)) for each in self.arrays]
        text = f"raddle.quantized_mm {self.encoding} {x.name}, {codes.name}, {scales.name}"
        text += "".join(f" zeros({each.name})" for each in zeros) + (f" ends({ends.name})" if ends else "")
        types = ", ".join(each.type for each in (x, *operands, ends) if each)
        shape = [*x.shape[:-1], self.shape[-2]]
        return graph.line(f"{text} {{{self.attributes}}} : ({types}) -> RESULT", shape, element or x.element)


def stays_packed(text, target):
    return "tile.dequantize" in optimize(text, "--raddle-fuse", f"--convert-raddle-to-plan=target={target}")


def assert_sums(got, lhs, rhs):
    """f32 sums of exact products."""
    lhs, rhs = lhs.astype(np.float64), rhs.astype(np.float64)
    assert np.all(np.abs(got - lhs @ rhs) <= 2.0**-19 * (np.abs(lhs) @ np.abs(rhs)))


FORMATS = {
    "int4": {"encoding": "int4", "block": (1, 128)},
    "interleaved int4": {"encoding": "int4", "block": (1, 64), "interleaved": True},
    "int4 with zeros": {"encoding": "int4", "block": (1, 32), "zeros": True, "interleaved": True},
    "int4 with wide scales": {"encoding": "int4", "block": (1, 128), "zeros": True, "scale": "f32"},
    "int8": {"encoding": "int8", "block": (1, 4096)},
    "int8 with zeros": {"encoding": "int8", "block": (1, 64), "zeros": True},
    "fp8": {"encoding": "fp8", "block": (128, 128), "scale": "f32"},
    "MXFP4": {"encoding": "fp4", "block": (1, 32), "scale": "i8"},
    "NVFP4": {"encoding": "fp4", "block": (1, 16), "scale": "f8E4M3FN", "interleaved": True},
}


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("half", ["f16", "bf16"])
@pytest.mark.parametrize("name", FORMATS)
def test_every_weight_is_exact(name, half, target):
    weights, graph = Weights(shape=[160, 256], half=half, **FORMATS[name]), Graph()
    text = graph.text(weights.multiply(graph, graph.argument([256, 256], half)))
    outputs = run(text, np.eye(256).astype(DTYPES[half]), *weights.arrays, target=target)
    np.testing.assert_array_equal(outputs[0], weights.values.T)
    assert len(outputs.launches) == 1 and stays_packed(text, target)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 1024, 96), (13, 576, 200), (70, 352, 136)])
@pytest.mark.parametrize("name", FORMATS)
def test_weights_stay_packed(name, rows, depth, columns, target):
    weights, graph = Weights(shape=[columns, depth], half="bf16", **FORMATS[name]), Graph()
    x = random([rows, depth], "bf16")
    text = graph.text(weights.multiply(graph, graph.argument(x.shape, "bf16"), element="f32"))
    outputs = check(text, x, *weights.arrays, target=target)
    assert_sums(outputs[0], x, weights.values.T)
    assert kernels(outputs) == ["matmul"] and stays_packed(text, target)


@pytest.mark.parametrize("name", FORMATS)
@pytest.mark.parametrize(
    "schedule",
    [
        pin([16, 64, 64], [1, 4], 3, tma=True),
        pin([32, 64, 128], [1, 4], 2, tma=True, split=2),
        pin([64, 128, 64], [1, 8], 3, tma=True, cluster=2),
        pin([32, 64, 64], [2, 2], 2),
    ],
)
def test_stages_and_tables_are_used_again(name, schedule):
    weights, graph = Weights(shape=[256, 2304], half="f16", **FORMATS[name]), Graph()
    weights.attributes += f", {schedule}"
    x = random([70, 2304], "f16")
    text = graph.text(weights.multiply(graph, graph.argument(x.shape, "f16"), element="f32"))
    assert_sums(run(text, x, *weights.arrays, target="sm_90a")[0], x, weights.values.T)
    assert stays_packed(text, "sm_90a")


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("rows", [0, 3, 40, 300])
def test_dynamic_rows_with_an_epilogue(rows, target):
    weights, graph = Weights(shape=[128, 256], half="f16", **FORMATS["int4 with zeros"]), Graph()
    product = weights.multiply(graph, graph.argument(["?", 256], "f16"), element="f32")
    x = random([rows, 256], "f16")
    outputs = check(graph.text(graph.map("math.absf", product)), x, *weights.arrays, target=target)
    np.testing.assert_allclose(outputs[0], np.abs(x.astype(np.float64) @ weights.values.T), atol=1e-3)
    assert len(outputs.launches) == min(rows, 1)


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("rows", [2, 200])
def test_a_gate_is_one_launch(rows, target):
    gate, up = (Weights(shape=[128, 256], half="bf16", seed=seed, **FORMATS["interleaved int4"]) for seed in (1, 2))
    graph, x = Graph(), random([rows, 256], "bf16")
    lhs = graph.argument(x.shape, "bf16")
    text = graph.text(graph.map("arith.mulf", gate.multiply(graph, lhs), up.multiply(graph, lhs)))
    assert len(check(text, x, *gate.arrays, *up.arrays, target=target).launches) == 1


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("ends", [[1, 1, 4], [130, 130, 390]])
@pytest.mark.parametrize("name", ["int4 with zeros", "MXFP4", "int8"])
def test_experts(name, ends, target):
    weights, graph = Weights(shape=[3, 128, 192], half="bf16", **FORMATS[name]), Graph()
    x = random([ends[-1], 192], "bf16")
    text = graph.text(weights.multiply(graph, graph.argument(x.shape, "bf16"), graph.argument([3], "i32"), "f32"))
    outputs = check(text, x, np.int32(ends), *weights.arrays, target=target)
    for group, rows in enumerate(map(slice, [0, *ends], ends)):
        assert_sums(outputs[0][rows], x[rows], weights.values[group].T)
    assert len(outputs.launches) == 1 and stays_packed(text, target)


@pytest.mark.parametrize(
    ("shape", "block", "half"), [([5, 6], (1, 4), "f16"), ([64, 96], (3, 24), "bf16"), ([32, 64], (1, 32), "f32")]
)
def test_sizes_and_types_without_a_packed_kernel(shape, block, half):
    weights, graph = Weights("int4", shape, block, half, zeros=True), Graph()
    x = random([2, 3, shape[1]], half)
    text = graph.text(weights.multiply(graph, graph.argument(x.shape, half), element="f32"))
    assert_sums(check(text, x, *weights.arrays)[0], x, weights.values.T)


def test_the_least_and_the_greatest_exponent():
    weights, graph = Weights("fp4", [32, 64], (1, 32), "bf16", scale="i8"), Graph()
    codes = np.full([32, 32], 0x66, np.int8)
    exponents = np.uint8([0, 1, 127, 255] * 8)[:, None].repeat(2, 1).view(np.int8)
    text = graph.text(weights.multiply(graph, graph.argument([1, 64], "bf16")))
    [got] = run(text, np.eye(1, 64).astype(DTYPES["bf16"]), codes, exponents)
    np.testing.assert_array_equal(got[0], [2.0**-125, 2.0**-124, 4, np.nan] * 8)


# Block scales


def scaled(codes, scales, block):
    return codes.astype(np.float64) * spread(scales, block, codes.shape)


def assert_fp8_sums(got, lhs, rhs):
    """Hopper sums each 128 products in an accumulator of fewer bits."""
    assert np.all(np.abs(got - lhs @ rhs) <= 2.0**-11 * (np.abs(lhs) @ np.abs(rhs)))


@pytest.mark.parametrize("target", ["sm_89", "sm_90a"])
@pytest.mark.parametrize("block_rows", [1, 128])
@pytest.mark.parametrize(("rows", "depth", "columns"), [([3], 512, 256), ([2, 130], 400, 272), ([256], 1024, 384)])
def test_block_scaled_fp8(rows, depth, columns, block_rows, target):
    x, w = random([*rows, depth], "f8E4M3FN"), random([columns, depth], "f8E4M3FN", seed=1)
    x_scales = np.exp(random([*rows, blocks_of(depth, 128)]))
    w_scales = np.exp(random([blocks_of(columns, block_rows), blocks_of(depth, 128)], seed=1))
    graph, inputs = Graph(), (x, w, x_scales, w_scales)
    operands = [graph.argument(each.shape, element_of(each)) for each in inputs]
    outputs = check(graph.text(graph.op("fp8_rowwise_mm", operands, [*rows, columns], "f32")), *inputs, target=target)
    assert_fp8_sums(outputs[0], scaled(x, x_scales, (1, 128)), scaled(w, w_scales, (block_rows, 128)).T)
    assert len(outputs.launches) == 1


@pytest.mark.parametrize("target", ["sm_89", "sm_90a"])
@pytest.mark.parametrize("ends", [[1, 1, 4], [130, 130, 390]])
def test_block_scaled_experts(ends, target):
    x, w = random([ends[-1], 256], "f8E4M3FN"), random([3, 256, 256], "f8E4M3FN", seed=1)
    inputs = x, w, np.int32(ends), np.exp(random([ends[-1], 2])), np.exp(random([3, 2, 2], seed=1))
    graph = Graph()
    lhs, rhs, offsets, *scales = (graph.argument(each.shape, element_of(each)) for each in inputs)
    outputs = check(
        graph.text(graph.grouped(lhs, graph.transpose(rhs), offsets, scales, "f32")), *inputs, target=target
    )
    for group, rows in enumerate(map(slice, [0, *ends], ends)):
        weights = scaled(w[group].T, inputs[4][group], (128, 128))
        assert_fp8_sums(outputs[0][rows], scaled(x, inputs[3], (1, 128))[rows], weights)
    assert len(outputs.launches) == 1


@pytest.mark.parametrize(
    ("shape", "block_rows"), [([3, 512], 1), ([2, 5, 200], 1), ([256, 384], 128), ([130, 70], 128)]
)
def test_quantising_in_blocks(shape, block_rows):
    x, graph = random(shape, "bf16"), Graph()
    grid = [*shape[:-2], blocks_of(shape[-2], block_rows), blocks_of(shape[-1], 128)]
    source, results = graph.argument(shape, "bf16"), [Value("%r#0", shape, "f8E4M3FN"), Value("%r#1", grid, "f32")]
    types = f"({source.type}) -> ({results[0].type}, {results[1].type})"
    graph.lines.append(f"%r:2 = raddle.quantize_fp8_rowwise {source.name} {{block_rows = {block_rows}}} : {types}")
    codes, scales = run(graph.text(*results), x)
    peaks = np.maximum.reduceat(np.abs(x.astype(np.float32)), range(0, shape[-1], 128), -1)
    np.testing.assert_array_equal(
        scales, np.maximum.reduceat(peaks, range(0, shape[-2], block_rows), -2) / np.float32(448)
    )
    right = (x.astype(np.float32) / spread(scales, (block_rows, 128), shape)).clip(-448, 448)
    np.testing.assert_array_equal(codes, right.astype(DTYPES["f8E4M3FN"]).astype(np.float32))


# Integers


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize(("rows", "depth", "columns"), [(1, 4096, 64), (37, 75, 51), (256, 512, 256)])
def test_int8_products_are_exact(rows, depth, columns, transposed, target):
    x, w, graph = random([rows, depth], "i8"), random([depth, columns], "i8", seed=1), Graph()
    stored = np.ascontiguousarray(w.T) if transposed else w
    lhs, rhs = graph.argument(x.shape, "i8"), graph.argument(stored.shape, "i8")
    text = graph.text(graph.matmul(lhs, graph.transpose(rhs) if transposed else rhs, "i32"))
    outputs = check(text, x, stored, target=target)
    np.testing.assert_array_equal(outputs[0], x.astype(np.int64) @ w)
    assert any(launch["tensor_flops"] for launch in outputs.launches)


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
def test_int8_experts(target):
    x, w, ends, graph = random([300, 128], "i8"), random([3, 128, 128], "i8", seed=1), [130, 130, 290], Graph()
    lhs, rhs, offsets = graph.argument(x.shape, "i8"), graph.argument(w.shape, "i8"), graph.argument([3], "i32")
    text = graph.text(graph.grouped(lhs, graph.transpose(rhs), offsets, element="i32"))
    [got] = check(text, x, w, np.int32(ends), target=target)
    right = np.zeros_like(got)
    for group, rows in enumerate(map(slice, [0, *ends], ends)):
        right[rows] = x[rows].astype(np.int64) @ w[group].T
    np.testing.assert_array_equal(got, right)


@pytest.mark.parametrize("target", ["sm_80", "sm_90a", "sm_100f"])
@pytest.mark.parametrize(("rows", "depth"), [(8, 128), (136, 128), (8, 1)])
def test_activations_that_lie_along_their_rows(rows, depth, target):
    weights, x, g = Weights("fp8", [128, depth], [1, 16], "f16"), random([depth, rows], "f16"), Graph()
    graph = g.text(weights.multiply(g, g.transpose(g.argument(x.shape, "f16")), element="f32"))
    [y] = run(graph, x, *weights.arrays, target=target)
    np.testing.assert_allclose(y, x.T.astype(np.float64) @ weights.values.T, atol=1e-4)
