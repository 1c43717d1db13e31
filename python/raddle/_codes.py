"""The codes of `raddle.quantized_mm` in plain PyTorch. The compiler recognises `dequantize` before a GEMM."""

from collections.abc import Sequence

import torch
from torch import Tensor

_E2M1 = [0, 0.5, 1, 1.5, 2, 3, 4, 6, -0.0, -0.5, -1, -1.5, -2, -3, -4, -6]
#: The number of an int4 code whose weight is 0, unless there are zero points.
MIDDLE = 8
#: So many weights are interleaved with each other.
CELL = 32


def blocks_of(shape: Sequence[int], block: Sequence[int]) -> list[int]:
    """The shape of the scales for weights of `shape`."""
    return [*shape[:-2], *((size + step - 1) // step for size, step in zip(shape[-2:], block, strict=True))]


def spread(values: Tensor, block: Sequence[int], shape: Sequence[int]) -> Tensor:
    """Repeats each element over its block, up to the last two sizes of `shape`."""
    for dim, step in zip((-2, -1), block, strict=True):
        if step > 1:
            repeated = values.unsqueeze(dim)
            sizes = list(repeated.shape)
            sizes[dim] = min(step, shape[dim])
            values = repeated.expand(sizes).flatten(dim - 1, dim).narrow(dim, 0, shape[dim])
    return values


def unpack(words: Tensor, bits: int = 4) -> Tensor:
    """The unsigned codes in the words along the last dimension, from the lowest bits on."""
    shifts = torch.arange(0, 8 * words.itemsize, bits, dtype=words.dtype, device=words.device)
    return words[..., None].bitwise_right_shift(shifts).bitwise_and(2**bits - 1).flatten(-2)


def pack(nibbles: Tensor, interleaved: bool) -> Tensor:
    nibbles = nibbles.to(torch.uint8)
    if interleaved:
        nibbles = nibbles.unflatten(-1, (-1, 4, 8)).mT.flatten(-3)
    return (nibbles[..., ::2] | nibbles[..., 1::2] << 4).contiguous()


def as_floats(scales: Tensor) -> Tensor:
    return (scales.view(torch.float8_e8m0fnu) if scales.dtype == torch.uint8 else scales).float()


def dequantize(
    codes: Tensor,
    scales: Tensor,
    zeros: Tensor | None,
    encoding: str,
    block: Sequence[int],
    interleaved: bool,
    dtype: torch.dtype,
) -> Tensor:
    if encoding in ("int4", "fp4"):
        codes = unpack(codes)
        if interleaved:
            codes = codes.unflatten(-1, (-1, 8, 4)).mT.flatten(-3)
    if encoding == "fp4":
        codes = torch.tensor(_E2M1, dtype=dtype, device=codes.device)[codes.int()]
    elif zeros is not None:
        codes = codes.int() - spread(zeros.int(), block, codes.shape)
    elif encoding == "int4":
        codes = codes.int() - MIDDLE
    return (codes.float() * spread(as_floats(scales), block, codes.shape)).to(dtype)
