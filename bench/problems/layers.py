"""The layers that real models use, as PyTorch spells them, for any number of tokens and any width."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from raddle import ops

#: The tokens of an argument, and its width. Other sizes stay as they are.
N, W = -1, -2
INDEX, FLAG, FP8, F32 = torch.int64, torch.bool, torch.float8_e4m3fn, torch.float32

FLOATS = [torch.bfloat16, torch.float16, F32]
NUMBERS = [*FLOATS, torch.int8, torch.int16, torch.int32, torch.int64]
ALL_TYPES = [*NUMBERS, FLAG, FP8, torch.float8_e5m2]


@dataclass(frozen=True)
class Layer:
    function: Callable[..., Any]
    #: A shape that starts with a dtype has that one, and any other takes each of `dtypes` in turn.
    shapes: Sequence[Sequence[Any]]
    dtypes: Sequence[torch.dtype] = tuple(FLOATS)

    @property
    def needs_fp8(self) -> bool:
        return any(shape[0] == FP8 for shape in self.shapes)

    def arguments(self, dtype: torch.dtype, tokens: int, width: int, device: str) -> list[Tensor]:
        """Their elements are not set."""
        sizes = {N: tokens, W: width}
        return [
            torch.empty([sizes.get(size, size) for size in shape], dtype=own or dtype, device=device)
            for own, shape in self._typed_shapes()
        ]

    def token_dims(self) -> list[list[int]]:
        return [[dim for dim, size in enumerate(shape) if size == N] for _, shape in self._typed_shapes()]

    def _typed_shapes(self) -> list[tuple[torch.dtype | None, Sequence[int]]]:
        return [(shape[0], shape[1:]) if isinstance(shape[0], torch.dtype) else (None, shape) for shape in self.shapes]


def _rotate(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, -1)
    return x * cos + torch.cat([-second, first], -1) * sin


def _attend(q: Tensor, k: Tensor, v: Tensor, **options: Any) -> Tensor:
    q, k, v = (x.transpose(1, 2) for x in (q, k, v))
    return F.scaled_dot_product_attention(q, k, v, enable_gqa=True, **options)


ROWS, WEIGHT, VECTOR = [N, W], [W, W], [W]
#: These have a token for each row of an image.
IMAGE, WIDE_IMAGE = [2, 64, N, 56], [2, 256, N, 14]

LAYERS = {
    "add": Layer(torch.add, [ROWS, ROWS], NUMBERS),
    "bias and GELU": Layer(lambda x, b: F.gelu(x + b), [ROWS, VECTOR]),
    "SwiGLU": Layer(lambda x, y: F.silu(x) * y, [ROWS, ROWS]),
    "soft cap": Layer(lambda x: 30 * torch.tanh(x / 30), [ROWS]),
    "softplus": Layer(F.softplus, [ROWS]),
    "cast": Layer(lambda x: x.half().float(), [ROWS]),
    "masked fill": Layer(lambda x, mask: x.masked_fill(mask, 0), [ROWS, [FLAG, N, W]], NUMBERS),
    "comparison": Layer(torch.lt, [ROWS, ROWS], NUMBERS),
    "dequantisation": Layer(lambda x, s: x.to(s.dtype) * s, [[torch.int8, N, W], [N, 1]]),
    "positions": Layer(lambda x: x + torch.arange(x.shape[0], device=x.device).to(x.dtype)[:, None], [ROWS], NUMBERS),
    "even columns": Layer(lambda x: (x[:, ::2].clone(), x[:, 1::2].clone()), [ROWS], ALL_TYPES),
    "repeated heads": Layer(lambda x: x.repeat_interleave(4, 1), [[N, 8, 128]], ALL_TYPES),
    "gather along rows": Layer(lambda x, at: x.gather(1, at), [ROWS, [INDEX, N, W]], NUMBERS),
    "transpose": Layer(lambda x: x.T.contiguous(), [ROWS], ALL_TYPES),
    "rotary embedding": Layer(_rotate, [[N, 32, 128], [N, 1, 128], [N, 1, 128]]),
    "concat": Layer(lambda x, y: torch.cat([x, y], 1), [ROWS, ROWS], ALL_TYPES),
    "pad": Layer(lambda x: F.pad(x, (1, 1, 1, 1)), [IMAGE], ALL_TYPES),
    "embedding": Layer(F.embedding, [[INDEX, N], [32000, W]], ALL_TYPES),
    "cache write": Layer(
        lambda cache, at, x: cache.index_copy_(0, at, x)[0] + 1, [[16384, W], [INDEX, N], ROWS], NUMBERS
    ),
    "index_add": Layer(lambda out, at, x: out.index_add(0, at, x), [ROWS, [INDEX, N], ROWS], NUMBERS),
    "softmax": Layer(lambda x: x.softmax(-1), [ROWS]),
    "log_softmax": Layer(lambda x: x.log_softmax(-1), [ROWS]),
    "softmax over tokens": Layer(lambda x: x.softmax(-1), [[W, N]]),
    "layer norm": Layer(lambda x, w, b: F.layer_norm(x, w.shape, w, b), [ROWS, VECTOR, VECTOR]),
    "RMS norm": Layer(lambda x, w: F.rms_norm(x, w.shape, w), [ROWS, VECTOR]),
    "norm of heads": Layer(lambda x, w: F.rms_norm(x, w.shape, w), [[N, 32, 128], [128]]),
    "group norm": Layer(lambda x, w: F.group_norm(x, 32, w, w), [IMAGE, [64]]),
    "batch norm": Layer(lambda x, w: F.batch_norm(x, w, w, w, w).relu(), [IMAGE, [64]]),
    "quantisation": Layer(ops.quantize_fp8_rowwise, [ROWS]),
    "mean over tokens": Layer(lambda x: x.mean(0), [ROWS]),
    "sum of all": Layer(torch.sum, [ROWS], NUMBERS),
    "variance": Layer(lambda x: x.var(-1), [ROWS]),
    "product": Layer(lambda x: x.prod(-1), [ROWS]),
    "maximum": Layer(lambda x: x.amax(-1), [ROWS], NUMBERS),
    "any": Layer(lambda x: x.any(-1), [ROWS], [FLAG]),
    "argmax": Layer(lambda x: x.argmax(-1), [ROWS], NUMBERS),
    "cumsum": Layer(lambda x: x.cumsum(-1), [ROWS], NUMBERS),
    "cumsum over tokens": Layer(lambda x: x.cumsum(0), [ROWS], NUMBERS),
    "max pooling": Layer(lambda x: F.max_pool2d(x, 3, 2, 1), [IMAGE]),
    "average pooling": Layer(lambda x: F.avg_pool2d(x, 3, 2, 1), [IMAGE]),
    "global pooling": Layer(lambda x: x.mean((2, 3)), [WIDE_IMAGE]),
    "upsampling": Layer(lambda x: F.interpolate(x, scale_factor=2), [IMAGE]),
    "linear": Layer(F.linear, [ROWS, WEIGHT, VECTOR]),
    "fp8 linear": Layer(ops.fp8_rowwise_mm, [[FP8, N, W], [FP8, W, W], [F32, N], [F32, W], VECTOR], FLOATS[:1]),
    "block-sparse linear": Layer(ops.linear_bsr, [[N, 2048], [INDEX, 65], [INDEX, 1024], [1024, 32, 32]]),
    "gated MLP": Layer(lambda x, a, b: F.silu(F.linear(x, a)) * F.linear(x, b), [ROWS, WEIGHT, WEIGHT]),
    "LoRA": Layer(lambda x, a, b: x + x @ a @ b, [ROWS, [W, 16], [16, W]]),
    "router": Layer(F.linear, [ROWS, [8, W]]),
    "bmm": Layer(torch.bmm, [[8, N, 128], [8, 128, 512]]),
    "3x3 convolution": Layer(lambda x, w: F.conv2d(x, w, padding=1), [IMAGE, [64, 64, 3, 3]]),
    "1x1 convolution": Layer(F.conv2d, [WIDE_IMAGE, [1024, 256, 1, 1]]),
    "depthwise convolution": Layer(lambda x, w: F.conv2d(x, w, padding=1, groups=64), [IMAGE, [64, 1, 3, 3]]),
    "causal conv1d": Layer(lambda x, w: F.conv1d(x, w, padding=3, groups=len(w)), [[1, W, N], [W, 1, 4]]),
    "transposed convolution": Layer(lambda x, w: F.conv_transpose2d(x, w, stride=2), [IMAGE, [64, 64, 2, 2]]),
    "attention": Layer(_attend, [[2, N, 12, 64]] * 3),
    "causal attention": Layer(lambda *x: _attend(*x, is_causal=True), [[1, N, 32, 128], *[[1, N, 8, 128]] * 2]),
    "masked attention": Layer(lambda *x: _attend(*x[:3], attn_mask=x[3]), [*[[2, N, 12, 64]] * 3, [FLAG, N, N]]),
    "decoding": Layer(_attend, [[8, 1, 32, 128], *[[8, N, 8, 128]] * 2]),
}
