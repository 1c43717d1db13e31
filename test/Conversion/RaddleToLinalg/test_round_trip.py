"""A graph that goes out to linalg comes back as the same kernels."""

import numpy as np
import pytest
from environment import SOURCE_DIR
from harness import optimize, run


def graph(result, body, **arguments):
    signature = ", ".join(f"%{name}: !{name}" for name in arguments)
    aliases = "".join(f"!{name} = tensor<{type}>\n" for name, type in (arguments | {"y": result}).items())
    return f"{aliases}func.func @main({signature}) -> !y {{\n{body}\nreturn %y : !y\n}}"


def op(result, text, **arguments):
    types = ", ".join(f"!{name}" for name in arguments)
    return graph(result, f"%y = raddle.{text} : ({types}) -> !y", **arguments)


CACHE = {"k": "2x2x200x64xf16", "v": "2x2x200x64xf16"}
SCALES = {"s": "3x16xf32", "t": "32xf32", "c": "32xbf16"}
MX_SCALES = "1x2x32x16xf8E4M3FN"
GRAPHS = {
    "a block": (SOURCE_DIR / "examples/gpt2_block.mlir").read_text(),
    "another block": (SOURCE_DIR / "examples/transformer_block.mlir").read_text(),
    "tf32": op("?x64xf32", "matmul %a, %b {tf32}", a="?x32xf32", b="32x64xf32"),
    "bmm": op("2x3x40x64xbf16", "bmm %a, %b", a="2x3x40x32xbf16", b="2x3x32x64xbf16"),
    "fp8": op("3x16x32xbf16", "fp8_rowwise_mm %a, %b, %s, %t, %c", a="3x16x64xf8E4M3FN", b="32x64xf8E4M3FN", **SCALES),
    "int4": op(
        "?x128xbf16",
        "quantized_mm int4 %a, %b, %s {block = array<i64: 1, 64>}",
        a="?x256xbf16",
        b="128x128xi8",
        s="128x4xbf16",
    ),
    "NVFP4": op("40x64xf32", "mx_mm %a, %b, %s, %t", a="40x64xi8", b="64x64xi8", s=MX_SCALES, t=MX_SCALES),
    "int8": op("40x64xi32", "matmul %a, %b", a="40x128xi8", b="128x64xi8"),
    "fast fp8": op(
        "3x16x32xbf16",
        "fp8_rowwise_mm %a, %b, %s, %t, %c {fast_accum}",
        a="3x16x64xf8E5M2",
        b="32x64xf8E4M3FN",
        **SCALES,
    ),
    "quantisation": graph(
        "?x300xf8E4M3FN", "%y, %s = raddle.quantize_fp8_rowwise %x : (!x) -> (!y, tensor<?xf32>)", x="?x300xbf16"
    ),
    "grouped heads": op("2x8x100x64xf16", "sdpa %q, %k, %v {causal, window = 70}", q="2x8x100x64xf16", **CACHE),
    "fewer value heads": op(
        "1x4x64x32xf16", "sdpa %q, %k, %v", q="1x4x64x32xf16", k="1x2x64x32xf16", v="1x1x64x32xf16"
    ),
    "fewer key heads": op(
        "2x6x?x32xf16", "sdpa %q, %k, %v {causal}", q="2x6x?x32xf16", k="2x2x64x32xf16", v="2x3x64x32xf16"
    ),
    "whole weights": op("2x2x100x64xf16", "sdpa %q, %k, %v {f32_weights}", q="2x2x100x64xf16", **CACHE),
    "no NaN rows": op("2x2x100x64xf16", "sdpa %q, %k, %v {zero_nan_rows}", q="2x2x100x64xf16", **CACHE),
    "a mask": op("2x2x100x64xf16", "sdpa %q, %k, %v, %m", q="2x2x100x64xf16", **CACHE, m="2x1x1x200xi1"),
    "lengths": op(
        "2x8x1x64xf16",
        "sdpa %q, %k, %v lengths(%n) {causal, from_end, window = 50}",
        q="2x8x1x64xf16",
        **CACHE,
        n="2xi32",
    ),
    "block-sparse": op(
        "64x32xf16",
        "addmm_bsr %c, %r, %i, %a, %b {beta = 0.5}",
        c="32xf16",
        r="5xi32",
        i="6xi32",
        a="6x16x16xf16",
        b="64x32xf16",
    ),
    "convolution": op(
        "2x32x5x5xf16",
        "conv %x, %w {padding = array<i64: 1, 1>, steps = array<i64: 2, 2>, groups = 2}",
        x="2x32x9x9xf16",
        w="32x16x3x3xf16",
    ),
    "transposed": op(
        "2x16x18xf16",
        "conv %x, %w {transposed, padding = array<i64: 1>, steps = array<i64: 2>}",
        x="2x16x9xf16",
        w="16x16x4xf16",
    ),
    "softmax": op("?x70x8xf16", "softmax %x {dim = 1}", x="?x70x8xf16"),
    "a long sum": op("f32", "reduce sum %x {dims = array<i64: 0>}", x="100000xf16"),
    "argmax": op("9xi64", "reduce argmax %x {dims = array<i64: 1>}", x="9x?xf32"),
    "variance": op("9xf32", "reduce var %x {dims = array<i64: 1>}", x="9x700xf32"),
    "a dynamic variance": op("8xf32", "reduce var %x {dims = array<i64: 1>}", x="8x?xf32"),
    "a biased variance": op("?xf16", "reduce var %x {dims = array<i64: 0, 2>, correction = 0}", x="?x?x5xf16"),
    "a dynamic mean": op("8x1xbf16", "reduce mean %x {dims = array<i64: 1>, keepdim}", x="8x?xbf16"),
    "a long variance": op("2xf16", "reduce var %x {dims = array<i64: 1>}", x="2x50000xf16"),
    "keepdim": op("1xf32", "reduce sum %x {dims = array<i64: 0>, keepdim}", x="100000xf16"),
    "argmax with keepdim": op("2x1xi64", "reduce argmax %x {dims = array<i64: 1>, keepdim}", x="2x50000xf32"),
    "scan": op("9x700xf16", "scan sum %x {dim = 1}", x="9x700xf16"),
    "gather": op("7x64xf16", "gather %t[%i] {dims = array<i64: 0>, wrap}", t="100x64xf16", i="7x1xi64"),
    "scatter": op(
        "9x64xf16", "scatter %u into %d[%i] {dims = array<i64: 0>, unique}", u="2x64xf16", d="9x64xf16", i="2x1xi32"
    ),
}


def kernels_of(outputs):
    return [(launch["kernel"].split("_")[0], launch["grid"], launch["tensor_flops"]) for launch in outputs.launches]


@pytest.mark.parametrize(
    ("name", "options"),
    [(name, "") for name in GRAPHS] + [(name, "=expand-fp8=false") for name in GRAPHS if "f8E" in GRAPHS[name]],
)
def test_the_same_kernels(name, options, each_target, tmp_path):
    direct = run(GRAPHS[name], flags=[f"--save-inputs={tmp_path}"])
    inputs = [np.load(tmp_path / f"input{number}.npy") for number in range(len(list(tmp_path.iterdir())))]
    back = run(optimize(GRAPHS[name], f"--convert-raddle-to-linalg{options}"), *inputs)
    assert kernels_of(back) == kernels_of(direct)
    for got, right in zip(back, direct, strict=True):
        np.testing.assert_allclose(got, right, atol=2e-3 * np.abs(right).max())
