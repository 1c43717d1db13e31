"""Linear layers with packed weights: Raddle's own forms, and the dequantisation that people write in plain PyTorch."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

from bench.problems.networks import FP8, Argument, Operator

GROUP = 128
E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6]
Layer = tuple[Callable[..., Tensor], list[Argument]]


def _bytes(*shape: int) -> Argument:
    return Argument(shape, torch.uint8, 0, 256)


def _words(*shape: int) -> Argument:
    return Argument(shape, torch.int32, -(2**31), 2**32)


def _nibbles(words: Tensor) -> Tensor:
    return (words[..., None] >> torch.arange(0, 32, 4, dtype=torch.int32, device=words.device)) & 15


def _int4_linear(x: Tensor, codes: Tensor, scales: Tensor, zeros: Tensor | None = None) -> Tensor:
    import raddle.ops

    return raddle.ops.quantized_mm(x, codes, scales, zeros, encoding="int4", block=(1, GROUP), interleaved=True)


def int4(m: int, n: int, k: int) -> Layer:
    """As Raddle repacks a symmetric checkpoint."""
    return _int4_linear, [Argument([m, k]), _bytes(n, k // 2), Argument([n, k // GROUP])]


def int4_with_zeros(m: int, n: int, k: int) -> Layer:
    return _int4_linear, [*int4(m, n, k)[1], Argument([n, k // GROUP], torch.int8, 0, 16)]


def int8(m: int, n: int, k: int) -> Layer:
    def linear(x: Tensor, codes: Tensor, scales: Tensor) -> Tensor:
        return F.linear(x, codes.to(x.dtype)) * scales

    return linear, [Argument([m, k]), Argument([n, k], torch.int8, -128, 256), Argument([n])]


def gptq(m: int, n: int, k: int) -> Layer:
    def linear(x: Tensor, qweight: Tensor, qzeros: Tensor, scales: Tensor) -> Tensor:
        codes = _nibbles(qweight).mT.reshape(-1, GROUP, scales.shape[1])
        zeros = _nibbles(qzeros).flatten(1)[:, None] + 1
        return x @ ((codes - zeros) * scales[:, None]).flatten(0, 1)

    half = partial(Argument, dtype=torch.float16)
    return linear, [half([m, k]), _words(k // 8, n), _words(k // GROUP, n // 8), half([k // GROUP, n])]


def awq(m: int, n: int, k: int) -> Layer:
    def columns(words: Tensor) -> Tensor:
        return _nibbles(words)[..., [0, 4, 1, 5, 2, 6, 3, 7]].flatten(1).to(torch.int8)

    def linear(x: Tensor, qweight: Tensor, qzeros: Tensor, scales: Tensor) -> Tensor:
        zeros = columns(qzeros).repeat_interleave(GROUP, 0)
        return x @ ((columns(qweight) - zeros) * scales.repeat_interleave(GROUP, 0))

    half = partial(Argument, dtype=torch.float16)
    return linear, [half([m, k]), _words(k, n // 8), _words(k // GROUP, n // 8), half([k // GROUP, n])]


def mxfp4(m: int, n: int, k: int) -> Layer:
    def linear(x: Tensor, blocks: Tensor, exponents: Tensor) -> Tensor:
        numbers = torch.tensor(E2M1, dtype=x.dtype, device=x.device)
        weights = numbers[torch.stack([blocks & 15, blocks >> 4], -1).flatten(-2).long()]
        return F.linear(x, (weights * exponents.view(torch.float8_e8m0fnu).to(x.dtype)[..., None]).flatten(1))

    return linear, [Argument([m, k]), _bytes(n, k // 32, 16), Argument([n, k // 32], torch.uint8, 120, 8)]


def fp8_weights(m: int, n: int, k: int) -> Layer:
    def linear(x: Tensor, codes: Tensor, scales: Tensor) -> Tensor:
        blocks = codes.float().view(len(scales), 128, -1, 128) * scales[:, None, :, None]
        return F.linear(x, blocks.view(codes.shape).to(x.dtype))

    return linear, [Argument([m, k]), Argument([n, k], FP8), Argument([n // 128, k // 128], torch.float32)]


def block_fp8(m: int, n: int, k: int) -> Layer:
    def linear(xq: Tensor, wq: Tensor, x_scale: Tensor, w_scale: Tensor) -> Tensor:
        import raddle.ops

        # The reference passes all floats as f32.
        return raddle.ops.fp8_rowwise_mm(xq.to(FP8), wq.to(FP8), x_scale, w_scale)

    scales = [Argument([rows, -(-k // 128)], torch.float32) for rows in (m, -(-n // 128))]
    return linear, [Argument([m, k], FP8), Argument([n, k], FP8), *scales]


def mx(name: str, m: int, n: int, k: int) -> Layer:
    """Both operands in "MXFP8", "MXFP4" or "NVFP4", with flat scales in tiles."""
    block, least, kind = (16, 40, FP8) if name == "NVFP4" else (32, 124, torch.float8_e8m0fnu)

    def linear(xq: Tensor, wq: Tensor, x_scale: Tensor, w_scale: Tensor) -> Tensor:
        xq, wq = (codes if name == "MXFP8" else codes.view(torch.float4_e2m1fn_x2) for codes in (xq, wq))
        return torch._scaled_mm(xq, wq.T, x_scale.view(kind), w_scale.view(kind), out_dtype=torch.bfloat16)

    codes = [Argument([rows, k], FP8) if name == "MXFP8" else _bytes(rows, k // 2) for rows in (m, n)]
    tiles = [-(-rows // 128) * -(-k // (4 * block)) for rows in (m, n)]
    return linear, codes + [Argument([count * 512], torch.uint8, least, 6 if block == 32 else 24) for count in tiles]


def _plain_mx(name: str, xq: Tensor, wq: Tensor, x_scale: Tensor, w_scale: Tensor) -> Tensor:
    block, kind = (16, FP8) if name == "NVFP4" else (32, torch.float8_e8m0fnu)

    def widen(codes: Tensor, scales: Tensor) -> Tensor:
        if name != "MXFP8":
            codes = scales.new_tensor(E2M1, dtype=torch.float32)[torch.stack([codes & 15, codes >> 4], -1).long()]
        numbers, tiles = codes.float().view(len(codes), -1, block), -(-len(codes) // 128)
        rows = scales.view(kind).float().view(tiles, -1, 32, 4, 4).permute(0, 3, 2, 1, 4).reshape(128 * tiles, -1)
        return (numbers * rows[: len(codes), : numbers.shape[1], None]).flatten(1)

    return F.linear(widen(xq, x_scale), widen(wq, w_scale))


def integers(m: int, n: int, k: int) -> Layer:
    arguments = [Argument([rows, k], torch.int8, -128, 256) for rows in (m, n)]
    return lambda x, w: torch._int_mm(x, w.T), arguments


WEIGHT_ONLY = {
    "int4": int4,
    "int4 with zero points": int4_with_zeros,
    "int8": int8,
    "GPTQ": gptq,
    "AWQ": awq,
    "MXFP4": mxfp4,
    "fp8 weights": fp8_weights,
}


def _operator(family: str, layer: Callable[[int, int, int], Layer], rows: int) -> Operator:
    """At the full scale, the weight is 8192 by 8192."""
    return Operator(family, layer(1, GROUP, GROUP)[0], lambda n: layer(rows, 64 * n, 64 * n)[1], fp8=layer is block_fp8)


def _mx_operator(name: str, rows: int) -> Operator:
    operator = _operator(f"{name} products", partial(mx, name), rows)
    return replace(operator, portable=partial(_plain_mx, name), peers={"cuBLASLt": operator.function})


OPERATORS = [
    *(_operator("int4", int4, rows) for rows in (1, 16, 128, 1024)),
    *(_operator(name, layer, rows) for name, layer in WEIGHT_ONLY.items() if layer is not int4 for rows in (1, 512)),
    _operator("block fp8", block_fp8, 1024),
    _operator("int8 sums", integers, 1024),
    *(_mx_operator(name, rows) for name, rows in [("MXFP8", 1024), ("MXFP4", 1024), ("NVFP4", 1024), ("NVFP4", 16)]),
]
