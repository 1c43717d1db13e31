"""Block-sparse, quantised and sampling ops for PyTorch. Each is one of Raddle's ops, and runs eagerly too."""

import math
from collections.abc import Sequence
from typing import Any, cast

from raddle import _needs_torch  # noqa: F401  # isort: skip

import torch
from torch import Tensor
from torch.utils.flop_counter import register_flop_formula

from raddle import _codes

__all__ = ["addmm_bsr", "fp8_rowwise_mm", "linear_bsr", "quantize_fp8_rowwise", "quantized_mm", "random_bits", "sample"]

_FP8 = (torch.float8_e4m3fn, torch.float8_e5m2)
_FLOATS = (torch.float32, torch.float16, torch.bfloat16)
_CODES = {"int4": (torch.uint8,), "fp4": (torch.uint8,), "int8": (torch.int8,), "fp8": _FP8}
_SCALE_BLOCK = 128


def _product_type(x: Tensor) -> torch.dtype:
    """The dtype in which PyTorch's own GEMMs would take `x`, which depends on autocast."""
    device = x.device.type
    is_eligible = x.is_floating_point() and x.dtype != torch.float64 and device != "meta"
    return torch.get_autocast_dtype(device) if is_eligible and torch.is_autocast_enabled(device) else x.dtype


def _autocast(x: Tensor | None) -> Tensor | None:
    return None if x is None else x.to(_product_type(x))


def addmm_bsr(
    input: Tensor, crow: Tensor, col: Tensor, values: Tensor, dense: Tensor, *, alpha: float = 1.0, beta: float = 1.0
) -> Tensor:
    """`beta * input + alpha * A @ dense`, for `A` in block compressed sparse row form with `values` of [nnz, bh, bw].

    `input` broadcasts, and is not read if `beta` is 0.
    """
    bias, blocks, right = map(_autocast, (input, values, dense))
    return cast(Tensor, torch.ops.raddle.addmm_bsr(bias, crow, col, blocks, right, alpha, beta))


