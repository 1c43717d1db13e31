"""Random operands in the MX formats, with the numbers that they stand for."""

from typing import NamedTuple

import ml_dtypes
import numpy as np

#: The elements of a block.
FORMATS = {"mxfp8": 32, "mxfp4": 32, "nvfp4": 16}


class Operand(NamedTuple):
    codes: np.ndarray
    scales: np.ndarray
    tiles: np.ndarray
    numbers: np.ndarray


def in_tiles(scales):
    """From a row of scales for each row. The padding is 0."""
    rows, blocks = scales.shape
    tiles = np.zeros((-(-rows // 128), -(-blocks // 4), 32, 16), scales.dtype)
    r, b = np.indices(scales.shape)
    tiles[r // 128, b // 4, r % 32, r % 128 // 32 * 4 + b % 4] = scales
    return tiles


def draw(generator, name, rows, depth):
    """A few thousand of their products sum exactly in f32, in any order."""
    grid = rows, -(-depth // FORMATS[name])
    if name == "mxfp8":
        numbers = generator.integers(-12, 13, (rows, depth)) / 2
        codes = numbers.astype(ml_dtypes.float8_e4m3fn)
    else:
        nibbles = generator.integers(0, 16, (rows, depth), np.uint8)
        numbers = nibbles.view(ml_dtypes.float4_e2m1fn).astype(np.float64)
        codes = (nibbles[:, ::2] | nibbles[:, 1::2] << 4).view(np.int8)
    if name == "nvfp4":
        factors = generator.integers(1, 8, grid) / 2
        scales = factors.astype(ml_dtypes.float8_e4m3fn)
    else:
        exponents = generator.integers(126, 130, grid, np.uint8)
        scales, factors = exponents.view(np.int8), np.exp2(exponents - 127.0)
    return Operand(codes, scales, in_tiles(scales), numbers * factors.repeat(FORMATS[name], 1)[:, :depth])