def linear_bsr(x: Tensor, crow: Tensor, col: Tensor, values: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear` with a block-sparse weight of [out_features, in_features]."""
    return cast(Tensor, torch.ops.raddle.linear_bsr(_autocast(x), crow, col, _autocast(values), _autocast(bias)))


def quantize_fp8_rowwise(
    x: Tensor,
    scale_ub: Tensor | None = None,
    *,
    dtype: torch.dtype = torch.float8_e4m3fn,
    block_rows: int | None = None,
) -> tuple[Tensor, Tensor]:
    """The fp8 values and an f32 scale for each row: `max(min(row max, scale_ub), 1e-12) / 448` for e4m3.

    With `block_rows`, which is 1 or 128, there is a scale for each block of so many rows and 128 columns instead.
    """
    quantized, scale = torch.ops.raddle.quantize_fp8_rowwise(x, scale_ub, dtype, block_rows)
    return quantized, scale


def fp8_rowwise_mm(
    xq: Tensor,
    wq: Tensor,
    x_scale: Tensor,
    w_scale: Tensor,
    bias: Tensor | None = None,
    *,
    out_dtype: torch.dtype = torch.bfloat16,
    fast_accum: bool = False,
) -> Tensor:
    """`(xq @ wq.T) * x_scale[..., None] * w_scale + bias`, for `xq` of [..., K] and `wq` of [N, K].

    A matrix `w_scale` of [N / 128 or N, K / 128] holds block scales, and `x_scale` is then [..., K / 128].
    `fast_accum` lets a kernel sum over all of K in the tensor cores' less precise accumulators.
    """
    return cast(Tensor, torch.ops.raddle.fp8_rowwise_mm(xq, wq, x_scale, w_scale, bias, out_dtype, fast_accum))


def quantized_mm(
    x: Tensor,
    codes: Tensor,
    scales: Tensor,
    zeros: Tensor | None = None,
    *,
    encoding: str,
    block: Sequence[int],
    interleaved: bool = False,
    ends: Tensor | None = None,
    out_dtype: torch.dtype | None = None,
) -> Tensor:
    """`F.linear` with weights `(number - zero) * scale`, which have a scale and a zero for each `block` of [N, K].

    The `encoding` is "int4" or "fp4" with two codes in each uint8, "int8" or "fp8". With `ends`, each group of rows has
    a matrix of its own. The dialect's `raddle.quantized_mm` gives the details.
    """
    dtype = _product_type(x)
    operands = x.to(dtype), codes, scales, zeros, ends
    return cast(Tensor, torch.ops.raddle.quantized_mm(*operands, encoding, block, interleaved, out_dtype or dtype))


def random_bits(seed: Tensor, counter: Tensor) -> Tensor:
    """The 64 random bits for each pair of a seed and a counter, which are int64 and broadcast."""
    return cast(Tensor, torch.ops.raddle.random_bits(seed, counter))


def sample(
    logits: Tensor,
    temperature: Tensor | float = 1.0,
    top_k: Tensor | int = 0,
    top_p: Tensor | float = 1.0,
    seed: Tensor | None = None,
) -> Tensor:
    """Draws a token from each row of `logits` [..., vocabulary], after temperature, top-k and top-p in that order.

    Each setting is a number or has one for each row. A temperature of 0 takes the best token, and a `top_k` of 0 keeps
    all. A row's token depends only on its own logits, settings and int64 `seed`. PyTorch draws the seeds by default.
    """
    rows, device = logits.shape[:-1], logits.device
    if seed is None:
        seed = random_bits(_draw_seed(device), torch.arange(rows.numel(), device=device).view(rows))

    def per_row(setting: Any, dtype: torch.dtype) -> Tensor:
        given = (
            setting.to(dtype) if isinstance(setting, Tensor) else torch.full((), setting, dtype=dtype, device=device)
        )
        return given.expand(rows).reshape(-1)

    settings = zip((temperature, top_k, top_p, seed), (torch.float32, torch.int64) * 2, strict=True)
    matrix = logits.reshape(rows.numel(), logits.shape[-1])
    return cast(Tensor, torch.ops.raddle.sample(matrix, *(per_row(*each) for each in settings)).view(rows))


# Each op has a function that checks its arguments and gives its empty result, for tracing and for the eager body.


def _require(condition: Any, rule: str, **found: Tensor) -> None:
    def message() -> str:
        return f"{rule}, but " + " and ".join(f"{name} is {x.dtype}{list(x.shape)}" for name, x in found.items())

    torch._check_value(condition, message)


def _require_shape(name: str, tensor: Tensor, shape: Any) -> None:
    for condition in (tensor.ndim == len(shape), *(a == b for a, b in zip(tensor.shape, shape, strict=False))):
        _require(condition, f"{name} must have the shape {list(shape)}", **{name: tensor})


def _sparse_rows(crow: Tensor, col: Tensor, values: Tensor, dense: Tensor, depth: int) -> int:
    indices_fit = crow.ndim == 1 and crow.dtype == col.dtype and crow.dtype in (torch.int32, torch.int64)
    _require(indices_fit, "crow and col must be vectors of one type, int32 or int64", crow=crow, col=col)
    _require(values.ndim == 3, "values must be [blocks, height, width]", values=values)
    _require_shape("col", col, values.shape[:1])
    _require(values.dtype == dense.dtype, "the operands must have one type", values=values, dense=dense)
    _require(depth % values.shape[2] == 0, "the blocks' width must divide the depth", values=values, dense=dense)
    return (crow.shape[0] - 1) * values.shape[1]


def _addmm_bsr_result(
    input: Tensor, crow: Tensor, col: Tensor, values: Tensor, dense: Tensor, *factors: float
) -> Tensor:
    _require(dense.ndim == 2, "dense must be a matrix", dense=dense)
    shape = _sparse_rows(crow, col, values, dense, dense.shape[0]), dense.shape[1]
    input.expand(shape)
    return dense.new_empty(shape)


def _linear_bsr_result(x: Tensor, crow: Tensor, col: Tensor, values: Tensor, bias: Tensor | None) -> Tensor:
    features = _sparse_rows(crow, col, values, x, x.shape[-1])
    if bias is not None:
        _require_shape("bias", bias, [features])
    return x.new_empty((*x.shape[:-1], features))


def _quantize_result(
    x: Tensor, scale_ub: Tensor | None, dtype: torch.dtype, block_rows: int | None = None
) -> tuple[Tensor, Tensor]:
    _require(x.ndim > 0 and x.is_floating_point() and x.dtype not in _FP8, "x must have rows of floats", x=x)
    _require(dtype in _FP8, "dtype must be float8_e4m3fn or float8_e5m2", result=x.new_empty(x.shape, dtype=dtype))
    if scale_ub is not None:
        _require(scale_ub.numel() == 1, "scale_ub must have one element", scale_ub=scale_ub)
    if block_rows not in (None, 1, _SCALE_BLOCK):
        raise ValueError(f"block_rows must be 1 or {_SCALE_BLOCK}, but is {block_rows}")
    _require(block_rows != _SCALE_BLOCK or x.ndim > 1, "blocks of several rows need a matrix", x=x)
    shape = _scale_blocks(x, block_rows) if block_rows else x.shape[:-1]
    return x.new_empty(x.shape, dtype=dtype), x.new_empty(shape, dtype=torch.float32)


def _scale_blocks(x: Tensor, rows: int) -> list[int]:
    return _codes.blocks_of((1, *x.shape), (rows, _SCALE_BLOCK))[1:]


def _rows_of_block(wq: Tensor, w_scale: Tensor) -> int:
    return 1 if w_scale.shape[0] == wq.shape[0] else _SCALE_BLOCK


def _fp8_mm_result(
    xq: Tensor, wq: Tensor, x_scale: Tensor, w_scale: Tensor, bias: Tensor | None, out_dtype: torch.dtype, fast: bool
) -> Tensor:
    _require(xq.dtype in _FP8 and wq.dtype in _FP8, "the operands must be fp8", xq=xq, wq=wq)
    _require(xq.ndim > 0 and wq.ndim == 2, "the operands must be [..., K] and [N, K]", xq=xq, wq=wq)
    _require(xq.shape[-1] == wq.shape[1], "the operands must be [..., K] and [N, K]", xq=xq, wq=wq)
    has_blocks = w_scale.ndim == 2
    _require_shape("x_scale", x_scale, _scale_blocks(xq, 1) if has_blocks else xq.shape[:-1])
    _require_shape("w_scale", w_scale, _scale_blocks(wq, _rows_of_block(wq, w_scale)) if has_blocks else wq.shape[:1])
    if bias is not None:
        _require_shape("bias", bias, wq.shape[:1])
    return xq.new_empty((*xq.shape[:-1], wq.shape[0]), dtype=out_dtype)


def _weight_shape(
    codes: Tensor, scales: Tensor, zeros: Tensor | None, encoding: str, block: Sequence[int], interleaved: bool
) -> tuple[int, ...]:
    if encoding not in _CODES:
        raise ValueError(f"encoding must be one of {', '.join(_CODES)}, but is {encoding!r}")
    if len(block) != 2 or min(block) < 1:
        raise ValueError(f"block must be a positive height and width, but is {block}")
    is_matrix = codes.ndim in (2, 3) and codes.dtype in _CODES[encoding]
    _require(is_matrix, f"the codes of {encoding} must be matrices of {_CODES[encoding][0]}", codes=codes)
    has_pairs = codes.dtype == torch.uint8
    shape = *codes.shape[:-1], codes.shape[-1] * (1 + has_pairs)
    if interleaved:
        rule = f"interleaved codes must have 4 bits, and rows that {_codes.CELL} divides"
        _require(has_pairs and shape[-1] % _codes.CELL == 0, rule, codes=codes)
    _require(
        scales.dtype in (*_FLOATS, *_FP8, torch.uint8), "scales must be floats, or exponents in uint8", scales=scales
    )
    _require_shape("scales", scales, _codes.blocks_of(shape, block))
    if zeros is not None:
        _require(encoding.startswith("int") and zeros.dtype == torch.int8, "zeros are int8, for integers", zeros=zeros)
        _require_shape("zeros", zeros, scales.shape)
    return shape


def _quantized_mm_result(
    x: Tensor, codes: Tensor, scales: Tensor, zeros: Tensor | None, ends: Tensor | None, *settings: Any
) -> Tensor:
    *form, dtype = settings
    *groups, columns, depth = _weight_shape(codes, scales, zeros, *form)
    _require(x.ndim > 0 and x.dtype in _FLOATS, "x must have rows of floats", x=x)
    _require(x.shape[-1] == depth, f"x must have rows of {depth}", x=x)
    _require(dtype in (x.dtype, torch.float32), f"out_dtype is {dtype}, and must be float32 or that of x", x=x)
    _require(len(groups) == (ends is not None), "a matrix for each group and ends go together", codes=codes)
    if ends is not None:
        _require(
            x.ndim == 2 and ends.dtype in (torch.int32, torch.int64),
            "groups need a matrix and integers",
            x=x,
            ends=ends,
        )
        _require_shape("ends", ends, groups)
    return x.new_empty((*x.shape[:-1], columns), dtype=dtype)


def _random_bits_result(seed: Tensor, counter: Tensor) -> Tensor:
    _require(seed.dtype == counter.dtype == torch.int64, "the operands must be int64", seed=seed, counter=counter)
    return counter.new_empty(torch.broadcast_shapes(seed.shape, counter.shape))


def _sample_result(logits: Tensor, *settings: Tensor) -> Tensor:
    _require(logits.dtype in _FLOATS, "logits must be float32, float16 or bfloat16", logits=logits)
    _require(logits.shape[-1] > 0, "there must be a token", logits=logits)
    return logits.new_empty(logits.shape[:1], dtype=torch.int64)


def _sparse_product(crow: Tensor, col: Tensor, values: Tensor, dense: Tensor) -> Tensor:
    wide = torch.promote_types(values.dtype, torch.float32)
    (_, height, width), (depth, columns), rows = values.shape, dense.shape, len(crow) - 1
    owners = torch.repeat_interleave(crow.diff())
    used = slice(int(crow[0]), int(crow[-1]))
    facing = dense.to(wide).reshape(depth // width, width, columns).index_select(0, col[used])
    with torch.autocast(dense.device.type, enabled=False):
        products = values[used].to(wide) @ facing
    return dense.new_zeros((rows, height, columns), dtype=wide).index_add_(0, owners, products).flatten(0, 1)


@torch.library.custom_op("raddle::addmm_bsr", mutates_args=())
def _addmm_bsr(
    input: Tensor, crow: Tensor, col: Tensor, values: Tensor, dense: Tensor, alpha: float, beta: float
) -> Tensor:
    result = _addmm_bsr_result(input, crow, col, values, dense)
    product = alpha * _sparse_product(crow, col, values, dense)
    return result.copy_(product + beta * input.to(product.dtype) if beta else product)


@torch.library.custom_op("raddle::linear_bsr", mutates_args=())
def _linear_bsr(x: Tensor, crow: Tensor, col: Tensor, values: Tensor, bias: Tensor | None) -> Tensor:
    result = _linear_bsr_result(x, crow, col, values, bias)
    product = _sparse_product(crow, col, values, x.reshape(x.shape[:-1].numel(), x.shape[-1]).T).T.reshape(result.shape)
    return result.copy_(product if bias is None else product + bias)


@torch.library.custom_op("raddle::quantize_fp8_rowwise", mutates_args=())
def _quantize_fp8_rowwise(
    x: Tensor, scale_ub: Tensor | None, dtype: torch.dtype, block_rows: int | None = None
) -> tuple[Tensor, Tensor]:
    quantized, scale = _quantize_result(x, scale_ub, dtype, block_rows)
    top, x = scale.new_tensor(torch.finfo(dtype).max), x.float()
    peak = x.abs().masked_fill(x.isnan(), 0)
    if not x.numel():
        peak = scale.zero_()
    elif block_rows:
        planes = peak.reshape(-1, *torch.atleast_2d(peak).shape[-2:])
        peak = torch.max_pool2d(planes, (block_rows, _SCALE_BLOCK), ceil_mode=True).view(scale.shape)
    else:
        peak = peak.amax(-1)
    peak = peak if scale_ub is None else torch.minimum(peak, scale_ub.float().reshape(()))
    scale.copy_(peak.clamp(min=1e-12) / top)
    divisor = _codes.spread(scale, (block_rows, _SCALE_BLOCK), x.shape) if block_rows else scale[..., None]
    return quantized.copy_((x / divisor).clamp(-top, top)), scale


@torch.library.custom_op("raddle::fp8_rowwise_mm", mutates_args=())
def _fp8_rowwise_mm(
    xq: Tensor, wq: Tensor, x_scale: Tensor, w_scale: Tensor, bias: Tensor | None, out_dtype: torch.dtype, fast: bool
) -> Tensor:
    result = _fp8_mm_result(xq, wq, x_scale, w_scale, bias, out_dtype, fast)
    with torch.autocast(xq.device.type, enabled=False):
        if w_scale.ndim == 2:
            weights = wq.float() * _codes.spread(w_scale, (_rows_of_block(wq, w_scale), _SCALE_BLOCK), wq.shape)
            product = (xq.float() * _codes.spread(x_scale, (1, _SCALE_BLOCK), xq.shape)) @ weights.T
        else:
            product = xq.float() @ wq.float().T * x_scale[..., None] * w_scale
    return result.copy_(product if bias is None else product + bias)


@torch.library.custom_op("raddle::quantized_mm", mutates_args=())
def _quantized_mm(
    x: Tensor,
    codes: Tensor,
    scales: Tensor,
    zeros: Tensor | None,
    ends: Tensor | None,
    encoding: str,
    block: Sequence[int],
    interleaved: bool,
    out_dtype: torch.dtype,
) -> Tensor:
    result = _quantized_mm_result(x, codes, scales, zeros, ends, encoding, block, interleaved, out_dtype)
    weights = _codes.dequantize(codes, scales, zeros, encoding, block, interleaved, x.dtype).float()
    with torch.autocast(x.device.type, enabled=False):
        if ends is None:
            return result.copy_(x.float() @ weights.T)
        bounds = [0, *ends.tolist(), len(x)]
        if bounds != sorted(bounds):
            raise ValueError(f"ends must rise from 0 to at most {len(x)}, but are {bounds[1:-1]}")
        result.zero_()
        for matrix, rows in zip(weights, map(slice, bounds, bounds[1:-1]), strict=True):
            result[rows] = x[rows].float() @ matrix.T
    return result


@torch.library.custom_op("raddle::seed", mutates_args=(), tags=(torch.Tag.nondeterministic_seeded,))
def _draw_seed(device: torch.device) -> Tensor:
    return torch.randint(-(2**63), 2**63 - 1, (), device=device)


@torch.library.custom_op("raddle::random_bits", mutates_args=())
def _random_bits(seed: Tensor, counter: Tensor) -> Tensor:
    def fold(x: Tensor, shift: int) -> Tensor:
        return x ^ ((x >> shift) & ((1 << (64 - shift)) - 1))

    def mix(x: Tensor) -> Tensor:
        return fold(fold(fold(x, 30) * (0xBF58476D1CE4E5B9 - 2**64), 27) * (0x94D049BB133111EB - 2**64), 31)

    return _random_bits_result(seed, counter).copy_(mix(mix(seed) + (counter + 1) * (0x9E3779B97F4A7C15 - 2**64)))


@torch.library.custom_op("raddle::sample", mutates_args=())
def _sample(logits: Tensor, temperature: Tensor, top_k: Tensor, top_p: Tensor, seed: Tensor) -> Tensor:
    result = _sample_result(logits)
    ordered, tokens = logits.double().nan_to_num(-math.inf, math.inf, -math.inf).sort(descending=True, stable=True)
    excess = ((ordered - ordered[:, :1]) / temperature[:, None]).masked_fill(ordered == ordered[:, :1], 0)
    greater = torch.searchsorted(-ordered, -ordered)
    is_kept = (greater < top_k[:, None]) | (top_k[:, None] <= 0)
    sums = torch.nn.functional.pad((excess.exp() * is_kept).cumsum(1), (1, 0))
    is_kept &= (sums.gather(1, greater) < top_p[:, None] * sums[:, -1:]) | ~(top_p[:, None] < 1) | (greater == 0)
    bits = _random_bits(seed[:, None], tokens) | 1
    fraction = (bits.double() * 2.0**-64 + (bits < 0)).clamp(max=1 - 2.0**-24)
    scores = (excess - (-(-fraction).log1p()).log()).masked_fill(~is_kept, -math.inf)
    return result.copy_(tokens.gather(1, (scores.argmax(1) * (temperature > 0))[:, None])[:, 0])


_draw_seed.register_fake(lambda device: torch.empty((), dtype=torch.int64, device=device))
_random_bits.register_fake(_random_bits_result)
_sample.register_fake(_sample_result)
_addmm_bsr.register_fake(_addmm_bsr_result)
_linear_bsr.register_fake(_linear_bsr_result)
_quantize_fp8_rowwise.register_fake(_quantize_result)
_fp8_rowwise_mm.register_fake(_fp8_mm_result)
_quantized_mm.register_fake(_quantized_mm_result)


# Each formula gets the shapes of the op's tensors.
_ops = torch.ops.raddle
register_flop_formula(_ops.addmm_bsr)(lambda bias, crow, col, values, dense, *_, **__: 2 * values.numel() * dense[1])
register_flop_formula(_ops.linear_bsr)(lambda x, crow, col, values, *_, **__: 2 * values.numel() * x[:-1].numel())
register_flop_formula(_ops.fp8_rowwise_mm)(lambda xq, wq, *_, **__: 2 * xq.numel() * wq[0])
register_flop_formula(_ops.quantized_mm)(lambda x, codes, *_, **__: 2 * x.numel() * codes[-2])
